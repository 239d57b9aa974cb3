//! A file's entry, as stored.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::convert_all;
use super::definition::StoredLayout;
use super::rows::StoredBitmap;
use crate::{
    ColumnId, ColumnSource, DataFile, FileColumn, FileId, Location, Place, Registration, Seal,
    Value, Version, Zone,
};

#[derive(Serialize, Deserialize)]
pub(super) struct StoredFile {
    id: u128,
    location: StoredLocation,
    rows: u64,
    bytes: u64,
    decoded_bytes: u64,
    columns: Vec<StoredFileColumn>,
    layout: StoredLayout,
    partition: Vec<Option<StoredValue>>,
    first_version: u64,
    last_version: u64,
    merged_at: Option<u64>,
    generation: u32,
    #[serde(default)]
    deleted: Option<StoredBitmap>,
    #[serde(default)]
    seal: Option<(u64, u32)>,
    #[serde(default)]
    place: Place,
    #[serde(default)]
    has_unique_keys: bool,
    #[serde(default)]
    revision: u32,
}

#[derive(Serialize, Deserialize)]
enum StoredLocation {
    Owned(String),
    Registered { url: String, etag: Option<String>, modified_ns: i64 },
}

#[derive(Serialize, Deserialize)]
struct StoredFileColumn {
    id: u32,
    source: StoredSource,
    min: Option<StoredValue>,
    max: Option<StoredValue>,
    may_hold_nulls: bool,
    may_hold_values: bool,
    may_hide_nan: bool,
}

/// The names are short because there is one of these for each column of each file.
#[derive(Serialize, Deserialize)]
enum StoredSource {
    #[serde(rename = "f")]
    Field(u32),
    #[serde(rename = "d")]
    Folder(String),
}

#[derive(Serialize, Deserialize)]
enum StoredValue {
    /// MessagePack gives these only the bytes that they need.
    #[serde(rename = "o")]
    Ordinal(i64),
    #[serde(rename = "w")]
    WideOrdinal(i128),
    #[serde(rename = "b")]
    Bytes(Bytes),
}

impl From<&DataFile> for StoredFile {
    fn from(file: &DataFile) -> Self {
        let location = match file.location.clone() {
            Location::Owned(path) => StoredLocation::Owned(path),
            Location::Registered(Registration { url, etag, modified_ns }) => {
                StoredLocation::Registered { url, etag, modified_ns }
            }
        };
        Self {
            id: file.id.0,
            location,
            rows: file.rows,
            deleted: file.deleted.clone().map(StoredBitmap),
            bytes: file.bytes,
            seal: file.seal.map(|seal| (seal.body_bytes, seal.tail_crc)),
            decoded_bytes: file.decoded_bytes,
            columns: convert_all(&file.columns),
            revision: file.revision,
            layout: (&file.layout).into(),
            partition: file.partition.iter().map(|key| key.as_ref().map(Into::into)).collect(),
            first_version: file.versions.start().0,
            last_version: file.versions.end().0,
            merged_at: file.merged_at.map(|version| version.0),
            generation: file.generation,
            place: file.place,
            has_unique_keys: file.has_unique_keys,
        }
    }
}

impl From<StoredFile> for DataFile {
    fn from(stored: StoredFile) -> Self {
        let location = match stored.location {
            StoredLocation::Owned(path) => Location::Owned(path),
            StoredLocation::Registered { url, etag, modified_ns } => {
                Location::Registered(Registration { url, etag, modified_ns })
            }
        };
        Self {
            id: FileId(stored.id),
            location,
            rows: stored.rows,
            deleted: stored.deleted.map(|deleted| deleted.0),
            bytes: stored.bytes,
            seal: stored.seal.map(|(body_bytes, tail_crc)| Seal { body_bytes, tail_crc }),
            decoded_bytes: stored.decoded_bytes,
            columns: convert_all(stored.columns),
            revision: stored.revision,
            layout: stored.layout.into(),
            partition: stored.partition.into_iter().map(|key| key.map(Into::into)).collect(),
            versions: Version(stored.first_version)..=Version(stored.last_version),
            merged_at: stored.merged_at.map(Version),
            generation: stored.generation,
            place: stored.place,
            has_unique_keys: stored.has_unique_keys,
            readers: Default::default(),
        }
    }
}

impl From<&FileColumn> for StoredFileColumn {
    fn from(FileColumn { id, source, zone }: &FileColumn) -> Self {
        Self {
            id: id.0,
            source: match source {
                ColumnSource::Field(position) => StoredSource::Field(*position),
                ColumnSource::Folder(text) => StoredSource::Folder(text.clone()),
            },
            min: zone.min.as_ref().map(Into::into),
            max: zone.max.as_ref().map(Into::into),
            may_hold_nulls: zone.may_hold_nulls,
            may_hold_values: zone.may_hold_values,
            may_hide_nan: zone.may_hide_nan,
        }
    }
}

impl From<StoredFileColumn> for FileColumn {
    fn from(stored: StoredFileColumn) -> Self {
        Self {
            id: ColumnId(stored.id),
            source: match stored.source {
                StoredSource::Field(position) => ColumnSource::Field(position),
                StoredSource::Folder(text) => ColumnSource::Folder(text),
            },
            zone: Zone {
                min: stored.min.map(Into::into),
                max: stored.max.map(Into::into),
                may_hold_nulls: stored.may_hold_nulls,
                may_hold_values: stored.may_hold_values,
                may_hide_nan: stored.may_hide_nan,
            },
        }
    }
}

impl From<&Value> for StoredValue {
    fn from(value: &Value) -> Self {
        match value {
            Value::Ordinal(wide) => {
                i64::try_from(*wide).map_or(Self::WideOrdinal(*wide), Self::Ordinal)
            }
            Value::Bytes(bytes) => Self::Bytes(bytes.clone()),
        }
    }
}

impl From<StoredValue> for Value {
    fn from(stored: StoredValue) -> Self {
        match stored {
            StoredValue::Ordinal(ordinal) => Self::Ordinal(ordinal.into()),
            StoredValue::WideOrdinal(ordinal) => Self::Ordinal(ordinal),
            StoredValue::Bytes(bytes) => Self::Bytes(bytes),
        }
    }
}
