//! Aggregates one piece, with a slot for each cell of the keys' grid.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use fulmar_columns::{BLOCK_ROWS, Grid, Rows, Summaries, roll_up};

use super::call::{Accumulating, Groups};
use super::plan::{Aggregation, Call};
use super::shortcut::Shortcut;
use super::state::{Found, partial_state};
use super::tally::Tally;
use crate::batch::batch_of;
use crate::scan::{Cursor, WINDOW_ROWS};

/// This many slots cost next to nothing to clear and to look through.
pub(super) const CELLS_FREE: usize = 4096;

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
    let Some(mut slots) = Slots::for_rows(aggregation, cursor, rows, context)? else {
        return Ok(None);
    };
    slots.take(cursor)?;
    slots.finish()?.with_keys(aggregation).map(Some)
}

/// The partial states of the cells that have rows. Their keys, which may be costly expressions, have
/// yet to be evaluated.
pub(crate) struct States {
    rows: usize,
    /// What the keys are computed from.
    columns: Vec<ArrayRef>,
    arrays: Vec<ArrayRef>,
}

impl States {
    pub(crate) fn len(&self) -> usize {
        self.rows
    }

    /// Cells may share a key. The final aggregate merges them, as it does those of other pieces.
    pub(super) fn with_keys(self, aggregation: &Aggregation) -> Result<RecordBatch> {
        if self.rows == 0 {
            return Ok(RecordBatch::new_empty(aggregation.schema.clone()));
        }
        let mut arrays = aggregation.keys.evaluate(self.columns, self.rows)?;
        arrays.extend(self.arrays);
        Ok(batch_of(aggregation.schema.clone(), arrays, self.rows)?)
    }
}

