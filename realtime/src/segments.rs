//! The order of a table's segments, by which its rows have their addresses.

use std::collections::HashMap;
use std::sync::Arc;

use fulmar_catalog::{DataFile, LoggedRows, RowSet, Table, TableId};
use fulmar_exec::{MemorySegment, Segment};
use roaring::RoaringBitmap;

use crate::Snapshot;
use crate::memtable::Run;

/// What holds a segment's rows.
enum Holder<'a> {
    File(&'a Arc<DataFile>),
    Run(&'a Run),
}

impl Holder<'_> {
    /// The same for copies that differ only in what is deleted, while any of them lasts.
    fn identity(&self) -> *const () {
        match self {
            Self::File(file) => Arc::as_ptr(&file.readers.0),
            Self::Run(run) => Arc::as_ptr(&run.names).cast(),
        }
    }
}

impl Snapshot {
    /// The table's segments, with each run's rows as `rows_of` gives them.
    pub(crate) fn segments_with(
        &self,
        table: TableId,
        rows_of: fn(&Run) -> &Arc<MemorySegment>,
    ) -> Option<Box<dyn Iterator<Item = Segment> + '_>> {
        let segments = self.holders(self.catalog.table(table)?).map(move |holder| match holder {
            Holder::File(file) => Segment::File(file.clone()),
            Holder::Run(run) => Segment::Memory(rows_of(run).clone()),
        });
        Some(Box::new(segments))
    }

    /// The names of some rows, given by their positions in each of
    /// [`fulmar_exec::TableSnapshots::segments`].
    pub fn name_rows(&self, table: &Table, positions: Vec<RoaringBitmap>) -> RowSet {
        let (mut named, mut logged) = (RowSet::default(), Vec::new());
        for (holder, rows) in self.holders(table).zip(positions) {
            match holder {
                _ if rows.is_empty() => {}
                Holder::File(file) => drop(named.filed.insert(file.id, rows)),
                Holder::Run(run) => logged.push(run.names.at(&rows)),
            }
        }
        RowSet { logged: LoggedRows::union(logged), ..named }
    }

    /// For each of the table's segments, its position in a `later` snapshot, if it is known to be
    /// there. It has the same rows at the same positions, but more of them may be deleted.
    pub fn positions_in(&self, later: &Self, table: TableId) -> Vec<Option<usize>> {
        let identities = |snapshot: &Self| -> Vec<_> {
            let holders = snapshot.catalog.table(table).map(|table| snapshot.holders(table));
            holders.into_iter().flatten().map(|holder| holder.identity()).collect()
        };
        let positions: HashMap<_, _> = identities(later).into_iter().zip(0..).collect();
        identities(self).iter().map(|identity| positions.get(identity).copied()).collect()
    }

    /// A plain table's files all have the earliest place, and so come before its memtable.
    fn holders<'a>(&'a self, table: &'a Table) -> impl Iterator<Item = Holder<'a>> {
        let is_aggregating = table.definition.is_aggregating();
        let by_id = (!is_aggregating).then(|| table.files.values()).into_iter().flatten();
        let by_place = is_aggregating.then(|| table.files_in_log_order()).into_iter().flatten();
        let (mut files, mut runs) =
            (by_id.chain(by_place).peekable(), self.runs(table.id).peekable());
        std::iter::from_fn(move || {
            let next_place = files.peek().map(|file| file.place.version);
            let run =
                runs.next_if(|run| next_place.is_none_or(|place| *run.versions.start() < place));
            run.map(|run| Holder::Run(run)).or_else(|| files.next().map(Holder::File))
        })
    }
}
