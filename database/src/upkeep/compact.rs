//! Replaces files with others that hold the same live rows.

use std::sync::Arc;

use fulmar_catalog::{FileId, Lease, Table, TableId};
use futures::stream::{FuturesUnordered, StreamExt};

use super::Chores;
use super::job::Job;
use super::journal::{Amount, Occasion};
use super::merging::Merging;
use super::policy::{Policy, Rewrite};
use super::tiers::Tiers;
use crate::Result;
use crate::file_names::written_at;

/// How often a statement plans again after other changes have overtaken its jobs.
const ATTEMPTS: u32 = 8;

fn merges_of_deltas(_: &Table, tiers: Option<Tiers>) -> Vec<Rewrite> {
    tiers.map(|tiers| tiers.to_optimize()).unwrap_or_default()
}

impl Chores {
    /// Merges the small files that have piled up, where they are at most `bytes_max` together.
    pub(super) async fn merge_small_files(&self, bytes_max: u64, occasion: Occasion) -> Result<()> {
        self.end_stale_leases().await?;
        let is_old = |file| self.is_old(file);
        let choose = |table: &Table, tiers: Option<Tiers>| {
            let mut merges = match tiers {
                Some(tiers) => tiers.small(is_old),
                None => self.policy.small(table, is_old),
            };
            merges.retain(|merge| merge.decoded_bytes <= bytes_max);
            merges
        };
        self.rewrite_everywhere(choose, occasion).await
    }

    pub(super) async fn rewrite_large_files(&self, occasion: Occasion) -> Result<()> {
        let is_old = |file| self.is_old(file);
        let choose = |table: &Table, tiers: Option<Tiers>| {
            let mut rewrites = match tiers {
                Some(tiers) => {
                    tiers.large(is_old).into_iter().chain(Policy::to_purge(table)).collect()
                }
                None => self.policy.large(table, is_old),
            };
            rewrites.retain(|rewrite| !self.can_wait(table, rewrite));
            rewrites
        };
        self.rewrite_everywhere(choose, occasion).await
    }

    /// Leaves a reserved table in large files that do not overlap and hold only live rows.
    pub(super) async fn optimize_files(&self, id: TableId) -> Result<()> {
        // An aggregating table is merged by the purge.
        let choose = |table: &Table, tiers: Option<Tiers>| match tiers {
            Some(_) => Vec::new(),
            None => self.policy.to_optimize(table),
        };
        self.rewrite_fully(id, choose).await?;
        self.purge(id).await.map(drop)
    }

    /// Rewrites the files of a reserved table that hold anything deleted or replaced, and counts them.
    pub(super) async fn purge(&self, id: TableId) -> Result<u64> {
        let merged = self.rewrite_fully(id, merges_of_deltas).await?;
        let choose = |table: &Table, _: Option<Tiers>| Policy::to_erase(table);
        Ok(merged + self.rewrite_fully(id, choose).await?)
    }

    /// Whether the table may hold values that later deltas have replaced.
    pub(super) fn has_unmerged_deltas(&self, id: TableId) -> bool {
        !self.choose(id, merges_of_deltas).is_empty()
    }

    fn is_old(&self, file: FileId) -> bool {
        written_at(file).is_none_or(|at| self.store.clock().since(at) >= self.options.cold_after)
    }

    fn choose(
        &self,
        id: TableId,
        choose: impl Fn(&Table, Option<Tiers>) -> Vec<Rewrite>,
    ) -> Vec<Rewrite> {
        let snapshot = self.store.current();
        let chosen = |table| choose(table, Tiers::of(&snapshot, table, &self.options.write));
        snapshot.catalog.table(id).map(chosen).unwrap_or_default()
    }

    async fn rewrite_everywhere(
        &self,
        choose: impl Fn(&Table, Option<Tiers>) -> Vec<Rewrite>,
        occasion: Occasion,
    ) -> Result<()> {
        let outcomes = self.rewrite_all(self.table_ids(), &choose, occasion).await;
        outcomes.into_iter().try_for_each(|outcome| outcome.map(drop))
    }

    /// Runs as many jobs at once as there are nodes to merge. One failure holds up no other.
    async fn rewrite_all(
        &self,
        tables: Vec<TableId>,
        choose: &impl Fn(&Table, Option<Tiers>) -> Vec<Rewrite>,
        occasion: Occasion,
    ) -> Vec<Result<Option<u64>>> {
        let (mut running, mut outcomes) = (FuturesUnordered::new(), Vec::new());
        for id in tables {
            for rewrite in self.choose(id, choose) {
                running.push(self.rewrite(id, rewrite, occasion));
                while running.len() >= self.crew.width() {
                    outcomes.extend(running.next().await);
                }
            }
        }
        while let Some(outcome) = running.next().await {
            outcomes.push(outcome);
        }
        outcomes
    }

    /// Each job commits by itself, so an interruption keeps those before it.
    async fn rewrite_fully(
        &self,
        id: TableId,
        choose: impl Fn(&Table, Option<Tiers>) -> Vec<Rewrite>,
    ) -> Result<u64> {
        let mut files = 0;
        for _ in 0..ATTEMPTS {
            let mut is_complete = true;
            for outcome in self.rewrite_all(vec![id], &choose, Occasion::Statement).await {
                match outcome? {
                    Some(replaced) => files += replaced,
                    None => is_complete = false,
                }
            }
            if is_complete {
                return Ok(files);
            }
        }
        Err(super::kept_changing())
    }

    /// Returns how many files it has replaced, if it was committed.
    async fn rewrite(
        &self,
        id: TableId,
        rewrite: Rewrite,
        occasion: Occasion,
    ) -> Result<Option<u64>> {
        self.store.become_leader().await?;
        let Rewrite { kind, mut files, .. } = rewrite;
        files.sort();
        let found = self.store.current().catalog.table(id).and_then(|table| {
            let inputs = files.iter().map(|file| table.files.get(file).cloned());
            let mut inputs = inputs.collect::<Option<Vec<_>>>().filter(|it| !it.is_empty())?;
            inputs.sort_by_key(|file| file.place);
            let (definition, options) = (table.definition.clone(), self.options.write.clone());
            Some(Merging { table: id, definition, options, inputs })
        });
        let Some(merging) = found else { return Ok(None) };
        let revision = merging.definition.revision;
        let lease = Lease { job: self.new_job_id(), kind, table: id, revision, files };
        let input = Amount::of(merging.inputs.iter().map(Arc::as_ref));
        let Some(job) = self.begin(lease, input, occasion).await? else { return Ok(None) };
        let outcome = self.replace(&job, merging).await;
        Ok(job.end(outcome).await?.then_some(input.files))
    }

    async fn replace(&self, job: &Job<'_>, merging: Merging) -> Result<Amount> {
        let outputs = job.work(self.merge(job.id, &merging)).await?;
        let (files, written) = (outputs.files().to_vec(), Amount::of(outputs.files()));
        let Merging { table, inputs, .. } = merging;
        let (change, landing) =
            self.store.land_compaction(table, &inputs, files, outputs.trace()).await?;
        outputs.commit(|_| vec![job.finish(), change]).await?;
        landing.finish();
        Ok(written)
    }
}
