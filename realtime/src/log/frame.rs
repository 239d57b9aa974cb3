//! The header before each group in the log. Numbers are little-endian.
//!
//! ```text
//! 0     4       6     8              16       20             24           28          32
//! FLOG  format  kind  first version  records  payload bytes  payload CRC  header CRC
//! ```
//!
//! The header's CRC starts from its offset in the file, so that a header inside someone's rows is
//! not taken for one of the log's.

use bytes::Bytes;
use fulmar_catalog::Version;
use fulmar_catalog::stored::{FORMAT_VERSION, FormatError, check_version};

use super::Group;
use crate::{Result, StoreError};

pub(super) const MAGIC: &[u8; 4] = b"FLOG";
pub(super) const HEADER_BYTES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Group = 1,
    /// All before this was synced. The next group overwrites it.
    End = 2,
    /// The log goes on in the next file.
    Continued = 3,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Header {
    pub kind: Kind,
    /// The version of the next record, whether or not it is here.
    pub first: Version,
    pub count: u32,
    pub payload_bytes: u32,
    payload_crc: u32,
}

impl Header {
    /// Commits keep a payload far below 4 GiB.
    pub fn of(group: &Group) -> Self {
        Self {
            kind: Kind::Group,
            first: group.first,
            count: group.count,
            payload_bytes: group.payload.len() as u32,
            payload_crc: crc32fast::hash(&group.payload),
        }
    }

    /// A cluster's markers count one record, to warn readers that the file may be replaced.
    pub fn marker(kind: Kind, next: Version, is_clustered: bool) -> Self {
        Self { kind, first: next, count: is_clustered.into(), payload_bytes: 0, payload_crc: 0 }
    }

    pub fn is_sure_end(&self) -> bool {
        self.kind == Kind::End && self.count == 0
    }

    pub fn frame_bytes(&self) -> u64 {
        HEADER_BYTES as u64 + u64::from(self.payload_bytes)
    }

    pub fn describes(&self, payload: &[u8]) -> bool {
        payload.len() == self.payload_bytes as usize && crc32fast::hash(payload) == self.payload_crc
    }

    pub fn encode(&self, offset: u64) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        bytes[..4].copy_from_slice(MAGIC);
        bytes[4..6].copy_from_slice(&FORMAT_VERSION.to_le_bytes());
        bytes[6..8].copy_from_slice(&(self.kind as u16).to_le_bytes());
        bytes[8..16].copy_from_slice(&self.first.0.to_le_bytes());
        bytes[16..20].copy_from_slice(&self.count.to_le_bytes());
        bytes[20..24].copy_from_slice(&self.payload_bytes.to_le_bytes());
        bytes[24..28].copy_from_slice(&self.payload_crc.to_le_bytes());
        let crc = header_crc(&bytes, offset);
        bytes[28..].copy_from_slice(&crc.to_le_bytes());
        bytes
    }

    /// The header at the start of `bytes`, or `None` if there is no whole one.
    pub fn decode(bytes: &[u8], offset: u64) -> Result<Option<Self>, FormatError> {
        let Some(bytes) = bytes.first_chunk::<HEADER_BYTES>() else { return Ok(None) };
        let u16_at = |at: usize| u16::from_le_bytes([bytes[at], bytes[at + 1]]);
        let u32_at = |at: usize| u32::from(u16_at(at)) | u32::from(u16_at(at + 2)) << 16;
        if !bytes.starts_with(MAGIC) || header_crc(bytes, offset) != u32_at(28) {
            return Ok(None);
        }
        check_version(u16_at(4))?;
        let kinds = [Kind::Group, Kind::End, Kind::Continued];
        let kind = kinds.into_iter().find(|kind| *kind as u16 == u16_at(6));
        Ok(Some(Self {
            kind: kind.ok_or_else(|| FormatError::damaged("a frame is of no known kind"))?,
            first: Version(u64::from(u32_at(8)) | u64::from(u32_at(12)) << 32),
            count: u32_at(16),
            payload_bytes: u32_at(20),
            payload_crc: u32_at(24),
        }))
    }
}

/// A group that is stored by itself, in the place that `name` gives.
pub(super) fn group_from(
    header: &[u8],
    payload: Bytes,
    name: impl Fn() -> String,
) -> Result<Group> {
    match Header::decode(header, 0).map_err(|error| StoreError::unreadable(name(), error))? {
        Some(header) if header.describes(&payload) => {
            Ok(Group { first: header.first, count: header.count, payload })
        }
        _ => Err(StoreError::damaged(name(), "its checksum does not match")),
    }
}

fn header_crc(bytes: &[u8; HEADER_BYTES], offset: u64) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(offset as u32);
    hasher.update(&bytes[..HEADER_BYTES - 4]);
    hasher.finalize()
}
