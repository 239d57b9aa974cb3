use std::panic::{AssertUnwindSafe, catch_unwind};

use fulmar::{Cause, ErrorKind};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;

pyo3::create_exception!(
    fulmar,
    Error,
    PyException,
    "A failure, with its cause and remedy. `kind` says what to do next."
);

pub(crate) fn raise(error: impl Into<fulmar::Error>) -> PyErr {
    let error = error.into();
    let kind = match error.kind() {
        _ if error.cause() == Cause::Conflict => "conflict",
        _ if error.cause() == Cause::VersionExpired => "version_expired",
        ErrorKind::Invalid => "invalid",
        ErrorKind::Unsupported => "unsupported",
        ErrorKind::Exhausted => "exhausted",
        ErrorKind::Unavailable => "unavailable",
        ErrorKind::Cancelled => "cancelled",
        ErrorKind::Locked => "locked",
        ErrorKind::InDoubt => "in_doubt",
        ErrorKind::Damaged => "damaged",
        ErrorKind::Closed => "closed",
        _ => "internal",
    };
    let exception = Error::new_err(error.to_string());
    Python::attach(|py| {
        let value = exception.value(py);
        // `fulmar.dbapi` chooses its exception by the cause.
        let cause = value.setattr("_cause", format!("{:?}", error.cause()));
        cause.and(value.setattr("kind", kind)).err().unwrap_or(exception)
    })
}

pub(crate) fn invalid(message: impl Into<String>) -> PyErr {
    raise(fulmar::Error::invalid(message))
}

/// Arrow's exporter panics at an error that has a zero byte.
pub(crate) fn without_zeros(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

/// Raises a panic as `fulmar.Error`. PyO3's own exception would get past `except Exception`.
pub(crate) fn catching_panics<T>(work: impl FnOnce() -> PyResult<T>) -> PyResult<T> {
    without_panics(work).map_err(raise)?
}

pub(crate) fn without_panics<T>(work: impl FnOnce() -> T) -> fulmar::Result<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| fulmar::Error::panicked(panic.as_ref()))
}
