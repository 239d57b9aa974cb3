//! Plans a table's `compact_with`. It can read nothing but `rows`, so it needs nobody's rights.

use std::sync::Arc;

use arrow::compute::can_cast_types;
use arrow::datatypes::{DataType, Fields};
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::physical_plan::ExecutionPlan;
use fulmar_catalog::Definition;
use itertools::Itertools;

use super::{plan_over, type_text};
use crate::settings::Context;
use crate::syntax::{Relation, parse_query};
use crate::{Error, Result};

const ROWS: &str = "rows";

pub(crate) struct Transform {
    pub plan: Arc<dyn ExecutionPlan>,
    /// For each of the table's columns, the plan's that fills it.
    pub order: Vec<usize>,
}

impl Transform {
    pub async fn plan(
        context: &Arc<Context>,
        definition: &Definition,
        rows: Arc<dyn TableProvider>,
    ) -> Result<Self> {
        let query = parse_query(definition.options.compact_with.as_deref().unwrap_or_default())?;
        let own = TableReference::bare(ROWS);
        if query.relations.get(&own) != Some(&Relation::Named) {
            return Err(Error::invalid(format!("the query must read FROM {ROWS}")));
        }
        let plan = plan_over(context, query, |name, _| match *name == own {
            true => Ok(rows.clone()),
            false => Err(Error::invalid(format!("it may read only `{ROWS}`, not `{name}`"))),
        })?;
        let mut state = context.state.clone();
        state.mark_start_execution();
        let plan = state.create_physical_plan(&plan).await?;
        let (given, wanted) = (plan.schema(), definition.schema());
        let order = pair(given.fields(), wanted.fields())?;
        for (wanted, given) in wanted.fields().iter().zip(order.iter().map(|&at| given.field(at))) {
            if !suits(given.data_type(), wanted.data_type()) {
                return Err(Error::invalid(format!(
                    "it gives {} for `{}`, which is {}; write a CAST if that is meant",
                    type_text(given.data_type()),
                    wanted.name(),
                    type_text(wanted.data_type()),
                )));
            }
        }
        Ok(Self { plan, order })
    }
}

/// By name if every column is named, and else by position, where no name may be out of place.
fn pair(given: &Fields, wanted: &Fields) -> Result<Vec<usize>> {
    let place = |fields: &Fields, name: &str| fields.find(name).map(|(at, _)| at);
    if given.len() == wanted.len() {
        if let Some(order) = wanted.iter().map(|field| place(given, field.name())).collect() {
            return Ok(order);
        }
        let mut places = given.iter().map(|field| place(wanted, field.name())).enumerate();
        if places.all(|(at, place)| place.is_none_or(|place| place == at)) {
            return Ok((0..given.len()).collect());
        }
    }
    let names = |fields: &Fields| fields.iter().map(|field| field.name()).join(", ");
    Err(Error::invalid(format!(
        "it must give each of the table's columns ({}), but gives ({})",
        names(wanted),
        names(given)
    )))
}

/// Whether the values are of the same sort. Whether each one fits shows when it is written.
fn suits(given: &DataType, wanted: &DataType) -> bool {
    if let DataType::Dictionary(_, values) = given {
        return suits(values, wanted);
    }
    let sort = |of: &DataType| {
        (
            of.is_numeric(),
            of.is_string(),
            of.is_temporal(),
            of.is_nested(),
            *of == DataType::Boolean,
        )
    };
    given.is_null() || sort(given) == sort(wanted) && can_cast_types(given, wanted)
}
