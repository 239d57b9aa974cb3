//! How HTTP and Flight ask for resume tokens, and what a Flight client is told so that it can go on
//! after a break.

use axum::http::HeaderMap;
use fulmar_database::{Error, Result, Resume};

/// Flight's header for what HTTP has in `?resume=`.
pub(crate) const HEADER: &str = "fulmar-resume";
/// On the answer to a statement that leaves a transaction open, which another session would lack.
pub(crate) const TRANSACTION_HEADER: &str = "fulmar-transaction";

pub(crate) const START: &str = "start";

pub(crate) fn parse(value: &str) -> Resume {
    if value == START { Resume::Start } else { Resume::After(value.to_owned()) }
}

pub(crate) fn of_headers(headers: &HeaderMap) -> Result<Option<Resume>> {
    let mut given = headers.get_all(HEADER).iter();
    match (given.next(), given.next()) {
        (first, None) => Ok(first.map(|value| parse(&String::from_utf8_lossy(value.as_bytes())))),
        _ => Err(Error::invalid(format!("send one {HEADER} header"))),
    }
}
