//! The arguments of calls that have no atomic total, held until all the rows have come.
//!
//! Each chunk of rows is ordered by *band*, a range of cells. A band is then aggregated by itself,
//! with DataFusion's accumulators, whose states for so few groups stay in the processor's cache.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, UInt32Array};
use arrow::compute::take;
use datafusion::common::Result;
use datafusion::common::cast::as_boolean_array;
use datafusion::logical_expr::EmitTo;
use fulmar_columns::Rows;
use fulmar_functions::array_bytes;

use crate::aggregate::call::{Groups, Inputs};
use crate::aggregate::plan::Call;
use crate::filter::literal;
use crate::scan::Cursor;

/// With more, a chunk would have too few rows in each to pay for a call of an accumulator.
const BANDS_MAX: usize = 128;
/// Narrower bands would give batches of too few groups.
const BAND_CELLS_MIN: usize = 8192;

/// Cuts the cells into ranges of a power of two.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bands {
    shift: u32,
    cells: usize,
}

impl Bands {
    pub(super) fn of(cells: usize) -> Self {
        let width = cells.div_ceil(BANDS_MAX).max(BAND_CELLS_MIN).next_power_of_two();
        Self { shift: width.ilog2(), cells }
    }

    pub(super) fn count(self) -> usize {
        self.cells.div_ceil(1 << self.shift)
    }

    pub(super) fn cells(self, band: usize) -> Range<usize> {
        band << self.shift..self.cells.min((band + 1) << self.shift)
    }
}

#[derive(Debug)]
pub(super) struct Chunk {
    /// Each row's, counted from the first of its band.
    cells: Vec<u32>,
    /// Where each band's rows start, and where the last one's end.
    starts: Vec<u32>,
    /// For each call, its arguments and then any filter. A literal is not held.
    columns: Vec<Vec<Option<ArrayRef>>>,
}

impl Chunk {
    /// `cells` are those of the `rows`.
    pub(super) fn new(
        calls: &mut [(&Call, Inputs)],
        cursor: &Cursor,
        rows: &Rows,
        cells: &[u32],
        bands: Bands,
    ) -> Result<Self> {
        let mut starts = vec![0; BANDS_MAX + 1];
        cells.iter().for_each(|cell| starts[(cell >> bands.shift) as usize + 1] += 1);
        for band in 0..BANDS_MAX {
            starts[band + 1] += starts[band];
        }
        let (mut next, mut order) = (starts.clone(), vec![0; cells.len()]);
        for (cell, row) in cells.iter().zip(0..) {
            let place = &mut next[(cell >> bands.shift) as usize];
            order[*place as usize] = row;
            *place += 1;
        }
        let within = |row: &u32| cells[*row as usize] & ((1 << bands.shift) - 1);
        let (cells, order) = (order.iter().map(within).collect(), UInt32Array::from(order));
        let columns = calls.iter_mut().map(|(call, inputs)| {
            let (mut arrays, kept) = inputs.on(cursor, rows)?;
            arrays.extend(kept.map(|kept| Arc::new(kept) as ArrayRef));
            let arguments = call.function.expressions();
            let held = arrays.iter().enumerate().map(|(index, array)| {
                let is_literal = arguments.get(index).and_then(literal).is_some();
                Ok((!is_literal).then(|| take(array, &order, None)).transpose()?)
            });
            held.collect::<Result<_>>()
        });
        Ok(Self { cells, starts, columns: columns.collect::<Result<_>>()? })
    }

    pub(super) fn bytes(&self) -> usize {
        let arrays = self.columns.iter().flatten().flatten();
        size_of_val(&self.cells[..]) + arrays.map(|array| array_bytes(array)).sum::<usize>()
    }
}

/// The cells of one band that have rows, and each call's results for them.
pub(super) fn aggregate(
    calls: &[&Call],
    chunks: &[Chunk],
    bands: Bands,
    band: usize,
) -> Result<(Vec<u32>, Vec<ArrayRef>)> {
    let rows_of = |chunk: &Chunk| chunk.starts[band] as usize..chunk.starts[band + 1] as usize;
    let longest = chunks.iter().map(|chunk| rows_of(chunk).len()).max().unwrap_or(0);
    if longest == 0 {
        return Ok((Vec::new(), Vec::new()));
    }
    let mut states = Vec::new();
    for call in calls {
        let arguments = call.function.expressions();
        let literals =
            arguments.iter().map(|it| literal(it).map(|it| it.to_array_of_size(longest)));
        let literals: Vec<_> = literals.map(Option::transpose).collect::<Result<_>>()?;
        states.push((call.function.create_groups_accumulator()?, literals));
    }
    let mut groups = Groups::new(bands.cells(band).len());
    for (chunk, rows) in chunks.iter().map(|it| (it, rows_of(it))).filter(|it| !it.1.is_empty()) {
        groups.assign(&chunk.cells[rows.clone()]);
        for ((accumulator, literals), columns) in states.iter_mut().zip(&chunk.columns) {
            let arrays = columns.iter().enumerate().filter_map(|(index, held)| match held {
                Some(held) => Some(held.slice(rows.start, rows.len())),
                None => Some(literals[index].as_ref()?.slice(0, rows.len())),
            });
            let arrays = Vec::from_iter(arrays);
            let (arguments, kept) = arrays.split_at(literals.len());
            let kept: Option<&BooleanArray> =
                kept.first().map(|it| as_boolean_array(it)).transpose()?;
            groups.update(accumulator.as_mut(), arguments, kept)?;
        }
    }
    let first = bands.cells(band).start as u32;
    let cells = groups.cells().into_iter().map(|cell| first + cell).collect();
    let results = states.iter_mut().map(|(accumulator, _)| accumulator.evaluate(EmitTo::All));
    Ok((cells, results.collect::<Result<_>>()?))
}
