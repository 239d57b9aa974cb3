//! From a view's query to its entry in the catalog.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::LogicalPlan;
use fulmar_catalog::{
    Change, Definition, MaterializedView, SortKey, Table, TableId, ViewChange, ViewColumn,
    ViewQuery,
};
use fulmar_provider::{PlannedView, checked_definition};
use itertools::Itertools;

use super::plans::{Plans, is_stored_as, shape_of};
use crate::database::Shared;
use crate::planning::{Planner, type_text};
use crate::settings::{self, TIME_ZONE};
use crate::statements::layout;
use crate::syntax::NamedOptions;
use crate::{Error, Result};

/// The settings that decide what a query's text means.
const MEANINGS: [&str; 2] = [TIME_ZONE, "datafusion.sql_parser."];

/// The change that materializes the view `name`, once that has been created with this text.
pub(super) async fn materialize(
    planner: &Planner<'_>,
    name: &str,
    text: String,
    options: NamedOptions,
) -> Result<Change> {
    let base = only_table(planner, &planner.plan_view(&text, &[name]).await?)?;
    let columns = base.definition.columns.iter().map(|column| ViewColumn {
        id: column.id,
        name: column.field.name().clone(),
        is_used: true,
    });
    let mut query = ViewQuery {
        text,
        table: base.name.clone(),
        settings: settings::chosen(planner.context.options(), &MEANINGS),
        columns: columns.collect(),
        sort_by: None,
    };
    set_options(&mut query, options)?;
    let plans = Plans::new(planner.database, name, &query, &base.definition)?;
    let mut used = HashSet::new();
    if !passes_on_columns(plans.written(), &mut used) {
        query.columns.iter_mut().for_each(|column| column.is_used = used.contains(&column.name));
    }
    define(planner.database, name, query, base, &*plans.analyzed?, None)
}

/// The change that starts a view afresh, if its parts are not what its query now makes.
pub(crate) fn redefined(
    database: &Shared,
    view: &MaterializedView,
    base: &Table,
) -> Result<Option<Change>> {
    let planned = database.plans_of(view, &base.definition)?.analyzed.clone()?;
    let change = || define(database, &view.name, view.query.clone(), base, &planned, Some(view.id));
    (!is_stored_as(view, shape_of(&planned))).then(change).transpose()
}

/// Refuses a new definition of a table, if one of these views of it could not follow.
pub(crate) fn check_fit<'a>(
    database: &Shared,
    views: impl IntoIterator<Item = &'a Arc<MaterializedView>>,
    definition: &Definition,
) -> Result<()> {
    let definition = Arc::new(definition.clone());
    for view in views {
        let MaterializedView { name, query, .. } = view.as_ref();
        let plans = Plans::new(database, name, query, &definition);
        let stored = plans.and_then(|plans| stored_definition(query, &*plans.analyzed?));
        let has_columns = query.used_columns().all(|id| definition.position(id).is_some());
        stored.map_err(|cause| match has_columns {
            true => Error::invalid(format!(
                "the materialized view `{name}` would no longer work, so drop it first: {cause}"
            )),
            false => cause,
        })?;
    }
    Ok(())
}

fn define(
    database: &Shared,
    name: &str,
    query: ViewQuery,
    base: &Table,
    planned: &PlannedView,
    replaces: Option<TableId>,
) -> Result<Change> {
    let (high, low) = database.tables.store.clock().random_id().as_u64_pair();
    let view = MaterializedView {
        id: TableId(high ^ low),
        name: name.to_owned(),
        base: base.id,
        stored: Arc::new(stored_definition(&query, planned)?),
        stamp: Some(shape_of(planned).stamp()),
        query,
    };
    let (view, revision) = (Arc::new(view), base.definition.revision);
    Ok(Change::View(ViewChange::Define { view, revision, replaces }))
}

fn only_table<'a>(planner: &'a Planner, plan: &LogicalPlan) -> Result<&'a Table> {
    let mut names = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            names.push(scan.table_name.table().to_owned());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    let table = names.iter().exactly_one().ok().and_then(|it| planner.catalog().table_named(it));
    table.ok_or_else(|| {
        Error::invalid(
            "a materialized view reads one of the database's tables, once, with no join, union or \
             subquery; materialize each table's share, or use CREATE VIEW",
        )
    })
}

/// Notes the names that the query takes from its table. Returns whether its result still has all
/// the table's columns.
fn passes_on_columns(plan: &LogicalPlan, used: &mut HashSet<String>) -> bool {
    let [input] = plan.inputs()[..] else { return true };
    if !passes_on_columns(input, used) {
        return false;
    }
    for expr in plan.expressions() {
        used.extend(expr.column_refs().into_iter().map(|column| column.name.clone()));
    }
    !matches!(plan, LogicalPlan::Projection(_) | LogicalPlan::Aggregate(_))
}

fn set_options(query: &mut ViewQuery, options: NamedOptions) -> Result<()> {
    if let Some(name) = options.iter().map(|(name, _)| name).duplicates().next() {
        return Err(Error::invalid(format!("{name} is given twice")));
    }
    for (name, value) in options {
        match name.as_str() {
            "sort_by" => query.sort_by = Some(value),
            "time_zone" => {
                query.settings.retain(|(name, _)| name != TIME_ZONE);
                query.settings.push((TIME_ZONE.to_owned(), value));
            }
            _ => {
                let remedy = "a materialized view's options are sort_by and time_zone";
                return Err(Error::unsupported(format!("the option `{name}`"), remedy));
            }
        }
    }
    Ok(())
}

/// That of the hidden table.
fn stored_definition(query: &ViewQuery, planned: &PlannedView) -> Result<Definition> {
    let (shape, wanted) = (shape_of(planned), shape_of(planned).schema());
    let fields = wanted.fields().iter().map(|it| Arc::new(it.as_ref().clone().with_nullable(true)));
    let mut stored = Definition::new(fields);
    let order = match &query.sort_by {
        Some(text) => sort_order(planned, text).map_err(|cause| cause.within("sort_by"))?,
        None => shape.default_order().into_iter().map(|at| (at, false)).collect(),
    };
    let key =
        |(at, descending): (usize, bool)| SortKey { column: stored.columns[at].id, descending };
    stored.layout.sort_by = order.into_iter().unique_by(|(at, _)| *at).map(key).collect();
    let stored = checked_definition(stored)?;
    for (column, field) in stored.columns.iter().zip(wanted.fields()) {
        if column.field.data_type() != field.data_type() {
            return Err(Error::invalid(format!(
                "a materialized view cannot store {}; cast it to {}",
                type_text(field.data_type()),
                type_text(column.field.data_type())
            )));
        }
    }
    Ok(stored)
}

/// The stored columns that `text` names by the view's own, and whether each descends.
fn sort_order(planned: &PlannedView, text: &str) -> Result<Vec<(usize, bool)>> {
    let shown = Definition::new(planned.query.schema().fields().iter().cloned());
    let keys = layout::sort_by(&shown, text)?.into_iter().map(|key| {
        let stored = shown.position(key.column).and_then(|at| shape_of(planned).stored_column(at));
        stored.map(|at| (at, key.descending)).ok_or_else(|| {
            let name = layout::name(&shown, key.column);
            Error::invalid(format!("{name} is computed when it is read; sort by grouping columns"))
        })
    });
    keys.collect()
}
