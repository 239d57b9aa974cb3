//! Numbers every combination of the codes of some columns.
//!
//! With 6 devices and 8 sources there are 48 cells, and a row's cell is `device * 8 + source`. An
//! expression over those columns is then evaluated 48 times, not once a row, and grouping by them
//! needs no hash table.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use arrow::array::ArrayRef;

use crate::coded::Meaning;
use crate::kernels::filter;
use crate::lanes::{Lane, Lanes, map, vectorized, with_lanes};
use crate::{CodeSet, Coded, Rows, Selection, ValueSet};

/// With fewer tops of split codes to a bucket, too many straddle two.
const TOPS_PER_BUCKET_MIN: u64 = 16;

/// One column of a grid.
#[derive(Debug)]
pub struct Axis {
    column: Arc<Coded>,
    /// The codes that it places.
    codes: Range<u64>,
    buckets: Option<Buckets>,
}

/// Puts numbers that round down to the same multiple of `width` in one place.
#[derive(Clone, Copy, Debug)]
struct Buckets {
    width: u64,
    step: u64,
    /// The first code that is not a null.
    first: u64,
    /// How far into its bucket that code's value lies.
    lead: u64,
    /// Whether a place comes before the buckets, for nulls.
    nulls: bool,
    count: u64,
}

impl Axis {
    /// A place for each code. With `only`, it will never be given a row outside that set.
    pub fn new(column: Arc<Coded>, only: Option<&ValueSet>) -> Self {
        let codes = only.map(|set| column.codes_of(set).span()).filter(|span| !span.is_empty());
        Self { codes: codes.unwrap_or(0..column.code_count), column, buckets: None }
    }

    /// The ordinals of the lowest and the highest number, if they can be put in buckets.
    pub fn ordinals(&self) -> Option<RangeInclusive<i64>> {
        let Meaning::Frame(frame) = &self.column.meaning else { return None };
        let first = self.codes.start.max(frame.has_nulls.into());
        let ordinal = |code: u64| i64::try_from(frame.ordinal(code)).ok();
        Some(ordinal(first)?..=ordinal(self.codes.end - 1)?).filter(|range| !range.is_empty())
    }

    /// Gives one place to all the numbers that round down to the same multiple of `width`. Does
    /// nothing where that would save no places.
    pub fn coarsen(&mut self, width: u64) {
        let (Some(ordinals), Meaning::Frame(frame)) = (self.ordinals(), &self.column.meaning)
        else {
            return;
        };
        let lead = i128::from(*ordinals.start()).rem_euclid(width.into()) as u64;
        let reach = ordinals.end().abs_diff(*ordinals.start()).saturating_add(lead);
        // Distances are then safe as signed numbers.
        if frame.step < width && reach.max(width) < 1 << 62 {
            let first = self.codes.start.max(frame.has_nulls.into());
            let (step, nulls, count) = (frame.step, first > self.codes.start, reach / width + 1);
            self.buckets = Some(Buckets { width, step, first, lead, nulls, count });
        }
    }

    fn places(&self) -> u64 {
        let codes = self.codes.end - self.codes.start;
        self.buckets.map_or(codes, |buckets| buckets.count + u64::from(buckets.nulls))
    }

    /// The first code in a place.
    fn code_in(&self, place: u64) -> u64 {
        let Some(Buckets { width, step, first, lead, nulls, .. }) = self.buckets else {
            return self.codes.start + place;
        };
        let Some(bucket) = place.checked_sub(nulls.into()) else { return 0 };
        first + (bucket * width).saturating_sub(lead).div_ceil(step)
    }

    /// For each row, a code in the same place as its own.
    fn read(&self, rows: &Rows) -> Lanes<'_> {
        self.read_tops(rows).unwrap_or_else(|| self.column.codes.read(rows))
    }

    /// Each scattered row costs a cache miss for each half of a split code, and the top half nearly
    /// always settles its bucket.
    fn read_tops(&self, rows: &Rows) -> Option<Lanes<'_>> {
        let (Rows::Listed(listed), Some(buckets)) = (rows, self.buckets) else { return None };
        let codes_per_top = self.column.code_count >> u16::BITS;
        if buckets.width / buckets.step / TOPS_PER_BUCKET_MIN <= codes_per_top {
            return None;
        }
        let (tops, shift) = self.column.codes.tops(rows)?;
        let (reach, inverse) = ((1 << shift) - 1, 1.0 / buckets.width as f64);
        let mut codes = vectorized!(map(&tops, |top| {
            let lowest = u64::from(top) << shift;
            let is_settled = (lowest >= buckets.first)
                & (buckets.place(lowest, inverse) == buckets.place(lowest + reach, inverse));
            if is_settled { lowest } else { u64::MAX }
        }));
        for (code, &row) in codes.iter_mut().zip(listed).filter(|(code, _)| **code == u64::MAX) {
            *code = self.column.codes.at(row as usize);
        }
        Some(Lanes::U64(codes.into()))
    }

    /// Adds this axis as the last digit of each row's cell.
    #[inline(always)]
    fn extend<L: Lane>(&self, codes: &[L], cells: &mut Vec<u32>) {
        let places = self.places() as u32;
        match self.buckets {
            None => {
                let start = self.codes.start as u32;
                extend(codes, cells, places, |code| (code as u32).wrapping_sub(start));
            }
            Some(buckets) => {
                let inverse = 1.0 / buckets.width as f64;
                extend(codes, cells, places, |code| buckets.place(code, inverse));
            }
        }
    }
}

