//! Runs Fulmar's plans on several nodes, through datafusion-distributed.
//!
//! A scan names a table, a version and a shard, and no file. So any node that has the database open
//! can run any shard, and together the shards hold each row of that version once.

mod codec;
mod coordinator;
mod node;
pub mod schedule;
mod worker;

pub use coordinator::{Cluster, distribute};
pub use node::{
    Answers, Berth, Channels, ClusterOptions, ClusterTls, Handler, Member, NODES_FOLDER, Node,
    NodeId, NodeReport, PeerError, Refusal, Replies, Role, Roles, Secret, unary,
};
pub use worker::worker;

/// Carries the session's time zone, because DataFusion's own settings do not reach workers.
const TIME_ZONE_HEADER: &str = "fulmar-time-zone";
