//! Moves memtables into files.

use std::cmp::Reverse;

use datafusion::common::Result;
use fulmar_catalog::{TableId, Version};
use fulmar_realtime::Flushing;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Chores, unless_overtaken};

/// An aggregating table is flushed at this part of the size, since a look-up visits each of its runs.
const AGGREGATING_ONE_IN: usize = 4;

impl Chores {
    /// Flushes what is large or old, and saves a checkpoint if the log has grown long.
    pub(super) async fn flush_what_is_due(&self) -> Result<()> {
        // One table's failure must not hold up the others.
        let mut outcome = Ok(());
        for table in self.tables_due() {
            outcome = outcome.and(self.flush(table).await.map(|()| self.note_rush(table)));
        }
        self.store.report_flush_failure(outcome.as_ref().err().map(ToString::to_string));
        outcome?;
        if self.store.is_checkpoint_due() {
            self.store.save_checkpoint().await?;
            self.collect_if_due().await?;
        }
        Ok(())
    }

    /// Moves the rows that the table's memtable holds now. Writes go on meanwhile.
    pub(super) async fn flush(&self, id: TableId) -> Result<()> {
        let _turn = self.flushing.lock().await;
        let goal = self.store.current().version;
        while self.flush_once(id).await?.is_some_and(|through| through < goal) {}
        Ok(())
    }

    /// Returns the last version whose rows it took, if there were any.
    async fn flush_once(&self, id: TableId) -> Result<Option<Version>> {
        let snapshot = self.store.current();
        let Some(table) = snapshot.catalog.table(id) else { return Ok(None) };
        let Some(flushing) = Flushing::of(&snapshot, table) else { return Ok(None) };
        let through = flushing.through();
        let (writer, batches) = (self.writer(table), flushing.batches(table.definition.clone()));
        drop(snapshot);
        let _pause = self.store.pause_sealing(id);
        self.store.become_leader().await?;
        let files = writer.on_all_cores().write(stream::iter(batches).err_into().boxed()).await?;
        self.journal.count_flush(files.files());
        let commit = async {
            let (written, trace) = (files.files().to_vec(), files.trace());
            let (flush, landing) = self.store.land_flush(flushing, written, trace).await?;
            files.commit(|_| vec![flush]).await.inspect(|_| landing.finish())
        };
        unless_overtaken(commit.await).map(|()| Some(through))
    }

    /// From large to small. Pressure begins at half the limit, so that writers seldom wait.
    fn tables_due(&self) -> Vec<TableId> {
        let snapshot = self.store.current();
        let mut memtables: Vec<_> = snapshot.memtables().collect();
        memtables.sort_by_cached_key(|(_, memtable)| Reverse(memtable.bytes()));
        let mut bytes_left = snapshot.memtable_bytes();
        memtables.retain(|(table, memtable)| {
            let one_in = if table.definition.is_aggregating() { AGGREGATING_ONE_IN } else { 1 };
            let age =
                memtable.since().map(|since| self.store.clock().since(since)).unwrap_or_default();
            let is_due = memtable.bytes() >= self.options.flush_bytes / one_in
                || memtable.is_before_files(table)
                || age >= self.options.flush_age
                || bytes_left > self.store.options().memtable_bytes_max / 2;
            if is_due {
                bytes_left -= memtable.bytes();
            }
            is_due
        });
        memtables.into_iter().map(|(table, _)| table.id).collect()
    }
}
