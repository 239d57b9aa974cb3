//! The log in PostgreSQL.

mod tls;
mod url;

pub use url::LogUrl;