pub(crate) struct Slots<'a> {
    aggregation: &'a Aggregation,
    grid: Arc<Grid>,
    tallies: Vec<Tally>,
    row_counts: RowCounts,
    states: Vec<State<'a>>,
    /// Set if any call uses DataFusion's accumulators.
    groups: Option<Groups>,
    _memory: Option<MemoryReservation>,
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
    /// For about so many of the cursor's rows. `None` if its keys do not suit a grid.
    pub(crate) fn for_rows(
        aggregation: &'a Aggregation,
        cursor: &Cursor,
        rows: usize,
        context: &TaskContext,
    ) -> Result<Option<Self>> {
        let cells_max = rows.clamp(CELLS_FREE, CELLS_MAX) as u32;
        let only = |position| cursor.piece.filter.values_of(position);
        let grid = aggregation.keys.grid(&cursor.piece, only, cells_max);
        grid.map_or(Ok(None), |grid| Self::new(aggregation, grid, None, cursor, context))
    }

    /// `None` if there is no memory for it, or if it has `layers` and a call that needs DataFusion.
    pub(super) fn new(
        aggregation: &'a Aggregation,
        grid: Grid,
        layers: Option<usize>,
        cursor: &Cursor,
        context: &TaskContext,
    ) -> Result<Option<Self>> {
        // The last slot is for deleted rows.
        let slots = grid.cells() * layers.unwrap_or(1) + 1;
        let memory = (slots - 1 > CELLS_FREE)
            .then(|| MemoryConsumer::new("ScanAggregateExec").register(context.memory_pool()));
        let bytes = slots * (aggregation.calls.len() + 1) * Summaries::BYTES_PER_GROUP;
        if memory.as_ref().is_some_and(|memory| memory.try_grow(bytes).is_err()) {
            return Ok(None);
        }
        let cells = (aggregation.grouped || layers.is_some()).then_some(slots);
        let mut tallies = Vec::new();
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
        if accumulates && layers.is_some() {
            return Ok(None);
        }
        let (groups, grid) = (accumulates.then(|| Groups::new(grid.cells())), Arc::new(grid));
        Ok(Some(Self { aggregation, grid, tallies, row_counts, states, groups, _memory: memory }))
    }

    pub(super) fn grid(&self) -> &Arc<Grid> {
        &self.grid
    }

    /// Aggregates the cursor's rows, until they run out.
    pub(crate) fn take(&mut self, cursor: &mut Cursor) -> Result<()> {
        while let Some(rows) = cursor.next_stretch(WINDOW_ROWS / 4)? {
            cursor.run.metrics.rows_aggregated.add(match &rows {
                Rows::Range(range) => cursor.piece.count_live(range.clone()),
                _ => rows.len(),
            });
            self.update(cursor, &rows)?;
        }
        Ok(())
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
        let (cells, grid) = (cells.as_deref(), self.grid.clone());
        self.tally(cursor, rows, cells, &|rows| grid.locate(rows))?;
        let Some(groups) = &mut self.groups else { return Ok(()) };
        groups.assign(cells.unwrap_or_default());
        for state in &mut self.states {
            if let State::Accumulating(accumulating) = state {
                accumulating.update(cursor, rows, groups)?;
            }
        }
        Ok(())
    }

    /// Counts rows, and gives them to the tallies. `locate` finds the `cells` of any of them.
    pub(super) fn tally(
        &mut self,
        cursor: &Cursor,
        rows: &Rows,
        cells: Option<&[u32]>,
        locate: &dyn Fn(&Rows) -> Vec<u32>,
    ) -> Result<()> {
        match (&mut self.row_counts, cells) {
            (RowCounts::Tallied(_), _) => {}
            (RowCounts::Own(counts), None) => counts[0] += rows.len() as u32,
            (RowCounts::Own(counts), Some(cells)) => {
                let counts = &mut counts[..];
                cells.iter().for_each(|&cell| counts[cell as usize] += 1);
            }
        }
        self.tallies.iter_mut().try_for_each(|tally| tally.update(cursor, rows, cells, locate))
    }

    /// Some of its layers, added up.
    pub(super) fn rolled_up(&self, layers: &[u16]) -> Self {
        let width = self.grid.cells();
        let states = self.states.iter().filter_map(|state| match *state {
            State::CountRows(shortcut) => Some(State::CountRows(shortcut)),
            State::Tallied(shortcut, index) => Some(State::Tallied(shortcut, index)),
            State::Accumulating(_) => None,
        });
        Self {
            aggregation: self.aggregation,
            grid: self.grid.clone(),
            tallies: self.tallies.iter().map(|tally| tally.rolled_up(layers, width)).collect(),
            row_counts: match &self.row_counts {
                RowCounts::Tallied(index) => RowCounts::Tallied(*index),
                RowCounts::Own(counts) => {
                    RowCounts::Own(roll_up(counts, layers, vec![0; width], |all, one| *all += one))
                }
            },
            states: states.collect(),
            groups: None,
            _memory: None,
        }
    }

    fn rows_in(&self, cell: u32) -> u64 {
        match &self.row_counts {
            RowCounts::Tallied(index) => self.tallies[*index].count(cell),
            RowCounts::Own(counts) => counts[cell as usize].into(),
        }
    }

    /// How many rows it has taken.
    pub(crate) fn rows(&self) -> usize {
        (0..self.grid.cells() as u32).map(|cell| self.rows_in(cell) as usize).sum()
    }

    pub(crate) fn finish(mut self) -> Result<States> {
        let used: Vec<_> =
            (0..self.grid.cells() as u32).filter(|&at| self.rows_in(at) > 0).collect();
        let mut arrays = Vec::new();
        if used.is_empty() {
            return Ok(States { rows: 0, columns: Vec::new(), arrays });
        }
        for (state, call) in
            std::mem::take(&mut self.states).into_iter().zip(&self.aggregation.calls)
        {
            match state {
                State::CountRows(shortcut) => {
                    let counts = used.iter().map(|&cell| self.rows_in(cell)).collect();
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
        Ok(States { rows: used.len(), columns: self.grid.values(&used), arrays })
    }
}