#[inline(always)]
pub(crate) fn extend<L: Lane>(
    codes: &[L],
    cells: &mut Vec<u32>,
    places: u32,
    place: impl Fn(u64) -> u32,
) {
    if cells.is_empty() {
        *cells = map(codes, |code| place(code.code()));
    } else {
        for (cell, code) in cells.iter_mut().zip(codes) {
            *cell = cell.wrapping_mul(places).wrapping_add(place(code.code()));
        }
    }
}

impl Buckets {
    /// Vectors cannot divide integers, so this estimates the quotient and corrects it.
    #[inline(always)]
    fn place(&self, code: u64, inverse_width: f64) -> u32 {
        /// Adding this to a small number leaves it, rounded, in the low bits.
        const ROUNDER: f64 = (1u64 << 52) as f64;
        let steps = code.wrapping_sub(self.first);
        let distance = steps.wrapping_mul(self.step).wrapping_add(self.lead) as i64;
        let nearest = (distance as f64 * inverse_width + ROUNDER).to_bits() as u32;
        let too_far = u64::from(nearest).wrapping_mul(self.width) as i64 > distance;
        let place = nearest.wrapping_sub(too_far.into()).wrapping_add(self.nulls.into());
        if code < self.first { 0 } else { place }
    }
}

#[derive(Debug)]
pub struct Grid {
    axes: Vec<Axis>,
    cells: usize,
}

impl Grid {
    /// `None` if it would have more than `cells_max` cells. With no axis, it has one.
    pub fn new(axes: Vec<Axis>, cells_max: u32) -> Option<Self> {
        let cells = axes.iter().try_fold(1u64, |cells, axis| cells.checked_mul(axis.places()))?;
        (cells <= cells_max.into()).then_some(Self { axes, cells: cells as usize })
    }

    pub fn cells(&self) -> usize {
        self.cells
    }

    /// Each row's cell.
    pub fn locate(&self, rows: &Rows) -> Vec<u32> {
        let mut cells = Vec::new();
        self.locate_within(rows, &mut cells);
        cells.resize(rows.len(), 0);
        cells
    }

    /// Turns each row's layer into its cell, where each layer is a whole grid.
    pub fn locate_within(&self, rows: &Rows, layers: &mut Vec<u32>) {
        for axis in self.axes.iter().filter(|axis| axis.places() > 1) {
            with_lanes!(&axis.read(rows), codes => vectorized!(axis.extend(codes, layers)));
        }
    }

    /// The cell of all the rows of a block, if they share one.
    pub fn locate_block(&self, block: usize) -> Option<u32> {
        self.axes.iter().try_fold(0, |cell, axis| {
            let mut places = Vec::new();
            axis.extend(&axis.column.landmarks.blocks[block].bounds(), &mut places);
            (places[0] == places[1]).then(|| cell * axis.places() as u32 + places[0])
        })
    }

    /// For each axis, a value from each of these cells.
    pub fn values(&self, cells: &[u32]) -> Vec<ArrayRef> {
        let mut stride = self.cells as u32;
        let values = self.axes.iter().map(|axis| {
            let places = axis.places() as u32;
            stride /= places;
            let codes = map(cells, |cell| axis.code_in((cell / stride % places).into()));
            axis.column.values(&Lanes::U64(codes.into()))
        });
        values.collect()
    }

    /// The column whose codes are the cells, if there is one.
    pub fn as_column(&self) -> Option<&Arc<Coded>> {
        let [axis] = &self.axes[..] else { return None };
        (axis.buckets.is_none() && axis.places() == axis.column.code_count).then_some(&axis.column)
    }

    /// Drops the selected rows whose cells are not in the set. No axis may have been narrowed.
    pub fn keep(&self, set: &CodeSet, selection: &mut Selection) {
        filter::keep_computed(|rows| self.locate(rows), set, selection);
    }
}
