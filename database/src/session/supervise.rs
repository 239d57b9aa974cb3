//! Work for a client that is no statement of ours, but is admitted, listed and stopped like one.

use std::pin::pin;
use std::sync::Arc;

use super::Session;
use super::run::Allowance;
use crate::Result;
use crate::activity::Running;

/// It is in `system.queries` for as long as it lives. Dropping it counts as cancelling it.
#[derive(Debug)]
pub struct Supervised(Running);

impl Session {
    /// Admits a query that the protocol answers by itself.
    pub fn supervise(&self, text: &Arc<str>) -> Result<Supervised> {
        self.supervised(text, Allowance::Statements)
    }

    /// Admits the planning of a statement that is not to be run yet.
    pub fn supervise_planning(&self, text: &Arc<str>) -> Result<Supervised> {
        self.supervised(text, Allowance::Descriptions)
    }

    fn supervised(&self, text: &Arc<str>, allowance: Allowance) -> Result<Supervised> {
        let mut running = self.begin(text);
        // The protocol decides whether a failure here fails the transaction.
        running.attempt.0 = None;
        self.spend_of(allowance).inspect_err(|error| running.finish(Some(error)))?;
        Ok(Supervised(running))
    }
}

impl Supervised {
    /// Waits for `work`, or drops it at a time-out, `KILL QUERY` or a request to cancel.
    pub async fn run<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.0.unless_stopped(pin!(work)).await.inspect_err(|error| self.0.finish(Some(error)))
    }

    /// Records that it gave so many rows.
    pub fn finish(self, rows: u64) {
        self.0.count(rows);
        self.0.finish(None);
    }

    /// Leaves no record, since the statement's own run will.
    pub fn forget(self) {
        self.0.forget();
    }
}
