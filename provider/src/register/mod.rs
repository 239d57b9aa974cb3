//! Files that stay where their owner put them: finding them, registering them, and reading them
//! without registering.

mod additions;
mod entry;
mod fence;
mod find;
mod hive;
mod infer;
mod lost;
mod parquet_files;
mod pattern;
mod text;

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::{Result, exec_err, plan_err};
use fulmar_catalog::{Change, DataFile, Table};
use fulmar_exec::files::{Address, Footer, Stamp};
use fulmar_realtime::Transaction;
use futures::{StreamExt, TryStreamExt, stream};
use tokio_util::task::AbortOnDropHandle;

use crate::{DATA_FOLDER, Tables};
use additions::Additions;
use entry::{entry, numbered};
pub use fence::{Fence, OutOfBounds};
pub use find::FoundFile;
pub use parquet_files::ParquetFiles;

/// From a bucket, a footer's time is spent waiting.
const FOOTERS_AT_ONCE: usize = 64;

impl Tables {
    /// Registers the Parquet files that the paths, folders, URLs or globs match: all or none.
    /// Returns how many were new or changed.
    pub async fn add_files(&self, table: &Table, patterns: &[String]) -> Result<u64> {
        if table.definition.is_aggregating() {
            return plan_err!(
                "`{}` has a key, so its files must be sorted and merged by it; load these with \
                 COPY … FROM",
                table.name
            );
        }
        self.store.prepare_to_write().await?;
        let found = self.find_files(patterns).await?;
        self.refuse_own_files(&found)?;
        let (known, name) = (table.clone(), format!("`{}`", table.name));
        let describe = move |file: &FoundFile, footer: &Footer| {
            // One that is there already need not fit the columns that the table has by now.
            entry(&name, &known.definition, file, footer).or_else(|misfit| {
                let old =
                    known.registered.get(&file.address.to_string()).map(|id| &*known.files[id]);
                let is_same = |old: &&DataFile| {
                    Stamp::of_registered(old).is_some_and(|old| old.matches(&file.stamp))
                };
                old.filter(is_same).cloned().ok_or(misfit)
            })
        };
        let entries = numbered(self.with_footers(found, describe).await?);

        let snapshot = self.snapshot().await?;
        let table = snapshot.catalog.table(table.id).unwrap_or(table);
        let Additions { files, replaced } = self.additions(table, entries).await?;
        let count = files.len() as u64;
        if count > 0 || !replaced.is_empty() {
            let deleted = replaced.iter().map(|id| table.files[id].deleted_rows()).sum();
            let (table, replaced) = (table.id, Vec::from_iter(replaced));
            let changes = vec![
                // A delete that commits meanwhile would be lost with the old entry.
                Change::ExpectDeleted { table, files: replaced.clone(), deleted },
                Change::DropFiles { table, files: replaced },
                Change::AddFiles { table, files },
            ];
            self.submit(Transaction { changes, ..Transaction::default() }).await?;
        }
        Ok(count)
    }

    /// Forgets the registered files that match, which need not exist, and own files that are lost.
    /// Returns how many.
    pub async fn drop_files(&self, table: &Table, patterns: &[String]) -> Result<u64> {
        let mut files = BTreeSet::new();
        for text in patterns {
            if let Some(lost) = self.lost_file(table, text).await? {
                files.insert(lost);
                continue;
            }
            let mut matched =
                Vec::from_iter(table.registered.get(&Address::parse(text)?.to_string()));
            if matched.is_empty() {
                let pattern = self.pattern(text)?;
                let resolved = pattern.with_links_resolved();
                let registered = table.registered.iter().filter(|(url, _)| {
                    Address::parse(url).is_ok_and(|address| resolved.matches(&address))
                });
                matched.extend(registered.map(|(_, id)| id));
                // A link is registered under the name of the file that it leads to.
                if let Address::Local(_) = pattern.base {
                    let found =
                        self.find_files(std::slice::from_ref(text)).await.unwrap_or_default();
                    matched.extend(
                        found
                            .iter()
                            .filter_map(|file| table.registered.get(&file.address.to_string())),
                    );
                }
            }
            if matched.is_empty() {
                return exec_err!(
                    "no file that was added to `{}` matches {text}; system.files lists them",
                    table.name
                );
            }
            files.extend(matched.into_iter().copied());
        }
        let count = files.len() as u64;
        let change = Change::DropFiles { table: table.id, files: files.into_iter().collect() };
        self.submit(Transaction::change(change)).await?;
        Ok(count)
    }

    /// They would be counted twice, and then deleted by compaction.
    fn refuse_own_files(&self, found: &[FoundFile]) -> Result<()> {
        let Some(root) = self.storage.files.root() else { return Ok(()) };
        let own = root.with_links_resolved().join(DATA_FOLDER);
        match found.iter().find(|file| file.address.beneath(&own).is_some()) {
            Some(file) => exec_err!(
                "{} is one of this database's own files, which it rewrites and deletes; \
                 copy its rows with INSERT … SELECT, or use a pattern that leaves out {own}",
                file.address
            ),
            None => Ok(()),
        }
    }

    /// What `describe` makes of each Parquet file, in order. A folder's other files are passed over.
    async fn with_footers<T: Send + 'static>(
        &self,
        files: Vec<FoundFile>,
        describe: impl Fn(&FoundFile, &Footer) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Vec<T>> {
        let (reader, describe) = (self.storage.files.clone(), Arc::new(describe));
        let first = files.first().map(|file| file.address.to_string());
        let tasks = stream::iter(files).map(move |file| {
            let (reader, describe) = (reader.clone(), describe.clone());
            AbortOnDropHandle::new(tokio::spawn(async move {
                if !file.may_be_parquet() {
                    return Ok(None);
                }
                let footer = reader.footer(&file.address, &file.stamp).await?;
                describe(&file, &footer).map(Some)
            }))
        });
        let outcomes =
            tasks.buffered(FOOTERS_AT_ONCE).map(|outcome| outcome.map_err(crate::joined)?);
        let described: Vec<Option<T>> = outcomes.try_collect().await?;
        let described: Vec<T> = described.into_iter().flatten().collect();
        if described.is_empty() {
            return exec_err!(
                "found no Parquet files, only others such as {}; load CSV and JSON with COPY",
                first.unwrap_or_default()
            );
        }
        Ok(described)
    }
}
