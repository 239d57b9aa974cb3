//! Views of aggregating tables, whose files hold changes to rows and not the rows themselves.
//!
//! A view must come out the same from those changes. So it filters and groups by key columns only,
//! and folds each other column as the table merges it. One that has every key column holds the
//! table's own rows in another order, and can stand in for a plain scan.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Column, DFSchema, Result, plan_err};
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Aggregate, Expr, Filter, LogicalPlan, Projection, TableScan, TableScanBuilder,
};
use datafusion::prelude::ident;
use fulmar_catalog::{ColumnDefinition, Definition, Merge};
use fulmar_exec::merge::sketch_of;
use fulmar_functions::exact_sum;

use super::measure::{Measure, State, is_idempotent};
use super::terms::{as_field, converted};

fn is_of_keys(expr: &Expr, base: &Definition) -> bool {
    let is_key = |name: &str| base.column_named(name).is_some_and(|column| base.is_key(column.id));
    expr.column_refs().iter().all(|column| is_key(&column.name))
}

/// The aggregate that makes a column's value out of its changes, if their order does not matter.
fn merge_of(column: &ColumnDefinition, scope: &DFSchema) -> Option<Expr> {
    let (value, of) = (ident(column.field.name()), column.field.data_type());
    let call = match column.merge {
        Merge::Sum if of.is_floating() => {
            exact_sum().call(vec![converted(value, of, &DataType::Float64)])
        }
        Merge::Sum => exact_sum().call(vec![value]),
        Merge::Min => min_udaf().call(vec![value]),
        Merge::Max => max_udaf().call(vec![value]),
        other => sketch_of(other)?.merge_function().call(vec![value]),
    };
    crate::correct(call, scope).ok()
}

pub(super) fn has_every_key(dimensions: &[Expr], base: &Definition) -> bool {
    let mut keys = base.columns.iter().filter(|column| base.is_key(column.id));
    base.is_aggregating() && keys.all(|key| dimensions.contains(&ident(key.field.name())))
}

/// The keys and calls of a view that selects these, and does not aggregate.
pub(super) fn as_grouped(
    selected: &[Expr],
    base: &Definition,
    scope: &DFSchema,
) -> Result<(Vec<Expr>, Vec<Expr>)> {
    let (keys, values): (Vec<_>, Vec<_>) =
        selected.iter().cloned().partition(|it| is_of_keys(it, base));
    if !has_every_key(&keys, base) {
        return plan_err!(
            "a materialized view of a table with a key must have every key column, or else GROUP \
             BY those that it has"
        );
    }
    let columns =
        values.iter().flat_map(Expr::column_refs).filter_map(|it| base.column_named(&it.name));
    let mut columns = Vec::from_iter(columns.filter(|column| !base.is_key(column.id)));
    columns.sort_by_key(|column| column.id);
    let calls = columns.into_iter().map(|column| match merge_of(column, scope) {
        Some(call) => Ok(call),
        None => plan_err!(
            "a materialized view cannot have `{}`, whose value depends on the order of writes; \
             select only key columns and those that are merged by sum, min or max, or as sketches",
            column.field.name()
        ),
    });
    Ok((keys, calls.collect::<Result<_>>()?))
}

pub(super) fn check<'a>(
    base: &Definition,
    scope: &DFSchema,
    mut of_keys: impl Iterator<Item = &'a Expr>,
    states: &[State],
) -> Result<()> {
    if let Some(expr) = of_keys.find(|expr| !is_of_keys(expr, base)) {
        return plan_err!(
            "a materialized view of a table with a key can filter and group only by key columns, \
             and `{}` has others; leave that to the queries that read the view",
            expr.human_display()
        );
    }
    let mut sound = Vec::new();
    for column in base.columns.iter().filter(|column| !base.is_key(column.id)) {
        if let Some(Expr::AggregateFunction(call)) = merge_of(column, scope) {
            sound.extend(Measure::of(&call, scope)?.into_iter().flat_map(Measure::states));
        }
    }
    let is_sound = |state: &State| match state {
        State::Folded(fold) if is_idempotent(&fold.function) && is_of_keys(&fold.unit, base) => {
            true
        }
        other => sound.contains(other),
    };
    match states.iter().all(is_sound) {
        true => Ok(()),
        false => plan_err!(
            "a materialized view of a table with a key can only take the sum, min or max of a \
             column that the table merges in the same way, or merge its sketches; for a count or \
             an average, give the table a column that sums ones"
        ),
    }
}

/// A scan of an aggregating table, written as the aggregate of its changes that it is.
pub(super) struct Merging<'a> {
    scan: &'a TableScan,
    pub aggregate: LogicalPlan,
    /// The table's columns that the aggregate has, by position.
    columns: Vec<usize>,
    /// The terms that must wait for the merged values.
    of_values: Vec<Expr>,
}

impl<'a> Merging<'a> {
    pub fn of(scan: &'a TableScan, base: &Definition) -> Option<Self> {
        let (of_keys, of_values): (Vec<_>, Vec<_>) =
            scan.filters.iter().cloned().partition(|it| is_of_keys(it, base));
        let is_read = |name: &str| {
            let mut tested = of_values.iter().flat_map(Expr::column_refs);
            scan.projected_schema.has_column_with_unqualified_name(name)
                || tested.any(|it| it.name == name)
        };
        let (mut columns, mut values): (Vec<_>, Vec<_>) =
            (0..base.columns.len()).partition(|&at| base.is_key(base.columns[at].id));
        values.retain(|&at| is_read(base.columns[at].field.name()));

        let scope = DFSchema::try_from(scan.source.schema()).ok()?;
        let keys = columns.iter().map(|&at| ident(base.columns[at].field.name())).collect();
        let calls =
            values.iter().map(|&at| merge_of(&base.columns[at], &scope)).collect::<Option<_>>()?;
        let changes = TableScanBuilder::new(scan.table_name.clone(), scan.source.clone());
        let changes = LogicalPlan::TableScan(changes.with_filters(of_keys).build().ok()?);
        let aggregate =
            LogicalPlan::Aggregate(Aggregate::try_new(changes.into(), keys, calls).ok()?);
        columns.extend(values);
        Some(Self { scan, aggregate, columns, of_values })
    }

    /// What the scan gives, out of a plan that gives what the aggregate does.
    pub fn finish(self, merged: LogicalPlan) -> Result<LogicalPlan> {
        let (table, schema) = (Some(&self.scan.table_name), self.scan.source.schema());
        let restored = merged.schema().columns().into_iter().zip(self.columns);
        let restored = restored
            .map(|(column, at)| as_field(column.into(), merged.schema(), table, schema.field(at)));
        let restored = restored.collect::<Result<_>>()?;
        let mut plan = LogicalPlan::Projection(Projection::try_new(restored, merged.into())?);
        if let Some(filter) = conjunction(self.of_values) {
            plan = LogicalPlan::Filter(Filter::try_new(filter, plan.into())?);
        }
        let wanted = self.scan.projected_schema.iter().map(|it| Expr::Column(Column::from(it)));
        Ok(LogicalPlan::Projection(Projection::try_new(wanted.collect(), plan.into())?))
    }
}
