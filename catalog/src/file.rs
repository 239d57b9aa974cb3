//! A Parquet file's entry in the catalog.

use std::ops::RangeInclusive;
use std::sync::Arc;

use roaring::RoaringBitmap;

use crate::{ColumnDefinition, ColumnId, FileId, Layout, Place, Value, Version, Zone};

/// An immutable Parquet file that holds some of a table's rows.
#[derive(Clone, Debug, PartialEq)]
pub struct DataFile {
    pub id: FileId,
    pub location: Location,
    /// Deleted ones too.
    pub rows: u64,
    /// The numbers of the rows that have been deleted. It only ever grows, and is never empty.
    pub deleted: Option<Arc<RoaringBitmap>>,
    pub bytes: u64,
    /// `None` for a registered file, and for one that was written before format 3.
    pub seal: Option<Seal>,
    /// About how much memory all its rows take as Arrow arrays.
    pub decoded_bytes: u64,
    /// In order of id. A column of the table that is not here has its `initial` value in every row.
    pub columns: Vec<FileColumn>,
    /// That of the table's definition whose types its zones and its partition are in.
    pub revision: u32,
    /// The layout that it was written in. Empty for a registered file, whose order is unproven.
    pub layout: Layout,
    /// Its rows' key under `layout.partition_by`.
    pub partition: Vec<Option<Value>>,
    /// The log records that brought its rows. The catalog sets it when it takes the file in.
    pub versions: RangeInclusive<Version>,
    /// The version of the compaction that wrote it, or the file that it alone replaced. The
    /// catalog sets it. Files that share one and a partition do not overlap in sort order.
    pub merged_at: Option<Version>,
    /// How many of the table's compaction transforms its rows have been through.
    pub generation: u32,
    /// The catalog sets it, in an aggregating table.
    pub place: Place,
    /// Whether it is an aggregating table's, and no two of its rows have the same key. If some do,
    /// they follow each other in log order.
    pub has_unique_keys: bool,
    pub readers: Readers,
}

/// Shared by the copies of a file's entry that deletes have made, to tell when none is left. It is
/// not stored.
#[derive(Clone, Debug, Default)]
pub struct Readers(pub Arc<()>);

impl PartialEq for Readers {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// What a file's checksums are found and checked by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seal {
    /// The length of all that they cover, which is also where they start.
    pub body_bytes: u64,
    /// The CRC-32 of the rest of the file: the checksums and the footer.
    pub tail_crc: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    /// Written by the database, at this path under its root.
    Owned(String),
    /// The user's own, which is never rewritten or deleted.
    Registered(Registration),
}

/// Where a registered file is, and how to tell that it has changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registration {
    pub url: String,
    pub etag: Option<String>,
    pub modified_ns: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FileColumn {
    pub id: ColumnId,
    pub source: ColumnSource,
    /// In the type that the table gives the column.
    pub zone: Zone,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ColumnSource {
    /// The top-level Parquet field at this position.
    Field(u32),
    /// The same in every row: the text of a Hive-style `name=value` folder.
    Folder(String),
}

impl DataFile {
    pub fn deleted_rows(&self) -> u64 {
        self.deleted.as_ref().map_or(0, |deleted| deleted.len())
    }

    pub fn live_rows(&self) -> u64 {
        self.rows - self.deleted_rows()
    }

    /// The numbers of all its rows, deleted or not, but for these.
    pub fn rows_but(&self, rows: Option<&RoaringBitmap>) -> RoaringBitmap {
        let mut all = RoaringBitmap::new();
        all.insert_range(0..self.rows as u32);
        rows.into_iter().fold(all, |all, rows| all - rows)
    }

    /// Marks more of its rows as deleted.
    pub fn delete(&mut self, rows: &RoaringBitmap) {
        if !rows.is_empty() {
            *Arc::make_mut(self.deleted.get_or_insert_default()) |= rows;
        }
    }

    pub fn column(&self, id: ColumnId) -> Option<&FileColumn> {
        let position = self.columns.binary_search_by_key(&id, |column| column.id).ok()?;
        Some(&self.columns[position])
    }

    pub fn zone(&self, id: ColumnId) -> &Zone {
        const ABSENT: &Zone = &Zone::NULLS;
        self.column(id).map_or(ABSENT, |column| &column.zone)
    }

    /// As [`Self::zone`], but also right for a column that has an `initial` value.
    pub fn zone_of(&self, column: &ColumnDefinition) -> &Zone {
        const UNKNOWN: &Zone = &Zone::UNKNOWN;
        let is_initial = column.initial.is_some() && self.column(column.id).is_none();
        if is_initial { UNKNOWN } else { self.zone(column.id) }
    }

    /// Whether the database wrote it, and so may replace and delete it.
    pub fn is_owned(&self) -> bool {
        matches!(self.location, Location::Owned(_))
    }

    /// The path or URL by which messages name the file.
    pub fn name(&self) -> &str {
        match &self.location {
            Location::Owned(path) => path,
            Location::Registered(registration) => &registration.url,
        }
    }
}
