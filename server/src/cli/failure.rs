use std::fmt::Display;
use std::io;

use arrow::error::ArrowError;

use super::terminal::note;

pub(super) type Result<T, E = Failure> = std::result::Result<T, E>;

/// What a shell gives a process that Ctrl-C ended.
pub(super) const INTERRUPTED_STATUS: u8 = 130;

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error(transparent)]
    Database(#[from] fulmar_database::Error),
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: io::Error },
    #[error("{place}: {cause}")]
    At { place: String, cause: Box<Failure> },
    #[error("{0}")]
    Other(String),
    #[error("interrupted")]
    Interrupted,
}

impl Failure {
    /// For `map_err`: `action` completes "cannot …".
    pub fn io(action: impl Display) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action: action.to_string(), cause }
    }

    pub fn report(&self) {
        note(&format!("error: {self}"));
    }

    pub fn exit_status(&self) -> u8 {
        if matches!(self, Self::Interrupted) { INTERRUPTED_STATUS } else { 1 }
    }
}

impl From<ArrowError> for Failure {
    fn from(error: ArrowError) -> Self {
        Self::Database(error.into())
    }
}
