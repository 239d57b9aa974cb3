//! The name by which the log knows each row of a run.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, UInt32Array, UInt64Array};
use arrow::datatypes::{UInt32Type, UInt64Type};
use fulmar_catalog::{LoggedRow, LoggedRows, Version};
use fulmar_columns::{Column, Rows};
use roaring::RoaringBitmap;

/// A [`LoggedRow`] for each position in a run.
#[derive(Debug)]
pub(crate) enum Names {
    /// The rows are as one record brought them.
    Consecutive {
        first: LoggedRow,
        rows: u32,
    },
    Listed {
        versions: Column,
        ordinals: Column,
    },
}

impl Names {
    /// The versions and the ordinals.
    pub fn arrays(&self) -> [ArrayRef; 2] {
        match *self {
            Self::Consecutive { first, rows } => [
                Arc::new(UInt64Array::from_value(first.version.0, rows as usize)),
                Arc::new(UInt32Array::from_iter_values(first.ordinal..first.ordinal + rows)),
            ],
            Self::Listed { ref versions, ref ordinals } => [versions.decode(), ordinals.decode()],
        }
    }

    /// The names of the rows at these positions.
    pub fn at(&self, positions: &RoaringBitmap) -> LoggedRows {
        self.listed_at(positions.iter().collect()).into_iter().collect()
    }

    /// The positions of those of `wanted` that are here.
    pub fn find(&self, wanted: &LoggedRows) -> RoaringBitmap {
        let Some((earliest, latest)) = wanted.versions() else { return RoaringBitmap::new() };
        let candidates: Vec<u32> = match self {
            Self::Consecutive { first, .. } if !(earliest..=latest).contains(&first.version) => {
                Vec::new()
            }
            Self::Consecutive { rows, .. } => (0..*rows).collect(),
            Self::Listed { versions, .. } => {
                let versions = versions.decode();
                let versions = (0..).zip(versions.as_primitive::<UInt64Type>().values());
                let near =
                    versions.filter(|(_, version)| (earliest.0..=latest.0).contains(*version));
                near.map(|(position, _)| position).collect()
            }
        };
        let named = self.listed_at(candidates.clone()).into_iter().zip(candidates);
        named.filter(|(name, _)| wanted.contains(*name)).map(|(_, position)| position).collect()
    }

    fn listed_at(&self, positions: Vec<u32>) -> Vec<LoggedRow> {
        match self {
            _ if positions.is_empty() => Vec::new(),
            Self::Consecutive { first, .. } => {
                let name = |position| LoggedRow { ordinal: first.ordinal + position, ..*first };
                positions.into_iter().map(name).collect()
            }
            Self::Listed { versions, ordinals } => {
                let rows = Rows::Listed(positions);
                let (versions, ordinals) = (versions.take(&rows), ordinals.take(&rows));
                let versions = versions.as_primitive::<UInt64Type>().values().iter();
                let names = versions.zip(ordinals.as_primitive::<UInt32Type>().values());
                names
                    .map(|(&version, &ordinal)| LoggedRow { version: Version(version), ordinal })
                    .collect()
            }
        }
    }
}
