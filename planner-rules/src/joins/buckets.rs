//! How a table's `partition_by` divides its files by a join's key.
//!
//! A bucket is a hash modulo a count. So a file in bucket 13 of 16 is in bucket 1 of 4, and tables
//! of 16 and of 12 buckets have 4 in common.

use fulmar_catalog::{ColumnId, DataFile, Layout, Transform, Value};
use fulmar_provider::bucket_of;

/// The files of a table that has one for each value are dealt into this many.
const BUCKETS_OF_VALUES: u32 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Division {
    Buckets(u32),
    /// A file holds one value, and so lies in one bucket of any number.
    Values,
}

impl Division {
    pub fn of(layout: &Layout, column: ColumnId) -> Option<Self> {
        let mut parts = layout.partition_by.iter().filter(|part| part.column == column);
        parts.find_map(|part| match part.transform {
            Transform::Bucket(count) => Some(Self::Buckets(count)),
            Transform::Identity => Some(Self::Values),
            _ => None,
        })
    }

    pub fn buckets(self) -> u32 {
        match self {
            Self::Buckets(count) => count,
            Self::Values => BUCKETS_OF_VALUES,
        }
    }

    /// In which of so many buckets of `column` all the file's rows lie, if its own layout shows
    /// that. Nulls count as in the first.
    pub fn bucket_of_file(file: &DataFile, column: ColumnId, buckets: u32) -> Option<u32> {
        let parts = file.layout.partition_by.iter().zip(&file.partition);
        let mut parts = parts.filter(|(part, _)| part.column == column);
        parts.find_map(|(part, value)| match (part.transform, value) {
            (Transform::Identity | Transform::Bucket(_), None) => Some(0),
            (Transform::Identity, Some(value)) => Some(bucket_of(value, buckets)),
            (Transform::Bucket(count), Some(Value::Ordinal(bucket))) => {
                count.is_multiple_of(buckets).then_some(*bucket as u32 % buckets)
            }
            _ => None,
        })
    }

    pub(super) fn in_common_with(self, other: Self) -> Self {
        match (self, other) {
            (Self::Buckets(mut ours), Self::Buckets(mut theirs)) => {
                while theirs > 0 {
                    (ours, theirs) = (theirs, ours % theirs);
                }
                Self::Buckets(ours)
            }
            (Self::Values, either) | (either, Self::Values) => either,
        }
    }
}
