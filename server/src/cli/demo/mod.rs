//! `fulmar demo`: registers a week of Parquet files, streams rows in, and queries both.

mod events;
mod live;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::util::display::array_value_to_string;
use chrono::{TimeDelta, Utc};
use clap::Args;
use clap::builder::BoolishValueParser;
use fulmar_database::{Database, Session};
use parquet::arrow::ArrowWriter;
use tempfile::TempDir;

use self::events::{COLUMNS, Events};
use super::output::{Stdout, Style};
use super::serve::{Address, address};
use super::terminal::{elapsed, row_count, until_interrupted};
use super::{Failure, Location, Result, Settings};
use crate::Protocol;

/// An unoptimised build gets less to do, so that it too ends in a few seconds.
const SCALE: u32 = if cfg!(debug_assertions) { 1 } else { 20 };
const DAYS: u32 = 7;
const STREAMED_BATCH_ROWS: usize = 100 * SCALE as usize;
const LIVE_ROUNDS: usize = 6;
const BATCHES_PER_ROUND: usize = 10;
const BATCH_INTERVAL: Duration = Duration::from_millis(25);
const TIMED_RUNS: usize = 5;

const LIVE_QUERY: &str = "SELECT count(*), count(*) FILTER (WHERE video_id = 1) FROM views";
const QUERIES: [(&str, &str); 3] = [
    (
        "A counter for a video's page",
        "SELECT count(*) AS views, sum(watch_ms) / 60000 AS minutes FROM views WHERE video_id = 42",
    ),
    (
        "A dashboard",
        "SELECT country, count(*) AS views, round(avg(watch_ms) / 1000) AS seconds\n  \
         FROM views WHERE device = 'tv' GROUP BY country ORDER BY views DESC LIMIT 3",
    ),
    (
        "A monitor",
        "SELECT device, count(*) AS views FROM views\n  \
         WHERE event_time > now() - INTERVAL '1 minute' GROUP BY device ORDER BY views DESC",
    ),
];

#[derive(Args)]
pub(super) struct Arguments {
    /// How many events to write to Parquet files
    #[arg(long, env = "FULMAR_ROWS", default_value_t = 140_000 * SCALE)]
    #[arg(value_parser = clap::value_parser!(u32).range(DAYS as i64..=100_000_000))]
    rows: u32,
    /// Keep the files and the database in this new folder, to query them afterwards
    #[arg(long, env = "FULMAR_KEEP", value_name = "FOLDER")]
    keep: Option<PathBuf>,
    /// Then serve the web console, and stream rows in until Ctrl-C
    #[arg(long, env = "FULMAR_CONSOLE", value_parser = BoolishValueParser::new())]
    console: bool,
    /// The console's port on loopback (0 for any)
    #[arg(long, env = "FULMAR_HTTP", value_name = "PORT", value_parser = address)]
    #[arg(default_value = Protocol::Http.default_address().to_string())]
    http: Address,
}

pub(super) async fn run(arguments: Arguments) -> Result<()> {
    let console = arguments.console.then(|| live::on_loopback(&arguments.http)).transpose()?;
    let temporary =
        TempDir::with_prefix("fulmar-").map_err(Failure::io("make a temporary folder"))?;
    if let Some(folder) = &arguments.keep {
        fs::create_dir(folder).map_err(Failure::io(format!("make {}", folder.display())))?;
    }
    let folder = arguments.keep.as_deref().unwrap_or(temporary.path());
    let location = Location { db: folder.join("db"), settings: Settings::default() };
    let show = location.using(async |database| {
        let (session, events) = (database.session(), Events::new());
        let mut demo = Demo { database, session, events, stdout: Stdout::default() };
        until_interrupted(demo.show(&folder.join("events"), arguments.rows)).await?;
        match console {
            Some(address) => demo.serve_console(address).await,
            None => Ok(()),
        }
    });
    show.await?;
    Stdout::default().write(&match arguments.keep {
        Some(_) => format!("\nTo go on: fulmar sql --db {}\n", location.db.display()),
        None if console.is_some() => String::new(),
        None => "\nTo query these events in a browser: fulmar demo --console\n\
                 To keep them for the shell: fulmar demo --keep demo\n"
            .to_owned(),
    })
}

struct Demo<'a> {
    database: &'a Database,
    session: Session,
    events: Events,
    stdout: Stdout,
}

