//! One piece of compaction, from taking its lease to its end.

use std::panic::AssertUnwindSafe;

use fulmar_catalog::{CatalogError, Change, JobChange, JobId, Lease, TableId};
use fulmar_realtime::Transaction;
use futures::FutureExt;
use tokio_util::sync::CancellationToken;

use super::Chores;
use super::journal::{Amount, Occasion, Report, State};
use crate::{Cause, Error, Result};

/// An error may quote a row, which can be of any size.
pub(super) const ERROR_BYTES_MAX: usize = 2000;

/// Dropping it abandons the job. Its lease is then ended by [`Chores::end_stale_leases`].
pub(super) struct Job<'a> {
    chores: &'a Chores,
    pub id: JobId,
    table: TableId,
    stop: CancellationToken,
}

impl Chores {
    pub(super) fn new_job_id(&self) -> JobId {
        JobId(self.store.clock().ordered_id().as_u128())
    }

    /// Takes the lease. `None` if the files are busy, resting or gone.
    pub(super) async fn begin(
        &self,
        mut lease: Lease,
        input: Amount,
        occasion: Occasion,
    ) -> Result<Option<Job<'_>>> {
        lease.files.sort();
        let report = Report::running(lease.clone(), self.store.clock().now(), input);
        let Some(stop) = self.journal.start(report, occasion) else { return Ok(None) };
        let job = Job { chores: self, id: lease.job, table: lease.table, stop };
        match self.store.commit(Transaction::change(Change::Job(JobChange::Take(lease)))).await {
            Ok(_) => Ok(Some(job)),
            Err(error) => job.end(Err(error.into())).await.map(|_| None),
        }
    }

    /// Only the leader runs jobs, so a lease that is none of its own has lost its holder.
    pub(super) async fn end_stale_leases(&self) -> Result<()> {
        // A node that has lost the lead would end those of the next leader.
        if self.store.has_peers() && !self.store.is_leader() {
            return Ok(());
        }
        let jobs: Vec<_> = self.store.current().catalog.leases().map(|lease| lease.job).collect();
        let stale = jobs.into_iter().filter(|job| !self.journal.is_running(*job));
        self.commit(stale.map(|job| Change::Job(JobChange::Release(job))).collect()).await
    }

    pub(super) async fn commit(&self, changes: Vec<Change>) -> Result<()> {
        if !changes.is_empty() {
            self.store.commit(Transaction { changes, ..Transaction::default() }).await?;
        }
        Ok(())
    }

    /// Whether a failure means only that something else came first.
    pub(super) fn was_overtaken(&self, table: TableId, error: &Error) -> bool {
        error.cause() == Cause::Conflict || self.store.current().catalog.table(table).is_none()
    }
}

impl Job<'_> {
    /// The change that must be in the record which commits the job's results.
    pub fn finish(&self) -> Change {
        Change::Job(JobChange::Finish(self.id))
    }

    /// Does the heavy part, and gives it up once it could not be committed.
    pub async fn work<T>(
        &self,
        work: impl Future<Output = datafusion::common::Result<T>>,
    ) -> Result<T> {
        let Chores { store, options, .. } = self.chores;
        let is_lost = async {
            while store.current().catalog.may_commit(self.id) {
                store.clock().sleep(options.interval).await;
            }
        };
        tokio::select! {
            biased;
            outcome = AssertUnwindSafe(work).catch_unwind() => match outcome {
                Ok(outcome) => Ok(outcome?),
                Err(panic) => Err(Error::panicked(panic.as_ref())),
            },
            _ = self.stop.run_until_cancelled(is_lost) => Err(CatalogError::LeaseLost.into()),
        }
    }

    /// Records the outcome, which is what was written. Returns whether the job committed.
    pub async fn end(self, outcome: Result<Amount>) -> Result<bool> {
        let chores = self.chores;
        let now = chores.store.clock().now();
        let error = match outcome {
            Ok(output) => {
                let note =
                    |report: &mut Report| (report.state, report.output) = (State::Done, output);
                chores.journal.end(self.id, now, note);
                return Ok(true);
            }
            Err(error) => Some(error).filter(|error| !chores.was_overtaken(self.table, error)),
        };
        let error = error.map(|error| error.abridged(ERROR_BYTES_MAX));
        chores.journal.end(self.id, now, |report| {
            if let Some(error) = &error {
                (report.state, report.error) = (State::Failed, Some(error.to_string()));
            }
        });
        let released = chores.end_stale_leases().await;
        error.map_or(released.map(|()| false), Err)
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        self.chores.journal.end(self.id, self.chores.store.clock().now(), |_| {});
    }
}
