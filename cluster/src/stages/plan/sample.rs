//! Estimates how much a plan gives, by having workers run it on a few rows of its scan.

use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateOutputMode};
use datafusion::physical_plan::joins::HashJoinExec;
use fulmar_exec::{Lot, ScanAggregateExec, ScanExec, Unit};
use futures::future::BoxFuture;

use super::shape::only_moves_rows;
use crate::fan_out::takes_any_rows;
use crate::stages::run::Stages;
use crate::stages::steps::{Held, Shuffle, Strategy};
use crate::stages::{Size, Step};
use crate::{Plan, Spread};

/// In how many places a scan is sampled.
const PLACES: usize = 8;
/// Two blocks.
const ROWS_PER_PLACE: u64 = 16_384;

/// With fewer calls than this, one may give most of the rows by chance.
const SKEW_CALLS_MIN: usize = 4;

/// Of a column whose values differ in width.
const VALUE_BYTES: usize = 32;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Estimate {
    pub size: Size,
    pub is_sampled: bool,
    /// Whether most of the rows come from one place in the scan.
    pub is_skewed: bool,
}

impl Spread {
    /// A scan with no more than `floor` rows to go through is taken to give them all.
    pub(super) fn estimate<'a>(&'a self, plan: &'a Plan, floor: u64) -> BoxFuture<'a, Estimate> {
        Box::pin(async move {
            let known = Held::of(plan).map(|it| it.size).or(Shuffle::of(plan).map(|it| it.size));
            if let Some(size) = known {
                return Estimate { size, ..Estimate::default() };
            }
            if is_one_row(plan) {
                return guess(plan, 1);
            }
            if let Some(scan) = scan_of_one_stage(plan) {
                return self.estimate_stage(plan, scan, floor).await;
            }
            let mut rows = 0_u64;
            for input in plan.children() {
                rows = rows.max(self.estimate(input, floor).await.size.rows);
            }
            match plan.fetch() {
                Some(limit) => guess(plan, rows.min(limit as u64)),
                None => guess(plan, rows),
            }
        })
    }

    async fn estimate_stage(&self, plan: &Plan, scan: &ScanExec, floor: u64) -> Estimate {
        let survey = self.coordinator.can_divide(scan).then(|| scan.survey(&self.settings));
        let Some(Ok(survey)) = survey else { return guess(plan, scan.spec().estimated_rows) };
        let lots = survey.units(1);
        let fresh = lots.iter().find(|lot| lot.unit == Unit::Memtable).map_or(0, |lot| lot.rows);
        let (most, all) = (survey.likely_rows() + fresh, rows_of(&lots));
        let places = places_in(lots);
        if most <= floor || places.is_empty() || has_subquery(plan) {
            return guess(plan, if places.is_empty() { all } else { most });
        }
        let read = rows_of(&places).max(1);
        // The query itself reports an error, if it meets it.
        let Ok(calls) = Stages::new(self).measure(plan, places).await else {
            return guess(plan, most);
        };
        let rows: u64 = calls.iter().map(|call| call.size.rows).sum();
        let bytes: u64 = calls.iter().map(|call| call.size.bytes).sum();
        let scaled = |amount: u64| (amount as f64 * all as f64 / read as f64) as u64;
        let size = if !is_aggregated(plan) || rows * 2 >= read {
            Size { rows: scaled(rows), bytes: scaled(bytes) }
        } else {
            // Groups that recur this often have mostly been seen. Only lists of values grow.
            let has_lists = plan.schema().fields().iter().any(|it| it.data_type().is_nested());
            Size { rows, bytes: if has_lists && bytes >= read { scaled(bytes) } else { bytes } }
        };
        let is_skewed =
            calls.len() >= SKEW_CALLS_MIN && calls.iter().any(|call| call.size.rows * 2 > rows);
        Estimate { size, is_sampled: true, is_skewed }
    }
}

fn rows_of(lots: &[Lot]) -> u64 {
    lots.iter().map(|lot| lot.rows).sum()
}

/// The starts of some units of files, spread evenly. They go to the nodes that cache those units.
fn places_in(mut lots: Vec<Lot>) -> Vec<Lot> {
    lots.retain(|lot| lot.file.is_some());
    let count = lots.len().min(PLACES);
    let place = |number: usize| {
        let mut lot = lots[(2 * number + 1) * lots.len() / (2 * count)].clone();
        lot.rows = lot.rows.min(ROWS_PER_PLACE);
        if let Unit::Rows { rows, .. } = &mut lot.unit {
            rows.end = rows.start + lot.rows;
        }
        lot
    };
    (0..count).map(place).collect()
}

fn guess(plan: &Plan, rows: u64) -> Estimate {
    let schema = plan.schema();
    let widths = schema.fields().iter().map(|field| field.data_type().primitive_width());
    let row_bytes: usize = widths.map(|width| width.unwrap_or(VALUE_BYTES)).sum();
    let size = Size { rows, bytes: rows.saturating_mul(row_bytes as u64) };
    Estimate { size, ..Estimate::default() }
}

/// The scan whose shares the plan can be run on, with no stage before it.
fn scan_of_one_stage(plan: &Plan) -> Option<&ScanExec> {
    if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        return Held::of(join.left()).and_then(|_| scan_of_one_stage(join.right()));
    }
    if takes_any_rows(plan) || only_moves_rows(plan) || Strategy::of(plan).is_some() {
        return scan_of_one_stage(plan.children()[0]);
    }
    plan.downcast_ref::<ScanExec>()
}

fn is_aggregated(plan: &Plan) -> bool {
    plan.is::<AggregateExec>()
        || plan.is::<ScanAggregateExec>()
        || plan.children().pop().is_some_and(is_aggregated)
}

fn is_one_row(plan: &Plan) -> bool {
    plan.downcast_ref::<AggregateExec>().is_some_and(|aggregate| {
        aggregate.group_expr().is_true_no_grouping()
            && aggregate.mode().output_mode() == AggregateOutputMode::Final
    })
}

/// A scalar subquery has no value until the query runs.
pub(super) fn has_subquery(plan: &Plan) -> bool {
    let mut found = false;
    let mut look = |expr: &PhysicalExprRef| -> Result<TreeNodeRecursion> {
        found |= expr.exists(|part| Ok(part.downcast_ref::<ScalarSubqueryExpr>().is_some()))?;
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply(|node| node.apply_expressions(&mut look)).is_err() || found
}
