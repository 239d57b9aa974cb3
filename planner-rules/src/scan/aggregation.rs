//! Moves the first stage of an aggregate into the scan beneath it, or into each scan of a union.
//!
//! ```text
//! Aggregate sum(n)                 Final sum(n)
//!   Union                            Union
//!     Scan totals            ─►        ScanAggregate sum(n) of totals
//!     Project 1 AS n                   ScanAggregate sum(1) of events
//!       Scan events
//! ```

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_expr::{HigherOrderFunctionExpr, Partitioning, PhysicalExprRef};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use fulmar_exec::{ChainExec, ScanAggregateExec, ScanExec, Settings};

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug)]
pub(super) struct AggregateInScan;

super::rule!(AggregateInScan, "aggregate_in_scan", push_down);

fn push_down(plan: Plan, settings: &Settings) -> Result<Plan> {
    if !settings.scan_aggregation {
        return Ok(plan);
    }
    plan.transform_up(|node| {
        let pushed =
            node.downcast_ref::<AggregateExec>().map(|aggregate| in_scans(aggregate, settings));
        Ok(pushed.transpose()?.flatten().map_or(Transformed::no(node), Transformed::yes))
    })
    .data()
}

fn in_scans(aggregate: &AggregateExec, settings: &Settings) -> Result<Option<Plan>> {
    let whole = aggregate.mode() == &AggregateMode::Single;
    if !(whole || aggregate.mode() == &AggregateMode::Partial)
        || !ScanAggregateExec::suits(aggregate)
    {
        return Ok(None);
    }
    let (keys, calls) = (aggregate.group_expr(), aggregate.aggr_expr().to_vec());
    let input_schema = aggregate.input_schema();
    let first = AggregateExec::try_new(
        AggregateMode::Partial,
        keys.clone(),
        calls.clone(),
        aggregate.filter_expr().to_vec(),
        aggregate.input().clone(),
        input_schema.clone(),
    )?;
    let descent = Descent { first: &first, settings, projections: Vec::new(), is_dealt: false };
    let Some(partial) = descent.enter(aggregate.input())? else { return Ok(None) };
    let pushed: Plan = match whole {
        true => {
            let (mode, filters) = (AggregateMode::Final, vec![None; calls.len()]);
            let keys = keys.as_final();
            Arc::new(AggregateExec::try_new(mode, keys, calls, filters, partial, input_schema)?)
        }
        false => partial,
    };
    // A rule may have renamed the calls, which a new aggregate would show.
    Ok((pushed.schema() == aggregate.schema()).then_some(pushed))
}

/// The way from an aggregate down to one of its sources.
#[derive(Clone)]
struct Descent<'a> {
    /// The partial stage, where the aggregate stood.
    first: &'a AggregateExec,
    settings: &'a Settings,
    projections: Vec<&'a ProjectionExec>,
    /// Whether it has passed a step that deals rows out to more partitions. A scan that has one
    /// partition is too small to gain from that, but other sources may.
    is_dealt: bool,
}

