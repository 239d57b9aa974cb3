//! Databases and sessions: statements, and the upkeep that runs behind them.
//!
//! ```text
//! text ─syntax─► Statement ─┬─planning──► a DataFusion plan ─► Rows
//!                           └─statements─► a commit to the log
//! ```

mod catalog;
mod database;
mod error;
mod files;
mod limits;
mod load;
mod options;
mod plan_cache;
mod planning;
mod rows;
mod session;
mod settings;
mod stack;
mod statements;
mod syntax;
mod system;
mod upkeep;

pub use database::Database;
pub use datafusion::common::{ParamValues, ScalarValue};
pub use error::{Error, ErrorKind, Result};
pub use fulmar_exec::Encoding;
pub use fulmar_provider::WriteOptions;
pub use fulmar_realtime::StoreOptions;
pub use load::{LoadOptions, LoadProgress};
pub use options::Options;
pub use rows::{Outcome, Rows};
pub use session::Session;
pub use syntax::{is_complete, split_statements};
#[doc(hidden)]
pub use upkeep::Upkeep;
pub use upkeep::UpkeepOptions;
