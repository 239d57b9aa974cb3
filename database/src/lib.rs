//! Databases and sessions: statements, and the upkeep that runs behind them.

#![allow(dead_code)]

mod database;
mod error;
mod options;
mod rows;
mod upkeep;

pub use database::{Database, LoadOptions, LoadProgress, Session, is_complete, split_statements};
pub use datafusion::common::{ParamValues, ScalarValue};
pub use error::{Error, ErrorKind, Result};
pub use fulmar_exec::Encoding;
pub use fulmar_realtime::StoreOptions;
pub use options::Options;
pub use rows::{Outcome, Rows};
pub use upkeep::UpkeepOptions;
