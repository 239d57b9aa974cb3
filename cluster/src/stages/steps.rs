//! The marks that planning leaves, and that `EXPLAIN` shows.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_plan::PlanProperties;
use futures::{StreamExt, stream};

use super::step::unordered;
use super::{Batches, Route, Size, Step};
use crate::Plan;

/// Says how the join beneath it is run, and why.
#[derive(Clone, Debug)]
pub(super) struct Strategy(pub String);

impl Step for Strategy {
    const NAME: &'static str = "StrategyExec";

    fn describe(&self) -> String {
        self.0.clone()
    }
}

/// The end of a stage, whose rows are divided into the parts of the next.
#[derive(Clone, Debug)]
pub(super) struct Shuffle {
    pub route: Route,
    /// As estimated.
    pub size: Size,
    pub reason: Option<String>,
}

impl Step for Shuffle {
    const NAME: &'static str = "ShuffleExec";

    fn describe(&self) -> String {
        match &self.reason {
            Some(reason) => format!("{}, reason={reason}", self.route),
            None => self.route.to_string(),
        }
    }
}

/// All the rows of a join's small side. Its input has run already, and stays only to be shown.
#[derive(Clone, Debug)]
pub(super) struct Held {
    pub batches: Vec<RecordBatch>,
    pub size: Size,
    pub _memory: Arc<MemoryReservation>,
}

impl Step for Held {
    const NAME: &'static str = "HeldRowsExec";

    fn describe(&self) -> String {
        format!("rows={}", self.size.rows)
    }

    fn properties(&self, inputs: &[Plan]) -> Arc<PlanProperties> {
        unordered(inputs[0].schema(), 1)
    }

    fn run(&self, _: &[Plan], _: usize, _: Arc<TaskContext>) -> Result<Batches> {
        Ok(stream::iter(self.batches.clone()).map(Ok).boxed())
    }
}
