//! Some rows, for a scan to read in the place of their table's.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use arrow::row::{RowConverter, SortField};
use datafusion::common::{HashMap, Result};
use fulmar_catalog::{Definition, Table, TableId, Version};
use fulmar_exec::{Encoding, MemorySegment, Segment, TableSnapshots};

#[derive(Debug)]
pub struct Excerpt {
    version: Version,
    table: TableId,
    definition: Arc<Definition>,
    segments: Vec<Segment>,
}

impl Excerpt {
    pub(super) fn of(
        version: Version,
        table: &Table,
        segments: Vec<Segment>,
    ) -> Arc<dyn TableSnapshots> {
        Arc::new(Self { version, table: table.id, definition: table.definition.clone(), segments })
    }

    /// Of rows that have the table's columns, and need not be in it yet. Rows that would merge go
    /// into different ones, so that a scan gives each as it is.
    pub fn of_rows(
        version: Version,
        table: &Table,
        rows: &[RecordBatch],
    ) -> Result<Vec<Arc<dyn TableSnapshots>>> {
        let definition = &table.definition;
        let rows = concat_batches(&definition.schema(), rows)?;
        let parts = match definition.is_aggregating() {
            true => with_keys_apart(definition, &rows)?,
            false => vec![rows],
        };
        let segments =
            parts.iter().map(|rows| MemorySegment::new(definition, rows, Encoding::Plain));
        Ok(segments.map(|it| Self::of(version, table, vec![Segment::Memory(it.into())])).collect())
    }
}

/// The first row of each key, then the second, and so on.
fn with_keys_apart(definition: &Definition, rows: &RecordBatch) -> Result<Vec<RecordBatch>> {
    let keys: Vec<_> = definition.key_positions().map(|at| rows.column(at).clone()).collect();
    let fields = keys.iter().map(|key| SortField::new(key.data_type().clone()));
    let keys = RowConverter::new(fields.collect())?.convert_columns(&keys)?;
    let (mut seen, mut parts) = (HashMap::<&[u8], usize>::new(), Vec::<Vec<u32>>::new());
    for (key, row) in keys.iter().zip(0..) {
        let earlier = seen.entry(key.data()).or_default();
        match parts.get_mut(*earlier) {
            Some(part) => part.push(row),
            None => parts.push(vec![row]),
        }
        *earlier += 1;
    }
    parts.into_iter().map(|part| Ok(take_record_batch(rows, &UInt32Array::from(part))?)).collect()
}

impl TableSnapshots for Excerpt {
    fn version(&self) -> Version {
        self.version
    }

    fn definition(&self, table: TableId) -> Option<&Definition> {
        (table == self.table).then_some(&*self.definition)
    }

    fn segments(&self, table: TableId) -> Option<Box<dyn Iterator<Item = Segment> + '_>> {
        (table == self.table).then(|| Box::new(self.segments.iter().cloned()) as _)
    }
}
