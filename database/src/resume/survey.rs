//! Works out what may differ between two runs of a plan at one version.
//!
//! ```text
//! SELECT day, sum(kg) … GROUP BY day      the same rows, told by `day`; the sum's rounding may vary
//! … HAVING sum(kg) > 1                    perhaps other rows
//! ```
//!
//! What it does not know, it takes to vary. That costs time on continuing, and never rows.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, ExprSchemable, LogicalPlan, WindowFrameUnits,
};

use crate::planning::{Planner, Source};

/// Their results do not depend on the order of rows, unless they are floats.
const EXACT_AGGREGATES: [&str; 11] = [
    "avg", "bit_and", "bit_or", "bit_xor", "bool_and", "bool_or", "count", "grouping", "max",
    "min", "sum",
];
/// Tied rows get the same value from these.
const RANKS: [&str; 4] = ["cume_dist", "dense_rank", "percent_rank", "rank"];
const UNFAILING_FUNCTIONS: [&str; 6] =
    ["as_written", "date_bin", "date_part", "date_trunc", "lower", "upper"];

pub(super) struct Survey {
    /// Whether every run gives the same rows, but for the columns that vary.
    has_same_rows: bool,
    columns: Vec<Traits>,
    /// Columns in which no two rows agree.
    identity: Option<Vec<usize>>,
}

#[derive(Clone, Copy, Default)]
struct Traits {
    varies: bool,
    /// A filter on it is pushed down, and would compute it for rows that the query leaves out.
    may_fail: bool,
}

impl Traits {
    fn or(self, other: Self) -> Self {
        Self { varies: self.varies || other.varies, may_fail: self.may_fail || other.may_fail }
    }
}

impl Survey {
    /// The plan must have been analyzed, and be the only one that the planner has made.
    pub fn of_query(planner: &Planner, plan: &LogicalPlan) -> Result<Self> {
        let (sources, catalog) = (planner.sources(), planner.catalog());
        // These keep their values in parts, which each read adds up.
        let adds_floats = sources.iter().any(|source| match source {
            Source::Named(name) => {
                catalog.table_named(name).is_some_and(|table| table.definition.is_aggregating())
                    || catalog.materialized_view(name).is_some()
            }
            Source::Past { .. } => true,
            Source::Other => false,
        });
        let mut survey = Self::of(plan, adds_floats)?;
        survey.has_same_rows &= sources.iter().all(|source| !matches!(source, Source::Other));
        Ok(survey)
    }

    /// Whether the rows that a filter on this column drops are the same in every run.
    pub fn may_filter_by(&self, column: usize) -> bool {
        let Traits { varies, may_fail } = self.columns[column];
        self.has_same_rows && !varies && !may_fail
    }

    /// The columns by which a row is known again. The client sees the first `shown`.
    pub fn telling_columns(&self, shown: usize) -> Vec<usize> {
        let varies = |at: &usize| self.columns[*at].varies;
        let is_identified = self.identity.as_ref().is_some_and(|it| !it.iter().any(varies));
        let all = 0..self.columns.len();
        all.filter(|at| !varies(at) || *at < shown && !is_identified).collect()
    }

    fn varies(&self) -> bool {
        self.columns.iter().any(|column| column.varies)
    }

    fn of(plan: &LogicalPlan, adds_floats: bool) -> Result<Self> {
        let inputs = plan.inputs().into_iter().map(|it| Ok((it, Self::of(it, adds_floats)?)));
        let inputs = Inputs(inputs.collect::<Result<_>>()?);
        let any_varies = inputs.surveys().any(Self::varies);
        let mut has_same_rows = inputs.surveys().all(|input| input.has_same_rows);
        plan.apply_subqueries(|subquery| {
            let inner = Self::of(subquery, adds_floats)?;
            has_same_rows &= inner.has_same_rows && !inner.varies() && !any_varies;
            Ok(TreeNodeRecursion::Continue)
        })?;
        let is_steady = || !plan.expressions().iter().any(|expr| inputs.traits(expr).varies);
        let by_name = || Vec::from_iter(plan.schema().columns().iter().map(|it| inputs.column(it)));
        let by_place =
            |at: usize| inputs.surveys().fold(Traits::default(), |all, it| all.or(it.columns[at]));
        let by_place = || Vec::from_iter((0..plan.schema().fields().len()).map(by_place));
        let same_identity = || inputs.surveys().next().and_then(|input| input.identity.clone());

        let (keeps_rows, columns, identity) = match plan {
            LogicalPlan::Projection(projection) => {
                let place_of = |at: usize| {
                    let column = Column::from(projection.input.schema().qualified_field(at));
                    projection.expr.iter().position(|it| bare(it).try_as_col() == Some(&column))
                };
                let identity =
                    same_identity().and_then(|it| it.into_iter().map(place_of).collect());
                (true, projection.expr.iter().map(|expr| inputs.traits(expr)).collect(), identity)
            }
            LogicalPlan::Aggregate(aggregate) => inputs.aggregate(aggregate)?,
            LogicalPlan::Filter(_) => (is_steady(), by_place(), same_identity()),
            LogicalPlan::Sort(sort) => (sort.fetch.is_none(), by_place(), same_identity()),
            LogicalPlan::Limit(_) => (false, by_place(), same_identity()),
            LogicalPlan::SubqueryAlias(_) | LogicalPlan::Subquery(_) => {
                (true, by_place(), same_identity())
            }
            LogicalPlan::Union(_) => (true, by_place(), None),
            LogicalPlan::Join(_) => (is_steady(), by_name(), None),
            LogicalPlan::Window(window) => {
                let is_exact = window.window_expr.iter().all(|expr| inputs.is_exact(expr));
                (is_exact && is_steady(), by_name(), None)
            }
            LogicalPlan::Distinct(Distinct::All(_)) | LogicalPlan::RecursiveQuery(_) => {
                (!any_varies, by_place(), None)
            }
            LogicalPlan::Unnest(_) => (!any_varies, by_name(), None),
            LogicalPlan::TableScan(scan) if scan.source.get_logical_plan().is_some() => {
                (false, by_name(), None)
            }
            LogicalPlan::TableScan(_) | LogicalPlan::Values(_) | LogicalPlan::EmptyRelation(_) => {
                let varies = |of: &DataType| adds_floats && of.is_floating();
                let fields = plan.schema().fields().iter();
                let traits =
                    fields.map(|it| Traits { varies: varies(it.data_type()), may_fail: false });
                (true, traits.collect(), None)
            }
            _ => (false, by_name(), None),
        };
        Ok(Self { has_same_rows: has_same_rows && keeps_rows, columns, identity })
    }
}

