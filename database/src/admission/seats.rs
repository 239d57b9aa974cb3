//! Learns which shapes share their scans, and lets their queries run in a lane's *seats*, beyond its
//! limit on those that run at once.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};

use super::{Admission, Lane};
use crate::activity::Ticket;
use crate::rows::Body;
use crate::{Cause, Result, Rows};

impl Admission {
    pub fn rides(&self, shape: u64) -> bool {
        self.shapes.rides(shape)
    }

    /// A query's rows, or `None` if it must start again with a turn. With other values, a shape may
    /// need more memory than a crowd of it can have.
    pub async fn try_in_seat(
        &self,
        lane: &Arc<Lane>,
        shape: u64,
        ticket: &Arc<Ticket>,
        start: impl Future<Output = Result<Rows>> + Send + 'static,
    ) -> Result<Option<Rows>> {
        let begun = async move { with_first_batch(start.await?).await };
        match lane.run(ticket, true, begun, self.learner(lane, shape, ticket)).await {
            Err(error) if error.cause() == Cause::OutOfMemory => {
                self.shapes.forget_rides(shape);
                ticket.queue_for(lane.clear_seats()).await?;
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    /// Runs a long statement once it has a turn.
    pub async fn run_in_lane(
        &self,
        lane: &Arc<Lane>,
        shape: u64,
        ticket: &Arc<Ticket>,
        statement: impl Future<Output = Result<Rows>> + Send + 'static,
    ) -> Result<Rows> {
        lane.run(ticket, false, statement, self.learner(lane, shape, ticket)).await
    }

    /// What takes note of how long a run that is about to start has taken.
    fn learner(
        &self,
        lane: &Lane,
        shape: u64,
        ticket: &Arc<Ticket>,
    ) -> impl FnOnce(Duration) + Send + use<> {
        let (shapes, small, ticket) =
            (self.shapes.clone(), self.options.small_query, ticket.clone());
        ticket.ride_micros.store(0, Relaxed);
        // A query that was alone had no pass to share, and so shows nothing.
        let had_company = lane.has_crowd();
        move |took: Duration| {
            if took <= small {
                shapes.note_quick_in_queue(shape);
            }
            if Duration::from_micros(ticket.ride_micros.load(Relaxed)) > took / 2 {
                shapes.note_ride(shape, took);
            } else if had_company {
                shapes.note_no_ride(shape, took);
            }
        }
    }
}

/// The same rows, once they have begun. Until then the client has seen nothing of them.
async fn with_first_batch(mut rows: Rows) -> Result<Rows> {
    let Some(batches) = rows.take_stream() else { return Ok(rows) };
    let mut batches = batches.fuse();
    let first = batches.try_next().await?;
    rows.body = Body::Streaming(stream::iter(first.map(Ok)).chain(batches).boxed());
    Ok(rows)
}
