//! Runs of files, and which of them overlap by the first column of the sort order.

use std::collections::BTreeMap;
use std::sync::Arc;

use fulmar_catalog::{DataFile, SortKey, Value};

pub(super) type Files = Vec<Arc<DataFile>>;

/// Files of one partition that do not overlap.
#[derive(Default)]
pub(super) struct Run {
    pub files: Files,
    pub rows: u64,
    pub decoded_bytes: u64,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Bound {
    Lowest,
    At(Value),
    Highest,
}

type Span = (Bound, Bound);

impl Run {
    pub fn all_of(partition: Files) -> Vec<Self> {
        let mut runs = BTreeMap::<_, Self>::new();
        for file in partition {
            runs.entry(file.merged_at.ok_or(file.id)).or_default().add(file);
        }
        runs.into_values().collect()
    }

    pub fn add(&mut self, file: Arc<DataFile>) {
        self.rows += file.rows;
        self.decoded_bytes += file.decoded_bytes;
        self.files.push(file);
    }

    fn span(&self, key: &SortKey) -> Span {
        let spans = self.files.iter().map(|file| span(file, key));
        spans.fold((Bound::Highest, Bound::Lowest), |a, b| (a.0.min(b.0), a.1.max(b.1)))
    }
}

fn span(file: &DataFile, key: &SortKey) -> Span {
    let zone = file.zone(key.column);
    // Nulls come first, which is the high end when the key descends.
    let open_low = zone.may_hide_nan || (zone.may_hold_nulls && !key.descending);
    let open_high = zone.may_hide_nan || (zone.may_hold_nulls && key.descending);
    let low = zone.min.clone().filter(|_| !open_low).map_or(Bound::Lowest, Bound::At);
    (low, zone.max.clone().filter(|_| !open_high).map_or(Bound::Highest, Bound::At))
}

/// The middle half of a span of numbers or times. Any other stays whole.
fn middle(span: Span) -> Span {
    let (Bound::At(Value::Ordinal(low)), Bound::At(Value::Ordinal(high))) = &span else {
        return span;
    };
    let quarter = (high.abs_diff(*low) / 4) as i128;
    (Bound::At(Value::Ordinal(low + quarter)), Bound::At(Value::Ordinal(high - quarter)))
}

/// The largest sets of runs that all cover some one value of `key`.
pub(super) fn stacks<'a>(
    runs: &'a [Run],
    key: &SortKey,
    by_middles: bool,
) -> impl Iterator<Item = Vec<&'a Run>> + use<'a> {
    let span = |run: &Run| if by_middles { middle(run.span(key)) } else { run.span(key) };
    let mut spans: Vec<_> = runs.iter().map(|run| (span(run), run)).collect();
    spans.sort_by(|a, b| a.0.cmp(&b.0));
    let (mut spans, mut open) = (spans.into_iter().peekable(), Vec::<(Bound, &Run)>::new());
    std::iter::from_fn(move || {
        loop {
            let ((low, high), run) = spans.next()?;
            open.retain(|(end, _)| *end >= low);
            open.push((high, run));
            let next_low = spans.peek().map(|((low, _), _)| low);
            if next_low.is_none_or(|next| open.iter().any(|(end, _)| end < next)) {
                return Some(open.iter().map(|(_, run)| *run).collect());
            }
        }
    })
}

/// Divides files into groups whose ranges of `key` do not meet, in order of those ranges.
pub(super) fn overlapping(mut files: Files, key: &SortKey) -> Vec<Files> {
    files.sort_by_cached_key(|file| span(file, key));
    let (mut groups, mut reach) = (Vec::<Files>::new(), Bound::Lowest);
    for file in files {
        let (low, high) = span(&file, key);
        match groups.last_mut() {
            Some(group) if low <= reach => group.push(file),
            _ => groups.push(vec![file]),
        }
        reach = reach.max(high);
    }
    groups
}
