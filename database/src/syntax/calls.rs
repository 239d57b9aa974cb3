//! Refuses the clauses of a call that its function has no use for, which DataFusion would ignore.

use std::collections::HashSet;
use std::sync::LazyLock;

use datafusion::execution::SessionStateDefaults;
use datafusion::sql::sqlparser::ast::{DuplicateTreatment, Function, FunctionArguments};

use crate::{Error, Result};

static AGGREGATES: LazyLock<HashSet<String>> = LazyLock::new(|| {
    let mut functions = SessionStateDefaults::default_aggregate_functions();
    functions.extend(fulmar_functions::aggregate_functions());
    functions.iter().flat_map(|it| names(it.name(), it.aliases())).collect()
});

static WINDOW_FUNCTIONS: LazyLock<HashSet<String>> = LazyLock::new(|| {
    let mut functions = SessionStateDefaults::default_window_functions();
    functions.extend(fulmar_functions::window_functions());
    functions.iter().flat_map(|it| names(it.name(), it.aliases())).collect()
});

fn names(name: &str, aliases: &[String]) -> Vec<String> {
    [&[name.to_owned()], aliases].concat()
}

fn name_of(call: &Function) -> String {
    call.name.to_string().trim_matches('"').to_ascii_lowercase()
}

pub(crate) fn is_aggregate_or_window(call: &Function) -> bool {
    call.over.is_some() || AGGREGATES.contains(&name_of(call))
}

pub(super) fn check_clauses(call: &Function) -> Result<()> {
    let list = if let FunctionArguments::List(list) = &call.args { Some(list) } else { None };
    let is_distinct =
        list.and_then(|it| it.duplicate_treatment) == Some(DuplicateTreatment::Distinct);
    // Each with whether a window function takes it too.
    let clauses = [
        (is_distinct, "DISTINCT", false),
        (call.filter.is_some(), "FILTER", false),
        (!call.within_group.is_empty(), "WITHIN GROUP", false),
        (call.over.is_some(), "OVER", true),
        (call.null_treatment.is_some(), "IGNORE NULLS or RESPECT NULLS", true),
        (list.is_some_and(|it| !it.clauses.is_empty()), "a clause after its arguments", true),
    ];
    let Some((_, clause, suits_window)) = clauses.into_iter().find(|clause| clause.0) else {
        return Ok(());
    };
    let name = name_of(call);
    let is_ours = AGGREGATES.contains(&name) || suits_window && WINDOW_FUNCTIONS.contains(&name);
    if is_ours || super::outside::takes_clause(&name, suits_window) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "`{name}` is not an aggregate function, so it cannot take {clause}; check its name, or \
         leave that out"
    )))
}
