//! The database at one version.

use std::sync::Arc;

use fulmar_catalog::{Catalog, TableId, Version};
use fulmar_exec::{MemorySegment, Segment, TableSnapshots};

/// The catalog and the memtables at one version. It never changes.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub version: Version,
    pub catalog: Catalog,
    pub(crate) runs: Vec<(TableId, Version, Arc<MemorySegment>)>,
}

impl Snapshot {
    /// The table's rows that are not yet in files, from old to new.
    pub fn memtable(&self, table: TableId) -> impl Iterator<Item = &Arc<MemorySegment>> {
        self.runs.iter().filter(move |run| run.0 == table).map(|run| &run.2)
    }
}

impl TableSnapshots for Snapshot {
    fn version(&self) -> Version {
        self.version
    }

    fn segments(&self, table: TableId) -> Option<Box<dyn Iterator<Item = Segment> + '_>> {
        let files = self.catalog.table(table)?.files.values().cloned().map(Segment::File);
        Some(Box::new(files.chain(self.memtable(table).cloned().map(Segment::Memory))))
    }
}
