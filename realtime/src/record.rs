//! Transactions as the log holds them. These types are a stored format: see
//! [`fulmar_catalog::stored`] before changing them.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use fulmar_catalog::stored::{FormatError, decode_changes, encode_changes};
use fulmar_catalog::{Receipt, TableId};
use serde::{Deserialize, Serialize};

use crate::{Mark, Transaction, rows};

/// The records that shared one append.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredGroup {
    pub committed_at: StoredTime,
    pub records: Vec<StoredRecord>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StoredRecord {
    changes: Option<Bytes>,
    /// Table ids, each with rows.
    rows: Vec<(u64, Bytes)>,
    #[serde(default)]
    receipts: Vec<Receipt>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    marks: Vec<Mark>,
}

/// Microseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct StoredTime(u64);

impl StoredTime {
    /// The time of the next group. It is later than this one even if the clock has gone back.
    pub fn next(self, now: SystemTime) -> Self {
        Self::from(now).max(Self(self.0 + 1))
    }
}

impl StoredGroup {
    pub fn encode(&self) -> Result<Bytes, FormatError> {
        let size: usize = self.records.iter().map(|record| record.bytes() + 32).sum();
        let mut bytes = Vec::with_capacity(size + 32);
        rmp_serde::encode::write(&mut bytes, self).map_err(FormatError::unstorable)?;
        Ok(bytes.into())
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, FormatError> {
        rmp_serde::from_slice(bytes).map_err(FormatError::damaged)
    }
}

impl StoredRecord {
    pub fn new(transaction: &Transaction) -> Result<Self, FormatError> {
        let Transaction { changes, rows, receipts, marks, .. } = transaction;
        let changes = (!changes.is_empty()).then(|| encode_changes(changes)).transpose()?;
        let rows = rows.iter().filter(|(_, batch)| batch.num_rows() > 0).map(|(table, batch)| {
            Ok((table.0, rows::encode(batch).map_err(FormatError::unstorable)?))
        });
        let rows = rows.collect::<Result<_, FormatError>>()?;
        let (receipts, marks) = (receipts.clone(), marks.clone());
        Ok(Self { changes: changes.map(Bytes::from), rows, receipts, marks })
    }

    pub fn load(&self) -> Result<Transaction, FormatError> {
        let changes = self.changes.as_deref().map(decode_changes).transpose()?;
        let rows = self.rows.iter().map(|(table, bytes)| {
            Ok((TableId(*table), rows::decode(bytes).map_err(FormatError::damaged)?))
        });
        let rows = rows.collect::<Result<_, FormatError>>()?;
        let receipts = self.receipts.clone();
        Ok(Transaction {
            changes: changes.unwrap_or_default(),
            rows,
            receipts,
            marks: self.marks.clone(),
            ..Transaction::default()
        })
    }

    pub fn bytes(&self) -> usize {
        let rows = self.rows.iter().map(|(_, bytes)| bytes);
        self.changes.iter().chain(rows).map(Bytes::len).sum()
    }
}

impl From<SystemTime> for StoredTime {
    fn from(time: SystemTime) -> Self {
        Self(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros() as u64)
    }
}

impl From<StoredTime> for SystemTime {
    fn from(time: StoredTime) -> Self {
        Self::UNIX_EPOCH + Duration::from_micros(time.0)
    }
}