impl Demo<'_> {
    async fn show(&mut self, files: &Path, rows: u32) -> Result<()> {
        self.say(&format!(
            "1. Write {} of sample events to {DAYS} Parquet files.",
            row_count(rows.into())
        ))?;
        self.write_files(files, rows)?;

        self.say("\n2. Register the files in place. Only their footers are read.\n")?;
        let path = files.display().to_string().replace('\'', "''");
        for statement in [
            format!("CREATE TABLE views ({COLUMNS})"),
            format!("ALTER TABLE views ADD FILES '{path}/'"),
        ] {
            let (_, time) = self.timed(&statement).await?;
            self.say(&format!("  {statement};  -- {}", elapsed(time)))?;
        }

        self.say(&format!(
            "\n3. Stream rows in. Each is durable and visible at once.\n\n  {LIVE_QUERY};\n"
        ))?;
        for _ in 0..LIVE_ROUNDS {
            self.stream_and_count().await?;
        }

        self.say("\n4. Query the files and the fresh rows together.")?;
        for (purpose, query) in QUERIES {
            self.say(&format!("\n  -- {purpose}\n  {query};"))?;
            self.show_query(query).await?;
        }
        Ok(())
    }

    fn write_files(&mut self, folder: &Path, rows: u32) -> Result<()> {
        let failed = || Failure::io(format!("write files in {}", folder.display()));
        fs::create_dir(folder).map_err(failed())?;
        let start = Utc::now() - TimeDelta::days(DAYS.into());
        let midnight = |day: u32| start + TimeDelta::days(day.into());
        for day in 0..DAYS {
            let rows = (rows + day) / DAYS;
            let batch = self.events.batch(rows as usize, midnight(day)..midnight(day + 1))?;
            write_parquet(&folder.join(format!("day-{}.parquet", day + 1)), &batch)
                .map_err(failed())?;
        }
        Ok(())
    }

    async fn stream_and_count(&mut self) -> Result<()> {
        let mut added = 0;
        for _ in 0..BATCHES_PER_ROUND {
            let since = Utc::now();
            tokio::time::sleep(BATCH_INTERVAL).await;
            let batch = self.events.batch(STREAMED_BATCH_ROWS, since..Utc::now())?;
            added += self.database.insert("views", [batch]).await?;
        }
        let (batches, time) = self.timed(LIVE_QUERY).await?;
        for batch in batches.iter().filter(|batch| batch.num_rows() > 0) {
            let [all, top] = [0, 1].map(|column| array_value_to_string(batch.column(column), 0));
            let (added, all, top, time) = (row_count(added), all?, top?, elapsed(time));
            self.say(&format!("  +{added}: {all} views, {top} of video 1  -- {time}"))?;
        }
        Ok(())
    }

    async fn show_query(&mut self, query: &str) -> Result<()> {
        let mut runs = Vec::new();
        for _ in 0..TIMED_RUNS {
            runs.push(self.timed(query).await?);
        }
        let first = elapsed(runs[0].1);
        runs.sort_by_key(|(_, time)| *time);
        let (batches, median) = &runs[TIMED_RUNS / 2];
        let mut table = String::new();
        if let Some(batch) = batches.first() {
            let mut printer = Style::default().printer(&batch.schema());
            batches.iter().try_for_each(|batch| printer.batch(batch, &mut table))?;
            printer.finish(&mut table)?;
        }
        table.lines().try_for_each(|line| self.say(&format!("  {line}")))?;
        self.say(&format!(
            "  {} (median of {TIMED_RUNS} runs; the first took {first})",
            elapsed(*median)
        ))
    }

    async fn timed(&self, statement: &str) -> Result<(Vec<RecordBatch>, Duration)> {
        let started = Instant::now();
        let batches = self.session.sql(statement).await?.into_batches().await?;
        Ok((batches, started.elapsed()))
    }

    fn say(&mut self, text: &str) -> Result<()> {
        self.stdout.write(&format!("{text}\n"))
    }
}

fn write_parquet(path: &Path, batch: &RecordBatch) -> io::Result<()> {
    let mut writer = ArrowWriter::try_new(File::create(path)?, batch.schema(), None)?;
    writer.write(batch)?;
    writer.close()?;
    Ok(())
}
