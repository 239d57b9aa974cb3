//! Goes through some rows once for many queries, a window at a time, so that each window is in the
//! CPU's cache for all of them. A query is served in the first of these ways that pays.
//!
//! | Way | For queries that | Each row is |
//! |---|---|---|
//! | Pooled | Aggregate alike, and between them keep many rows | Aggregated once for all |
//! | Routed | Keep few rows, by comparisons | Given only to the queries that may want it |
//! | Unindexed | Aggregate plainly, or keep few rows by comparisons | Tested by each |
//! | Left to the rider | Do anything else | |

use std::ops::Range;
use std::sync::Arc;

use datafusion::common::Result;
use fulmar_columns::{Demand, QueryIndex, Routing, Sample};

use super::Rider;
use crate::aggregate::{Aggregation, Pool, Slots};
use crate::pace::Pace;
use crate::scan::{Cursor, Finding, Run, WINDOW_ROWS};

/// Hundreds of riders may each have this many slots at once.
const CELLS_MAX: usize = 1 << 15;

/// A routed query is called only once it has this many rows, since a call costs as much as a
/// hundred. Until then their windows stay in the third-level cache.
const ROUTED_ROWS_MIN: usize = 1024;

struct Member<'a> {
    rider: &'a Rider,
    cursor: Cursor,
    demand: Demand,
    /// Set if the pass may do all its work.
    aggregation: Option<&'a Arc<Aggregation>>,
    is_indexed: bool,
    /// Set if the pass may test its rows, with those that have passed.
    passed: Option<Vec<u32>>,
    slots: Option<Slots<'a>>,
    /// Set once it is done.
    outcome: Option<Result<Finding>>,
}

/// What each rider gets of its cursor, if anything. The cursors are over the same rows.
pub(super) async fn sweep(cursors: Vec<(&Rider, Cursor)>) -> Vec<Result<Option<Finding>>> {
    // One that only counts has no columns, and its rows are not the chunk's.
    let widest = cursors.iter().map(|(_, cursor)| &cursor.piece.rows).max_by_key(|it| it.len());
    let rows = widest.cloned().unwrap_or_default();
    let (mut sample, mut pace) = (Sample::of(rows.clone()), Pace::default());
    let mut members = Vec::with_capacity(cursors.len());
    for (rider, cursor) in cursors {
        members.push(Member::new(rider, cursor, &rows, &mut sample));
        pace.pause_if_due().await;
    }
    let mut pools = form_pools(&mut members, rows.len());
    let mut routings = form_routings(&mut members, rows.len());
    members.iter_mut().for_each(Member::make_slots);

    for window in windows(rows) {
        for (pool, numbers) in &mut pools {
            pool.take(&members[numbers[0]].cursor, window.clone());
            pace.pause_if_due().await;
        }
        for (routing, lists) in &mut routings {
            routing.index.route(window.clone(), lists);
            for (&number, list) in routing.members.iter().zip(lists) {
                if list.len() >= ROUTED_ROWS_MIN && members[number].slots.is_some() {
                    members[number].take_listed(list);
                }
            }
            pace.pause_if_due().await;
        }
        for member in members.iter_mut().filter(|it| !it.is_indexed) {
            member.take_until(window.end);
            pace.pause_if_due().await;
        }
    }

    for (pool, numbers) in pools {
        for (number, slots) in numbers.into_iter().zip(pool.roll_up()) {
            let Member { rider, outcome, .. } = &mut members[number];
            rider.run.metrics.rows_aggregated.add(slots.as_ref().map_or(0, Slots::rows));
            // What failed for all is left to each, who will get its own error.
            *outcome = slots.map(|slots| slots.finish().map(Finding::States));
            pace.pause_if_due().await;
        }
    }
    for (routing, lists) in routings {
        for (number, mut list) in routing.members.into_iter().zip(lists) {
            members[number].take_listed(&mut list);
            pace.pause_if_due().await;
        }
    }
    members.into_iter().map(Member::finish).collect()
}

fn windows(rows: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let starts =
        (rows.start / WINDOW_ROWS..rows.end.div_ceil(WINDOW_ROWS)).map(|n| n * WINDOW_ROWS);
    starts.map(move |start| start.max(rows.start)..rows.end.min(start + WINDOW_ROWS))
}

impl<'a> Member<'a> {
    fn new(rider: &'a Rider, mut cursor: Cursor, rows: &Range<usize>, sample: &mut Sample) -> Self {
        rider.run.metrics.rows_shared.add(cursor.piece.rows.len());
        rider.tabulate(&mut cursor);
        let is_apart = cursor.piece.rows != *rows || cursor.piece.allowed.is_some();
        let demand = if is_apart { Demand::new([], sample) } else { cursor.branch.demand(sample) };
        let aggregation =
            rider.light_aggregation(&cursor).filter(|it| !is_apart && !it.needs_no_rows(&cursor));
        let Run { settings, dynamic, .. } = &*rider.run;
        let compares = cursor.branch.is_all_codes() && !cursor.branch.keeps_everything();
        let keeps_few = Routing::suits(&demand) || settings.force_query_index;
        let passed = (!is_apart && compares && keeps_few && dynamic.is_none()).then(Vec::new);
        let (is_indexed, slots, outcome) = Default::default();
        Self { rider, cursor, demand, aggregation, is_indexed, passed, slots, outcome }
    }

