//! Replaces files with fewer, larger ones.

use datafusion::common::Result;
use fulmar_catalog::{Change, Table, TableId};

use super::policy::{Merge, Policy};
use super::{Chores, unless_overtaken};

impl Chores {
    /// Leaves the table in large files that do not overlap.
    pub(super) async fn optimize(&self, id: TableId) -> Result<()> {
        self.merge(id, |table| self.policy().to_optimize(table)).await
    }

    /// Merges the small files that have piled up, where they are at most `bytes_max` together.
    pub(super) async fn merge_small_files(&self, bytes_max: u64) -> Result<()> {
        let tables: Vec<_> = self.store.current().catalog.tables().map(|table| table.id).collect();
        let choose = |table: &Table| {
            let mut merges = self.policy().to_keep_tidy(table);
            merges.retain(|files| files.iter().map(|f| f.decoded_bytes).sum::<u64>() <= bytes_max);
            merges
        };
        // One table's failure must not hold up the others.
        let mut outcome = Ok(());
        for table in tables {
            outcome = outcome.and(self.merge(table, choose).await);
        }
        outcome
    }

    /// Each merge commits by itself, so an interruption keeps those before it.
    async fn merge(&self, id: TableId, choose: impl Fn(&Table) -> Vec<Merge>) -> Result<()> {
        let _turn = self.merging.lock().await;
        let plan = |table| (self.writer(table), choose(table));
        let snapshot = self.store.current();
        let Some((writer, merges)) = snapshot.catalog.table(id).map(plan) else { return Ok(()) };
        drop(snapshot);
        for mut files in merges {
            self.store.become_leader().await?;
            files.sort_by_key(|file| file.id);
            let outputs = writer.merge(&self.storage.files, &files).await?;
            let inputs = files.into_iter().map(|file| file.id).collect();
            let compact =
                |outputs| vec![Change::Compact { table: id, inputs, outputs, deleted: 0 }];
            unless_overtaken(outputs.commit(compact).await)?;
        }
        Ok(())
    }

    fn policy(&self) -> Policy {
        Policy::new(&self.options.write)
    }
}
