//! Errors as Postgres clients know them: a message under a SQLSTATE.

use std::io;

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;
use fulmar_database::{Cause, Error, ErrorKind};

pub(super) type Result<T, E = Fault> = std::result::Result<T, E>;

/// The SQLSTATEs that arise in this layer, under PostgreSQL's names for them.
pub(super) mod code {
    pub const CONNECTION_FAILURE: &str = "08006";
    pub const PROTOCOL_VIOLATION: &str = "08P01";
    pub const FEATURE_NOT_SUPPORTED: &str = "0A000";
    pub const NUMERIC_VALUE_OUT_OF_RANGE: &str = "22003";
    pub const DATETIME_FIELD_OVERFLOW: &str = "22008";
    pub const CHARACTER_NOT_IN_REPERTOIRE: &str = "22021";
    pub const INVALID_PARAMETER_VALUE: &str = "22023";
    pub const INVALID_TEXT_REPRESENTATION: &str = "22P02";
    pub const INVALID_BINARY_REPRESENTATION: &str = "22P03";
    pub const BAD_COPY_FILE_FORMAT: &str = "22P04";
    pub const ACTIVE_SQL_TRANSACTION: &str = "25001";
    pub const IN_FAILED_SQL_TRANSACTION: &str = "25P02";
    pub const IDLE_IN_TRANSACTION_SESSION_TIMEOUT: &str = "25P03";
    pub const INVALID_SQL_STATEMENT_NAME: &str = "26000";
    pub const INVALID_AUTHORIZATION_SPECIFICATION: &str = "28000";
    pub const INVALID_PASSWORD: &str = "28P01";
    pub const INVALID_CURSOR_NAME: &str = "34000";
    pub const SYNTAX_ERROR: &str = "42601";
    pub const UNDEFINED_OBJECT: &str = "42704";
    pub const DUPLICATE_CURSOR: &str = "42P03";
    pub const DUPLICATE_PREPARED_STATEMENT: &str = "42P05";
    pub const TOO_MANY_CONNECTIONS: &str = "53300";
    pub const PROGRAM_LIMIT_EXCEEDED: &str = "54000";
    pub const OBJECT_NOT_IN_PREREQUISITE_STATE: &str = "55000";
    pub const CANT_CHANGE_RUNTIME_PARAM: &str = "55P02";
    pub const QUERY_CANCELED: &str = "57014";
    pub const ADMIN_SHUTDOWN: &str = "57P01";
}

#[derive(Clone, Debug)]
pub(super) struct Fault {
    pub code: &'static str,
    pub message: String,
    /// Whether the connection ends with it.
    pub is_fatal: bool,
}

impl Fault {
    pub fn new(code: &'static str, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), is_fatal: false }
    }

    pub fn fatal(self) -> Self {
        Self { is_fatal: true, ..self }
    }

    pub fn protocol(message: impl Into<String>) -> Self {
        Self::new(code::PROTOCOL_VIOLATION, message)
    }

    pub fn unsupported(message: impl Into<String>) -> Self {
        Self::new(code::FEATURE_NOT_SUPPORTED, message)
    }

    pub fn disconnected() -> Self {
        Self::new(code::CONNECTION_FAILURE, "the client has gone").fatal()
    }

    /// Says where it happened.
    pub fn within(self, place: impl std::fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}

fn sqlstate(error: &Error) -> &'static str {
    match (error.cause(), error.kind()) {
        (Cause::Syntax, _) => code::SYNTAX_ERROR,
        (Cause::NoSuchTable, _) => "42P01",
        (Cause::NoSuchColumn, _) => "42703",
        (Cause::NoSuchFunction, _) => "42883",
        (Cause::NoSuchSetting, _) => code::UNDEFINED_OBJECT,
        (Cause::AlreadyExists, _) => "42P07",
        (Cause::DivisionByZero, _) => "22012",
        (Cause::OutOfRange, _) => code::NUMERIC_VALUE_OUT_OF_RANGE,
        (Cause::BadValue, _) => code::INVALID_TEXT_REPRESENTATION,
        (Cause::NotNull, _) => "23502",
        (Cause::VersionExpired, _) => "72000",
        (Cause::TooLarge, _) => code::PROGRAM_LIMIT_EXCEEDED,
        (Cause::OutOfMemory, _) => "53200",
        (Cause::Conflict, _) => "40001",
        (Cause::TransactionFailed, _) => code::IN_FAILED_SQL_TRANSACTION,
        (Cause::ReadOnly, _) => "25006",
        (Cause::NoTransaction, _) => "25P01",
        (Cause::NoSuchSavepoint, _) => "3B001",
        (Cause::ShuttingDown, _) | (_, ErrorKind::Closed) => code::ADMIN_SHUTDOWN,
        (Cause::TimedOut, _) | (_, ErrorKind::Cancelled) => code::QUERY_CANCELED,
        (Cause::RateLimited, _) => "53400",
        (_, ErrorKind::Unavailable | ErrorKind::Exhausted) => "53000",
        (_, ErrorKind::Unauthenticated) => code::INVALID_AUTHORIZATION_SPECIFICATION,
        (_, ErrorKind::Forbidden) => "42501",
        (_, ErrorKind::Invalid) => "42000",
        (_, ErrorKind::Unsupported) => code::FEATURE_NOT_SUPPORTED,
        (_, ErrorKind::Locked) => "55006",
        (_, ErrorKind::InDoubt) => "40003",
        (_, ErrorKind::Damaged) => "XX001",
        _ => "XX000",
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::new(sqlstate(&error), error.to_string())
    }
}

impl From<ArrowError> for Fault {
    fn from(error: ArrowError) -> Self {
        Error::from(error).into()
    }
}

impl From<DataFusionError> for Fault {
    fn from(error: DataFusionError) -> Self {
        Error::from(error).into()
    }
}

impl From<ParserError> for Fault {
    fn from(error: ParserError) -> Self {
        Error::from(error).into()
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::new(code::CONNECTION_FAILURE, error.to_string()).fatal()
    }
}
