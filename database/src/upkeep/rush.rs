//! Tells when rows arrive about as fast as they can be flushed.
//!
//! Writers then need every core. So merges wait until more runs have piled up, which also rewrites
//! each row half as often.

use fulmar_catalog::{JobKind, Table, TableId};

use super::Chores;
use super::policy::Rewrite;

/// A rush lasts this many intervals past the last flush that showed it.
const INTERVALS: u32 = 5;
const MERGED_FILES_MIN: usize = 16;

impl Chores {
    /// To be called when a flush has ended.
    pub(super) fn note_rush(&self, id: TableId) {
        let snapshot = self.store.current();
        if snapshot.memtable_of(id).is_some_and(|rows| rows.bytes() >= self.options.flush_bytes / 2)
        {
            let span = self.options.interval * INTERVALS;
            *self.rush_until.lock() = Some(self.store.clock().now() + span);
        }
    }

    pub(super) fn is_rushed(&self) -> bool {
        self.rush_until.lock().is_some_and(|until| self.store.clock().now() < until)
    }

    /// Every read of an aggregating table pays for its runs, so those never wait.
    pub(super) fn can_wait(&self, table: &Table, rewrite: &Rewrite) -> bool {
        rewrite.kind == JobKind::Merge
            && rewrite.files.len() < MERGED_FILES_MIN
            && !table.definition.is_aggregating()
            && self.is_rushed()
    }
}
