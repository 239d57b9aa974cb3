//! Aggregates one piece, with a slot for each cell of the keys' grid.

use arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryConsumer;
use fulmar_columns::{BLOCK_ROWS, Grid, Rows, Summaries};

use super::call::{Accumulating, Groups};
use super::plan::{Aggregation, Call};
use super::shortcut::Shortcut;
use super::state::{Found, partial_state};
use super::tally::Tally;
use crate::batch::batch_of;
use crate::scan::{Cursor, WINDOW_ROWS};

/// This many slots cost next to nothing to clear and to look through.
const CELLS_FREE: usize = 4096;

/// Beyond this many slots, they miss the cache as a hash table would.
const CELLS_MAX: usize = 1 << 19;

/// The partial states of all the cursor's rows. `None` if its keys do not suit a grid, and then
/// the cursor still has its rows.
pub(super) fn aggregate(
    aggregation: &Aggregation,
    cursor: &mut Cursor,
    context: &TaskContext,
) -> Result<Option<RecordBatch>> {
    let rows = cursor.estimate_rows()?;
    if rows == 0 {
        return Ok(Some(RecordBatch::new_empty(aggregation.schema.clone())));
    }
    let cells_max = rows.clamp(CELLS_FREE, CELLS_MAX) as u32;
    let only = |position| cursor.piece.filter.values_of(position);
    let Some(grid) = aggregation.keys.grid(&cursor.piece, only, cells_max) else { return Ok(None) };
    let reservation = (grid.cells() > CELLS_FREE)
        .then(|| MemoryConsumer::new("ScanAggregateExec").register(context.memory_pool()));
    let bytes = grid.cells() * (aggregation.calls.len() + 1) * Summaries::BYTES_PER_GROUP;
    if reservation.as_ref().is_some_and(|reservation| reservation.try_grow(bytes).is_err()) {
        return Ok(None);
    }
    let mut slots = Slots::new(aggregation, grid, cursor)?;
    while let Some(rows) = cursor.next_stretch(WINDOW_ROWS / 4)? {
        cursor.run.metrics.rows_aggregated.add(match &rows {
            Rows::Range(range) => cursor.piece.count_live(range.clone()),
            _ => rows.len(),
        });
        slots.update(cursor, &rows)?;
    }
    slots.finish().map(Some)
}

struct Slots<'a> {
    aggregation: &'a Aggregation,
    grid: Grid,
    tallies: Vec<Tally>,
    row_counts: RowCounts,
    states: Vec<State<'a>>,
    /// Set if any call uses DataFusion's accumulators.
    groups: Option<Groups>,
}

enum RowCounts {
    /// The index of a tally that counts them anyway.
    Tallied(usize),
    Own(Vec<u32>),
}

