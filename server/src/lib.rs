//! The ways into a database from outside its process. It never knows how rows are stored.
//!
//! ```text
//! Server ─► listener ─┬─► web ─┬─► http ─────┐
//!                     │        └─► flight ───┼─► a Session for the user who called
//!                     └─► postgres ──────────┘
//! ```

mod admin;
pub mod cli;
mod credentials;
mod flight;
mod http;
mod idempotency;
mod listener;
mod metrics;
mod options;
mod postgres;
mod resuming;
mod seats;
mod server;
mod shared;
mod tls;
mod wakes;
mod watchdog;
mod web;

pub use options::{Protocol, ServerOptions, TlsFiles};
pub use server::Server;
