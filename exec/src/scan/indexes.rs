//! Asks inverted indexes about a task's rows.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::common::Result;
use futures::FutureExt;
use roaring::RoaringBitmap;

use super::Run;
use super::open::{can_hold, key};
use super::tasks::{Task, TaskId};
use crate::deleted::has_any_within;
use crate::filter::{Filter, Leaf, Membership, Tree};
use crate::{Segment, index};

/// How many tasks' posting lists are fetched from a disk at once.
const FETCHED_AHEAD: usize = 64;

impl Run {
    /// How many of the task's rows pass, if that is all that is wanted and an index has it noted.
    pub(super) async fn count_from_index(&self, filter: &Filter, task: &Task) -> Option<usize> {
        let (Tree::Leaf(leaf), Segment::File(file)) = (filter, &task.segment) else { return None };
        let is_whole = task.slice.len() as u64 == task.part.end - task.part.start
            && file.deleted.as_ref().is_none_or(|rows| !has_any_within(rows, &task.part));
        let test = leaf
            .membership()
            .filter(|_| self.use_indexes && is_whole && self.spec.projection.is_empty())?;
        file.column(self.column(test.position).id)?;
        let key = key(file, &task.part, self.column(test.position));
        Box::pin(index::count_in_file(&self.storage, key, test)).await.map(|count| count as usize)
    }

    /// The filter, with the rows that pass in the place of each test that an index answers.
    pub(super) async fn ask_indexes(&self, filter: &Filter, at: TaskId) -> Result<Filter> {
        let mut answers = Vec::new();
        for test in filter.leaves().into_iter().filter_map(Leaf::membership) {
            answers.extend(self.ask_index(test, at).await?.map(|rows| (test, rows)));
        }
        Ok(filter.map(&mut |leaf| {
            let asked = |test| leaf.membership().is_some_and(|own| std::ptr::eq(own, test));
            let answer = answers.iter().find(|(test, _)| asked(*test));
            Tree::Leaf(answer.map_or_else(|| leaf.clone(), |(_, rows)| Leaf::Rows(rows.clone())))
        }))
    }

    async fn ask_index(&self, test: &Membership, at: TaskId) -> Result<Option<Arc<RoaringBitmap>>> {
        let task = self.task(at);
        let (column, rows) = (self.column(test.position), (task.part.end - task.part.start) as u32);
        match &task.segment {
            Segment::Memory(segment) => match segment.index(column.id) {
                Some(bytes) => index::look_up_in_memory(bytes, test, rows).await.map(Some),
                None => Ok(None),
            },
            // The id of a column that the file lacks may be a transaction's, and be used again.
            Segment::File(file) if file.column(column.id).is_none() => Ok(None),
            Segment::File(file) if can_hold(file, &task.part, column) => {
                let (key, read) =
                    (key(file, &task.part, column), self.read_whole(file, &task.part, column));
                let waits = || self.expect_postings_from(at);
                index::look_up_in_file(&self.storage, key, test, rows, &waits, read).await.map(Some)
            }
            Segment::File(_) => Ok(None),
        }
    }

    /// If one task has to wait for the disk, the next ones probably would too.
    fn expect_postings_from(&self, at: TaskId) {
        let tasks = &self.tasks[at.partition];
        let end = tasks.len().min(at.index + 1 + FETCHED_AHEAD);
        let start = self.postings_expected[at.partition].fetch_max(end, Relaxed).max(at.index);
        let tests = self.filter.leaves().into_iter().filter_map(Leaf::membership);
        let count = self.task_count();
        for task in tasks.get(start..end).unwrap_or_default() {
            let Segment::File(file) = &task.segment else { continue };
            for test in tests.clone() {
                let key = key(file, &task.part, self.column(test.position));
                // Local files are read on this thread, so it ends at once.
                index::expect_look_up(&self.storage, key, test).now_or_never();
                if task.slice.start == 0 {
                    index::note_miss(&self.storage, key, count);
                }
            }
        }
    }
}
