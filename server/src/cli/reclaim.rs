//! `fulmar reclaim-log`.

use std::path::PathBuf;
use std::time::Instant;

use clap::Args;
use fulmar_database::Database;

use super::output::Stdout;
use super::terminal::{until_interrupted, with_spinner};
use super::{Location, Result, Settings};

#[derive(Args)]
pub(super) struct Arguments {
    /// A folder, or an s3://, gs:// or az:// URL
    #[arg(long, env = "FULMAR_DB")]
    db: PathBuf,
    #[command(flatten)]
    settings: Settings,
}

pub(super) async fn run(Arguments { db, settings }: Arguments) -> Result<()> {
    let location = Location { db, settings };
    let options = location.options()?;
    let reclaim = Database::reclaim_log(&location.db, &options);
    let has_moved =
        until_interrupted(async { Ok(with_spinner(Instant::now(), reclaim).await?) }).await?;
    Stdout::default().write(match has_moved {
        true => "The log is beside the data again. Open the database without --log.\n",
        false => "The log is already beside the data.\n",
    })?;
    Ok(())
}
