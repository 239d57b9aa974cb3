//! `fulmar verify`.

use std::path::PathBuf;
use std::time::Instant;

use clap::{Args, ValueEnum};
use fulmar_database::{Database, Thoroughness};

use super::output::Stdout;
use super::terminal::{until_interrupted, with_spinner};
use super::{Failure, Location, Result, Settings};

#[derive(Args)]
pub(super) struct Arguments {
    /// A folder, or an s3://, gs:// or az:// URL. Nothing is written to it
    #[arg(long, env = "FULMAR_DB")]
    db: PathBuf,
    #[command(flatten)]
    settings: Settings,
    /// Check only that data files are there with their right length, without reading them
    #[arg(long, env = "FULMAR_QUICK")]
    quick: bool,
    /// How to print the report
    // FULMAR_FORMAT belongs to `fulmar sql`, where it takes other values.
    #[arg(long, env = "FULMAR_REPORT_FORMAT", value_enum, default_value_t = Format::Text)]
    format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

pub(super) async fn run(Arguments { db, settings, quick, format }: Arguments) -> Result<()> {
    let location = Location { db, settings };
    let options = location.options()?;
    let thoroughness = if quick { Thoroughness::Quick } else { Thoroughness::Contents };
    let verify = Database::verify_at(&location.db, &options, thoroughness);
    let report =
        until_interrupted(async { Ok(with_spinner(Instant::now(), verify).await?) }).await?;
    let text = match format {
        Format::Text => report.to_string(),
        Format::Json => report.to_json(),
    };
    Stdout::default().write(&format!("{text}\n"))?;
    match report.is_sound() {
        true => Ok(()),
        false => Err(Failure::Other("the database has missing or damaged files".to_owned())),
    }
}
