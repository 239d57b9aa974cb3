//! Drops most of the rows that no query wants, a vector at a time, before any is looked up.
//!
//! The queries are dealt into eight *hands*, one for each bit of a byte. Each column of few codes has
//! a table of the hands that want each code, and a row stays if some hand wants it in all of them.
//! Queries that agree on the column of fewest codes share a hand, so two columns are often exact.
//!
//! A column of many codes has one table, of the top bits that any query wants.

use std::sync::Arc;

use fearless_simd::prelude::*;

use super::Demand;
use super::places::{TABLE_ENTRIES, top_shift, tops};
use crate::kernels::filter::{self, Word};
use crate::kernels::gather::read_ahead;
use crate::lanes::{Lanes, vectorized};
use crate::selection::WORD_ROWS;
use crate::{CodeSet, Coded, Rows, Selection};

const HANDS: usize = u8::BITS as usize;
const CODES_MAX: u64 = 1 << u8::BITS;

/// If more of the rows would pass a column of many codes, it is quicker to look them all up.
const WIDE_SHARE_MAX: f32 = 0.125;

/// A column of few codes with its table, which is padded to whole vectors.
type Narrow = (Arc<Coded>, Vec<u8>);

#[derive(Debug)]
pub(super) struct Sieve {
    narrow: Vec<Narrow>,
    wide: Option<(Arc<Coded>, CodeSet)>,
}

impl Sieve {
    pub(super) fn takes(column: &Coded) -> bool {
        column.code_count <= CODES_MAX
    }

    /// The column of many codes that is worth sifting by, and about what share of the rows pass it.
    pub(super) fn wide_column<'a>(
        demands: &[&Demand],
        columns: &'a [Arc<Coded>],
    ) -> Option<(&'a Arc<Coded>, f32)> {
        let with_share = |column| {
            let shares = demands.iter().map(|demand| Some(demand.on(column)?.share));
            Some((column, shares.sum::<Option<f32>>()?)).filter(|it| it.1 <= WIDE_SHARE_MAX)
        };
        let wide = columns.iter().filter(|column| !Self::takes(column));
        wide.filter_map(with_share).min_by(|a, b| a.1.total_cmp(&b.1))
    }

    pub(super) fn new(demands: &[&Demand], columns: &[Arc<Coded>]) -> Self {
        let wide = Self::wide_column(demands, columns).map(|(column, _)| {
            let (shift, tests) = (top_shift(column), demands.iter().filter_map(|it| it.on(column)));
            let codes = tests.flat_map(|test| test.codes.ranges());
            let mut tops: Vec<_> =
                codes.map(|codes| codes.start >> shift..((codes.end - 1) >> shift) + 1).collect();
            tops.sort_unstable_by_key(|tops| tops.start);
            (column.clone(), CodeSet::new(tops, TABLE_ENTRIES as u64))
        });
        Self { narrow: Self::narrow(demands, columns), wide }
    }

    fn narrow(demands: &[&Demand], columns: &[Arc<Coded>]) -> Vec<Narrow> {
        let mut columns: Vec<_> = columns.iter().filter(|it| Self::takes(it)).collect();
        columns.sort_by_key(|column| column.code_count);
        let Some(first) = columns.first() else { return Vec::new() };
        let lowest = |demand: &&Demand| {
            demand.on(first).and_then(|it| Some(it.codes.ranges().next()?.start))
        };
        let mut demands = demands.to_vec();
        demands.sort_by_key(lowest);
        let groups: Vec<_> = demands.chunk_by(|a, b| lowest(a) == lowest(b)).collect();
        let with_table = |column: &Arc<Coded>| {
            let mut table = vec![0; (column.code_count as usize).next_multiple_of(WORD_ROWS)];
            for (number, group) in groups.iter().enumerate() {
                let hand = 1 << (number * HANDS / groups.len());
                let mut mark = |codes: std::ops::Range<u64>| {
                    let entries = &mut table[codes.start as usize..codes.end as usize];
                    entries.iter_mut().for_each(|hands| *hands |= hand);
                };
                for demand in *group {
                    match demand.on(column) {
                        Some(test) => test.codes.ranges().for_each(&mut mark),
                        None => mark(0..column.code_count),
                    }
                }
            }
            (column.clone(), table)
        };
        columns.into_iter().map(with_table).collect()
    }

    /// Keeps every selected row that some query wants, and maybe others. All are before `end`.
    pub(super) fn sift(&self, selection: &mut Selection, end: usize) {
        let rows = Rows::Range(selection.start..end);
        let lanes: Vec<_> =
            self.narrow.iter().map(|(column, _)| column.codes.read(&rows)).collect();
        let columns =
            lanes.iter().zip(&self.narrow).filter_map(|(lanes, (_, table))| match lanes {
                Lanes::U8(codes) => Some((codes.as_chunks().0, &table[..])),
                _ => None,
            });
        let columns: Vec<_> = columns.collect();
        if !columns.is_empty() {
            let words = &mut selection.words[..rows.len() / WORD_ROWS];
            vectorized!(simd => sift(simd, &columns, words));
        }
        if let Some((column, wanted)) = &self.wide {
            filter::keep(&tops(column, &rows), wanted, &mut selection.words);
        }
    }
}

#[inline(always)]
fn sift<S: Simd>(simd: S, columns: &[(&[Word<u8>], &[u8])], words: &mut [u64]) {
    let lanes = S::u8s::LEN;
    for (at, word) in words.iter_mut().enumerate() {
        let mut found = 0;
        for offset in (0..WORD_ROWS).step_by(lanes) {
            let mut hands = S::u8s::splat(simd, u8::MAX);
            for (codes, table) in columns {
                read_ahead(&codes[at]);
                let mut codes = S::u8s::from_slice(simd, &codes[at][offset..offset + lanes]);
                let mut entries = S::u8s::splat(simd, 0);
                // A code outside a part of the table gives zero.
                for part in table.chunks_exact(lanes) {
                    entries |= S::u8s::from_slice(simd, part).swizzle_dyn_precise(codes);
                    codes -= lanes as u8;
                }
                hands &= entries;
            }
            found |= hands.simd_ne(0).to_bitmask() << offset;
        }
        *word &= found;
    }
}
