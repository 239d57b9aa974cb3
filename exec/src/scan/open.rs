//! Makes a task ready to scan: settles what zones and indexes can, and finds the columns that the
//! rest needs in a memtable, in the cache, or in Parquet.

use std::ops::Range;
use std::sync::Arc;

use datafusion::common::Result;
use fulmar_catalog::{ColumnDefinition, DataFile};
use fulmar_columns::Column;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use roaring::RoaringBitmap;

use super::tasks::Task;
use super::{Cursor, Cursors, Run};
use crate::cache::{ColumnKey, Item};
use crate::files::Address;
use crate::filter::{Filter, Leaf, Membership, Tree};
use crate::piece::Piece;
use crate::{Segment, index, pruning};

/// How many files are opened ahead, to hide the latency of a bucket.
const OPEN_AHEAD: usize = 4;

/// An array's offsets reach only 2 GB, and a column of a part is encoded or indexed all at once.
const HELD_PART_BYTES_MAX: u64 = 1 << 30;

pub(super) type Pieces = BoxStream<'static, Result<Piece>>;

impl Run {
    /// A cursor over each piece of these tasks of one partition.
    pub(super) fn cursors(
        self: &Arc<Self>,
        partition: usize,
        tasks: impl Iterator<Item = usize> + Send + 'static,
    ) -> Cursors {
        let run = self.clone();
        let open = move |index: usize| {
            let run = run.clone();
            async move {
                // Cached pieces never wait, and a query must still be cancellable.
                tokio::task::coop::consume_budget().await;
                let pieces = stream::iter(run.open(&run.tasks[partition][index]).await?).flatten();
                Result::<_>::Ok(pieces.map_ok(move |piece| Cursor::new(run.clone(), piece)))
            }
        };
        // A task that is opened ahead is no longer there for a helper to take.
        match self.crew.helpers > 0
            && self.storage.files.root().is_some_and(|root| matches!(root, Address::Local(_)))
        {
            true => stream::iter(tasks).then(open).try_flatten().boxed(),
            false => stream::iter(tasks).map(open).buffered(OPEN_AHEAD).try_flatten().boxed(),
        }
    }

    pub(super) fn column(&self, position: usize) -> &ColumnDefinition {
        &self.spec.definition.columns[position]
    }

    /// The columns that the filter and the projection need, by position in the table.
    pub(super) fn positions(&self, filter: &Filter) -> Vec<usize> {
        let all = filter.positions().chain(self.spec.projection.iter().copied());
        all.sorted_unstable().dedup().collect()
    }

    async fn open(self: &Arc<Self>, task: &Task) -> Result<Option<Pieces>> {
        let mut unindexed = self.filter.clone();
        if let Segment::File(file) = &task.segment {
            if self.zone_maps {
                unindexed = pruning::specialise(&unindexed, &self.spec.definition, file);
            }
            if let Some(dynamic) = self.dynamic.as_ref().filter(|_| self.zone_maps)
                && !pruning::may_match(&dynamic.current()?.1, &self.spec.definition, file)
            {
                self.metrics.rows_skipped_by_dynamic_filters.add(task.slice.len());
                return Ok(None);
            }
            self.storage.files.check_unchanged(file).await?;
        }
        if let Some(count) = self.count_from_index(&unindexed, task).await {
            self.metrics.rows_skipped_by_indexes.add(task.slice.len() - count);
            let piece = Piece::new(&[], [], 0..count, Arc::new(Tree::EVERYTHING));
            return Ok(Some(stream::iter([Ok(piece)]).boxed()));
        }
        let (allowed, filter) = match self.use_indexes {
            true => Box::pin(self.ask_indexes(&unindexed, task)).await?.split_off_rows(),
            false => (None, unindexed.clone()),
        };
        if let Some(allowed) = &allowed {
            let slice = task.slice.start as u32..task.slice.end as u32;
            let count = allowed.range_cardinality(slice) as usize;
            self.metrics.rows_skipped_by_indexes.add(task.slice.len() - count);
            if count == 0 {
                return Ok(None);
            }
        }
        let positions = self.positions(&filter);
        let (columns, origin) = match &task.segment {
            Segment::Memory(segment) => {
                (positions.iter().map(|&at| segment.column(self.column(at))).collect(), None)
            }
            Segment::File(file) => match self.cached(file, &task.part, &positions).await? {
                Some(columns) => (columns, Some((file.id, task.part.start))),
                None => {
                    // Streamed rows lose their numbers, so only the reader can apply an index.
                    let by_number = filter.leaves().iter().any(|one| matches!(one, Leaf::Rows(_)));
                    let filter = if by_number { unindexed } else { filter };
                    return Box::pin(self.stream(file, task, filter, allowed)).await.map(Some);
                }
            },
        };
        self.metrics.rows_in_memory.add(task.slice.len());
        let mut piece = Piece::new(&positions, columns, task.slice.clone(), Arc::new(filter));
        (piece.allowed, piece.origin) = (allowed, origin);
        Ok(Some(stream::iter([Ok(piece)]).boxed()))
    }

