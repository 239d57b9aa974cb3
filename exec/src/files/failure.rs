//! Why a file could not be read, and what its user can do about it.

use std::fmt::Display;
use std::io;

use datafusion::common::{DataFusionError, exec_datafusion_err};
use parquet::errors::ParquetError;

const GIVE_UP: &str = "restore it from a backup, or give up its rows with ALTER TABLE … DROP FILES";

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("changed")]
    Changed,
    #[error("missing")]
    Missing,
    #[error("the file is damaged ({0})")]
    Damaged(String),
    #[error("{0}")]
    Other(String),
    /// The request's own filter failed, through no fault of the file.
    #[error(transparent)]
    Filter(DataFusionError),
}

impl Failure {
    pub(super) fn other(cause: impl Display) -> Self {
        Self::Other(cause.to_string())
    }

    /// The Parquet library panics on some kinds of damage.
    pub(super) fn panicked<P>(_: P) -> Self {
        Self::damaged("it cannot be decoded")
    }

    pub(super) fn damaged(how: impl Display) -> Self {
        Self::Damaged(how.to_string())
    }

    pub(super) fn naming(self, file: &str, registered: bool) -> DataFusionError {
        match self {
            Self::Changed => exec_datafusion_err!(
                "{file} has changed since it was added; \
                 take in its new contents with ALTER TABLE … ADD FILES"
            ),
            Self::Missing if registered => exec_datafusion_err!(
                "{file} no longer exists; put it back, or forget it with ALTER TABLE … DROP FILES"
            ),
            Self::Missing => {
                exec_datafusion_err!("the data file {file} is missing from the database; {GIVE_UP}")
            }
            Self::Damaged(_) if registered => {
                exec_datafusion_err!("cannot read {file}: {self}; replace it with a good copy")
            }
            Self::Damaged(how) => {
                exec_datafusion_err!("the data file {file} is damaged ({how}); {GIVE_UP}")
            }
            Self::Filter(error) => error,
            Self::Other(cause) => exec_datafusion_err!("cannot read {file}: {cause}"),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::Missing,
            io::ErrorKind::UnexpectedEof => Self::damaged("it is cut short"),
            _ => Self::other(error),
        }
    }
}

impl From<object_store::Error> for Failure {
    fn from(error: object_store::Error) -> Self {
        match error {
            object_store::Error::NotFound { .. } => Self::Missing,
            object_store::Error::Precondition { .. } => Self::Changed,
            other => Self::other(other),
        }
    }
}

impl From<ParquetError> for Failure {
    fn from(error: ParquetError) -> Self {
        match error {
            ParquetError::External(cause) => {
                cause.downcast().map_or_else(Self::other, |ours| *ours)
            }
            ParquetError::General(cause) | ParquetError::ArrowError(cause) => Self::Other(cause),
            other => Self::other(other),
        }
    }
}

impl From<Failure> for ParquetError {
    fn from(failure: Failure) -> Self {
        Self::External(Box::new(failure))
    }
}
