//! What stores say to each other. It is never stored.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::compute::concat_batches;
use bytes::Bytes;
use datafusion::DATAFUSION_VERSION;
use datafusion::common::hash_utils::RandomState;
use fulmar_catalog::{Receipt, TableId, Version};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Errand, Parcel};
use crate::group::checked_record;
use crate::record::StoredRecord;
use crate::{Append, Claim, Keys, Result, StoreError, Transaction, Unchanged, rows};

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// Answered with each write's version or refusal.
    Commit(Errand, Packed),
    /// Answered with the version at which it is withdrawn, or a refusal.
    Withdraw(Errand),
    Underway,
    /// Answered with the retired files that the node still reads.
    FilesInUse,
}

/// A table, the version that was read, and the hashes of the keys, unless it is all of them.
type PackedClaim = (TableId, Version, Option<Arc<[u64]>>);

/// A [`Parcel`].
#[derive(Serialize, Deserialize)]
pub(super) enum Packed {
    Record {
        record: StoredRecord,
        claims: Vec<PackedClaim>,
        hashing: u64,
        unchanged: Vec<(TableId, Version)>,
    },
    /// The rows of all are one batch, since each batch costs more to encode than a few rows do.
    Appends { table: TableId, revision: u32, rows: Bytes, shares: Vec<Share> },
}

#[derive(Serialize, Deserialize)]
pub(super) struct Share {
    rows: usize,
    bytes: usize,
    receipt: Option<Receipt>,
}

impl Request {
    pub fn of(parcel: Parcel, errand: Errand) -> Result<Self> {
        let packed = match parcel {
            Parcel::Record(transaction, Unchanged(unchanged)) => {
                let claims = transaction.claims.iter();
                Packed::Record {
                    record: checked_record(&transaction)?,
                    claims: claims.map(|it| (it.table, it.since, it.deleted.hashes())).collect(),
                    hashing: hashing(),
                    unchanged,
                }
            }
            Parcel::Appends(appends) => {
                let (first, batches) = (&appends[0], appends.iter().map(|append| &append.rows));
                let joined = concat_batches(first.rows.schema_ref(), batches);
                let rows = joined.and_then(|batch| rows::encode(&batch)).map_err(unfit)?;
                let share = |append: &Append| Share {
                    rows: append.rows.num_rows(),
                    bytes: append.bytes,
                    receipt: append.receipt,
                };
                let shares = appends.iter().map(share).collect();
                Packed::Appends { table: first.table, revision: first.revision, rows, shares }
            }
        };
        Ok(Self::Commit(errand, packed))
    }
}

impl Packed {
    pub fn unpack(self) -> Result<Parcel> {
        Ok(match self {
            Self::Record { record, claims, hashing: theirs, unchanged } => {
                let claims = claims.into_iter().map(|(table, since, hashes)| {
                    let hashes = hashes.filter(|_| theirs == hashing());
                    Claim { table, since, deleted: hashes.map_or(Keys::All, Keys::Hashed) }
                });
                let transaction = Transaction { claims: claims.collect(), ..record.load()? };
                Parcel::Record(transaction, Unchanged(unchanged))
            }
            Self::Appends { table, revision, rows, shares } => {
                let (batch, mut end) = (rows::decode(&rows).map_err(unfit)?, 0);
                let appends = shares.into_iter().map(|Share { rows, bytes, receipt }| {
                    end += rows;
                    Append { table, revision, rows: batch.slice(end - rows, rows), bytes, receipt }
                });
                Parcel::Appends(appends.collect())
            }
        })
    }
}

/// Tells apart builds that may hash the same key differently.
fn hashing() -> u64 {
    RandomState::default().hash_one(DATAFUSION_VERSION)
}

pub(super) fn encode(message: &impl Serialize) -> Result<Bytes> {
    rmp_serde::to_vec(message).map(Bytes::from).map_err(unfit)
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    rmp_serde::from_slice(bytes).map_err(unfit)
}

fn unfit(error: impl std::fmt::Display) -> StoreError {
    StoreError::Invalid(format!(
        "a write cannot pass between nodes ({error}); run the same release on all of them"
    ))
}
