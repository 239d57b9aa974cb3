//! What can go wrong, grouped by the caller's next step.

use std::any::Any;
use std::error::Error as StdError;
use std::fmt::Display;
use std::time::Duration;

use arrow::error::ArrowError;
use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;
use fulmar_catalog::CatalogError;
use fulmar_cluster::PeerError;
use fulmar_exec::files::{LostFile, UnreachableFile};
use fulmar_formats::TextError;
use fulmar_provider::{MayNotAddColumn, OutOfBounds};
use fulmar_realtime::StoreError;
use serde::{Deserialize, Serialize};

use crate::limits::BRACKET_DEPTH;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. Its message gives the cause and, where there is one, the remedy.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    cause: Cause,
    retry_after: Option<Duration>,
    message: String,
}

/// What to do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Correct the statement or its input. Nothing was changed.
    Invalid,
    /// Do it another way: Fulmar does not have this feature. Nothing was changed.
    Unsupported,
    /// Log in, with a password or token that is valid.
    Unauthenticated,
    /// Ask for the right to do it. Nothing was changed.
    Forbidden,
    /// Raise the limit or ask for less. Nothing was changed.
    Exhausted,
    /// Try again. Nothing was changed.
    Unavailable,
    /// It was stopped, on request or at its time-out. Nothing was changed.
    Cancelled,
    /// Another process is the writer: close it, or write through it.
    Locked,
    /// The write may or may not have been saved: look before repeating it.
    InDoubt,
    /// Repair the data, or upgrade.
    Damaged,
    /// Open the database again.
    Closed,
    /// Report a bug.
    Internal,
}