/// What a step reads.
struct Inputs<'a>(Vec<(&'a LogicalPlan, Survey)>);

impl Inputs<'_> {
    fn surveys(&self) -> impl Iterator<Item = &Survey> {
        self.0.iter().map(|(_, survey)| survey)
    }

    fn column(&self, column: &Column) -> Traits {
        let found = self.0.iter().filter_map(|(plan, survey)| {
            Some(survey.columns[plan.schema().maybe_index_of_column(column)?])
        });
        found.fold(Traits::default(), Traits::or)
    }

    fn type_of(&self, expr: &Expr) -> Option<DataType> {
        self.0.iter().find_map(|(plan, _)| expr.get_type(plan.schema().as_ref()).ok())
    }

    fn traits(&self, expr: &Expr) -> Traits {
        let may_fail = expr.exists(|part| Ok(!self.is_unfailing(part))).unwrap_or(true);
        let columns = expr.column_refs().into_iter().map(|column| self.column(column));
        columns.fold(Traits { varies: false, may_fail }, Traits::or)
    }

    /// Of the expression's root.
    fn is_unfailing(&self, expr: &Expr) -> bool {
        match expr {
            Expr::Column(_) | Expr::Literal(..) | Expr::Alias(_) | Expr::GroupingSet(_) => true,
            Expr::ScalarFunction(call) => UNFAILING_FUNCTIONS.contains(&call.name()),
            Expr::Cast(cast) if !cast.expr.any_column_refs() => true,
            Expr::Cast(cast) => match (self.type_of(&cast.expr), cast.field.data_type()) {
                (Some(DataType::Timestamp(..)), DataType::Date32) => true,
                (from, to) => to.is_string() && from.is_some_and(|from| from.is_string()),
            },
            _ => false,
        }
    }

    /// Whether the call of an aggregate or a window gives one result for its rows, in any order.
    fn is_exact(&self, call: &Expr) -> bool {
        let is_exact = |name: &str| {
            EXACT_AGGREGATES.contains(&name)
                && self.type_of(call).is_some_and(|result| !result.is_floating())
        };
        match bare(call) {
            Expr::AggregateFunction(call) => is_exact(call.func.name()),
            Expr::WindowFunction(call) => {
                let frame = &call.params.window_frame;
                let splits_ties = frame.units == WindowFrameUnits::Rows
                    && !(frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded());
                RANKS.contains(&call.fun.name()) || is_exact(call.fun.name()) && !splits_ties
            }
            _ => false,
        }
    }

    fn aggregate(&self, aggregate: &Aggregate) -> Result<(bool, Vec<Traits>, Option<Vec<usize>>)> {
        let keys = Vec::from_iter(aggregate.group_expr.iter().map(|expr| self.traits(expr)));
        let all = keys.iter().copied().fold(Traits::default(), Traits::or);
        let count = aggregate.group_expr_len()?;
        let has_sets = aggregate.group_expr.iter().any(|it| matches!(it, Expr::GroupingSet(_)));
        let mut columns = if has_sets { vec![all; count] } else { keys };
        columns.extend(aggregate.aggr_expr.iter().map(|call| Traits {
            varies: self.traits(call).varies || !self.is_exact(call),
            may_fail: false,
        }));
        Ok((!all.varies, columns, (!has_sets).then(|| (0..count).collect())))
    }
}

fn bare(expr: &Expr) -> &Expr {
    match expr {
        Expr::Alias(alias) => bare(&alias.expr),
        other => other,
    }
}
