//! Errors that cross from one node to another keep their kind, cause and message.

use std::time::Duration;

use fulmar_cluster::{PeerError, Refusal};

use crate::{Cause, Error, ErrorKind};

type Detail = (ErrorKind, Cause, Option<Duration>);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let detail: Detail = (error.kind(), error.cause(), error.retry_after());
        let detail = rmp_serde::to_vec(&detail).unwrap_or_default().into();
        Self { message: error.to_string(), detail }
    }
}

impl From<Refusal> for Error {
    fn from(Refusal { message, detail }: Refusal) -> Self {
        let (kind, cause, retry_after) = match rmp_serde::from_slice::<Detail>(&detail) {
            // It is the other node's database that has closed, and not the caller's.
            Ok((ErrorKind::Closed, ..)) => (ErrorKind::Unavailable, Cause::ShuttingDown, None),
            Ok(detail) => detail,
            Err(_) => (ErrorKind::Unavailable, Cause::Other, None),
        };
        retry_after.into_iter().fold(Self::new(kind, message).because(cause), Self::retry_in)
    }
}

/// For calls that change nothing. A write that is [`PeerError::Lost`] is in doubt instead.
impl From<PeerError> for Error {
    fn from(error: PeerError) -> Self {
        match error {
            PeerError::Refused(refusal) => refusal.into(),
            PeerError::NotSent(why) | PeerError::Lost(why) => {
                Self::new(ErrorKind::Unavailable, why)
            }
        }
    }
}
