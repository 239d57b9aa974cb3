//! Tells which of the files that `ADD FILES` found are new, moved, changed or already there.

use std::collections::{BTreeSet, HashMap};

use datafusion::common::{Result, exec_err};
use fulmar_catalog::{ColumnSource, DataFile, FileColumn, FileId, Table};
use fulmar_exec::files::Stamp;

use super::find::linked_from_two_folders;
use crate::Tables;

#[derive(Default)]
pub(super) struct Additions {
    pub files: Vec<DataFile>,
    /// The entries whose files have changed or moved.
    pub replaced: BTreeSet<FileId>,
}

impl Tables {
    /// Fails if deleted rows would come back. They are known by their numbers, so they carry over
    /// only to a file with the same stamp: nothing else shows that its rows are in the same order.
    pub(super) async fn additions(&self, table: &Table, found: Vec<DataFile>) -> Result<Additions> {
        let mut by_stamp: HashMap<Stamp, Vec<&DataFile>> = HashMap::new();
        for file in table.registered.values().map(|id| &*table.files[id]) {
            if let Some(stamp) = local_stamp(file) {
                by_stamp.entry(stamp).or_default().push(file);
            }
        }
        let (mut additions, mut moved) = (Additions::default(), BTreeSet::new());
        for mut file in found {
            if let Some(old) = table.registered.get(file.name()).map(|id| &table.files[id]) {
                let stamps = Stamp::of_registered(old).zip(Stamp::of_registered(&file));
                if stamps.is_some_and(|(old, new)| old.matches(&new)) {
                    if differ_in_folders(old, &file) {
                        return Err(linked_from_two_folders(file.name()));
                    }
                    continue;
                }
                additions.replaced.insert(old.id);
            }
            // The same file under another name: a hard link, or else it has been moved. Links in
            // different Hive-style folders hold different rows.
            let twins = local_stamp(&file).and_then(|stamp| by_stamp.get(&stamp));
            let twins = twins.map(Vec::as_slice).unwrap_or_default();
            let alike = twins.iter().find(|twin| folders(twin).eq(folders(&file)));
            let only = twins.first().filter(|_| twins.len() == 1);
            if let Some(twin) = alike.or(only) {
                if self.storage.files.check_unchanged(twin).await.is_err() {
                    moved.insert(twin.id);
                    file.deleted = twin.deleted.clone();
                } else if alike.is_some() {
                    continue;
                }
            }
            additions.files.push(file);
        }
        let changed = additions.replaced.difference(&moved).map(|id| &table.files[id]);
        let mut with_deletes = changed.filter(|file| file.deleted.is_some());
        if let Some(file) = with_deletes.next() {
            return would_bring_back(table, file, with_deletes.count());
        }
        additions.replaced.append(&mut moved);
        Ok(additions)
    }
}

fn would_bring_back<T>(table: &Table, file: &DataFile, others: usize) -> Result<T> {
    let others = match others {
        0 => String::new(),
        _ => format!(" (as have {others} more such files)"),
    };
    exec_err!(
        "{} has changed since it was added to `{}`{others}, and {} of its rows have been deleted, \
         updated, expired or transformed; to take it in as it is now, run ALTER TABLE … DROP FILES \
         on it first. If it still has those rows, that brings them back, beside their updated or \
         transformed copies",
        file.name(),
        table.name,
        file.deleted_rows()
    )
}

/// Whether Hive-style folders give some column one value in `a` and another in `b`.
fn differ_in_folders(a: &DataFile, b: &DataFile) -> bool {
    let is_folder = |column: &&FileColumn| matches!(column.source, ColumnSource::Folder(_));
    a.columns
        .iter()
        .filter(is_folder)
        .any(|a| b.columns.iter().filter(is_folder).any(|b| a.id == b.id && a.source != b.source))
}

/// The values that Hive-style folders give its columns.
fn folders(file: &DataFile) -> impl Iterator<Item = &str> {
    file.columns.iter().filter_map(|column| match &column.source {
        ColumnSource::Folder(text) => Some(text.as_str()),
        ColumnSource::Field(_) => None,
    })
}

/// What a local file has in common with its hard links, and keeps when it is renamed.
fn local_stamp(file: &DataFile) -> Option<Stamp> {
    Stamp::of_registered(file).filter(|_| std::path::Path::new(file.name()).is_absolute())
}
