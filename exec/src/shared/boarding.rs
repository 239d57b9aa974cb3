//! Decides, as each task of a scan is opened, whether the rest should be left to a shared pass.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use datafusion::common::Result;
use fulmar_columns::{BLOCK_ROWS, Routing, Sample};
use parking_lot::Mutex;

use super::pass::Presence;
use super::seat::Leg;
use super::{Reader, Rider, ride};
use crate::files::Precision;
use crate::filter::Filter;
use crate::scan::{Cursor, Findings, Run, TaskId};

/// A scan that seeks, zone maps or indexes have cut to less than one part in this many stays alone.
const CUT_MAX: u64 = 8;

/// A row costs at least this many times as much to decode as to scan in memory.
const DECODING_COST: u64 = 16;

/// A filter whose expressions take longer for one chunk would hold up the other riders.
const TABULATING_MAX: Duration = Duration::from_millis(2);

/// The tasks that one thread of a scan has yet to open.
pub(crate) struct Boarding {
    pub(crate) run: Arc<Run>,
    partition: usize,
    /// `None` if it must stay alone.
    reader: Option<Reader>,
    state: Mutex<State>,
}

struct State {
    tasks: Box<dyn Iterator<Item = usize> + Send>,
    /// Of the tasks that have been opened.
    rows_seen: u64,
    rows_left: u64,
    /// Set once the scan has turned out large.
    presence: Option<Presence>,
}

impl Boarding {
    pub(crate) fn new(
        run: Arc<Run>,
        partition: usize,
        tasks: impl Iterator<Item = usize> + Send + 'static,
        reader: &Reader,
    ) -> Self {
        let Run { settings, table_rows, .. } = &*run;
        // Deltas that must be merged are read by ranges of keys, and not by chunks.
        let may_share = settings.shared_scans
            && table_rows * DECODING_COST >= settings.shared_rows_min
            && !run.merges_deltas();
        let state =
            State { tasks: Box::new(tasks.fuse()), rows_seen: 0, rows_left: 0, presence: None };
        Self { reader: may_share.then(|| reader.clone()), run, partition, state: state.into() }
    }

    pub(crate) fn next_task(&self) -> Option<TaskId> {
        let index = self.state.lock().tasks.next()?;
        Some(TaskId { partition: self.partition, index })
    }

    /// The scan as a rider, if it should board with this task, which is in memory.
    pub(crate) fn rider_for(&self, at: TaskId, cursor: &mut Cursor) -> Option<Rider> {
        let reader = self.reader.as_ref()?;
        let rows_left = if cursor.piece.allowed.is_some() { 0 } else { cursor.rows_left() };
        let crowd = self.crowd(at, rows_left as u64, 1)?;
        let (is_forced, started) = (self.run.settings.force_query_index, Instant::now());
        cursor.tabulate();
        if started.elapsed() > TABULATING_MAX && !cursor.piece.filter.only_compares() && !is_forced
        {
            return None;
        }
        let rider = Rider::new(&self.run, reader, true);
        let gains = match rider.light_aggregation(cursor) {
            Some(aggregation) => {
                let middle = cursor.piece.rows.start.midpoint(cursor.piece.rows.end) / BLOCK_ROWS;
                !(cursor.branch.keeps_block(middle) && aggregation.summarises(cursor, middle))
            }
            None => {
                let mut sample = Sample::of(cursor.piece.rows.clone());
                self.fills_cores(crowd) && Routing::suits(&cursor.branch.demand(&mut sample))
            }
        };
        (gains || is_forced).then_some(rider)
    }

    /// The same for a task that has to be read from Parquet.
    pub(crate) async fn rider_for_file(
        &self,
        at: TaskId,
        filter: &Filter,
    ) -> Result<Option<Rider>> {
        let Some(reader) = &self.reader else { return Ok(None) };
        let rows_left = self.run.rows_to_stream(at, filter, Precision::RowGroups).await?;
        let Some(crowd) = self.crowd(at, rows_left, DECODING_COST) else { return Ok(None) };
        let is_light =
            reader.aggregation.as_ref().is_some_and(|it| it.is_plain) && filter.only_compares();
        if !is_light && !self.fills_cores(crowd) {
            return Ok(None);
        }
        let rows_left = self.run.rows_to_stream(at, filter, Precision::Pages).await?;
        let is_large = rows_left * CUT_MAX >= self.run.task(at).slice.len() as u64;
        Ok(is_large.then(|| Rider::new(&self.run, reader, self.run.settings.force_query_index)))
    }

    /// Notes a task that pruning has cut to so many rows. If the scan is large and not alone, says
    /// how many are running.
    fn crowd(&self, at: TaskId, rows_left: u64, row_cost: u64) -> Option<usize> {
        let (run, mut state) = (&self.run, self.state.lock());
        let rows_min = run.settings.shared_rows_min;
        let is_first = state.rows_seen == 0;
        state.rows_seen += run.task(at).slice.len() as u64;
        state.rows_left += rows_left;
        let share = state.rows_left as f64 / state.rows_seen.max(1) as f64;
        let is_large = state.rows_left * CUT_MAX >= state.rows_seen
            && state.rows_seen * DECODING_COST >= rows_min
            && share * (run.table_rows * row_cost) as f64 >= rows_min as f64;
        if !is_large || rows_left == 0 {
            return None;
        }
        if state.presence.is_none() {
            state.presence = run.storage.passes.enter(run);
        }
        // A limit or a top-N's threshold may yet spare it most of the table.
        let may_end_soon = is_first && (run.spec.limit.is_some() || run.dynamic.is_some());
        let crowd = state.presence.as_ref()?.crowd();
        (crowd >= run.settings.crowd_min && (!may_end_soon || rows_min == 0)).then_some(crowd)
    }

    /// Whether the riders' own threads are enough. A rider calls no helpers.
    fn fills_cores(&self, crowd: usize) -> bool {
        crowd > self.run.crew.helpers || self.run.settings.force_query_index
    }

    /// Leaves this task, and all that are left, to the pass.
    pub(crate) fn board(&self, rider: Rider, at: TaskId, cursor: Option<Cursor>) -> Findings {
        let first = Leg { at, cursor: cursor.map(Box::new) };
        self.run.has_boarded.store(true, Relaxed);
        let mut state = self.state.lock();
        let rest = state.tasks.by_ref().map(|index| TaskId { partition: self.partition, index });
        let legs = rest.map(|at| Leg { at, cursor: None }).chain([first]).collect();
        let presence = state.presence.as_ref().expect("a scan that knows of a crowd is present");
        ride::ride(presence.pass(), rider, legs)
    }
}
