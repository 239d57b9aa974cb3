//! Moves memtables into files.

use std::cmp::Reverse;

use datafusion::common::Result;
use fulmar_catalog::{Change, TableId};
use futures::{StreamExt, stream};

use super::{Chores, unless_overtaken};

impl Chores {
    /// Flushes what is large or old, and saves a checkpoint if the log has grown long.
    pub(super) async fn flush_what_is_due(&self) -> Result<()> {
        // One table's failure must not hold up the others.
        let mut outcome = Ok(());
        for table in self.tables_due() {
            outcome = outcome.and(self.flush(table).await);
        }
        self.store.report_flush_failure(outcome.as_ref().err().map(ToString::to_string));
        outcome?;
        if self.store.is_checkpoint_due() {
            self.store.save_checkpoint().await?;
            self.collect().await?;
        }
        Ok(())
    }

    /// Moves the rows that the table's memtable holds now. Writes go on meanwhile.
    pub(super) async fn flush(&self, id: TableId) -> Result<()> {
        let _turn = self.flushing.lock().await;
        let snapshot = self.store.current();
        let segments: Vec<_> = snapshot.memtable(id).cloned().collect();
        let Some(table) = snapshot.catalog.table(id).filter(|_| !segments.is_empty()) else {
            return Ok(());
        };
        let (after, through) = (table.flushed_through, snapshot.version);
        let (writer, definition) = (self.writer(table), table.definition.clone());
        drop(snapshot);
        self.store.become_leader().await?;
        let batches = stream::iter(segments).map(move |segment| Ok(segment.decode(&definition)?));
        let files = writer.write(batches.boxed()).await?;
        let flush = |files| vec![Change::Flush { table: id, after, through, files, deleted: 0 }];
        unless_overtaken(files.commit(flush).await)
    }

    /// From large to small. Pressure begins at half the limit, so that writers seldom wait.
    fn tables_due(&self) -> Vec<TableId> {
        let snapshot = self.store.current();
        let mut memtables: Vec<_> = snapshot.memtables().collect();
        memtables.sort_by_cached_key(|(_, memtable)| Reverse(memtable.bytes()));
        let mut bytes_left = snapshot.memtable_bytes();
        memtables.retain(|(_, memtable)| {
            let age = memtable.since().and_then(|since| since.elapsed().ok()).unwrap_or_default();
            let is_due = memtable.bytes() >= self.options.flush_bytes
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
