//! Why a file could not be read, and what its user can do about it.

use std::fmt::Display;
use std::io;

use datafusion::common::{DataFusionError, exec_datafusion_err};
use parquet::errors::ParquetError;

/// One of the database's own data files is missing or damaged.
#[derive(Debug, thiserror::Error)]
#[error("the data file {file} {}{}", .fault.explained(false), self.other_cause())]
pub struct LostFile {
    file: String,
    fault: Fault,
}

impl LostFile {
    fn other_cause(&self) -> &'static str {
        match self.fault {
            Fault::Missing => ". If a VACUUM or a compaction overtook this query, run it again",
            _ => "",
        }
    }
}

/// Storage failed to give a file, which may well be sound. The request can be tried again.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {file}: {cause}")]
pub struct UnreachableFile {
    pub file: String,
    pub cause: String,
}

/// What is wrong with a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    Missing,
    /// It is a registered file, and no longer what it was.
    Changed,
    Damaged(String),
    /// The disk failed, or reading it is not allowed.
    Unreadable(String),
    /// A request failed, so whether it is sound is not known.
    Unreachable(String),
}

impl Fault {
    /// What to say after the file's name.
    pub fn explained(&self, registered: bool) -> String {
        let remedy = "restore it from a backup, or give up its rows with ALTER TABLE … DROP FILES \
                      (if it is a materialized view's, REFRESH that instead)";
        match self {
            Self::Changed => "has changed since it was added; \
                              take in its new contents with ALTER TABLE … ADD FILES"
                .into(),
            Self::Missing if registered => {
                "no longer exists; put it back, or forget it with ALTER TABLE … DROP FILES".into()
            }
            Self::Missing => format!("is missing from the database; {remedy}"),
            Self::Damaged(how) if registered => {
                format!("is damaged ({how}); replace it with a good copy")
            }
            Self::Damaged(how) => format!("is damaged ({how}); {remedy}"),
            Self::Unreadable(cause) | Self::Unreachable(cause) => {
                format!("cannot be read: {cause}")
            }
        }
    }
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Missing => Self::Missing,
            Failure::Changed => Self::Changed,
            Failure::Damaged(how) => Self::Damaged(how),
            Failure::Unreachable(cause) => Self::Unreachable(cause),
            other => Self::Unreadable(other.to_string()),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("changed")]
    Changed,
    #[error("missing")]
    Missing,
    #[error("the file is damaged ({0})")]
    Damaged(String),
    #[error("{0}")]
    Unreachable(String),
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
            Self::Filter(error) => error,
            Self::Unreachable(cause) if !registered => {
                DataFusionError::External(Box::new(UnreachableFile { file: file.into(), cause }))
            }
            Self::Unreachable(cause) | Self::Other(cause) => {
                exec_datafusion_err!("cannot read {file}: {cause}")
            }
            _ if registered => exec_datafusion_err!("{file} {}", Fault::from(self).explained(true)),
            _ => DataFusionError::External(Box::new(LostFile {
                file: file.into(),
                fault: self.into(),
            })),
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
            object_store::Error::Generic { .. } => Self::Unreachable(error.to_string()),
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
