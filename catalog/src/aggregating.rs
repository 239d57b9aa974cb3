//! Aggregating tables: those with a key.
//!
//! What such a table stores are *deltas*. Its one row for a key is all the deltas with that key,
//! merged in the order of the log. So its files have an order too, by their [`Place`]:
//!
//! ```text
//! version   1 2 3 4     │ 5             │ 6 7      │ 8             │ 9 10
//! brought   rows        │ a large write │ rows     │ a large write │ rows
//! now in    a file at 4 │ files at 5    │ memtable │ files at 8    │ memtable
//! ```
//!
//! Only neighbours in that order may be combined.

use std::ops::RangeInclusive;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{ColumnId, DataFile, Definition, FileId, Table, Version};

/// How a column's values in the deltas of one key become one. It is stored by its variant's name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Merge {
    /// Skips nulls, as `Min` and `Max` do.
    Sum,
    Min,
    Max,
    /// The value of the earliest delta, even if that is null.
    First,
    /// The value of the latest delta, even if that is null.
    #[default]
    Last,
    /// The union of sketches of this kind. These four skip nulls.
    Hll,
    Theta,
    Kll,
    TopK,
}

impl Merge {
    pub const ALL: [Self; 9] = [
        Self::Sum,
        Self::Min,
        Self::Max,
        Self::First,
        Self::Last,
        Self::Hll,
        Self::Theta,
        Self::Kll,
        Self::TopK,
    ];

    /// As SQL spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sum => "sum",
            Self::Min => "min",
            Self::Max => "max",
            Self::First => "first",
            Self::Last => "last",
            Self::Hll => "hll",
            Self::Theta => "theta",
            Self::Kll => "kll",
            Self::TopK => "topk",
        }
    }
}

/// Where a file's deltas stand among those of its aggregating table.
///
/// Files that share a place were written by one merge, and no key is in two of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    /// Logged rows of earlier versions come before the file, and all others after it.
    pub version: Version,
    part: u32,
}

impl Place {
    /// A record's files come before its rows, and so before the files that those are flushed to.
    const FIRST_FLUSHED: u32 = 1 << 31;

    pub(crate) fn added(version: Version) -> Self {
        Self { version, part: 0 }
    }

    pub(crate) fn flushed(through: Version) -> Self {
        Self { version: through, part: Self::FIRST_FLUSHED }
    }

    fn last_of(version: Version) -> Self {
        Self { version, part: u32::MAX }
    }
}

impl Definition {
    pub fn is_aggregating(&self) -> bool {
        !self.key.is_empty()
    }

    pub fn is_key(&self, column: ColumnId) -> bool {
        self.key.contains(&column)
    }

    /// Where the key's columns stand in [`Self::schema`].
    pub fn key_positions(&self) -> impl Iterator<Item = usize> + Clone {
        self.key.iter().filter_map(|id| self.position(*id))
    }
}

impl Table {
    /// An aggregating table's files, from the earliest deltas to the latest. Any other has none.
    pub fn files_in_log_order(&self) -> impl Iterator<Item = &Arc<DataFile>> {
        self.places.iter().map(|(_, id)| &self.files[id])
    }

    /// The first of these versions at which an aggregating table has a file.
    pub fn first_place_within(&self, versions: RangeInclusive<Version>) -> Option<Version> {
        let first = (Place::added(*versions.start()), FileId(0));
        let (place, _) = self.places.range(first..).next()?;
        versions.contains(&place.version).then_some(place.version)
    }

    /// The first place from `first` on that is after all of its version's.
    pub(crate) fn free_place(&self, first: Place) -> Place {
        let last = (Place::last_of(first.version), FileId(u128::MAX));
        match self.places.range((first, FileId(0))..=last).next_back() {
            Some((taken, _)) => Place { part: taken.part + 1, ..first },
            None => first,
        }
    }
}
