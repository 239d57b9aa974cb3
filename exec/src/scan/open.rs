//! Makes a task ready to scan: settles what zones and indexes can, and finds the columns that the
//! rest needs in a memtable, in the cache, or in Parquet.

use std::ops::Range;
use std::sync::Arc;

use datafusion::common::Result;
use fulmar_catalog::{ColumnDefinition, DataFile};
use fulmar_columns::Column;
use futures::StreamExt;
use futures::future::Either;
use futures::stream::{self, BoxStream};
use itertools::Itertools;
use roaring::RoaringBitmap;

use super::tasks::{Task, TaskId};
use super::{Cursor, Run};
use crate::cache::{ColumnKey, Item};
use crate::deleted::{Deleted, count_within};
use crate::filter::{Filter, Leaf, Tree};
use crate::piece::Piece;
use crate::{Segment, pruning};

/// An array's offsets reach only 2 GB, and a column of a part is encoded or indexed all at once.
const HELD_PART_BYTES_MAX: u64 = 1 << 30;

pub(crate) type Pieces = BoxStream<'static, Result<Piece>>;

/// Rows that are in memory need no box.
type TaskPieces = Either<stream::Iter<std::option::IntoIter<Result<Piece>>>, Pieces>;

/// From this many tasks on, encoding one to see what it holds adds little to a scan.
const TASKS_TO_SAMPLE_MIN: usize = 8;

pub(crate) enum Opened {
    Nothing,
    InMemory(Piece),
    /// With what is left to test, and the rows that indexes allow.
    InParquet(Arc<DataFile>, Filter, Option<Arc<RoaringBitmap>>),
}

impl Opened {
    fn counted(rows: usize) -> Self {
        Self::InMemory(Piece::new(&[], [], 0..rows, Arc::new(Tree::EVERYTHING)))
    }
}

/// A task's rows, if they can be kept at hand.
pub(crate) enum Held {
    Nothing,
    Piece(Box<Cursor>),
    NotInMemory,
}

impl Run {
    /// A task's rows. Some that are not `wanted` may be left out.
    pub(super) async fn pieces(self: &Arc<Self>, at: TaskId, wanted: Filter) -> Result<TaskPieces> {
        Ok(match self.open(at, false).await? {
            Opened::Nothing => stream::iter(None).left_stream(),
            Opened::InMemory(piece) => stream::iter(Some(Ok(piece))).left_stream(),
            Opened::InParquet(file, filter, allowed) => {
                let task = self.task(at);
                Box::pin(self.stream(&file, task, filter, allowed, wanted)).await?.right_stream()
            }
        })
    }

    /// Opens one of all the partitions' tasks without streaming it. A large scan's columns enter the
    /// cache even on their first use, if they fit in its free room.
    pub(crate) async fn hold(self: &Arc<Self>, number: usize) -> Result<Held> {
        if self.merges_deltas() {
            return Ok(Held::NotInMemory);
        }
        let Some(at) = self.task_numbered(number) else { return Ok(Held::Nothing) };
        Ok(match self.open(at, self.task_count() >= TASKS_TO_SAMPLE_MIN).await? {
            Opened::Nothing => Held::Nothing,
            Opened::InMemory(piece) => Held::Piece(Box::new(Cursor::new(self.clone(), piece))),
            Opened::InParquet(..) => Held::NotInMemory,
        })
    }

    pub(super) fn column(&self, position: usize) -> &ColumnDefinition {
        &self.spec.definition.columns[position]
    }

    /// Whether a column is one of the table's own, and not that of addresses.
    pub(super) fn is_stored(&self, position: usize) -> bool {
        self.address_position != Some(position)
    }

    /// The columns that the filter and the projection need, by position in the table.
    pub(crate) fn positions(&self, filter: &Filter) -> Vec<usize> {
        let all = filter.positions().chain(self.spec.projection.iter().copied());
        all.sorted_unstable().dedup().collect()
    }

    /// How many live rows a task in a file with deleted ones has, if that is all that is wanted. A
    /// count of a large table would otherwise fill the cache with masks.
    fn count_from_bitmap(&self, filter: &Filter, task: &Task) -> Option<usize> {
        let Segment::File(file) = &task.segment else { return None };
        let only_counts = self.spec.projection.is_empty() && filter.constant() == Some(true);
        let deleted = file.deleted.as_ref().filter(|_| only_counts)?;
        Some(task.slice.len() - count_within(deleted, &task.rows()))
    }

