//! Runs joins and large aggregates on the cluster, as stages above the scans.
//!
//! ```text
//! as planned                      as run
//!
//! Stages                          second stage, for each part      first stages, for each shard
//!   Join                            Join
//!     Shuffle ─ Scan a                Fetch ◄─────────────────────── Keep ─ Scan a
//!     Shuffle ─ Scan b                Fetch ◄─────────────────────── Keep ─ Scan b
//! ```
//!
//! `plan` chooses from samples, and marks the plan with `steps`. Those only pass rows on, so the
//! marked plan is also right on one node. `run` makes each stage a fan-out, with its scheduling and
//! its rule that a call counts once or not at all. A call that feeds a later stage keeps its rows on
//! its worker, and gives a receipt. Only the rows of receipts that counted are ever fetched.

mod plan;
mod route;
mod run;
mod step;
mod steps;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::physical_plan::{ChildrenPropertiesMode, ReplaceChildrenOptions};
use futures::stream::BoxStream;

pub(crate) use self::plan::SmallAggregates;
pub(crate) use self::route::Route;
pub(crate) use self::run::{Buckets, Exchange, Fetch, Keep, LeaseId, Receipt, bind};
pub(crate) use self::step::Step;
use crate::Plan;

type Batches = BoxStream<'static, Result<RecordBatch>>;

/// How much a plan gives.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Size {
    pub rows: u64,
    pub bytes: u64,
}

impl Size {
    fn add(&mut self, batch: &RecordBatch) {
        self.rows += batch.num_rows() as u64;
        self.bytes += fulmar_functions::batch_bytes(batch) as u64;
    }
}

/// The same step over other inputs, which may be partitioned otherwise.
fn rebuilt(plan: &Plan, inputs: Vec<Plan>) -> Result<Plan> {
    if plan.children().into_iter().zip(&inputs).all(|(old, new)| Arc::ptr_eq(old, new)) {
        return Ok(plan.clone());
    }
    let options = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute);
    plan.clone().replace_children(inputs, options)
}