enum State<'a> {
    CountRows(&'a Shortcut),
    /// With an index into the tallies.
    Tallied(&'a Shortcut, usize),
    Accumulating(Box<Accumulating<'a>>),
}

impl<'a> Slots<'a> {
    fn new(aggregation: &'a Aggregation, grid: Grid, cursor: &Cursor) -> Result<Self> {
        // The last slot is for deleted rows.
        let slots = grid.cells() + 1;
        let (mut tallies, cells) = (Vec::new(), aggregation.grouped.then_some(slots));
        let state = |call: &'a Call| {
            if let Some(shortcut) = &call.shortcut {
                if shortcut.counts_all_rows() {
                    return Ok(State::CountRows(shortcut));
                } else if let Some(index) =
                    Tally::find_or_add(&mut tallies, shortcut, cursor, cells)
                {
                    return Ok(State::Tallied(shortcut, index));
                }
            }
            Ok(State::Accumulating(Box::new(Accumulating::new(
                call,
                aggregation.grouped,
                &cursor.piece,
            )?)))
        };
        let states: Vec<_> = aggregation.calls.iter().map(state).collect::<Result<_>>()?;
        let row_counts = match tallies.iter().position(Tally::counts_rows) {
            Some(index) => RowCounts::Tallied(index),
            None => RowCounts::Own(vec![0; slots]),
        };
        let accumulates = states.iter().any(|state| matches!(state, State::Accumulating(_)));
        let groups = accumulates.then(|| Groups::new(grid.cells()));
        Ok(Self { aggregation, grid, tallies, row_counts, states, groups })
    }

    /// Whole blocks that fall in one cell are taken from their summaries.
    fn update(&mut self, cursor: &Cursor, rows: &Rows) -> Result<()> {
        let takes_blocks = self.groups.is_none() && self.tallies.iter().all(Tally::takes_blocks);
        let (Rows::Range(range), true) =
            (rows, takes_blocks && cursor.run.settings.block_summaries)
        else {
            return self.update_rows(cursor, rows);
        };
        let mut unread = range.start;
        for block in range.start.div_ceil(BLOCK_ROWS)..range.end / BLOCK_ROWS {
            let Some(cell) = self.grid.locate_block(block) else { continue };
            self.update_rows(cursor, &Rows::Range(unread..block * BLOCK_ROWS))?;
            unread = (block + 1) * BLOCK_ROWS;
            let rows = block * BLOCK_ROWS..unread;
            let mask = cursor.piece.mask_of(&rows);
            self.tallies.iter_mut().for_each(|tally| tally.update_with_block(block, cell, mask));
            if let RowCounts::Own(counts) = &mut self.row_counts {
                counts[cell as usize] += cursor.piece.count_live(rows) as u32;
            }
            cursor.run.metrics.blocks_summarised.add(1);
        }
        self.update_rows(cursor, &Rows::Range(unread..range.end))
    }

    fn update_rows(&mut self, cursor: &Cursor, rows: &Rows) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let cells = match rows {
            Rows::Range(range) if let Some(mask) = cursor.piece.mask_of(range) => {
                // DataFusion's accumulators could fail on a deleted row.
                if !self.aggregation.grouped || self.groups.is_some() {
                    return self.update_rows(cursor, &mask.live_in(range.clone()));
                }
                let mut cells = self.grid.locate(rows);
                mask.divert(range.start, &mut cells, self.grid.cells() as u32);
                Some(cells)
            }
            _ => self.aggregation.grouped.then(|| self.grid.locate(rows)),
        };
        let cells = cells.as_deref();
        match (&mut self.row_counts, cells) {
            (RowCounts::Tallied(_), _) => {}
            (RowCounts::Own(counts), None) => counts[0] += rows.len() as u32,
            (RowCounts::Own(counts), Some(cells)) => {
                let counts = &mut counts[..];
                cells.iter().for_each(|&cell| counts[cell as usize] += 1);
            }
        }
        self.tallies
            .iter_mut()
            .try_for_each(|tally| tally.update(cursor, &self.grid, rows, cells))?;
        let Some(groups) = &mut self.groups else { return Ok(()) };
        groups.assign(cells.unwrap_or_default());
        for state in &mut self.states {
            if let State::Accumulating(accumulating) = state {
                accumulating.update(cursor, rows, groups)?;
            }
        }
        Ok(())
    }

    fn finish(self) -> Result<RecordBatch> {
        let row_count = |cell: u32| match &self.row_counts {
            RowCounts::Tallied(index) => self.tallies[*index].count(cell),
            RowCounts::Own(counts) => counts[cell as usize].into(),
        };
        let used: Vec<_> = (0..self.grid.cells() as u32).filter(|&at| row_count(at) > 0).collect();
        // Cells may share a key. The final aggregate merges them, as it does those of other pieces.
        let mut arrays = self.aggregation.keys.on_cells(&self.grid, &used)?;
        for (state, call) in self.states.into_iter().zip(&self.aggregation.calls) {
            match state {
                State::CountRows(shortcut) => {
                    let counts = used.iter().copied().map(row_count).collect();
                    arrays.extend(partial_state(call, shortcut, counts, Found::Nothing)?)
                }
                State::Tallied(shortcut, index) => {
                    arrays.extend(self.tallies[index].state(call, shortcut, &used)?)
                }
                State::Accumulating(accumulating) => {
                    if let Some(groups) = &self.groups {
                        arrays.extend(accumulating.state(groups, &used)?);
                    }
                }
            }
        }
        Ok(batch_of(self.aggregation.schema.clone(), arrays, used.len())?)
    }
}
