//! The `fulmar` command.

mod cluster;
mod demo;
mod failure;
mod load;
mod logs;
mod output;
mod reclaim;
mod remote;
mod script;
mod serve;
mod shell;
mod sql;
mod stop;
mod target;
mod terminal;
mod upload;
mod verify;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use clap::{Args, Parser, Subcommand};
use fulmar_database::{Database, Options};
use futures::FutureExt;

use self::failure::{Failure, Result};
use self::terminal::{until_interrupted, with_spinner_saying};

const FILLING: &str = "{spinner} filling materialized views for {elapsed}; Ctrl-C leaves the rest";

/// A real-time analytical store: Parquet in place and streamed rows, queried with SQL.
#[derive(Parser)]
#[command(name = "fulmar", version, after_help = "To see it work, run: fulmar demo")]
struct CommandLine {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logs: logs::Logs,
}

#[derive(Subcommand)]
enum Command {
    /// Make sample events, then show live queries on them
    Demo(demo::Arguments),
    /// Run SQL from -c, -f or standard input, or open a shell
    Sql(sql::Arguments),
    /// Copy CSV, JSON lines or Parquet files into a table, creating it if it is missing
    Load(load::Arguments),
    /// Serve a database over HTTP, Arrow Flight SQL and the Postgres wire
    Serve(Box<serve::Arguments>),
    /// Look for missing, damaged and orphaned files, without changing anything
    Verify(verify::Arguments),
    /// Bring a closed database's log back from the PostgreSQL that --log names
    ReclaimLog(reclaim::Arguments),
}

/// Which database to open, and how.
#[derive(Args)]
struct Location {
    /// A folder, or an s3://, gs:// or az:// URL. A missing database is created
    #[arg(long, env = "FULMAR_DB")]
    db: PathBuf,
    #[command(flatten)]
    settings: Settings,
}

#[derive(Args, Default)]
struct Settings {
    /// A setting, such as fulmar.memory_limit=4GB. Repeat it, or part several with `;`
    #[arg(long, env = "FULMAR_SET", value_name = "NAME=VALUE", hide_env_values = true)]
    #[arg(value_delimiter = ';', value_parser = name_and_value)]
    set: Vec<(String, String)>,
    /// The postgres:// URL of the database's log. Other users can see a flag, so prefer the variable
    // A string, because the parser's complaint would show the password.
    #[arg(long, env = "FULMAR_LOG", value_name = "URL", hide_env_values = true)]
    log: Option<String>,
}

impl Location {
    fn options(&self) -> Result<Options> {
        let mut options = Options::default();
        for (name, value) in &self.settings.set {
            options.set(name, value)?;
        }
        if let Some(url) = self.settings.log.as_ref().filter(|url| !url.is_empty()) {
            options.set("fulmar.log", url)?;
        }
        Ok(options)
    }

    /// Opens the database for `work`, and closes it whatever the outcome. After work that went well
    /// it fills materialized views, since later commands may only read.
    async fn using<T>(&self, work: impl AsyncFnOnce(&Database) -> Result<T>) -> Result<T> {
        let and_fill = async |database: &Database| {
            let value = work(database).await?;
            let fill = with_spinner_saying(FILLING, Instant::now(), database.fill_views()).map(Ok);
            // The work is done, so Ctrl-C is no failure.
            drop(until_interrupted(fill).await);
            Ok(value)
        };
        self.using_with(self.options()?, and_fill).await
    }

    async fn using_with<T>(
        &self,
        options: Options,
        work: impl AsyncFnOnce(&Database) -> Result<T>,
    ) -> Result<T> {
        let database = Database::open_with(&self.db, options).await?;
        let outcome = work(&database).await;
        let closed = database.close().await;
        outcome.and_then(|value| Ok(closed.map(|()| value)?))
    }
}

fn name_and_value(setting: &str) -> Result<(String, String), &'static str> {
    let (name, value) = setting.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    exit_status_of(std::env::args_os().collect()).into()
}

/// Runs a command line, whose first word names the program. It takes over the process's signals and
/// log, and may end the process.
pub fn exit_status_of(words: Vec<OsString>) -> u8 {
    let CommandLine { command, logs } = CommandLine::parse_from(words);
    match logs.start(matches!(command, Command::Serve(_))).and_then(|()| run(command)) {
        Ok(()) => 0,
        Err(failure) => {
            failure.report();
            failure.exit_status()
        }
    }
}

fn run(command: Command) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new().map_err(Failure::io("start threads"))?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Demo(arguments) => demo::run(arguments).await,
            Command::Sql(arguments) => sql::run(arguments).await,
            Command::Load(arguments) => load::run(arguments).await,
            Command::Serve(arguments) => serve::run(*arguments).await,
            Command::Verify(arguments) => verify::run(arguments).await,
            Command::ReclaimLog(arguments) => reclaim::run(arguments).await,
        }
    });
    // Cancelled work may still be waiting on a file, and is not worth waiting for.
    runtime.shutdown_background();
    outcome
}