impl<'a> Descent<'a> {
    /// The partial stage, inside the scans of `plan`. `None` if it reaches none.
    fn enter(mut self, plan: &'a Plan) -> Result<Option<Plan>> {
        if plan.downcast_ref::<ScanExec>().is_some_and(|scan| scan.spec().limit.is_none()) {
            let partial = self.partial_over(plan)?.map(ScanAggregateExec::try_new).transpose()?;
            Ok(partial.map(|partial| Arc::new(partial) as _))
        } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            self.projections.push(projection);
            self.enter(projection.input())
        } else if let Some(dealer) = plan.downcast_ref::<RepartitionExec>()
            && matches!(plan.output_partitioning(), Partitioning::RoundRobinBatch(_))
        {
            Self { is_dealt: true, ..self }.enter(dealer.input())
        } else if self.settings.union_shortcuts && plan.is::<UnionExec>() {
            self.enter_branches(plan)?.map(UnionExec::try_new).transpose()
        } else if plan.is::<ChainExec>() {
            self.enter_branches(plan)?.map(ChainExec::of).transpose()
        } else {
            Ok(None)
        }
    }

    /// A branch that is no scan gets DataFusion's own partial stage.
    fn enter_branches(&self, union: &'a Plan) -> Result<Option<Vec<Plan>>> {
        let (mut partials, mut has_scan) = (Vec::new(), false);
        for branch in union.children() {
            if let Some(partial) = self.clone().enter(branch)? {
                partials.push(partial);
                has_scan = true;
            } else if let Some(partial) = self.partial_over(branch)?.filter(|_| !self.is_dealt) {
                partials.push(Arc::new(partial));
            } else {
                return Ok(None);
            }
        }
        Ok(has_scan.then_some(partials))
    }

    /// The partial stage straight over `source`, with the projections written into it.
    fn partial_over(&self, source: &Plan) -> Result<Option<AggregateExec>> {
        let (first, schema) = (self.first, self.first.schema());
        let inline =
            |expr: &PhysicalExprRef| self.projections.iter().try_fold(expr.clone(), substitute);
        let keys = first.group_expr().expr().iter().zip(schema.fields());
        let keys = keys.map(|((key, name), field)| {
            let mut key = inline(key)?;
            // Every branch must give the same schema.
            if field.is_nullable() && !key.nullable(&source.schema()).ok()? {
                key = Arc::new(CastExpr::new_with_target_field(key, field.clone(), None));
            }
            Some((key, name.clone()))
        });
        let calls = first.aggr_expr().iter().map(|call| {
            let arguments = call.expressions().iter().map(inline).collect::<Option<_>>()?;
            call.with_new_expressions(arguments, Vec::new()).map(Arc::new)
        });
        let filters = first.filter_expr().iter();
        let filters =
            filters.map(|one| one.as_ref().map_or(Some(None), |one| inline(one).map(Some)));
        let (Some(keys), Some(calls), Some(filters)) =
            (keys.collect(), calls.collect(), filters.collect())
        else {
            return Ok(None);
        };
        let (mode, keys) = (AggregateMode::Partial, PhysicalGroupBy::new_single(keys));
        let (source, input_schema) = (source.clone(), first.input_schema());
        let partial = AggregateExec::try_new(mode, keys, calls, filters, source, input_schema)?;
        Ok((partial.schema() == schema).then_some(partial))
    }
}

/// `expr` over the projection's input. `None` if that would change what it means.
fn substitute(expr: PhysicalExprRef, projection: &&ProjectionExec) -> Option<PhysicalExprRef> {
    // A lambda numbers its variables after the columns of its input.
    let is_lambda =
        |node: &PhysicalExprRef| Ok(node.downcast_ref::<HigherOrderFunctionExpr>().is_some());
    if expr.exists(is_lambda).ok()? || projection.expr().iter().any(|one| is_volatile(&one.expr)) {
        return None;
    }
    let substituted = expr.transform_up(|node| {
        Ok(match node.downcast_ref::<Column>() {
            Some(column) => Transformed::yes(value_of(projection, column.index())),
            None => Transformed::no(node),
        })
    });
    substituted.data().ok()
}

/// A union casts a branch's column to its own type to rename it or to allow nulls, and that would
/// hide the column from the scan's shortcuts.
fn value_of(projection: &ProjectionExec, index: usize) -> PhysicalExprRef {
    let (expr, schema) = (&projection.expr()[index].expr, projection.input().schema());
    let changes_nothing = |cast: &&CastExpr| {
        cast.target_field().metadata().is_empty()
            && cast.expr().data_type(&schema).is_ok_and(|from| from == *cast.cast_type())
    };
    expr.downcast_ref::<CastExpr>().filter(changes_nothing).map_or(expr, CastExpr::expr).clone()
}
