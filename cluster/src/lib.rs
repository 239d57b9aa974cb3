//! Runs Fulmar's plans on several nodes.
//!
//! A shard names a table, a version and some of its rows. So any node that has the database open can
//! run any shard, and together the shards hold each row of that version once.

mod codec;
mod coordinator;
mod fan_out;
mod node;
pub mod schedule;
mod scheduling;
mod stages;
mod worker;

pub use coordinator::{Coordinator, Spread, Totals};
pub use fan_out::FanOutExec;
pub use node::{
    Answers, Berth, ClusterOptions, ClusterTls, Handler, Member, NODES_FOLDER, Node, NodeId,
    NodeReport, PeerError, Refusal, Replies, Role, Roles, Secret, unary,
};
pub use worker::{Blame, Host, Terms, Worker};

type Plan = std::sync::Arc<dyn datafusion::physical_plan::ExecutionPlan>;
