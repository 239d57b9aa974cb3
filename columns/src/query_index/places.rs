//! One column of a query index: its codes, cut wherever some query's test changes its verdict.

use std::borrow::Cow;
use std::sync::Arc;

use super::Demand;
use crate::kernels::filter;
use crate::lanes::{Lane, Lanes, bits_for, map, vectorized, with_lanes};
use crate::{CodeSet, Coded, Rows, Selection, grid};

/// Marks an entry of the table whose codes lie in several places. The rest of it is the first.
const STRADDLES: u16 = 1 << 15;

/// A column with no more codes than this gives each a place, which saves the look-up.
const OWN_PLACES_MAX: u64 = 256;

/// Unless that would make this many times as many places as the tests need.
const WASTE_MAX: u64 = 16;

pub(super) const TABLE_ENTRIES: usize = 1 << u16::BITS;

#[derive(Debug)]
pub(super) struct Places {
    column: Arc<Coded>,
    /// The lowest code of each place.
    starts: Vec<u64>,
    /// By the top 16 bits of a code. `None` if each code is its own place.
    table: Option<Box<[u16; TABLE_ENTRIES]>>,
    shift: u32,
}

impl Places {
    /// `None` if there would be too many.
    pub(super) fn new(column: &Arc<Coded>, demands: &[&Demand]) -> Option<Self> {
        let (column, codes) = (column.clone(), column.code_count);
        let ranges =
            demands.iter().filter_map(|it| it.on(&column)).flat_map(|it| it.codes.ranges());
        let edges = ranges.flat_map(|range| [range.start, range.end]).filter(|&edge| edge < codes);
        let mut starts: Vec<_> = edges.chain([0]).collect();
        starts.sort_unstable();
        starts.dedup();
        if codes <= OWN_PLACES_MAX.min(starts.len() as u64 * WASTE_MAX) {
            return Some(Self { column, starts: (0..codes).collect(), table: None, shift: 0 });
        }
        if starts.len() > STRADDLES.into() {
            return None;
        }
        let shift = top_shift(&column);
        let mut table: Box<[u16; TABLE_ENTRIES]> = vec![0; TABLE_ENTRIES].try_into().ok()?;
        // An entry goes to the place of its lowest code.
        let entry_from = |code: u64| code.div_ceil(1 << shift) as usize;
        let ends = starts[1..].iter().chain([&codes]);
        for (place, (&start, &end)) in (0..).zip(starts.iter().zip(ends)) {
            table[entry_from(start)..entry_from(end)].fill(place);
        }
        for start in starts.iter().filter(|start| start.trailing_zeros() < shift) {
            table[(start >> shift) as usize] |= STRADDLES;
        }
        Some(Self { column, starts, table: Some(table), shift })
    }

    /// About how many nanoseconds it takes to place a row of this column.
    pub(super) fn cost(column: &Coded) -> f32 {
        if column.code_count <= OWN_PLACES_MAX { 0.08 } else { 0.45 }
    }

    pub(super) fn count(&self) -> usize {
        self.starts.len()
    }

    pub(super) fn wanted_by(&self, demand: &Demand) -> Vec<usize> {
        let Some(test) = demand.on(&self.column) else { return (0..self.count()).collect() };
        let first_from = |code: u64| self.starts.partition_point(|&start| start < code);
        test.codes
            .ranges()
            .flat_map(|codes| first_from(codes.start)..first_from(codes.end))
            .collect()
    }

    /// Adds this column as the last digit of each row's cell.
    pub(super) fn extend(&self, rows: &Rows, cells: &mut Vec<u32>) {
        let count = self.count() as u32;
        let Some(table) = &self.table else {
            return with_lanes!(&self.column.codes.read(rows), codes => add_digit(codes, cells, count));
        };
        let mut places = map(&tops(&self.column, rows), |top| table[usize::from(top)]);
        if self.shift > 0 {
            self.settle(rows, &mut places);
        }
        add_digit(&places, cells, count);
    }

    /// Finds the places of the rows whose top bits leave a choice.
    fn settle(&self, rows: &Rows, places: &mut [u16]) {
        let mut unsettled = Selection::of(std::slice::from_ref(&(0..places.len())));
        let straddling = std::iter::once(STRADDLES.into()..TABLE_ENTRIES as u64);
        let straddling = CodeSet::new(straddling, TABLE_ENTRIES as u64);
        filter::keep(places, &straddling, &mut unsettled.words);
        let mut positions = Vec::new();
        unsettled.append_to(&mut positions);
        if positions.is_empty() {
            return;
        }
        let rows = rows.pick(positions.iter().map(|&at| at as usize));
        with_lanes!(&self.column.codes.read(&rows), codes => {
            for (&at, code) in positions.iter().zip(codes.iter()) {
                let place = &mut places[at as usize];
                let later = &self.starts[usize::from(*place & !STRADDLES) + 1..];
                // It is nearly always the first place or the next.
                let passed = match later.get(1) {
                    Some(&second) if second <= code.code() => {
                        later.partition_point(|&start| start <= code.code())
                    }
                    _ => usize::from(later[0] <= code.code()),
                };
                *place = (*place & !STRADDLES) + passed as u16;
            }
        });
    }
}

/// How many bits of a column's codes lie below the top 16.
pub(super) fn top_shift(column: &Coded) -> u32 {
    bits_for(column.code_count).saturating_sub(u16::BITS)
}

/// The top 16 bits of each row's code.
pub(super) fn tops<'a>(column: &'a Coded, rows: &Rows) -> Cow<'a, [u16]> {
    if let Some((tops, _)) = column.codes.tops(rows) {
        return tops;
    }
    match (column.codes.read(rows), top_shift(column)) {
        (Lanes::U16(codes), 0) => codes,
        (lanes, shift) => {
            with_lanes!(&lanes, codes => map(codes, |code| (code.code() >> shift) as u16)).into()
        }
    }
}

fn add_digit<L: Lane>(digits: &[L], cells: &mut Vec<u32>, base: u32) {
    vectorized!(grid::extend(digits, cells, base, |digit| digit as u32));
}
