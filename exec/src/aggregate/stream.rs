//! Routes each piece of a partition to the grid, or to DataFusion's partial aggregate.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::metrics::{BaselineMetrics, RecordOutput, Time};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ChildrenPropertiesMode, ExecutionPlan};
use futures::channel::mpsc;
use futures::stream;
use futures::{SinkExt, StreamExt, TryStreamExt};

use super::plan::Aggregation;
use super::state::{Found, partial_state};
use super::{dense, over};
use crate::batch::batch_of;
use crate::replay::ReplayExec;
use crate::scan::{Batches, Cursor, Finding, Findings};

pub(super) fn states(
    aggregate: Arc<AggregateExec>,
    aggregation: Arc<Aggregation>,
    findings: Findings,
    context: Arc<TaskContext>,
    metrics: BaselineMetrics,
) -> Batches {
    let time = metrics.elapsed_compute().clone();
    let router =
        Router { aggregate, aggregation, findings: findings.fuse(), context, time, counted: None };
    stream::try_unfold(Some(router), Router::next_states)
        .try_flatten()
        .try_filter(|states| std::future::ready(states.num_rows() > 0))
        .map_ok(move |states| states.record_output(&metrics))
        .boxed()
}

struct Router {
    aggregate: Arc<AggregateExec>,
    aggregation: Arc<Aggregation>,
    findings: stream::Fuse<Findings>,
    context: Arc<TaskContext>,
    time: Time,
    /// The rows so far, if that is all that is asked for.
    counted: Option<u64>,
}

enum Routed {
    States(RecordBatch),
    Rows(Box<Cursor>),
}

impl Router {
    async fn next(&mut self) -> Result<Option<Routed>> {
        while let Some(finding) = self.findings.try_next().await? {
            let mut cursor = match finding {
                Finding::States(states) => {
                    return Ok(Some(Routed::States(states.with_keys(&self.aggregation)?)));
                }
                Finding::Rows(cursor) => cursor,
            };
            let _timer = self.time.timer();
            if self.aggregation.only_counts_rows() {
                let rows = cursor.count()?;
                cursor.run.metrics.rows_aggregated.add(rows);
                *self.counted.get_or_insert_default() += rows as u64;
                continue;
            }
            let states = dense::aggregate(&self.aggregation, &mut cursor, &self.context)?;
            return Ok(Some(states.map_or_else(|| Routed::Rows(Box::new(cursor)), Routed::States)));
        }
        let Some(count) = self.counted.take() else { return Ok(None) };
        let mut counts = Vec::new();
        for call in &self.aggregation.calls {
            if let Some(shortcut) = &call.shortcut {
                counts.extend(partial_state(call, shortcut, vec![count], Found::Nothing)?);
            }
        }
        Ok(Some(Routed::States(batch_of(self.aggregation.schema.clone(), counts, 1)?)))
    }

    /// DataFusion's aggregate is set up only when a piece needs it, and then drives the rest.
    async fn next_states(router: Option<Self>) -> Result<Option<(Batches, Option<Self>)>> {
        let Some(mut router) = router else { return Ok(None) };
        Ok(match router.next().await? {
            None => None,
            Some(Routed::States(states)) => {
                Some((stream::iter([Ok(states)]).boxed(), Some(router)))
            }
            Some(Routed::Rows(cursor)) => Some((router.fall_back(cursor)?, None)),
        })
    }

    fn fall_back(self, first: Box<Cursor>) -> Result<Batches> {
        let (aggregate, context) = (self.aggregate.clone(), self.context.clone());
        let (sender, from_grids) = mpsc::channel(1);
        let rows =
            stream::try_unfold(Leftovers { router: self, current: first, sender }, Leftovers::next);
        let rows = RecordBatchStreamAdapter::new(aggregate.input().schema(), rows.boxed());
        let input = ReplayExec::of(aggregate.input().as_ref(), [cooperative(rows).boxed()]);
        let from_rows =
            over(&aggregate, vec![input], ChildrenPropertiesMode::Keep)?.execute(0, context)?;
        Ok(stream::select(from_grids.map(Ok), from_rows).boxed())
    }
}

/// Gives the rows that no grid takes, and sends the states of the others round them.
struct Leftovers {
    router: Router,
    current: Box<Cursor>,
    sender: mpsc::Sender<RecordBatch>,
}

impl Leftovers {
    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        let schema = self.router.aggregate.input().schema();
        let batch_rows = self.router.context.session_config().batch_size();
        loop {
            if let Some(rows) = self.current.next_batch(&schema, batch_rows)? {
                return Ok(Some((rows, self)));
            }
            match self.router.next().await? {
                None => return Ok(None),
                Some(Routed::Rows(cursor)) => self.current = cursor,
                // The receiver is dropped only together with this stream.
                Some(Routed::States(states)) => drop(self.sender.send(states).await),
            }
        }
    }
}
