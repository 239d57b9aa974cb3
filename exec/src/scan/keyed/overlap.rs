//! Which segments could have a key in common, as far as is known without reading them.

use fulmar_catalog::{DataFile, Definition, SortKey, Zone};

use super::span::Span;
use crate::Segment;

/// A segment, and where its keys lie.
#[derive(Debug)]
pub(super) struct Member {
    pub(super) segment: Segment,
    /// Of each column of the order that the scan merges in.
    zones: Vec<Zone>,
    pub(super) span: Span,
    /// Whether its rows are in that order.
    pub(super) is_sorted: bool,
}

impl Member {
    pub(super) fn new(segment: Segment, definition: &Definition, sort_by: &[SortKey]) -> Self {
        let positions = sort_by.iter().filter_map(|key| definition.position(key.column));
        let zones = positions.map(|position| match &segment {
            Segment::File(file) => file.zone_of(&definition.columns[position]).clone(),
            Segment::Memory(segment) => segment.column(&definition.columns[position]).zone(),
        });
        let zones: Vec<_> = zones.collect();
        Self { span: Span::around(&zones), zones, is_sorted: segment.sort_by() == sort_by, segment }
    }

    pub(super) fn file(&self) -> Option<&DataFile> {
        if let Segment::File(file) = &self.segment { Some(file) } else { None }
    }

    pub(super) fn has_unique_keys(&self) -> bool {
        self.file().is_some_and(|file| file.has_unique_keys)
    }

    pub(super) fn may_share_keys(&self, other: &Self) -> bool {
        let are_apart = self.file().zip(other.file()).is_some_and(|(ours, theirs)| {
            let is_one_merge =
                ours.place == theirs.place && ours.has_unique_keys && theirs.has_unique_keys;
            ours.layout.partition_by == theirs.layout.partition_by
                && (ours.partition != theirs.partition || is_one_merge)
        });
        !are_apart && self.zones.iter().zip(&other.zones).all(|(ours, theirs)| meet(ours, theirs))
    }
}

fn meet(a: &Zone, b: &Zone) -> bool {
    let is_below = |low: &Zone, high: &Zone| {
        low.max.as_ref().zip(high.min.as_ref()).is_some_and(|(a, b)| a < b)
    };
    a.may_hold_nulls && b.may_hold_nulls
        || a.may_hold_values && b.may_hold_values && !is_below(a, b) && !is_below(b, a)
}

/// Whether each member's deltas are the only ones of their keys.
pub(super) fn are_lone(members: &[Member]) -> Vec<bool> {
    let mut are_lone: Vec<_> = members.iter().map(Member::has_unique_keys).collect();
    let mut compare = |a: usize, b: usize| {
        if a != b && (are_lone[a] || are_lone[b]) && members[a].may_share_keys(&members[b]) {
            (are_lone[a], are_lone[b]) = (false, false);
        }
    };
    // Files that are partitioned alike need to be compared only with their neighbours.
    let scheme = |at: usize| members[at].file().map(|file| &file.layout.partition_by);
    let partition = |at: usize| members[at].file().map(|file| &file.partition);
    let usual = (0..members.len()).find_map(scheme);
    let (mut alike, others): (Vec<_>, Vec<_>) =
        (0..members.len()).partition(|&at| usual.is_some() && scheme(at) == usual);
    alike.sort_by_key(|&at| (partition(at), &members[at].span.from));
    for (rank, &a) in alike.iter().enumerate() {
        let is_near = |&&b: &&usize| {
            partition(a) == partition(b) && members[b].span.from < members[a].span.to
        };
        alike[rank + 1..].iter().take_while(is_near).for_each(|&b| compare(a, b));
    }
    for a in others {
        (0..members.len()).for_each(|b| compare(a, b));
    }
    are_lone
}
