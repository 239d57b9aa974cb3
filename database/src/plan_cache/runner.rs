//! Keeps the physical plans of one logical plan, and picks one for each run.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Poll;
use std::time::Instant;

use datafusion::common::ScalarValue;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use super::history::History;
use super::instance::Physical;
use crate::Result;
use crate::planning::Planner;

/// How many copies are kept of a plan that serves one run at a time.
const COPIES_MAX: usize = 32;

pub(super) struct Runner {
    /// Optimized.
    logical: LogicalPlan,
    /// Only to be looked at.
    pub first_plan: Arc<dyn ExecutionPlan>,
    /// The plans for few rows above the scans, and those for many.
    idle: [Mutex<Vec<Arc<Physical>>>; 2],
    history: History,
}

impl Runner {
    pub async fn new(
        logical: LogicalPlan,
        planner: &Planner<'_>,
        parameters: &[ScalarValue],
    ) -> Result<Arc<Self>> {
        let first = Physical::plan(&logical, &planner.context, parameters, true).await?;
        let (idle, history) = Default::default();
        let runner = Self { logical, first_plan: first.plan.clone(), idle, history };
        runner.keep(first);
        Ok(Arc::new(runner))
    }

    /// `None` if the query is to be planned for the cluster instead.
    pub async fn start(
        self: &Arc<Self>,
        planner: &Planner<'_>,
        parameters: &[ScalarValue],
    ) -> Result<Option<SendableRecordBatchStream>> {
        let parallel = self.history.passes_many_rows();
        let idle = {
            let mut idle = self.idle[usize::from(parallel)].lock();
            idle.pop_if(|it| it.is_exclusive).or_else(|| idle.last().cloned())
        };
        let physical = match idle {
            Some(physical) => physical,
            None => {
                let plan = Physical::plan(&self.logical, &planner.context, parameters, parallel);
                let physical = Box::pin(plan).await?;
                if !physical.is_exclusive {
                    self.keep(physical.clone());
                }
                physical
            }
        };
        let (started, rows) = (Instant::now(), Arc::new(AtomicUsize::new(0)));
        let Some(batches) = physical.start(planner, parameters, &self.history, rows.clone())?
        else {
            self.keep(physical);
            return Ok(None);
        };
        let (schema, runner) = (batches.schema(), self.clone());
        // One that fails or is dropped early could still be at work, so it is not used again.
        let mut borrowed = Some(physical).filter(|it| it.is_exclusive);
        let mut batches = batches.fuse();
        let batches = stream::poll_fn(move |context| {
            let next = std::task::ready!(batches.poll_next_unpin(context));
            match &next {
                Some(Ok(_)) => {}
                Some(Err(_)) => borrowed = None,
                None => {
                    runner.history.note(rows.load(Relaxed), started.elapsed());
                    borrowed.take().into_iter().for_each(|physical| runner.keep(physical));
                }
            }
            Poll::Ready(next)
        });
        Ok(Some(Box::pin(RecordBatchStreamAdapter::new(schema, batches))))
    }

    fn keep(&self, physical: Arc<Physical>) {
        let mut idle = self.idle[usize::from(physical.is_parallel)].lock();
        if idle.len() < if physical.is_exclusive { COPIES_MAX } else { 1 } {
            idle.push(physical);
        }
    }
}