/// What exactly went wrong, where a protocol has a code for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Cause {
    Other,
    Syntax,
    NoSuchTable,
    NoSuchColumn,
    NoSuchFunction,
    NoSuchSetting,
    AlreadyExists,
    DivisionByZero,
    OutOfRange,
    /// A value that does not convert to the type that is needed.
    BadValue,
    NotNull,
    /// Past a stated limit.
    TooLarge,
    OutOfMemory,
    Conflict,
    /// An earlier statement of the transaction failed.
    TransactionFailed,
    ReadOnly,
    NoTransaction,
    NoSuchSavepoint,
    /// The version that was asked for is no longer kept.
    VersionExpired,
    RateLimited,
    Overloaded,
    ShuttingDown,
    TimedOut,
    /// The work needs the cluster's leader, which has changed.
    NotLeader,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, cause: Cause::Other, retry_after: None, message: message.into() }
    }

    #[must_use]
    pub fn because(self, cause: Cause) -> Self {
        Self { cause, ..self }
    }

    #[must_use]
    pub fn retry_in(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..self }
    }

    /// The same error, said to be in `place`.
    pub fn within(self, place: impl Display) -> Self {
        Self { message: format!("in {place}: {}", self.message), ..self }
    }

    /// A copy with no more than the start of the message.
    pub(crate) fn abridged(&self, bytes_max: usize) -> Self {
        let message = self.message[..self.message.floor_char_boundary(bytes_max)].to_owned();
        Self { message, ..*self }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// Says that `feature` is not supported, and what to do instead.
    pub(crate) fn unsupported(feature: impl Display, remedy: &str) -> Self {
        Self::new(ErrorKind::Unsupported, format!("{feature} is not supported; {remedy}"))
    }

    /// The error that stands for a caught panic.
    pub fn panicked(payload: &(dyn Any + Send)) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let cause = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        Self::new(ErrorKind::Internal, format!("internal error, please report it: {cause}"))
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub fn cause(&self) -> Cause {
        self.cause
    }

    /// For a refusal under load: when it is worth trying again.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    /// Finds our own errors inside the wrappers in which they cross DataFusion and Arrow.
    pub(crate) fn of(error: &(dyn StdError + 'static)) -> Self {
        if let Some(error) = error.downcast_ref::<Self>() {
            error.clone()
        } else if let Some(error) = error.downcast_ref::<DataFusionError>() {
            Self::of_datafusion(error)
        } else if let Some(error) = error.downcast_ref::<ArrowError>() {
            Self::of_arrow(error)
        } else if let Some(error) = error.downcast_ref::<StoreError>() {
            error.clone().into()
        } else if let Some(error) = error.downcast_ref::<CatalogError>() {
            error.clone().into()
        } else if let Some(error) = error.downcast_ref::<PeerError>() {
            error.clone().into()
        } else if error.is::<UnreachableFile>() {
            Self::new(ErrorKind::Unavailable, error.to_string())
        } else if error.is::<LostFile>() {
            Self::new(ErrorKind::Damaged, error.to_string())
        } else if error.is::<OutOfBounds>() || error.is::<MayNotAddColumn>() {
            Self::new(ErrorKind::Forbidden, error.to_string())
        } else {
            Self::invalid(error.to_string())
        }
    }

    fn of_datafusion(error: &DataFusionError) -> Self {
        use DataFusionError as Fault;
        let kind = match error {
            Fault::External(inner) => return Self::of(inner.as_ref()),
            Fault::ArrowError(inner, _) => return Self::of_arrow(inner),
            Fault::Shared(inner) => return Self::of_datafusion(inner),
            // The contexts name optimizer rules, which mean nothing to a user.
            Fault::Context(_, inner) | Fault::Diagnostic(_, inner) => {
                return Self::of_datafusion(inner);
            }
            Fault::Collection(errors) if !errors.is_empty() => {
                return Self::of_datafusion(&errors[0]);
            }
            Fault::SQL(inner, _) => return inner.as_ref().clone().into(),
            Fault::ResourcesExhausted(cause) => {
                let remedy = "raise `fulmar.memory_limit`, or ask for less at once";
                return Self::new(
                    ErrorKind::Exhausted,
                    format!("out of memory; {remedy}. {cause}"),
                )
                .because(Cause::OutOfMemory);
            }
            Fault::NotImplemented(what) => {
                return Self::new(ErrorKind::Unsupported, format!("not supported: {what}"));
            }
            // Arguments of the wrong types are the user's to correct, whatever DataFusion says.
            Fault::Plan(text) if text.starts_with("Internal error") => {
                return Self::invalid(&text[text.find("No function matches").unwrap_or(0)..]);
            }
            Fault::Internal(text) if text.contains("failed to match any signature") => {
                return Self::invalid(text);
            }
            Fault::Internal(_) | Fault::ExecutionJoin(_) => ErrorKind::Internal,
            Fault::ObjectStore(inner) => match inner.as_ref() {
                object_store::Error::Generic { .. } => ErrorKind::Unavailable,
                _ => ErrorKind::Invalid,
            },
            Fault::ParquetError(_) => ErrorKind::Damaged,
            _ => ErrorKind::Invalid,
        };
        let cause = match error {
            Fault::SchemaError(inner, _)
                if matches!(**inner, SchemaError::FieldNotFound { .. }) =>
            {
                Cause::NoSuchColumn
            }
            Fault::Plan(message) if message.starts_with("Invalid function") => {
                Cause::NoSuchFunction
            }
            // The refusals of our functions and writers cross DataFusion as text.
            Fault::Execution(text) if text.starts_with("arithmetic overflow") => Cause::OutOfRange,
            Fault::Execution(text) if text.contains(" is NOT NULL") => Cause::NotNull,
            Fault::Execution(text) if text.contains("correct or cast it") => Cause::BadValue,
            _ => Cause::Other,
        };
        Self::new(kind, error.message()).because(cause)
    }

    fn of_arrow(error: &ArrowError) -> Self {
        match error {
            ArrowError::ExternalError(inner) => Self::of(inner.as_ref()),
            ArrowError::CastError(message) | ArrowError::ParseError(message) => {
                Self::invalid(message).because(Cause::BadValue)
            }
            ArrowError::ComputeError(message) | ArrowError::InvalidArgumentError(message) => {
                Self::invalid(message)
            }
            ArrowError::ArithmeticOverflow(_) => {
                Self::invalid(error.to_string()).because(Cause::OutOfRange)
            }
            ArrowError::DivideByZero => {
                Self::invalid("division by zero; nullif(divisor, 0) gives NULL instead")
                    .because(Cause::DivisionByZero)
            }
            _ => Self::invalid(error.to_string()),
        }
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        Self::of_datafusion(&error)
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::of_arrow(&error)
    }
}

impl From<TextError> for Error {
    fn from(error: TextError) -> Self {
        let is_value = matches!(error, TextError::Row { .. });
        Self::invalid(error.to_string()).because(if is_value {
            Cause::BadValue
        } else {
            Cause::Other
        })
    }
}

impl From<ParserError> for Error {
    fn from(error: ParserError) -> Self {
        match error {
            ParserError::TokenizerError(cause) | ParserError::ParserError(cause) => {
                Self::invalid(format!("syntax error: {cause}")).because(Cause::Syntax)
            }
            ParserError::RecursionLimitExceeded => BRACKET_DEPTH.exceeded(),
        }
    }
}

impl From<CatalogError> for Error {
    fn from(error: CatalogError) -> Self {
        let (kind, cause) = match error {
            CatalogError::KeyTaken
            | CatalogError::Abandoned(_)
            | CatalogError::Conflict(_)
            | CatalogError::LeaseLost
            | CatalogError::RowsGone(_)
            | CatalogError::KeysWritten(_)
            | CatalogError::Overtaken(_)
            | CatalogError::Altered(_) => (ErrorKind::Unavailable, Cause::Conflict),
            CatalogError::NameTaken(_)
            | CatalogError::SourceExists(_)
            | CatalogError::UserExists(_)
            | CatalogError::TokenExists(_) => (ErrorKind::Invalid, Cause::AlreadyExists),
            CatalogError::TableDropped | CatalogError::NoSuchView(_) => {
                (ErrorKind::Invalid, Cause::NoSuchTable)
            }
            _ => (ErrorKind::Invalid, Cause::Other),
        };
        Self::new(kind, error.to_string()).because(cause)
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        let kind = match &error {
            StoreError::Catalog(cause) => return cause.clone().into(),
            StoreError::Expired { .. } => {
                return Self::invalid(error.to_string()).because(Cause::VersionExpired);
            }
            StoreError::NotLeader(cause) => {
                return Self::new(ErrorKind::Unavailable, cause).because(Cause::NotLeader);
            }
            StoreError::Invalid(_) => ErrorKind::Invalid,
            StoreError::Locked { .. } => ErrorKind::Locked,
            StoreError::Unavailable(_) => ErrorKind::Unavailable,
            StoreError::InDoubt(_) => ErrorKind::InDoubt,
            StoreError::Unreadable { .. } => ErrorKind::Damaged,
            StoreError::Closed => ErrorKind::Closed,
        };
        Self::new(kind, error.to_string())
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        let panic = error.try_into_panic();
        panic.map_or_else(|_| StoreError::Closed.into(), |panic| Self::panicked(panic.as_ref()))
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}
