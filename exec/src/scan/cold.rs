//! Reads from Parquet what is not in memory.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Once};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use datafusion::common::Result;
use fulmar_catalog::{ColumnDefinition, DataFile};
use fulmar_columns::{Column, Encoding, Selection};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use roaring::RoaringBitmap;

use super::open::{Pieces, key};
use super::tasks::Task;
use super::{Run, WINDOW_ROWS};
use crate::cache::ColumnKey;
use crate::files::{ReadRequest, RowTest, ZoneTest};
use crate::filter::{Branch, Connective, Filter, Tree};
use crate::piece::Piece;
use crate::pruning::Pruning;

impl Run {
    /// One column of a part of a file, with its deleted rows.
    pub(super) async fn read_whole(
        &self,
        file: &Arc<DataFile>,
        part: &Range<u64>,
        column: &ColumnDefinition,
    ) -> Result<ArrayRef> {
        let wanted = Box::pin(self.storage.files.cheapest_form(file, column)).await;
        let batch_rows = part.end - part.start;
        let request = ReadRequest {
            rows: part.clone(),
            deleted: None,
            ..ReadRequest::all(file, vec![wanted], batch_rows as usize)
        };
        let batches = Box::pin(self.storage.files.read(file, request)).await?;
        let batches: Vec<_> = batches.try_collect().await?;
        let arrays: Vec<&dyn Array> =
            batches.iter().map(|batch| batch.column(0).as_ref()).collect();
        with_entries_of(&arrow::compute::concat(&arrays)?, column)
    }

    async fn cheapest_forms(&self, file: &DataFile, positions: &[usize]) -> Vec<ColumnDefinition> {
        let mut columns = Vec::with_capacity(positions.len());
        for &position in positions {
            columns.push(self.storage.files.cheapest_form(file, self.column(position)).await);
        }
        columns
    }

    /// Strings that came as a dictionary stay codes. Nothing else is worth encoding for one use.
    fn piece(
        &self,
        positions: &[usize],
        batch: &RecordBatch,
        filter: &Arc<Filter>,
    ) -> Result<Piece> {
        let columns = positions.iter().zip(batch.columns()).map(|(&position, array)| {
            let keyed =
                array.as_any_dictionary_opt().filter(|keyed| keyed.values().len() < array.len());
            let encoding = if keyed.is_some() { Encoding::Adaptive } else { Encoding::Plain };
            Ok(Arc::new(Column::encode(&with_entries_of(array, self.column(position))?, encoding)))
        });
        Ok(Piece::new(
            positions,
            columns.collect::<Result<Vec<_>>>()?,
            0..batch.num_rows(),
            filter.clone(),
        ))
    }

    /// The task's rows, a batch at a time, without entering the cache. Pages in which no row is
    /// `wanted` may be left out.
    pub(super) async fn stream(
        self: &Arc<Self>,
        file: &Arc<DataFile>,
        task: &Task,
        filter: Filter,
        allowed: Option<Arc<RoaringBitmap>>,
        wanted: Filter,
    ) -> Result<Pieces> {
        let (start, needed) = (task.part.start, self.positions(&filter));
        let keys = needed.iter().map(|&position| key(file, &task.part, self.column(position)));
        let notice =
            Arc::new(Notice { run: self.clone(), keys: keys.collect(), given: Once::new() });
        let dynamic = self.dynamic.as_ref().map(|dynamic| dynamic.current()).transpose()?;
        let dynamic = dynamic.map(|(_, dynamic)| Filter::clone(&dynamic));
        let all = Tree::join(Connective::And, [filter.clone(), wanted].into_iter().chain(dynamic));
        let pruning = Pruning::new(all, self.spec.definition.clone()).filter(|_| self.zone_maps);

        // The reader filters first if that spares it decoding other columns for the rows that fail.
        let tested: Vec<_> = filter.positions().sorted_unstable().dedup().collect();
        let spares = !tested.is_empty()
            && tested.iter().all(|&position| self.is_stored(position))
            && tested.len() < needed.iter().filter(|&&position| self.is_stored(position)).count();
        let (early, late) = match spares && self.early_filters.pays() {
            true => (
                {
                    let columns = self.cheapest_forms(file, &tested).await;
                    Some(EarlyFilter {
                        notice: notice.clone(),
                        filter: Arc::new(filter),
                        positions: tested,
                        columns,
                    })
                },
                Tree::EVERYTHING,
            ),
            false => (None, filter),
        };
        let (positions, late) = (self.positions(&late), Arc::new(late));
        let request = ReadRequest {
            columns: self.cheapest_forms(file, &positions).await,
            rows: task.rows(),
            deleted: file.deleted.clone(),
            first_address: task.address,
            only: allowed.map(|rows| ranges(&rows, start)),
            pruning: pruning.map(|pruning| Arc::new(pruning) as Arc<dyn ZoneTest>),
            filter: early.map(|early| Arc::new(early) as Arc<dyn RowTest>),
            batch_rows: self.spec.limit.map_or(WINDOW_ROWS, |limit| limit.clamp(1024, WINDOW_ROWS)),
        };
        let pieces = self.storage.files.read(file, request).await?.map(move |batch| {
            let batch = batch?;
            notice.give();
            notice.run.metrics.rows_streamed.add(batch.num_rows());
            notice.run.piece(&positions, &batch, &late)
        });
        Ok(pieces.boxed())
    }
}

