//! The headers by which HTTP and Flight carry an idempotency key, and say that a call was a repeat.

use axum::http::{HeaderMap, HeaderValue};
use fulmar_database::{Error, Result};

const KEY: &str = "idempotency-key";
const REPLAYED: &str = "idempotent-replayed";

pub(crate) fn key(headers: &HeaderMap) -> Result<Option<String>> {
    let mut given = headers.get_all(KEY).iter();
    let Some(key) = given.next() else { return Ok(None) };
    match key.to_str() {
        Ok(key) if given.next().is_none() => Ok(Some(key.to_owned())),
        _ => Err(Error::invalid("send one Idempotency-Key, in ASCII")),
    }
}

/// For a call that would ignore the header, and so write twice.
pub(crate) fn refuse(key: Option<String>) -> Result<()> {
    let message = "Idempotency-Key does not apply to SQL; write \
                   INSERT INTO t WITH (idempotency_key = '…') instead";
    key.map_or(Ok(()), |_| Err(Error::invalid(message)))
}

pub(crate) fn mark(headers: &mut HeaderMap, is_repeat: bool) {
    if is_repeat {
        headers.insert(REPLAYED, HeaderValue::from_static("true"));
    }
}
