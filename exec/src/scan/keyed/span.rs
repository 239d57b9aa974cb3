//! Ranges of keys.
//!
//! A bound is a list of marks, one for each of the key's first columns, and bounds compare as lists
//! do. So `[5]` is below every key that starts with 5, and `[5, Beyond]` is above them all.

use std::ops::Range;

use fulmar_columns::{Intervals, Value, ValueSet, Zone};
use itertools::Itertools;

use crate::ScanSpec;
use crate::filter::{Connective, Filter, Tree};
use crate::piece::Piece;

/// A segment's rows are taken to lie evenly at up to this many places within its span.
const PLACES_MAX: u64 = 16;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mark {
    Null,
    At(Value),
    Beyond,
}

pub(super) type Bound = Vec<Mark>;

/// The keys that are at least `from` and below `to`.
#[derive(Clone, Debug)]
pub(super) struct Span {
    pub(super) from: Bound,
    pub(super) to: Bound,
}

impl Span {
    pub(super) fn all() -> Self {
        Self { from: Vec::new(), to: vec![Mark::Beyond] }
    }

    /// One that has every key whose columns lie in these zones.
    pub(super) fn around(zones: &[Zone]) -> Self {
        let lowest = |zone: &Zone| zone.min.clone().filter(|_| !zone.may_hold_nulls);
        let highest = |zone: &Zone| match zone.may_hold_values {
            true => zone.max.clone().map(Mark::At),
            false => Some(Mark::Null),
        };
        Self {
            from: zones.iter().map(|zone| lowest(zone).map_or(Mark::Null, Mark::At)).collect(),
            to: zones.iter().map_while(highest).chain([Mark::Beyond]).collect(),
        }
    }

    pub(super) fn meets(&self, other: &Self) -> bool {
        self.from < other.to && other.from < self.to
    }

    pub(super) fn covers(&self, other: &Self) -> bool {
        self.from <= other.from && other.to <= self.to
    }

    /// Cuts it into stretches of about `rows_each`, given the span and the rows of each segment.
    pub(super) fn divide<'a>(
        &self,
        segments: impl Iterator<Item = (&'a Self, u64)>,
        rows_each: u64,
    ) -> Vec<Self> {
        let places = segments.flat_map(|(span, rows)| {
            let count = (rows * 4 / rows_each).clamp(1, PLACES_MAX);
            (0..count).map(move |step| (span.part_way(step, count), rows / count))
        });
        let (mut edges, mut load) = (vec![self.from.clone()], 0);
        for (place, rows) in places.sorted() {
            if load >= rows_each && edges.last() < Some(&place) && place < self.to {
                edges.push(place);
                load = 0;
            }
            load += rows;
        }
        let edges = edges.into_iter().chain([self.to.clone()]);
        edges.tuple_windows().map(|(from, to)| Self { from, to }).collect()
    }

    /// A bound that is `step` of `count` steps on, or its start if the keys are not numbers.
    fn part_way(&self, step: u64, count: u64) -> Bound {
        let level = self.from.iter().zip(&self.to).take_while(|(from, to)| from == to).count();
        match (self.from.get(level), self.to.get(level)) {
            (Some(&Mark::At(Value::Ordinal(low))), Some(&Mark::At(Value::Ordinal(high)))) => {
                let distance = high.abs_diff(low).div_ceil(count.into()) * u128::from(step);
                let place = Mark::At(Value::Ordinal(low.saturating_add_unsigned(distance)));
                self.from[..level].iter().cloned().chain([place]).collect()
            }
            _ => self.from.clone(),
        }
    }

    /// What its keys may hold in the column at this `level` of their order.
    pub(super) fn zone(&self, level: usize) -> Zone {
        let is_shared = self.from.get(..level).is_some_and(|marks| self.to.starts_with(marks));
        let [min, max] = [&self.from, &self.to].map(|bound| match bound.get(level) {
            Some(Mark::At(value)) if is_shared => Some(value.clone()),
            _ => None,
        });
        let may_hold_nulls = min.is_none();
        Zone::between(min, max, may_hold_nulls)
    }

    /// Those of a piece's rows that are in it. They ascend by the columns at `order`.
    pub(super) fn rows(&self, piece: &Piece, order: &[usize]) -> Range<usize> {
        first_row_at(&self.from, piece, order)..first_row_at(&self.to, piece, order)
    }

    /// Keeps just its keys.
    pub(super) fn filter(&self, spec: &ScanSpec, order: &[usize]) -> Filter {
        let sides = [side(spec, order, &self.from, true), side(spec, order, &self.to, false)];
        Tree::join(Connective::And, sides)
    }
}

pub(super) fn key_at(piece: &Piece, order: &[usize], row: usize) -> Bound {
    order.iter().map(|&at| piece.column(at).value(row).map_or(Mark::Null, Mark::At)).collect()
}

/// The first of a piece's ascending rows whose key is not below a bound.
pub(super) fn first_row_at(bound: &[Mark], piece: &Piece, order: &[usize]) -> usize {
    let mut rows = piece.rows.clone();
    for (level, mark) in bound.iter().enumerate() {
        rows = match (mark, order.get(level).map(|&position| piece.column(position))) {
            (Mark::Null, Some(column)) => column.null_rows(rows),
            (Mark::At(value), Some(column)) => {
                column.rows_between(rows, Some(value), Some(&value.next()))
            }
            _ => return rows.end,
        };
    }
    rows.start
}

/// Keeps the keys that are at least a bound, or else those that are below it.
fn side(spec: &ScanSpec, order: &[usize], bound: &[Mark], is_upper: bool) -> Filter {
    let constant = |keeps: bool| if keeps { Tree::EVERYTHING } else { Tree::NOTHING };
    let set = |values, has_null: bool| ValueSet { values, for_null: Some(has_null) };
    let [mark, marks @ ..] = bound else { return constant(is_upper) };
    let (position, equal, above) = match (mark, order) {
        (Mark::Null, [position, ..]) => {
            (*position, set(Intervals::EMPTY, true), Intervals::EVERYTHING)
        }
        (Mark::At(value), [position, ..]) => {
            let equal = set(Intervals::of_sorted([value.clone()..value.next()]), false);
            (*position, equal, Intervals::at_least(value.next()))
        }
        _ => return constant(!is_upper),
    };
    let above = set(above, false);
    let decided = if is_upper { above } else { above.or(&equal).negate() };
    let [decided, equal] = [decided, equal].map(|set| {
        Filter::at_least_keeping(spec, position, set).expect("any column can be tested for nulls")
    });
    let tied = Tree::join(Connective::And, [equal, side(spec, &order[1..], marks, is_upper)]);
    Tree::join(Connective::Or, [decided, tied])
}
