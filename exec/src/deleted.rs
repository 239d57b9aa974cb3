//! The deleted rows of one part of a segment, in the form that scans want.
//!
//! It is built when a part is first scanned after a delete, and kept beside the part's columns.

use std::ops::Range;
use std::sync::{Arc, Weak};

use fulmar_catalog::{ColumnId, DataFile};
use fulmar_columns::Mask;
use roaring::RoaringBitmap;

use crate::ColumnCache;
use crate::cache::{ColumnKey, Item, Weigh};

/// Testing a row's bit is about this many times quicker than a step of merging two lists of rows.
const TESTS_PER_MERGE_STEP: u64 = 8;

#[derive(Debug)]
pub(crate) struct Deleted {
    /// The segment's bitmap that it was made from. Each delete makes a new one.
    source: Weak<RoaringBitmap>,
    /// Counted from the part's first row.
    rows: RoaringBitmap,
    pub(crate) mask: Mask,
}

impl Deleted {
    pub(crate) fn new(source: &Arc<RoaringBitmap>, part: &Range<u64>) -> Self {
        let mask = Mask::new((part.end - part.start) as usize, within(source, part));
        let rows = within(source, part).map(|row| row as u32).collect();
        Self { source: Arc::downgrade(source), rows, mask }
    }

    /// For one scan of a part of so many rows: those that are `known`, and `more`.
    pub(crate) fn with(known: Option<&Self>, more: impl Iterator<Item = u32>, part: usize) -> Self {
        let mut rows: RoaringBitmap = more.collect();
        if let Some(known) = known {
            rows |= &known.rows;
        }
        let mask = Mask::new(part, rows.iter().map(|row| row as usize));
        Self { source: Weak::new(), rows, mask }
    }

    /// `None` if no row of the part is deleted.
    pub(crate) fn of_file(
        file: &DataFile,
        part: &Range<u64>,
        cache: &ColumnCache,
    ) -> Option<Arc<Self>> {
        let source = file.deleted.as_ref().filter(|source| has_any_within(source, part))?;
        let key = ColumnKey {
            file: file.id,
            first_row: part.start,
            column: ColumnId::default(),
            form: 0,
        };
        let known = cache.get::<Self>(key, Item::Deleted);
        let known = known.filter(|known| known.source.as_ptr() == Arc::as_ptr(source));
        known.or_else(|| Some(cache.insert(key, Item::Deleted, Arc::new(Self::new(source, part)))))
    }

    /// How many rows of a `slice` of the part are both `allowed` and deleted.
    pub(crate) fn count_among(&self, allowed: &RoaringBitmap, slice: Range<u32>) -> usize {
        if allowed.len() > self.rows.len() * TESTS_PER_MERGE_STEP {
            return (allowed & &self.rows).range_cardinality(slice) as usize;
        }
        allowed.range(slice).filter(|&row| !self.mask.is_live(row as usize)).count()
    }
}

impl Weigh for Deleted {
    fn weight(&self) -> usize {
        self.rows.weight() + self.mask.memory_bytes()
    }
}

/// The deleted rows of a span, counted from its start.
pub(crate) fn within(deleted: &RoaringBitmap, span: &Range<u64>) -> impl Iterator<Item = usize> {
    let first = span.start;
    deleted.range(narrowed(span)).map(move |row| (u64::from(row) - first) as usize)
}

pub(crate) fn count_within(deleted: &RoaringBitmap, span: &Range<u64>) -> usize {
    deleted.range_cardinality(narrowed(span)) as usize
}

pub(crate) fn has_any_within(deleted: &RoaringBitmap, span: &Range<u64>) -> bool {
    within(deleted, span).next().is_some()
}

pub(crate) fn has_all_within(deleted: &RoaringBitmap, span: &Range<u64>) -> bool {
    span.end <= u32::MAX.into() && deleted.contains_range(narrowed(span))
}

/// As much of a span as a bitmap can name.
fn narrowed(span: &Range<u64>) -> Range<u32> {
    let narrow = |row| u32::try_from(row).unwrap_or(u32::MAX);
    narrow(span.start)..narrow(span.end)
}
