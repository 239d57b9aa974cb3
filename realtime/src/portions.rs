//! The segments that a materialized view has and has not absorbed.

use std::sync::Arc;

use fulmar_catalog::{DataFile, FileId, Table, TableId};
use fulmar_exec::{Portion, Segment, TableSnapshots};

use crate::Snapshot;

type Segments<'a> = Box<dyn Iterator<Item = Segment> + 'a>;

impl Snapshot {
    pub(crate) fn segments_of(&self, id: TableId, portion: Portion) -> Option<Segments<'_>> {
        let view = match portion {
            Portion::Whole => return self.segments(id),
            Portion::Parts => id,
            Portion::Covered(view) | Portion::Uncovered(view) => view,
        };
        let Some(coverage) = self.catalog.coverage(view) else {
            let is_all = matches!(portion, Portion::Uncovered(_));
            return if is_all { self.segments(id) } else { Some(Box::new(std::iter::empty())) };
        };
        let table = self.catalog.table(id)?;
        Some(match portion {
            Portion::Parts => Box::new(files(table, coverage.active_files())),
            Portion::Covered(_) => {
                let covered = table.files.values().filter(|file| coverage.covers(file.id));
                Box::new(covered.cloned().map(Segment::File))
            }
            _ => {
                let logged = self.memtable(id).cloned().map(Segment::Memory);
                Box::new(files(table, coverage.uncovered()).chain(logged))
            }
        })
    }

    pub(crate) fn covered_registered(&self, id: TableId, view: TableId) -> Vec<Arc<DataFile>> {
        let table = self.catalog.table(id).filter(|table| !table.registered.is_empty());
        let Some((table, coverage)) = table.zip(self.catalog.coverage(view)) else {
            return Vec::new();
        };
        let covered = table.registered.values().filter(|file| coverage.covers(**file));
        covered.map(|id| &table.files[id]).filter(|file| file.live_rows() > 0).cloned().collect()
    }
}

fn files<'a>(
    table: &'a Table,
    ids: impl Iterator<Item = &'a FileId> + 'a,
) -> impl Iterator<Item = Segment> + 'a {
    ids.map(|id| Segment::File(table.files[id].clone()))
}
