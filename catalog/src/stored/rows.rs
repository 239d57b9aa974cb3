//! Sets of rows, as stored.

use std::sync::Arc;

use bytes::Bytes;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use crate::rows::Span;
use crate::{FileId, LoggedRows, RowSet, Version};

#[derive(Serialize, Deserialize)]
pub(super) struct StoredRowSet {
    filed: Vec<(u128, StoredBitmap)>,
    /// A version, and the ordinals from one up to another.
    logged: Vec<(u64, u32, u32)>,
}

/// In Roaring's portable format.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "Bytes", into = "Bytes")]
pub(super) struct StoredBitmap(pub Arc<RoaringBitmap>);

impl From<StoredBitmap> for Bytes {
    fn from(StoredBitmap(rows): StoredBitmap) -> Self {
        let mut rows = Arc::unwrap_or_clone(rows);
        rows.optimize();
        let mut bytes = Vec::with_capacity(rows.serialized_size());
        rows.serialize_into(&mut bytes).expect("writing to memory cannot fail");
        bytes.into()
    }
}

impl TryFrom<Bytes> for StoredBitmap {
    type Error = std::io::Error;

    fn try_from(bytes: Bytes) -> Result<Self, Self::Error> {
        Ok(Self(Arc::new(RoaringBitmap::deserialize_from(&bytes[..])?)))
    }
}

impl From<&RowSet> for StoredRowSet {
    fn from(RowSet { filed, logged }: &RowSet) -> Self {
        let filed = filed.iter().map(|(id, rows)| (id.0, StoredBitmap(Arc::new(rows.clone()))));
        let logged = logged.0.iter().map(|span| (span.version.0, span.start, span.end));
        Self { filed: filed.collect(), logged: logged.collect() }
    }
}

impl From<StoredRowSet> for RowSet {
    fn from(StoredRowSet { filed, logged }: StoredRowSet) -> Self {
        let filed = filed.into_iter().map(|(id, rows)| (FileId(id), Arc::unwrap_or_clone(rows.0)));
        let span = |(version, start, end)| Span { version: Version(version), start, end };
        let logged = LoggedRows::of_spans(logged.into_iter().map(span).collect());
        Self { filed: filed.collect(), logged }
    }
}
