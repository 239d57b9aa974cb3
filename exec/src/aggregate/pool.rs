//! Aggregates once for many queries that differ only in their filters.
//!
//! A row's class in an index of the queries is taken as one more key, so the slots have a layer for
//! each class. Each query then adds up the layers of the classes that it wants.

use std::ops::Range;

use datafusion::execution::TaskContext;
use fulmar_columns::{Grid, QueryIndex, Rows};

use super::dense::{CELLS_FREE, Slots};
use super::plan::Aggregation;
use crate::scan::Cursor;

/// In all layers. Beyond that, slots miss the second-level cache too often.
const CELLS_MAX: usize = 1 << 17;

/// Adding up the layers may take this many steps for each row.
const STEPS_PER_ROW_MAX: usize = 4;

pub(crate) struct Pool<'a> {
    index: QueryIndex,
    queries: usize,
    /// `None` after a failure.
    slots: Option<Slots<'a>>,
}

impl<'a> Pool<'a> {
    /// For the queries of an index, of which the cursor is one's. `None` if the slots would be too
    /// many, or if the piece's encodings do not let every call be answered from codes.
    pub(crate) fn new(
        aggregation: &'a Aggregation,
        index: QueryIndex,
        queries: usize,
        cursor: &Cursor,
        context: &TaskContext,
    ) -> Option<Self> {
        let rows = cursor.piece.rows.len().max(CELLS_FREE);
        let cells_max = (CELLS_MAX.min(rows) / index.class_count())
            .min(rows * STEPS_PER_ROW_MAX / index.pair_count().max(1));
        let grid = aggregation.keys.grid(&cursor.piece, |_| None, cells_max as u32)?;
        let slots = Slots::new(aggregation, grid, Some(index.class_count()), cursor, context);
        Some(Self { index, queries, slots: Some(slots.ok()??) })
    }

    pub(crate) fn take(&mut self, cursor: &Cursor, window: Range<usize>) {
        let Some(slots) = &mut self.slots else { return };
        let (rows, classes) = self.index.find(window, cursor.piece.mask());
        if rows.is_empty() {
            return;
        }
        let grid = slots.grid().clone();
        let locate = |rows: &Rows| in_layers(&grid, rows, &self.index.classify(rows));
        if slots.tally(cursor, &rows, Some(&in_layers(&grid, &rows, &classes)), &locate).is_err() {
            self.slots = None;
        }
    }

    /// Each query's own slots. `None` after a failure.
    pub(crate) fn roll_up(self) -> impl Iterator<Item = Option<Slots<'a>>> {
        let layers = self.index.classes_by_query(self.queries).into_iter();
        layers.map(move |layers| self.slots.as_ref().map(|slots| slots.rolled_up(&layers)))
    }
}

fn in_layers(grid: &Grid, rows: &Rows, classes: &[u16]) -> Vec<u32> {
    let mut cells = classes.iter().map(|&class| class.into()).collect();
    grid.locate_within(rows, &mut cells);
    cells
}
