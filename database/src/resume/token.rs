//! A token's contents, and its text.
//!
//! ```text
//! base64url( format (1 byte) │ MessagePack of Token │ CRC-32 of those (4 bytes) )
//! ```
//!
//! It is not signed, as it grants nothing: whoever may read a table may read its kept versions.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use super::bound::Bound;
use crate::{Cause, Error, Result};

const FORMAT: u8 = 1;

/// The longest that is made has under 520 characters.
const LENGTH_MAX: usize = 1024;

#[derive(Serialize, Deserialize)]
pub(super) struct Token {
    pub version: u64,
    /// Of `now()`, since the epoch.
    pub now_ns: i64,
    pub request: u64,
    pub tables: u64,
    pub position: Position,
}

/// It counts the rows of the whole order, with those that `OFFSET` leaves out.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Position {
    pub bound: Bound,
    /// The rows that come before the bound.
    pub before: Tally,
    /// Those, and the rest up to the last that the client has.
    pub passed: Tally,
}

/// Some rows, in whatever order.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Tally {
    pub rows: u64,
    /// The sum of their hashes.
    digest: u64,
}

impl Tally {
    pub fn with(self, hashes: &[u64]) -> Self {
        let digest = hashes.iter().fold(self.digest, |sum, hash| sum.wrapping_add(*hash));
        Self { rows: self.rows.saturating_add(hashes.len() as u64), digest }
    }
}

impl Token {
    pub fn encode(&self) -> String {
        let mut bytes = vec![FORMAT];
        rmp_serde::encode::write(&mut bytes, self).expect("it is plain data, written to memory");
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        URL_SAFE_NO_PAD.encode(bytes)
    }

    pub fn decode(text: &str) -> Result<Self> {
        if text.len() > LENGTH_MAX {
            let message = format!("the resume token has more than {LENGTH_MAX} characters");
            return Err(
                Error::invalid(message + "; send it as it was given").because(Cause::TooLarge)
            );
        }
        let bytes = URL_SAFE_NO_PAD.decode(text).map_err(|_| damaged())?;
        let checked = bytes
            .split_last_chunk()
            .filter(|(rest, checksum)| crc32fast::hash(rest) == u32::from_le_bytes(**checksum));
        match checked.and_then(|(rest, _)| rest.split_first()).ok_or_else(damaged)? {
            (&FORMAT, fields) => {
                let token: Self = rmp_serde::from_slice(fields).map_err(|_| damaged())?;
                let Position { before, passed, .. } = token.position;
                if before.rows < passed.rows { Ok(token) } else { Err(damaged()) }
            }
            _ => Err(Error::invalid(
                "the resume token is from another release of Fulmar; run the query from its start",
            )),
        }
    }
}

pub(super) fn damaged() -> Error {
    Error::invalid("the resume token is damaged; send it as it was given")
}
