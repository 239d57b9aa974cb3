//! Errors as gRPC statuses, and back.

use std::error::Error as _;

use arrow_flight::error::FlightError;
use fulmar_database::{Cause, Error, ErrorKind};
use itertools::Itertools;
use tonic::metadata::MetadataValue;
use tonic::{Code, Status};

/// Clients drop the connection for a status of more than 8 KiB, where a byte may take three.
const MESSAGE_BYTES_MAX: usize = 2000;

/// It tells a server's own errors from those of a connection or a proxy.
pub(crate) const SERVER_HEADER: &str = "fulmar-server";
const SERVING: &str = "serving";
/// It is shutting down, and has not begun the statement.
pub(crate) const REFUSING: &str = "refusing";
/// It is shutting down, and has broken the statement off.
pub(crate) const LEAVING: &str = "leaving";

pub(super) fn status_of(error: Error) -> Status {
    let code = match (error.kind(), error.cause()) {
        (ErrorKind::InDoubt, _) => Code::Unknown,
        (ErrorKind::Unauthenticated, _) => Code::Unauthenticated,
        (ErrorKind::Forbidden, _) => Code::PermissionDenied,
        (_, Cause::TimedOut) => Code::DeadlineExceeded,
        (_, Cause::Conflict) => Code::Aborted,
        (_, Cause::VersionExpired) => Code::FailedPrecondition,
        (_, Cause::NoSuchTable) => Code::NotFound,
        (_, Cause::AlreadyExists) => Code::AlreadyExists,
        (ErrorKind::Invalid, _) => Code::InvalidArgument,
        (ErrorKind::Unsupported, _) => Code::Unimplemented,
        (ErrorKind::Cancelled, _) => Code::Cancelled,
        (ErrorKind::Exhausted, _) => Code::ResourceExhausted,
        (ErrorKind::Unavailable | ErrorKind::Locked | ErrorKind::Closed, _) => Code::Unavailable,
        (ErrorKind::Damaged, _) => Code::DataLoss,
        _ => Code::Internal,
    };
    let message = error.to_string();
    let mut status = Status::new(code, &message[..message.floor_char_boundary(MESSAGE_BYTES_MAX)]);
    let state = match (error.kind(), error.cause()) {
        (ErrorKind::Unavailable, Cause::ShuttingDown) => REFUSING,
        (ErrorKind::Closed, _) | (_, Cause::ShuttingDown) => LEAVING,
        _ => SERVING,
    };
    status.metadata_mut().insert(SERVER_HEADER, MetadataValue::from_static(state));
    if let Some(wait) = error.retry_after() {
        // The name that gRPC's own retries obey.
        let milliseconds = wait.as_millis() as u64;
        status.metadata_mut().insert("grpc-retry-pushback-ms", milliseconds.into());
    }
    status
}

/// What went wrong at the other end of a call, or on the way.
pub(crate) fn error_of(error: impl Into<FlightError>) -> Error {
    let status = match error.into() {
        FlightError::Tonic(status) => status,
        FlightError::Arrow(error) => return error.into(),
        other => return Error::invalid(other.to_string()),
    };
    let kind = match status.code() {
        Code::Unauthenticated => ErrorKind::Unauthenticated,
        Code::PermissionDenied => ErrorKind::Forbidden,
        Code::Unavailable => ErrorKind::Unavailable,
        Code::Unimplemented => ErrorKind::Unsupported,
        Code::Cancelled => ErrorKind::Cancelled,
        _ => ErrorKind::Invalid,
    };
    let root = std::iter::successors(status.source(), |&cause| cause.source()).last();
    let parts = [Some(status.message().to_owned()), root.map(ToString::to_string)];
    Error::new(kind, parts.into_iter().flatten().dedup().join(": "))
}

pub(super) fn unsupported(what: &str, remedy: &str) -> Error {
    Error::new(ErrorKind::Unsupported, format!("{what} is not supported; {remedy}"))
}
