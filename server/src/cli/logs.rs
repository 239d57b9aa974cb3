//! The log, on standard error.

use std::io::{IsTerminal, stderr};

use clap::{Args, ValueEnum};
use tracing_subscriber::EnvFilter;

use super::{Failure, Result};

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

/// Below that level, it prints each record of a log in PostgreSQL, with its rows and secrets.
const WITHOUT_ROWS: &str = "tokio_postgres::query=warn";

#[derive(Args)]
#[command(next_help_heading = "Logging")]
pub(super) struct Logs {
    /// error, warn, info or debug [default: info for `serve`, else warn]
    #[arg(long, env = "FULMAR_LOG_LEVEL", value_name = "LEVEL", global = true)]
    log_level: Option<String>,
    /// With json, each line is an object
    #[arg(long, env = "FULMAR_LOG_FORMAT", value_name = "FORMAT", global = true)]
    #[arg(value_enum, default_value_t = Format::Text)]
    log_format: Format,
}

impl Logs {
    pub fn start(&self, is_server: bool) -> Result<()> {
        let default = if is_server { "warn,fulmar=info" } else { "warn" };
        let level = self.log_level.as_deref().unwrap_or(default);
        let filter = EnvFilter::try_new(format!("{level},{WITHOUT_ROWS}")).map_err(|cause| {
            Failure::Other(format!("`{level}` is not a log level ({cause}); try info"))
        })?;
        let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(stderr);
        match self.log_format {
            Format::Text => log.with_ansi(stderr().is_terminal()).init(),
            Format::Json => log.json().flatten_event(true).init(),
        }
        Ok(())
    }
}
