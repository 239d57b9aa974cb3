//! What can go wrong, grouped by the caller's next step.

use std::any::Any;
use std::error::Error as StdError;

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;
use fulmar_catalog::CatalogError;
use fulmar_formats::TextError;
use fulmar_realtime::StoreError;

use crate::limits::BRACKET_DEPTH;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. Its message gives the cause and, where there is one, the remedy.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What to do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Correct the statement or its input. Nothing was changed.
    Invalid,
    /// Do it another way: Fulmar does not have this feature. Nothing was changed.
    Unsupported,
    /// Raise the limit or ask for less. Nothing was changed.
    Exhausted,
    /// Try again. Nothing was changed.
    Unavailable,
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

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// Says that `feature` is not supported, and what to do instead.
    pub(crate) fn unsupported(feature: impl std::fmt::Display, remedy: &str) -> Self {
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

    /// Finds our own errors inside the wrappers in which they cross DataFusion and Arrow.
    fn of(error: &(dyn StdError + 'static)) -> Self {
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
        } else {
            Self::invalid(error.to_string())
        }
    }

    fn of_datafusion(error: &DataFusionError) -> Self {
        use DataFusionError as Cause;
        let kind = match error {
            Cause::External(inner) => return Self::of(inner.as_ref()),
            Cause::ArrowError(inner, _) => return Self::of_arrow(inner),
            Cause::Shared(inner) => return Self::of_datafusion(inner),
            // The contexts name optimizer rules, which mean nothing to a user.
            Cause::Context(_, inner) | Cause::Diagnostic(_, inner) => {
                return Self::of_datafusion(inner);
            }
            Cause::Collection(errors) if !errors.is_empty() => {
                return Self::of_datafusion(&errors[0]);
            }
            Cause::SQL(inner, _) => return inner.as_ref().clone().into(),
            Cause::ResourcesExhausted(cause) => {
                let remedy = "raise `fulmar.memory_limit`, or ask for less at once";
                return Self::new(
                    ErrorKind::Exhausted,
                    format!("out of memory; {remedy}. {cause}"),
                );
            }
            Cause::NotImplemented(what) => {
                return Self::new(ErrorKind::Unsupported, format!("not supported: {what}"));
            }
            Cause::Internal(_) | Cause::ExecutionJoin(_) => ErrorKind::Internal,
            Cause::ObjectStore(inner) => match inner.as_ref() {
                object_store::Error::Generic { .. } => ErrorKind::Unavailable,
                _ => ErrorKind::Invalid,
            },
            Cause::ParquetError(_) => ErrorKind::Damaged,
            _ => ErrorKind::Invalid,
        };
        Self::new(kind, error.message())
    }

    fn of_arrow(error: &ArrowError) -> Self {
        match error {
            ArrowError::ExternalError(inner) => Self::of(inner.as_ref()),
            ArrowError::CastError(message)
            | ArrowError::ParseError(message)
            | ArrowError::ComputeError(message)
            | ArrowError::InvalidArgumentError(message) => Self::invalid(message),
            ArrowError::DivideByZero => {
                Self::invalid("division by zero; nullif(divisor, 0) gives NULL instead")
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
        Self::invalid(error.to_string())
    }
}

impl From<ParserError> for Error {
    fn from(error: ParserError) -> Self {
        match error {
            ParserError::TokenizerError(cause) | ParserError::ParserError(cause) => {
                Self::invalid(format!("syntax error: {cause}"))
            }
            ParserError::RecursionLimitExceeded => BRACKET_DEPTH.exceeded(),
        }
    }
}

impl From<CatalogError> for Error {
    fn from(error: CatalogError) -> Self {
        let kind = match error {
            CatalogError::Conflict(_) => ErrorKind::Unavailable,
            _ => ErrorKind::Invalid,
        };
        Self::new(kind, error.to_string())
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        let kind = match &error {
            StoreError::Catalog(cause) => return cause.clone().into(),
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

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}
