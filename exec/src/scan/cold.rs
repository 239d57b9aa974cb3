//! Reads from Parquet what is not in memory.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Once};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use datafusion::common::{Result, internal_err};
use fulmar_catalog::{ColumnDefinition, DataFile};
use fulmar_columns::{Column, Encoding, Selection};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use roaring::RoaringBitmap;

use super::open::{Pieces, key};
use super::tasks::{Task, TaskId};
use super::{Crew, Run, ScanSpec, WINDOW_ROWS};
use crate::Segment;
use crate::cache::ColumnKey;
use crate::files::{Precision, ReadRequest, RowTest, ZoneTest};
use crate::filter::{Branch, Connective, Filter, Tree};
use crate::piece::Piece;
use crate::pruning::Pruning;

/// From this many scans on, encoding a batch's numbers costs less than it saves them.
const SCANS_TO_ENCODE_MIN: usize = 4;

/// Each scan has to be set up anew for each batch, so those of a crowd are larger.
const CROWD_BATCH_ROWS: usize = 4 * WINDOW_ROWS;
const CROWD_BATCH_BYTES_MAX: u64 = 64 << 20;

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

    /// Strings that came as a dictionary stay codes. Nothing else is worth encoding for one scan.
    fn piece(
        &self,
        positions: &[usize],
        batch: &RecordBatch,
        filter: &Arc<Filter>,
    ) -> Result<Piece> {
        let columns = positions.iter().zip(batch.columns()).map(|(&position, array)| {
            let keyed =
                array.as_any_dictionary_opt().filter(|keyed| keyed.values().len() < array.len());
            let pays = self.serves >= SCANS_TO_ENCODE_MIN && array.data_type().is_primitive();
            let encoding =
                if keyed.is_some() || pays { Encoding::Adaptive } else { Encoding::Plain };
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
        let pruning = self.pruning([filter.clone(), wanted])?;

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
            pruning,
            filter: early.map(|early| Arc::new(early) as Arc<dyn RowTest>),
            batch_rows: self.batch_rows(file),
        };
        let pieces = self.storage.files.read(file, request).await?.map(move |batch| {
            let batch = batch?;
            notice.give();
            notice.run.metrics.rows_streamed.add(batch.num_rows());
            notice.run.piece(&positions, &batch, &late)
        });
        Ok(pieces.boxed())
    }

    /// A task's rows, with every column and page that any of these scans needs for its filter. They
    /// agree on the table's columns and on the file's deleted rows, and `task` is the first's.
    pub(crate) async fn stream_for_all(scans: &[(&Self, &Filter)], task: &Task) -> Result<Pieces> {
        let (Some((first, _)), Segment::File(file)) = (scans.first(), &task.segment) else {
            return internal_err!("a shared read needs a scan and a file");
        };
        let positions = scans.iter().flat_map(|(run, filter)| run.positions(filter));
        let projection = positions.sorted_unstable().dedup().collect();
        let spec = Arc::new(ScanSpec { projection, limit: None, ..ScanSpec::clone(&first.spec) });
        let (storage, settings) = (first.storage.clone(), first.settings.clone());
        let reader = Self {
            serves: scans.len(),
            zone_maps: scans.iter().all(|(run, _)| run.zone_maps),
            ..Self::new(storage, spec, settings, Crew::default(), Tree::EVERYTHING)
        };
        let wanted = Tree::join(Connective::Or, scans.iter().map(|&(_, filter)| filter.clone()));
        Arc::new(reader).stream(file, task, Tree::EVERYTHING, None, wanted).await
    }

    /// How many of a task's rows it would have to decode.
    pub(crate) async fn rows_to_stream(
        &self,
        at: TaskId,
        filter: &Filter,
        precision: Precision,
    ) -> Result<u64> {
        let task = self.task(at);
        let (Segment::File(file), pruning @ Some(_)) =
            (&task.segment, self.pruning([filter.clone()])?)
        else {
            return Ok(task.slice.len() as u64);
        };
        let columns = self.positions(filter).into_iter().map(|at| self.column(at).clone());
        let all = ReadRequest::all(file, columns.collect(), WINDOW_ROWS);
        let request = ReadRequest { rows: task.rows(), pruning, ..all };
        self.storage.files.rows_to_decode(file, &request, precision).await
    }

    /// Rules out row groups and pages by these filters and the dynamic one.
    fn pruning(
        &self,
        filters: impl IntoIterator<Item = Filter>,
    ) -> Result<Option<Arc<dyn ZoneTest>>> {
        let dynamic = self.dynamic.as_ref().map(|dynamic| dynamic.current()).transpose()?;
        let dynamic = dynamic.map(|(_, dynamic)| Filter::clone(&dynamic));
        let all = Tree::join(Connective::And, filters.into_iter().chain(dynamic));
        let pruning = Pruning::new(all, self.spec.definition.clone()).filter(|_| self.zone_maps);
        Ok(pruning.map(|pruning| Arc::new(pruning) as _))
    }

    fn batch_rows(&self, file: &DataFile) -> usize {
        let crowd_bytes = file.decoded_bytes / file.rows.max(1) * CROWD_BATCH_ROWS as u64;
        match self.spec.limit {
            Some(limit) => limit.clamp(1024, WINDOW_ROWS),
            None if self.serves > 1 && crowd_bytes <= CROWD_BATCH_BYTES_MAX => CROWD_BATCH_ROWS,
            None => WINDOW_ROWS,
        }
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
