//! What surrounds every stored value.
//!
//! ```text
//! magic: 4 bytes | format version: u16 | MessagePack | CRC-32 of all before: u32
//! ```
//!
//! Numbers are little-endian. This outline holds for every format version, so that a newer
//! release's data can be told from damage.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The format that this release writes. It reads this one and all before it.
pub const FORMAT_VERSION: u16 = 4;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    #[error(
        "it is in format {0}, and this release of Fulmar reads formats up to {FORMAT_VERSION}; \
         upgrade Fulmar"
    )]
    Newer(u16),
    #[error("it is damaged ({0}); restore the database from a backup")]
    Damaged(String),
    #[error("this cannot be stored: {0}")]
    Unstorable(String),
}

impl FormatError {
    pub fn damaged(problem: impl ToString) -> Self {
        Self::Damaged(problem.to_string())
    }

    pub fn unstorable(problem: impl ToString) -> Self {
        Self::Unstorable(problem.to_string())
    }
}

/// Refuses the formats of later releases.
pub fn check_version(version: u16) -> Result<(), FormatError> {
    if version > FORMAT_VERSION { Err(FormatError::Newer(version)) } else { Ok(()) }
}

pub fn seal(magic: &[u8; 4], value: &impl Serialize) -> Result<Vec<u8>, FormatError> {
    let mut bytes = [&magic[..], &FORMAT_VERSION.to_le_bytes()].concat();
    rmp_serde::encode::write(&mut bytes, value).map_err(FormatError::unstorable)?;
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    Ok(bytes)
}

pub fn unseal<T: DeserializeOwned>(magic: &[u8; 4], bytes: &[u8]) -> Result<T, FormatError> {
    let cut_short = || FormatError::damaged("it is cut short");
    let (checked, checksum) = bytes.split_last_chunk().ok_or_else(cut_short)?;
    if crc32fast::hash(checked) != u32::from_le_bytes(*checksum) {
        return Err(FormatError::damaged("its checksum does not match"));
    }
    let rest = checked.strip_prefix(magic);
    let rest = rest.ok_or_else(|| FormatError::damaged("it is another kind of file"))?;
    let (version, body) = rest.split_first_chunk().ok_or_else(cut_short)?;
    check_version(u16::from_le_bytes(*version))?;
    rmp_serde::from_slice(body).map_err(FormatError::damaged)
}