    pub(crate) async fn open(&self, at: TaskId, is_eager: bool) -> Result<Opened> {
        let task = self.task(at);
        let mut unindexed = self.filter.clone();
        if let Segment::File(file) = &task.segment {
            if self.zone_maps {
                unindexed = pruning::specialise(&unindexed, &self.spec.definition, file);
            }
            if let Some(dynamic) = self.dynamic.as_ref().filter(|_| self.zone_maps)
                && !pruning::may_match(&dynamic.current()?.1, &self.spec.definition, file)
            {
                self.metrics.rows_skipped_by_dynamic_filters.add(task.slice.len());
                return Ok(Opened::Nothing);
            }
            self.storage.files.check_unchanged(file).await?;
        }
        if let Some(count) = self.count_from_bitmap(&unindexed, task) {
            self.metrics.rows_in_memory.add(task.slice.len());
            self.metrics.rows_deleted.add(task.slice.len() - count);
            return Ok(Opened::counted(count));
        }
        if let Some(count) = self.count_from_index(&unindexed, task).await {
            self.metrics.rows_skipped_by_indexes.add(task.slice.len() - count);
            return Ok(Opened::counted(count));
        }
        let (allowed, filter) = match self.use_indexes {
            true => Box::pin(self.ask_indexes(&unindexed, at)).await?.split_off_rows(),
            false => (None, unindexed.clone()),
        };
        if let Some(allowed) = &allowed {
            let slice = task.slice.start as u32..task.slice.end as u32;
            let count = allowed.range_cardinality(slice) as usize;
            self.metrics.rows_skipped_by_indexes.add(task.slice.len() - count);
            if count == 0 {
                return Ok(Opened::Nothing);
            }
        }
        let mut positions = self.positions(&filter);
        positions.retain(|&position| self.is_stored(position));
        let (columns, origin) = match &task.segment {
            Segment::Memory(segment) => {
                (positions.iter().map(|&at| segment.column(self.column(at))).collect(), None)
            }
            Segment::File(file) => match self.cached(file, &task.part, &positions, is_eager).await?
            {
                Some(columns) => (columns, Some((file.id, task.part.start))),
                None => {
                    // Streamed rows lose their numbers, so only the reader can apply an index.
                    let by_number = filter.leaves().iter().any(|one| matches!(one, Leaf::Rows(_)));
                    let filter = if by_number { unindexed } else { filter };
                    return Ok(Opened::InParquet(file.clone(), filter, allowed));
                }
            },
        };
        self.metrics.rows_in_memory.add(task.slice.len());
        let mut piece = Piece::new(&positions, columns, task.slice.clone(), Arc::new(filter));
        (piece.allowed, piece.origin) = (allowed, origin);
        piece.addresses = self.address_position.map(|at| (at, task.address + task.part.start));
        piece.deleted = match &task.segment {
            Segment::Memory(segment) => segment.mask(),
            Segment::File(file) => Deleted::of_file(file, &task.part, &self.storage.cache),
        };
        if let Some(mask) = piece.mask() {
            self.metrics.rows_deleted.add(mask.deleted_in(task.slice.clone()));
        }
        Ok(Opened::InMemory(piece))
    }

    /// The part's columns, if they are in the cache or deserve to be.
    async fn cached(
        &self,
        file: &Arc<DataFile>,
        part: &Range<u64>,
        positions: &[usize],
        is_eager: bool,
    ) -> Result<Option<Vec<Arc<Column>>>> {
        if !self.settings.column_cache && !positions.is_empty() {
            return Ok(None);
        }
        let cache = &self.storage.cache;
        let wanted = positions.iter().map(|&position| self.column(position));
        let held: Vec<_> =
            wanted.map(|one| (one, cache.get(key(file, part, one), Item::Column))).collect();
        let missing = || held.iter().filter(|(_, held)| held.is_none()).map(|(column, _)| *column);
        if missing().next().is_some() {
            let is_reread = |column| cache.was_read_by_another(&key(file, part, column), self.id);
            let row_bytes =
                |column: &ColumnDefinition| cache.bytes_per_row(self.spec.table, column.id);
            let bytes = (part.end - part.start) * missing().map(row_bytes).sum::<u64>();
            let scan_bytes =
                self.file_rows * held.iter().map(|(one, _)| row_bytes(one)).sum::<u64>();
            let deserves = missing().all(is_reread) && cache.has_room(bytes, scan_bytes)
                || is_eager && cache.has_free(scan_bytes);
            if !deserves || !missing().all(|column| can_hold(file, part, column)) {
                return Ok(None);
            }
        }
        let mut columns = Vec::with_capacity(held.len());
        for (column, held) in held {
            columns.push(match held {
                Some(held) => held,
                None => {
                    let read = self.read_whole(file, part, column);
                    let encode =
                        async { Ok(cache.encode(self.spec.table, column.id, &read.await?)) };
                    Box::pin(cache.load(key(file, part, column), Item::Column, encode)).await?
                }
            });
        }
        Ok(Some(columns))
    }
}

pub(super) fn can_hold(file: &DataFile, part: &Range<u64>, column: &ColumnDefinition) -> bool {
    column.field.data_type().is_primitive()
        || (part.end - part.start) * (file.decoded_bytes / file.rows) < HELD_PART_BYTES_MAX
}

pub(super) fn key(file: &DataFile, part: &Range<u64>, column: &ColumnDefinition) -> ColumnKey {
    ColumnKey::new(file.id, part.start, column)
}
