//! Opens a scan's tasks one after another, or leaves them to a shared pass.

use std::sync::Arc;

use datafusion::common::Result;
use futures::future::Either;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::open::{Opened, Pieces};
use super::{Cursor, Run, TaskId};
use crate::aggregate::States;
use crate::filter::Tree;
use crate::parallel::unattended;
use crate::shared::{Boarding, Reader};

/// How many files are opened ahead, to hide the latency of a bucket.
pub(crate) const OPEN_AHEAD: usize = 4;

/// What a scan gives its reader for one piece.
#[expect(clippy::large_enum_variant, reason = "a small query's cursors need no box")]
pub(crate) enum Finding {
    Rows(Cursor),
    /// Partial states, which a shared pass has made for a reader that aggregates.
    States(States),
}

pub(crate) type Findings = BoxStream<'static, Result<Finding>>;

/// Rows that are in memory need no box.
type TaskFindings = Either<stream::Iter<std::option::IntoIter<Result<Finding>>>, Findings>;

impl Run {
    /// What these tasks of one partition hold.
    pub(super) fn findings(
        self: &Arc<Self>,
        partition: usize,
        tasks: impl Iterator<Item = usize> + Send + 'static,
        reader: &Reader,
    ) -> Findings {
        let boarding = Arc::new(Boarding::new(self.clone(), partition, tasks, reader));
        let next = move || boarding.next_task().map(|at| open(boarding.clone(), at));
        let opened = stream::iter(std::iter::from_fn(next));
        // A task that is opened ahead is no longer there for a helper to take.
        match self.crew.helpers > 0 && !self.reads_bucket {
            true => opened.then(std::convert::identity).try_flatten().boxed(),
            false => opened.buffered(OPEN_AHEAD).try_flatten().boxed(),
        }
    }

    /// What one task holds, without the help of a pass.
    pub(crate) async fn alone(self: Arc<Self>, at: TaskId) -> Result<Findings> {
        let pieces = self.pieces(at, Tree::EVERYTHING).await?;
        Ok(self.cursors_over(pieces.boxed()))
    }

    fn cursors_over(self: &Arc<Self>, pieces: Pieces) -> Findings {
        let run = self.clone();
        pieces.map_ok(move |piece| Finding::Rows(Cursor::new(run.clone(), piece))).boxed()
    }
}

async fn open(boarding: Arc<Boarding>, at: TaskId) -> Result<TaskFindings> {
    // Cached pieces never wait, and a query must still be cancellable.
    tokio::task::coop::consume_budget().await;
    unattended(open_or_board(boarding, at)).await
}

/// What a task holds. If the scan joins a pass, then also what all its later tasks do.
async fn open_or_board(boarding: Arc<Boarding>, at: TaskId) -> Result<TaskFindings> {
    let run = &boarding.run;
    if let Some(merged) = run.merged_pieces(at) {
        return Ok(run.cursors_over(merged).right_stream());
    }
    Ok(match run.open(at, false).await? {
        Opened::Nothing => stream::iter(None).left_stream(),
        Opened::InMemory(piece) => {
            let mut cursor = Cursor::new(run.clone(), piece);
            match boarding.rider_for(at, &mut cursor) {
                Some(rider) => boarding.board(rider, at, Some(cursor)).right_stream(),
                None => stream::iter(Some(Ok(Finding::Rows(cursor)))).left_stream(),
            }
        }
        Opened::InParquet(file, filter, allowed) => {
            let read = async {
                if allowed.is_none()
                    && let Some(rider) = boarding.rider_for_file(at, &filter).await?
                {
                    return Ok(boarding.board(rider, at, None));
                }
                let pieces = run.stream(&file, run.task(at), filter, allowed, Tree::EVERYTHING);
                Result::<_>::Ok(run.cursors_over(pieces.await?))
            };
            Box::pin(read).await?.right_stream()
        }
    })
}