    /// How many of the task's rows pass, if that is all that is wanted and an index has it noted.
    async fn count_from_index(&self, filter: &Filter, task: &Task) -> Option<usize> {
        let (Tree::Leaf(leaf), Segment::File(file)) = (filter, &task.segment) else { return None };
        let is_whole = task.slice.len() as u64 == task.part.end - task.part.start;
        let test = leaf
            .membership()
            .filter(|_| self.use_indexes && is_whole && self.spec.projection.is_empty())?;
        let key = key(file, &task.part, self.column(test.position));
        Box::pin(index::count_in_file(&self.storage, key, test)).await.map(|count| count as usize)
    }

    /// The filter, with the rows that pass in the place of each test that an index answers.
    async fn ask_indexes(&self, filter: &Filter, task: &Task) -> Result<Filter> {
        let mut answers = Vec::new();
        for test in filter.leaves().into_iter().filter_map(Leaf::membership) {
            answers.extend(self.ask_index(test, task).await?.map(|rows| (test, rows)));
        }
        Ok(filter.map(&mut |leaf| {
            let asked = |test| leaf.membership().is_some_and(|own| std::ptr::eq(own, test));
            let answer = answers.iter().find(|(test, _)| asked(*test));
            Tree::Leaf(answer.map_or_else(|| leaf.clone(), |(_, rows)| Leaf::Rows(rows.clone())))
        }))
    }

    async fn ask_index(
        &self,
        test: &Membership,
        task: &Task,
    ) -> Result<Option<Arc<RoaringBitmap>>> {
        let (column, rows) = (self.column(test.position), (task.part.end - task.part.start) as u32);
        match &task.segment {
            Segment::Memory(segment) => match segment.index(column.id) {
                Some(bytes) => index::look_up_in_memory(bytes, test, rows).await.map(Some),
                None => Ok(None),
            },
            Segment::File(file) if can_hold(file, &task.part, column) => {
                let (key, read) =
                    (key(file, &task.part, column), self.read_whole(file, &task.part, column));
                index::look_up_in_file(&self.storage, key, test, rows, read).await.map(Some)
            }
            Segment::File(_) => Ok(None),
        }
    }

    /// The part's columns, if they are in the cache or deserve to be.
    async fn cached(
        &self,
        file: &Arc<DataFile>,
        part: &Range<u64>,
        positions: &[usize],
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
            let deserves = |column| {
                can_hold(file, part, column)
                    && cache.was_read_by_another(&key(file, part, column), self.id)
            };
            let row_bytes =
                |column: &ColumnDefinition| cache.bytes_per_row(self.spec.table, column.id);
            let bytes = (part.end - part.start) * missing().map(row_bytes).sum::<u64>();
            let scan_bytes =
                self.file_rows * held.iter().map(|(one, _)| row_bytes(one)).sum::<u64>();
            if !missing().all(deserves) || !cache.has_room(bytes, scan_bytes) {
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

fn can_hold(file: &DataFile, part: &Range<u64>, column: &ColumnDefinition) -> bool {
    column.field.data_type().is_primitive()
        || (part.end - part.start) * (file.decoded_bytes / file.rows) < HELD_PART_BYTES_MAX
}

pub(super) fn key(file: &DataFile, part: &Range<u64>, column: &ColumnDefinition) -> ColumnKey {
    ColumnKey { file: file.id, first_row: part.start, column: column.id }
}
