//! Talks to Kafka's brokers and to a schema registry. Nothing here knows of tables.
//!
//! Calls to brokers block, and those that can wait long end early once their `stop` is cancelled.

mod avro;
mod client;
mod consumer;
mod inspector;
mod registry;
mod schemas;

pub use avro::{AvroDecoder, schema_id};
pub use client::{Connection, Sasl, Tls};
pub use consumer::{Consumer, Interruption, Messages};
pub use inspector::{Inspector, Topic};
pub use registry::Registry;
pub use schemas::Schemas;

/// The brokers or the registry did not give what was asked. It never quotes a password.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct KafkaError(String);

type Result<T, E = KafkaError> = std::result::Result<T, E>;
