//! A statement, as the calls and the planning that cannot be dropped see it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use datafusion::common::Result;
use fulmar_functions::supervision::{self, Supervisor};
use tokio::runtime::{Handle, RuntimeFlavor};

use super::Ticket;
use crate::memory;

impl Ticket {
    /// Does `work` as part of this statement.
    pub fn within<T>(self: &Arc<Self>, work: impl FnOnce() -> T) -> T {
        supervision::within(self.clone(), work)
    }
}

impl Supervisor for Ticket {
    fn check(&self) -> Result<()> {
        // Its tasks may be at work after it has failed, or been dropped.
        match self.end.get().and_then(|end| end.error.clone()) {
            Some(error) => Err(error.into()),
            None => Ok(Ticket::check(self)?),
        }
    }

    fn check_room(&self, bytes: usize) -> Result<()> {
        // The optimizer passes over the errors of what it folds, so an error alone would not do.
        if let Err(error) = memory::check_room(bytes as u64, self.process_bytes_max) {
            self.stop(error);
        }
        Supervisor::check(self)
    }

    fn is_long(&self) -> bool {
        self.is_long.load(Relaxed)
    }

    fn note_ride(&self, waited: Duration) {
        self.ride_micros.fetch_max(waited.as_micros() as u64, Relaxed);
    }

    fn run_aside(&self, work: &mut dyn FnMut()) {
        // The threads of a program that embeds the database are its own affair.
        let has_others = |runtime: Handle| runtime.runtime_flavor() == RuntimeFlavor::MultiThread;
        match self.caller.client.is_some() && Handle::try_current().is_ok_and(has_others) {
            true => tokio::task::block_in_place(work),
            false => work(),
        }
    }
}
