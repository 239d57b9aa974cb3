//! Names some of a table's rows, in a way that means the same in every process.

use std::collections::BTreeMap;

use roaring::RoaringBitmap;

use crate::{FileId, Version};

/// Some rows of one table.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RowSet {
    /// Rows in files, by their number in the file.
    pub filed: BTreeMap<FileId, RoaringBitmap>,
    /// Rows in the memtable.
    pub logged: LoggedRows,
}

impl RowSet {
    pub fn in_file(file: FileId, rows: RoaringBitmap) -> Self {
        Self { filed: [(file, rows)].into(), ..Self::default() }
    }

    pub fn union(sets: impl IntoIterator<Item = Self>) -> Self {
        let (mut filed, mut logged) = (BTreeMap::<_, RoaringBitmap>::new(), Vec::new());
        for set in sets {
            set.filed.into_iter().for_each(|(file, rows)| *filed.entry(file).or_default() |= rows);
            logged.push(set.logged);
        }
        Self { filed, logged: LoggedRows::union(logged) }
    }

    pub fn len(&self) -> u64 {
        self.filed.values().map(RoaringBitmap::len).sum::<u64>() + self.logged.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn is_disjoint(&self, other: &Self) -> bool {
        let is_apart = |(file, rows): (&FileId, &RoaringBitmap)| {
            other.filed.get(file).is_none_or(|others| rows.is_disjoint(others))
        };
        self.filed.iter().all(is_apart) && self.logged.is_disjoint(&other.logged)
    }
}

/// Names a row of a memtable, however that process has merged and sorted it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LoggedRow {
    /// The record that brought it.
    pub version: Version,
    /// How many of the table's rows come before it in that record.
    pub ordinal: u32,
}

/// A set of [`LoggedRow`]s, as ascending spans that do not touch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LoggedRows(pub(crate) Vec<Span>);

/// Consecutive rows of one record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span {
    pub version: Version,
    pub start: u32,
    pub end: u32,
}

impl LoggedRows {
    pub fn len(&self) -> u64 {
        self.0.iter().map(|span| u64::from(span.end - span.start)).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The first and last records that brought any of them.
    pub fn versions(&self) -> Option<(Version, Version)> {
        Some((self.0.first()?.version, self.0.last()?.version))
    }

    pub fn contains(&self, LoggedRow { version, ordinal }: LoggedRow) -> bool {
        let at = self.0.partition_point(|span| (span.version, span.end) <= (version, ordinal));
        self.0.get(at).is_some_and(|span| span.version == version && span.start <= ordinal)
    }

    fn is_disjoint(&self, other: &Self) -> bool {
        self.0.iter().all(|own| {
            let at = other.0.partition_point(|it| (it.version, it.end) <= (own.version, own.start));
            other.0.get(at).is_none_or(|next| (next.version, next.start) >= (own.version, own.end))
        })
    }

    /// Takes out the rows that records after `version` brought.
    pub fn split_after(&mut self, version: Version) -> Self {
        Self(self.0.split_off(self.0.partition_point(|span| span.version <= version)))
    }

    pub fn union(sets: impl IntoIterator<Item = Self>) -> Self {
        Self::of_spans(sets.into_iter().flat_map(|set| set.0).collect())
    }

    pub(crate) fn of_spans(mut spans: Vec<Span>) -> Self {
        spans.retain(|span| span.start < span.end);
        spans.sort();
        spans.dedup_by(|next, kept| {
            let touches = next.version == kept.version && next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
        spans.shrink_to_fit();
        Self(spans)
    }
}

impl FromIterator<LoggedRow> for LoggedRows {
    fn from_iter<I: IntoIterator<Item = LoggedRow>>(rows: I) -> Self {
        let span =
            |LoggedRow { version, ordinal }| Span { version, start: ordinal, end: ordinal + 1 };
        Self::of_spans(rows.into_iter().map(span).collect())
    }
}
