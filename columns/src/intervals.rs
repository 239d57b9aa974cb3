//! Sets of ordered things, held as the points where they begin and end.
//!
//! `x < 3 OR (x >= 7 AND x < 9)` starts inside, and has the edges `[3, 7, 9]`.

use std::ops::{Range, RangeInclusive};

/// How many of some rows match, as far as is known without reading them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    None,
    Some,
    All,
}

impl Verdict {
    /// The verdict on these rows and the other's together.
    pub(crate) fn with(self, other: Self) -> Self {
        if self == other { self } else { Self::Some }
    }
}

/// A union of half-open intervals.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Intervals<T> {
    /// Whether what lies below the first edge is in the set.
    starts_inside: bool,
    /// Strictly ascending. Membership flips at each.
    edges: Vec<T>,
}

impl<T: Ord + Clone> Intervals<T> {
    pub const EMPTY: Self = Self { starts_inside: false, edges: Vec::new() };
    pub const EVERYTHING: Self = Self { starts_inside: true, edges: Vec::new() };

    pub fn at_least(start: T) -> Self {
        Self { starts_inside: false, edges: vec![start] }
    }

    /// The union of ranges that come in order of their starts.
    pub fn of_sorted(ranges: impl IntoIterator<Item = Range<T>>) -> Self {
        let mut edges: Vec<T> = Vec::new();
        for range in ranges.into_iter().filter(|range| !range.is_empty()) {
            match edges.last_mut() {
                Some(end) if range.start <= *end => *end = range.end.max(end.clone()),
                _ => edges.extend([range.start, range.end]),
            }
        }
        Self { starts_inside: false, edges }
    }

    pub fn is_empty(&self) -> bool {
        !self.starts_inside && self.edges.is_empty()
    }

    pub fn contains(&self, item: &T) -> bool {
        self.contains_by(|edge| edge <= item)
    }

    /// Whether it has an item, given whether that is at or above each edge.
    pub(crate) fn contains_by(&self, is_reached: impl FnMut(&T) -> bool) -> bool {
        self.inside_after(self.edges.partition_point(is_reached))
    }

    /// Judges items between two inclusive bounds. `None` is no bound.
    pub fn judge(&self, min: Option<&T>, max: Option<&T>) -> Verdict {
        let passed = min.map_or(0, |min| self.edges.partition_point(|edge| edge <= min));
        match self.edges.get(passed) {
            Some(next) if max.is_none_or(|max| next <= max) => Verdict::Some,
            _ if self.inside_after(passed) => Verdict::All,
            _ => Verdict::None,
        }
    }

    /// Each interval's start and end, in order. `None` is no bound.
    pub fn bounds(&self) -> impl Iterator<Item = (Option<&T>, Option<&T>)> {
        self.bounds_ending(0..=self.edges.len())
    }

    /// The same, less intervals that lie wholly outside two inclusive bounds.
    pub fn bounds_near(
        &self,
        min: &T,
        max: &T,
    ) -> impl Iterator<Item = (Option<&T>, Option<&T>)> + use<'_, T> {
        let passed = |item: &T| self.edges.partition_point(|edge| edge <= item);
        self.bounds_ending(passed(min)..=passed(max))
    }

    /// The intervals that end at the edges with these numbers. The one past the last is no bound.
    fn bounds_ending(
        &self,
        ends: RangeInclusive<usize>,
    ) -> impl Iterator<Item = (Option<&T>, Option<&T>)> {
        let first = ends.start() + usize::from(!self.inside_after(*ends.start()));
        let ends = (first..=*ends.end()).step_by(2);
        ends.map(|end| (end.checked_sub(1).map(|start| &self.edges[start]), self.edges.get(end)))
    }

    /// The intervals that have both a start and an end.
    pub fn ranges(&self) -> impl DoubleEndedIterator<Item = Range<T>> + ExactSizeIterator + Clone {
        let bounded = self.edges.get(usize::from(self.starts_inside)..).unwrap_or_default();
        bounded.chunks_exact(2).map(|pair| pair[0].clone()..pair[1].clone())
    }

    #[must_use]
    pub fn complement(self) -> Self {
        Self { starts_inside: !self.starts_inside, ..self }
    }

    #[must_use]
    pub fn union(&self, other: &Self) -> Self {
        self.merge(other, |ours, theirs| ours || theirs)
    }

    #[must_use]
    pub fn intersection(&self, other: &Self) -> Self {
        self.merge(other, |ours, theirs| ours && theirs)
    }

    fn inside_after(&self, edges: usize) -> bool {
        self.starts_inside != (edges % 2 == 1)
    }

    fn merge(&self, other: &Self, inside: impl Fn(bool, bool) -> bool) -> Self {
        let starts_inside = inside(self.starts_inside, other.starts_inside);
        let mut merged = Self { starts_inside, edges: Vec::new() };
        let (mut ours, mut theirs) = (0, 0);
        loop {
            let next = [self.edges.get(ours), other.edges.get(theirs)];
            let Some(edge) = next.into_iter().flatten().min() else { return merged };
            ours += usize::from(next[0] == Some(edge));
            theirs += usize::from(next[1] == Some(edge));
            let now = inside(self.inside_after(ours), other.inside_after(theirs));
            if now != merged.inside_after(merged.edges.len()) {
                merged.edges.push(edge.clone());
            }
        }
    }
}

/// The first position in `range` at which `is_before` no longer holds.
pub(crate) fn partition_point(range: Range<usize>, is_before: impl Fn(usize) -> bool) -> usize {
    let Range { mut start, mut end } = range;
    while start < end {
        let middle = start.midpoint(end);
        if is_before(middle) {
            start = middle + 1;
        } else {
            end = middle;
        }
    }
    start
}
