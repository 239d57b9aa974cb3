//! Where the heavy part of a job runs, in a process that serves clients.
//!
//! The threads of low priority get next to no time while clients keep every core busy, and files
//! would pile up. So work that is far slower there than it should be starts again at ordinary
//! priority, and for a while later work starts there.

use std::time::Duration;

use datafusion::common::Result;

use super::{Chores, SLOW_INTERVALS};
use crate::admission::Pool;

/// About a tenth of what a merge does on one core, in decoded bytes.
const STARVED_BYTES_A_SECOND: u64 = 10 << 20;
const PATIENCE_MIN: Duration = Duration::from_secs(5);
/// Ordinary priority lasts this many times as long as it took to find that it is needed.
const URGENT_TIMES: u32 = 10;

impl Chores {
    /// Runs what `start` gives, which reads about this much, and may be begun twice.
    pub(super) async fn gently<
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    >(
        &self,
        decoded_bytes: u64,
        start: impl Fn() -> F,
    ) -> Result<T> {
        let clock = self.store.clock();
        let is_urgent = self.urgent_until.lock().is_some_and(|until| clock.now() < until);
        if Pool::Low.is_started() && !is_urgent {
            let patience =
                PATIENCE_MIN + Duration::from_secs(decoded_bytes / STARVED_BYTES_A_SECOND);
            if let Some(outcome) = clock.timeout(patience, Pool::Low.run_chore(start())).await {
                return outcome;
            }
            let span = (patience * URGENT_TIMES).max(self.options.interval * SLOW_INTERVALS);
            *self.urgent_until.lock() = Some(clock.now() + span);
        }
        Pool::High.run_chore(start()).await
    }
}
