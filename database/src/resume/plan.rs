//! Rebuilds the top of an ordered query's plan.
//!
//! ```text
//! Limit 5, 10                 Limit 15 less the rows before the bound
//!   Projection a                Sort c1, hash
//!     Sort b            ─►        Projection c0, c1, row_hash(c0, c1) AS hash
//!       …                           Filter c1 >= the bound
//!                                     Projection a AS c0, b AS c1
//!                                       …
//! ```

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Column, ScalarValue};
use datafusion::logical_expr::{
    Distinct, DistinctOn, Expr, LogicalPlan, LogicalPlanBuilder, Projection, Sort, SortExpr, cast,
    lit,
};

use super::bound::{KEYS_MAX, Key};
use super::survey::Survey;
use super::token::Position;
use super::{hash, refusal};
use crate::planning::Planner;
use crate::{Error, Result};

const HASH: &str = "hash";

pub(super) struct Ordered {
    pub layout: Layout,
    /// The result's columns, and then the keys that are not among them.
    unsorted: LogicalPlan,
    order: Vec<SortExpr>,
    hashed: Vec<usize>,
    limit: Option<u64>,
}

/// How to read the sorted rows, whose last column is their hash.
pub(super) struct Layout {
    /// Of the result's columns, which come first.
    pub names: Vec<String>,
    /// The first keys, as far as a bound may use them.
    pub keys: Vec<Key>,
    pub offset: u64,
}

impl Ordered {
    pub fn of(planner: &Planner, plan: &LogicalPlan) -> Result<Self> {
        check_is_not_random(plan)?;
        let (offset, limit, below) = match plan {
            LogicalPlan::Limit(it) => {
                let offset = count(planner, it.skip.as_deref())?.unwrap_or(0);
                (offset, count(planner, it.fetch.as_deref())?, it.input.as_ref())
            }
            _ => (0, None, plan),
        };
        let (mut columns, sort) = above_sort(below)
            .ok_or_else(|| refusal("it has no outermost ORDER BY", "give it one"))?;
        let mut keys = Vec::new();
        for SortExpr { expr, asc, nulls_first } in &sort.expr {
            let expr = expr.clone().unalias();
            let at = columns.iter().position(|column| *column == expr).unwrap_or_else(|| {
                columns.push(expr);
                columns.len() - 1
            });
            keys.push((at, SortOptions { descending: !asc, nulls_first: *nulls_first }));
        }
        let named = columns.into_iter().enumerate().map(|(at, expr)| expr.alias(name(at)));
        let unsorted = Projection::try_new(named.collect(), sort.input.clone())?;
        let unsorted = LogicalPlan::Projection(unsorted);

        let analyzed = planner.analyze(unsorted.clone())?;
        let survey = Survey::of_query(planner, &analyzed)?;
        let mut order = Vec::new();
        for &(at, SortOptions { descending, nulls_first }) in &keys {
            order.push(column(at).sort(!descending, nulls_first));
            // A top-N tests rows against its threshold with `=`, for which -0.0 is 0.0, though it
            // sorts first. Their reciprocals differ.
            if limit.is_some() && analyzed.schema().field(at).data_type().is_floating() {
                order.push((lit(1.0) / column(at)).sort(!descending, nulls_first));
            }
        }
        order.push(Expr::from(Column::new_unqualified(HASH)).sort(true, true));
        let usable = keys.iter().take(KEYS_MAX).map_while(|&(at, how)| {
            Key::new(at, analyzed.schema().field(at).data_type(), how)
                .filter(|_| survey.may_filter_by(at))
        });
        let names = Vec::from_iter(plan.schema().fields().iter().map(|it| it.name().clone()));
        Ok(Self {
            hashed: survey.telling_columns(names.len()),
            layout: Layout { names, keys: usable.collect(), offset },
            order,
            unsorted,
            limit,
        })
    }

    /// The plan for the rows from the position's bound on.
    pub fn plan_from(&self, position: &Position) -> Result<LogicalPlan> {
        let mut plan = LogicalPlanBuilder::from(self.unsorted.clone());
        if let Some(condition) = position.bound.condition(&self.layout.keys, column)? {
            plan = plan.filter(condition)?;
        }
        let hash = hash::call(self.hashed.iter().copied().map(column).collect()).alias(HASH);
        let columns = (0..self.unsorted.schema().fields().len()).map(column).chain([hash]);
        let input = Arc::new(plan.project(columns)?.build()?);
        let sorted = LogicalPlan::Sort(Sort { expr: self.order.clone(), input, fetch: None });
        let Some(limit) = self.limit else { return Ok(sorted) };
        let rows = (self.layout.offset + limit).saturating_sub(position.before.rows);
        let rows = rows.min(i64::MAX as u64) as usize;
        Ok(LogicalPlanBuilder::from(sorted).limit(0, Some(rows))?.build()?)
    }
}

fn name(at: usize) -> String {
    format!("c{at}")
}

fn column(at: usize) -> Expr {
    Column::new_unqualified(name(at)).into()
}

/// The sort that orders the plan's rows, and the columns of it that the plan shows.
fn above_sort(plan: &LogicalPlan) -> Option<(Vec<Expr>, Sort)> {
    match plan {
        LogicalPlan::Sort(sort) if sort.fetch.is_none() => {
            Some((plan.schema().columns().into_iter().map(Expr::from).collect(), sort.clone()))
        }
        // It holds its own order, by its keys.
        LogicalPlan::Distinct(Distinct::On(distinct)) => {
            let DistinctOn { on_expr, select_expr, sort_expr, input, .. } = distinct.clone();
            let (shown, keys) = (select_expr.len(), sort_expr.as_ref()?.get(..on_expr.len())?);
            let all = select_expr.into_iter().chain(keys.iter().map(|key| key.expr.clone()));
            let all = all.enumerate().map(|(at, expr)| expr.unalias().alias(name(at))).collect();
            let order = keys.iter().zip(shown..).map(|(key, at)| key.with_expr(column(at)));
            let expr = order.collect();
            let distinct = DistinctOn::try_new(on_expr, all, sort_expr, input).ok()?;
            let input = Arc::new(LogicalPlan::Distinct(Distinct::On(distinct)));
            Some(((0..shown).map(column).collect(), Sort { expr, input, fetch: None }))
        }
        LogicalPlan::Projection(projection) => {
            let (columns, sort) = above_sort(&projection.input)?;
            let shown = projection.expr.iter().map(|expr| {
                let shown = expr.clone().unalias();
                let at = projection.input.schema().maybe_index_of_column(shown.try_as_col()?)?;
                Some(columns[at].clone())
            });
            Some((shown.collect::<Option<_>>()?, sort))
        }
        _ => None,
    }
}

/// The value of a `LIMIT` or an `OFFSET`.
fn count(planner: &Planner, expr: Option<&Expr>) -> Result<Option<u64>> {
    match expr.map(|expr| planner.evaluate(cast(expr.clone(), DataType::Int64))).transpose()? {
        Some(ScalarValue::Int64(Some(count))) => u64::try_from(count)
            .map(Some)
            .map_err(|_| Error::invalid(format!("LIMIT and OFFSET must be >= 0, not {count}"))),
        _ => Ok(None),
    }
}

/// No second run would give the same rows, so there is no point in a token.
fn check_is_not_random(plan: &LogicalPlan) -> Result<()> {
    plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expr| match expr.is_volatile() {
            true => {
                let cause = "it calls a function such as random() or uuid()";
                Err(refusal(cause, "store its result with CREATE TABLE … AS and read that").into())
            }
            false => Ok(TreeNodeRecursion::Continue),
        })
    })?;
    Ok(())
}
