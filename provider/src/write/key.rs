//! Idempotency keys: telling a retry from a first attempt, and from a key that is used again by
//! mistake.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::DATAFUSION_VERSION;
use datafusion::common::hash_utils::RandomState;
use datafusion::common::{Result, exec_err};
use fulmar_catalog::{Receipt, ReceiptKey, TableId};
use fulmar_formats::absent_rows;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::{Batches, value_hashes};
use crate::Tables;

const KEY_BYTES_MAX: usize = 255;

/// What a write did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Written {
    pub rows: u64,
    /// Whether an earlier write with the same idempotency key added the rows, and this one none.
    pub is_repeat: bool,
}

/// One write's idempotency key, and a digest of what it sends.
#[derive(Debug)]
pub struct WriteKey {
    text: String,
    /// Only digests that were taken in the same way can be compared.
    method: u32,
    digest: Digest,
}

#[derive(Debug)]
enum Digest {
    Given(u32),
    /// Taken as the batches pass.
    OfRows(Arc<Mutex<RowDigest>>),
}

/// It does not depend on how rows are divided among batches, or on the order of columns.
#[derive(Debug, Default)]
struct RowDigest {
    rows: u64,
    sum: u64,
}

impl WriteKey {
    /// For a write whose batches are just what its caller sent.
    pub fn of_rows(text: String) -> Result<Self> {
        // Another release may hash values differently.
        let method = crc32fast::hash(format!("values {DATAFUSION_VERSION}").as_bytes());
        Self::new(text, method, Digest::OfRows(Arc::default()))
    }

    /// For a write whose batches are made from something else, of this `kind` and checksum.
    pub fn of_source(text: String, kind: &str, checksum: u32) -> Result<Self> {
        Self::new(text, crc32fast::hash(kind.as_bytes()), Digest::Given(checksum))
    }

    fn new(text: String, method: u32, digest: Digest) -> Result<Self> {
        if text.is_empty() || text.len() > KEY_BYTES_MAX {
            return exec_err!(
                "an idempotency key takes 1 to {KEY_BYTES_MAX} bytes, not {}; use a UUID, for example",
                text.len()
            );
        }
        Ok(Self { text, method, digest })
    }

    /// The same batches, which the digest takes in.
    pub(super) fn follow(&self, rows: Batches) -> Batches {
        let Digest::OfRows(digest) = &self.digest else { return rows };
        let digest = digest.clone();
        rows.map(move |batch| batch.and_then(|batch| digest.lock().add(&batch).map(|()| batch)))
            .boxed()
    }

    /// To be called once all the rows have passed.
    pub(super) fn receipt(&self, table: TableId, rows: u64) -> Receipt {
        Receipt { key: ReceiptKey::new(table, &self.text), contents: self.contents(), rows }
    }

    /// The answer to a retry whose rows have all passed.
    pub(super) fn repeat(&self, first: Receipt) -> Result<Written> {
        if first.contents >> 32 == u64::from(self.method) && first.contents != self.contents() {
            return exec_err!(
                "the idempotency key `{}` has been used for other contents; give each write a key \
                 of its own (no rows were added)",
                self.text
            );
        }
        Ok(Written { rows: first.rows, is_repeat: true })
    }

    fn contents(&self) -> u64 {
        let digest = match &self.digest {
            Digest::Given(checksum) => *checksum,
            Digest::OfRows(digest) => {
                let digest = digest.lock();
                crc32fast::hash(&digest.sum.wrapping_add(digest.rows).to_le_bytes())
            }
        };
        (u64::from(self.method) << 32) | u64::from(digest)
    }
}

impl RowDigest {
    fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let state = RandomState::default();
        let names = batch.schema_ref().fields().iter().map(|field| field.name());
        for (name, column) in names.zip(batch.columns()) {
            let (name, absent) = (state.hash_one(name), absent_rows(column.as_ref()));
            let given = value_hashes(column)?.into_iter().enumerate();
            let given = given.filter(|(row, _)| absent.as_ref().is_none_or(|absent| !absent[*row]));
            let first = self.rows;
            let placed =
                given.map(|(row, value)| state.hash_one((name, first + row as u64, value)));
            self.sum = placed.fold(self.sum, u64::wrapping_add);
        }
        self.rows += batch.num_rows() as u64;
        Ok(())
    }
}

impl Tables {
    /// The answer to a write, if it is a retry of one to this table. It takes `rows` only then.
    pub async fn repeat_of(
        &self,
        table: TableId,
        key: &WriteKey,
        rows: impl FnOnce() -> Batches,
    ) -> Result<Option<Written>> {
        let Some(first) = self.first_receipt(table, key).await? else { return Ok(None) };
        if let Digest::OfRows(_) = key.digest {
            let mut rows = key.follow(rows());
            while rows.try_next().await?.is_some() {}
        }
        key.repeat(first).map(Some)
    }

    /// That of a write that has been committed, or is part of the requester's open transaction.
    pub(super) async fn first_receipt(
        &self,
        table: TableId,
        key: &WriteKey,
    ) -> Result<Option<Receipt>> {
        let key = ReceiptKey::new(table, &key.text);
        if let Some(staging) = &self.requester.staging
            && let Some(own) =
                staging.lock().await.as_ref().and_then(|staged| staged.draft.receipt(key))
        {
            return Ok(Some(own));
        }
        Ok(self.store.receipt(key).await?)
    }
}
