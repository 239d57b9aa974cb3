//! Databases and sessions: statements, and the upkeep that runs behind them.
//!
//! ```text
//! text ─syntax─► Statement ─┬─planning──► a DataFusion plan ─► Rows
//!                           └─statements─► a commit to the log
//! ```

mod access;
mod activity;
mod admission;
mod catalog;
mod cluster;
mod command;
mod database;
mod error;
mod file_names;
mod files;
mod guard;
mod large_writes;
mod limits;
mod load;
mod lost_history;
mod materialized;
mod memory;
mod options;
mod outside;
mod pin;
mod plan_cache;
mod planning;
mod prepared;
mod reclaim;
mod resume;
mod rows;
pub mod safeguards;
mod session;
mod settings;
mod sources;
mod stack;
mod statements;
mod syntax;
mod system;
mod transaction;
mod upkeep;
mod verify;

pub use access::{ADMIN, Scram, User, Users, Warrant, generate_password, redact};
pub use activity::{Canceller, Metric, MetricKind, Statistics};
pub use admission::AdmissionOptions;
pub use command::Command;
pub use database::Database;
pub use datafusion::common::{ParamValues, ScalarValue};
pub use error::{Cause, Error, ErrorKind, Result};
pub use fulmar_catalog::UserId;
pub use fulmar_cluster::{
    ClusterOptions, ClusterTls, Member, Node, NodeId, NodeReport, Role, Roles, Secret,
};
pub use fulmar_exec::{Encoding, batch_of};
pub use fulmar_formats::unpacked_bytes;
pub use fulmar_provider::{WriteOptions, Written};
pub use fulmar_realtime::{LogUrl, StoreOptions, compact_batch};
pub use load::{Existing, LoadOptions, LoadProgress, check_new_name};
pub use options::Options;
pub use outside::Outside;
pub use pin::QuerySnapshot;
pub use planning::stored_name;
pub use prepared::Prepared;
pub use resume::{Resume, resume_token};
pub use rows::{Outcome, Rows, Transfer};
pub use session::{
    Client, Description, Destination, Ingest, Session, Supervised, TableInfo, WriteMode,
};
pub use syntax::{Heading, is_complete, quote, split_statements};
pub use transaction::TransactionStatus;
pub use upkeep::UpkeepOptions;
#[doc(hidden)]
pub use upkeep::{Chore, Policy, Upkeep};
pub use verify::{Finding, FindingKind, Thoroughness, Verification};