    fn may_pool(&self) -> bool {
        let settings = &self.rider.run.settings;
        settings.pooled_aggregation
            && self.aggregation.is_some()
            && self.cursor.branch.is_all_codes()
    }

    fn pools_with(&self, other: &Self) -> bool {
        let mask = |member: &Self| member.cursor.piece.deleted.as_ref().map(Arc::as_ptr);
        mask(self) == mask(other) && self.aggregation == other.aggregation
    }

    fn make_slots(&mut self) {
        let Some(aggregation) = self.aggregation else { return };
        let rows = self.cursor.piece.rows.len() as f32 * self.demand.share();
        let cells = CELLS_MAX.min(rows as usize);
        match Slots::for_rows(aggregation, &self.cursor, cells, &self.rider.reader.context) {
            Ok(slots) => self.slots = slots,
            Err(error) => self.outcome = Some(Err(error)),
        }
    }

    /// Makes these the cursor's rows, and aggregates them if that is for the pass to do.
    fn take_listed(&mut self, rows: &mut Vec<u32>) {
        self.cursor.continue_with(std::mem::replace(rows, Vec::with_capacity(rows.len())));
        self.aggregate();
    }

    /// Goes through the rows before this one without an index, if that is for the pass to do.
    fn take_until(&mut self, row: usize) {
        if self.slots.is_some() {
            self.cursor.pause_at(row);
            self.aggregate();
        } else if let (Some(passed), None) = (&mut self.passed, &self.outcome) {
            self.outcome = self.cursor.list_until(row, passed).err().map(Err);
        }
    }

    fn aggregate(&mut self) {
        if let Some(Err(error)) = self.slots.as_mut().map(|slots| slots.take(&mut self.cursor)) {
            (self.slots, self.outcome) = (None, Some(Err(error)));
        }
    }

    fn finish(self) -> Result<Option<Finding>> {
        let Self { mut cursor, is_indexed, passed, slots, outcome, .. } = self;
        if let Some(passed) = passed.filter(|_| !is_indexed && slots.is_none()) {
            cursor.continue_with(passed);
        }
        let finding = match (outcome, slots) {
            (Some(outcome), _) => outcome?,
            (None, Some(slots)) => Finding::States(slots.finish()?),
            (None, None) if cursor.rows_left() == 0 => return Ok(None),
            (None, None) => Finding::Rows(cursor),
        };
        Ok(Some(finding))
    }
}

/// Each pool, with the numbers of its members.
fn form_pools<'a>(members: &mut [Member<'a>], rows: usize) -> Vec<(Pool<'a>, Vec<usize>)> {
    let mut alike: Vec<Vec<usize>> = Vec::new();
    for (number, member) in members.iter().enumerate().filter(|(_, it)| it.may_pool()) {
        match alike.iter_mut().find(|known| members[known[0]].pools_with(member)) {
            Some(known) => known.push(number),
            None => alike.push(vec![number]),
        }
    }
    let mut pools = Vec::new();
    while let Some(mut numbers) = alike.pop() {
        let Member { rider, cursor, aggregation: Some(aggregation), .. } = &members[numbers[0]]
        else {
            continue;
        };
        let demands: Vec<_> = numbers.iter().map(|&number| &members[number].demand).collect();
        let always = rider.run.settings.force_query_index;
        if !always && !QueryIndex::pays_for_pool(&demands, aggregation.grouped) {
            continue;
        }
        let index = QueryIndex::of_all(&demands, rows, always);
        let context = &rider.reader.context;
        match index.and_then(|it| Pool::new(aggregation, it, numbers.len(), cursor, context)) {
            Some(pool) => {
                for &number in &numbers {
                    let member = &mut members[number];
                    (member.is_indexed, member.aggregation) = (true, None);
                    member.rider.run.metrics.rows_pooled.add(rows);
                }
                pools.push((pool, numbers));
            }
            // Half the queries have a quarter of the classes, if they test two columns.
            None if numbers.len() > 1 => {
                alike.extend([numbers.split_off(numbers.len() / 2), numbers])
            }
            None => {}
        }
    }
    pools
}

/// Each index, whose members are given by their numbers, and a list of rows for each of those.
fn form_routings(members: &mut [Member], rows: usize) -> Vec<(Routing, Vec<Vec<u32>>)> {
    let is_offered = |it: &Member| !it.is_indexed && it.rider.run.settings.query_index;
    let offered: Vec<_> = (0..members.len()).filter(|&at| is_offered(&members[at])).collect();
    let demands: Vec<_> = offered.iter().map(|&number| &members[number].demand).collect();
    let always = members.iter().any(|member| member.rider.run.settings.force_query_index);
    let routings = Routing::choose(&demands, rows, always);
    let with_lists = |mut routing: Routing| {
        for number in &mut routing.members {
            *number = offered[*number];
            let member = &mut members[*number];
            member.is_indexed = true;
            member.cursor.branch.settle(&routing.columns);
            member.rider.run.metrics.rows_routed.add(rows);
        }
        let lists = vec![Vec::new(); routing.members.len()];
        (routing, lists)
    };
    routings.into_iter().map(with_lists).collect()
}