/// The array, with any dictionary's entries in the column's own type.
fn with_entries_of(array: &ArrayRef, column: &ColumnDefinition) -> Result<ArrayRef> {
    Ok(match array.as_any_dictionary_opt() {
        Some(keyed) => {
            keyed.with_values(arrow::compute::cast(keyed.values(), column.field.data_type())?)
        }
        None => array.clone(),
    })
}

fn ranges(rows: &RoaringBitmap, first_row: u64) -> Vec<Range<u64>> {
    let mut rows = rows.iter();
    let ranges = std::iter::from_fn(|| rows.next_range());
    ranges
        .map(|rows| first_row + u64::from(*rows.start())..first_row + u64::from(*rows.end()) + 1)
        .collect()
}

/// Tells the cache that a part's columns were wanted, which they were only if pruning left any rows.
struct Notice {
    run: Arc<Run>,
    keys: Vec<ColumnKey>,
    given: Once,
}

impl Notice {
    fn give(&self) {
        let note = |&key| self.run.storage.cache.note_read(key, self.run.id);
        self.given.call_once(|| self.keys.iter().for_each(note));
    }
}

/// How filtering in the reader has gone in one scan.
#[derive(Debug, Default)]
pub(super) struct EarlyFilters {
    rows_seen: AtomicUsize,
    rows_kept: AtomicUsize,
}

impl EarlyFilters {
    /// Skipping rows in a page costs more than decoding them, unless nearly all are skipped.
    const SEEN_PER_KEPT_MIN: usize = 32;

    fn pays(&self) -> bool {
        self.rows_kept.load(Relaxed) * Self::SEEN_PER_KEPT_MIN <= self.rows_seen.load(Relaxed)
    }

    fn note(&self, seen: usize, kept: usize) {
        self.rows_seen.fetch_add(seen, Relaxed);
        self.rows_kept.fetch_add(kept, Relaxed);
    }
}

/// The filter, as the Parquet reader applies it.
struct EarlyFilter {
    notice: Arc<Notice>,
    filter: Arc<Filter>,
    positions: Vec<usize>,
    columns: Vec<ColumnDefinition>,
}

impl RowTest for EarlyFilter {
    fn columns(&self) -> &[ColumnDefinition] {
        &self.columns
    }

    fn keep(&self, batch: &RecordBatch, live: &BooleanBuffer) -> Result<BooleanArray> {
        self.notice.give();
        let (run, piece) =
            (&self.notice.run, self.notice.run.piece(&self.positions, batch, &self.filter)?);
        let mut selection = Selection::of_mask(live);
        Branch::bind(&self.filter, &piece, run).keep(&piece, &mut selection, run)?;
        run.early_filters.note(batch.num_rows(), selection.count());
        Ok(selection.into_mask(batch.num_rows()))
    }
}
