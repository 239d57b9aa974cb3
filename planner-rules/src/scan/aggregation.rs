//! Moves the first stage of an aggregate into the scan beneath it.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{HigherOrderFunctionExpr, Partitioning, PhysicalExprRef};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use fulmar_exec::{ScanAggregateExec, ScanExec, Settings};

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug)]
pub(super) struct AggregateInScan;

super::rule!(AggregateInScan, "aggregate_in_scan", push_down);

fn push_down(plan: Plan, settings: &Settings) -> Result<Plan> {
    if !settings.scan_aggregation {
        return Ok(plan);
    }
    plan.transform_up(|node| {
        let pushed = node.downcast_ref::<AggregateExec>().map(in_scan).transpose()?.flatten();
        Ok(pushed.map_or(Transformed::no(node), Transformed::yes))
    })
    .data()
}

fn in_scan(aggregate: &AggregateExec) -> Result<Option<Plan>> {
    let whole = aggregate.mode() == &AggregateMode::Single;
    if !(whole || aggregate.mode() == &AggregateMode::Partial)
        || !ScanAggregateExec::suits(aggregate)
    {
        return Ok(None);
    }
    let Some((scan, projections)) = scan_beneath(aggregate.input()) else { return Ok(None) };
    let Some(partial) = partial_over(aggregate, scan, &projections)? else { return Ok(None) };
    let (keys, calls) = (partial.group_expr().as_final(), partial.aggr_expr().to_vec());
    let partial: Plan = Arc::new(ScanAggregateExec::try_new(partial)?);
    if !whole {
        return Ok(Some(partial));
    }
    let filters = vec![None; calls.len()];
    let input_schema = aggregate.input_schema();
    let last =
        AggregateExec::try_new(AggregateMode::Final, keys, calls, filters, partial, input_schema)?;
    // A rule may have renamed the calls, which a new aggregate would show.
    Ok((last.schema() == aggregate.schema()).then(|| Arc::new(last) as _))
}

/// The scan, and the projections on the way down to it. A scan that has one partition is too small
/// to gain from being dealt out to more.
fn scan_beneath(mut plan: &Plan) -> Option<(&Plan, Vec<&ProjectionExec>)> {
    let mut projections = Vec::new();
    loop {
        if let Some(scan) = plan.downcast_ref::<ScanExec>() {
            return scan.spec().limit.is_none().then_some((plan, projections));
        } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            projections.push(projection);
            plan = projection.input();
        } else {
            let dealer = plan.downcast_ref::<RepartitionExec>()?;
            matches!(plan.output_partitioning(), Partitioning::RoundRobinBatch(_)).then_some(())?;
            plan = dealer.input();
        }
    }
}

/// The aggregate's partial stage straight over the scan, with the projections written into it.
fn partial_over(
    aggregate: &AggregateExec,
    scan: &Plan,
    projections: &[&ProjectionExec],
) -> Result<Option<AggregateExec>> {
    let inline = |expr: &PhysicalExprRef| projections.iter().try_fold(expr.clone(), substitute);
    let keys = aggregate.group_expr().expr().iter();
    let keys = keys.map(|(key, name)| Some((inline(key)?, name.clone())));
    let calls = aggregate.aggr_expr().iter().map(|call| {
        let arguments = call.expressions().iter().map(inline).collect::<Option<_>>()?;
        call.with_new_expressions(arguments, Vec::new()).map(Arc::new)
    });
    let filters = aggregate.filter_expr().iter();
    let filters = filters.map(|one| one.as_ref().map_or(Some(None), |one| inline(one).map(Some)));
    let (Some(keys), Some(calls), Some(filters)) =
        (keys.collect(), calls.collect(), filters.collect())
    else {
        return Ok(None);
    };
    let (keys, schema) = (PhysicalGroupBy::new_single(keys), aggregate.input_schema());
    let partial =
        AggregateExec::try_new(AggregateMode::Partial, keys, calls, filters, scan.clone(), schema)?;
    let fits =
        aggregate.mode() != &AggregateMode::Partial || partial.schema() == aggregate.schema();
    Ok(fits.then_some(partial))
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
            Some(column) => Transformed::yes(projection.expr()[column.index()].expr.clone()),
            None => Transformed::no(node),
        })
    });
    substituted.data().ok()
}
