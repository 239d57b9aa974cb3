//! `fulmar load`.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use fulmar_database::{Error, LoadOptions, LoadProgress};
use tempfile::TempDir;

use super::output::Stdout;
use super::target::Target;
use super::terminal::{elapsed, progress_bar, row_count, until_interrupted};
use super::{Failure, Result};

#[derive(Args)]
pub(super) struct Arguments {
    /// The table to add the rows to
    table: String,
    /// Paths, globs, folders or URLs, or - for standard input. All their rows are added, or none
    #[arg(required = true, value_name = "FILE")]
    files: Vec<String>,
    /// For a new table: the columns that its files are sorted by
    #[arg(long, env = "FULMAR_SORT_BY", value_name = "COLUMNS")]
    sort_by: Option<String>,
    /// For a new table: how its files are partitioned, such as day(event_time)
    #[arg(long, env = "FULMAR_PARTITION_BY", value_name = "EXPRESSION")]
    partition_by: Option<String>,
    /// For a new table: the columns by which its rows are merged into one
    #[arg(long, env = "FULMAR_KEY", value_name = "COLUMNS")]
    key: Option<String>,
    /// For a new table with a key: how other columns are merged, such as 'plays sum, seen max'
    #[arg(long, env = "FULMAR_MERGE", value_name = "FUNCTIONS")]
    merge: Option<String>,
    #[command(flatten)]
    format: FormatFlags,
    #[command(flatten)]
    target: Target,
}

/// The options of `COPY … FROM`, each with its value's name and its help. The reader checks them.
const FORMAT_FLAGS: [(&str, &str, &str); 16] = [
    ("format", "FORMAT", "csv, jsonl or parquet [default: by the file's name or contents]"),
    ("null", "TEXT", "A text that means NULL, such as NA. May be repeated"),
    ("types", "COLUMN=TYPE", "For a new table: types to use, such as 'zip=text, fee=decimal(9,2)'"),
    ("delimiter", "CHARACTER", "The separator, or `tab` [default: found among , ; tab |]"),
    ("quote", "CHARACTER", "The character around fields, or `none` [default: \"]"),
    ("escape", "CHARACTER", "The character before a quote within quotes [default: another quote]"),
    ("trim", "BOOL", "Remove the spaces around text fields"),
    ("header", "BOOL", "Whether the first row names the columns"),
    ("skip", "LINES", "Lines to pass over at the start of each file"),
    ("date-format", "PATTERN", "Such as %d/%m/%Y, or epoch_s, epoch_ms, epoch_us or epoch_ns"),
    ("time-zone", "ZONE", "The zone of times that name none, such as Europe/Oslo"),
    ("decimal-comma", "BOOL", "Whether 12,5 is twelve and a half"),
    ("thousands", "CHARACTER", "The mark between groups of three digits"),
    ("encoding", "NAME", "For files without a byte-order mark [default: UTF-8]"),
    ("keep-empty-rows", "BOOL", "Load rows of nothing but separators, as NULLs"),
    ("keep-total-row", "BOOL", "Whether to load a last row that is labelled as a total"),
];

/// The flags that were given, as `COPY` names them.
struct FormatFlags(Vec<(String, String)>);

impl Args for FormatFlags {
    fn augment_args(command: Command) -> Command {
        command.args(FORMAT_FLAGS.map(|(name, value_name, help)| {
            // FULMAR_FORMAT belongs to `fulmar sql`, where it takes other values.
            let variable = if name == "format" { "input-format" } else { name };
            Arg::new(name)
                .long(name)
                .env(format!("FULMAR_{}", variable.to_uppercase().replace('-', "_")))
                .value_name(value_name)
                .help(help)
                .help_heading("Reading text")
                .allow_hyphen_values(true)
                .action(ArgAction::Append)
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for FormatFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = FORMAT_FLAGS.iter().flat_map(|(name, ..)| {
            let values = matches.get_many::<String>(name).into_iter().flatten();
            values.map(|value| (name.replace('-', "_"), value.clone()))
        });
        Ok(Self(given.collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

pub(super) async fn run(arguments: Arguments) -> Result<()> {
    let Arguments { target, table, files, sort_by, partition_by, key, merge, format } = arguments;
    let started = Instant::now();
    let layout =
        [("sort_by", sort_by), ("partition_by", partition_by), ("key", key), ("merge", merge)];
    let layout = layout.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
    let options = LoadOptions { format: format.0, table: layout.collect(), on_progress: None };
    let load = target.using(async |link| {
        until_interrupted(async {
            let inputs = Inputs::gather(files).await?;
            let options = LoadOptions { on_progress: Some(Arc::new(show_progress())), ..options };
            link.load(&table, &inputs.files, options).await.map_err(|error| inputs.rename(&error))
        })
        .await
    });
    let rows = row_count(load.await?);
    Stdout::default()
        .write(&format!("Loaded {rows} into {table} in {}\n", elapsed(started.elapsed())))
}

fn show_progress() -> impl Fn(LoadProgress) + Send + Sync {
    let bar = progress_bar("{spinner} {bar:30} {percent:>3}% {msg} ({elapsed})");
    move |progress| {
        bar.set_length(progress.bytes_total);
        bar.set_position(progress.bytes_read);
        bar.set_message(row_count(progress.rows));
    }
}

/// The files to load. Pipes are copied to disk first, since a file may be read twice.
struct Inputs {
    files: Vec<String>,
    copies: Option<TempDir>,
}

impl Inputs {
    async fn gather(mut files: Vec<String>) -> Result<Self> {
        let mut copies = None;
        for file in &mut files {
            let is_pipe = Path::new(file).metadata().is_ok_and(|it| !it.is_file() && !it.is_dir());
            let (name, mut pipe): (_, Box<dyn Read + Send>) = match file.as_str() {
                "-" => ("standard input".to_owned(), Box::new(io::stdin())),
                _ if is_pipe => {
                    let pipe = File::open(&file).map_err(Failure::io(format!("read {file}")))?;
                    (file.trim_start_matches('/').replace('/', "-"), Box::new(pipe))
                }
                _ => continue,
            };
            let failed = || Failure::io(format!("copy {name} to a temporary file"));
            let folder = match &copies {
                Some(folder) => folder,
                None => &*copies.insert(TempDir::with_prefix("fulmar-").map_err(failed())?),
            };
            let path = folder.path().join(&name);
            let mut copy = File::create_new(&path).map_err(failed())?;
            let copied = tokio::task::spawn_blocking(move || io::copy(&mut pipe, &mut copy)).await;
            copied.map_err(io::Error::from).flatten().map_err(failed())?;
            *file = path.display().to_string();
        }
        Ok(Self { files, copies })
    }

    /// The error without the temporary folder, which means nothing to the user.
    fn rename(&self, error: &Error) -> Failure {
        let mut message = error.to_string();
        if let Some(folder) = &self.copies {
            message = message.replace(&folder.path().join("").display().to_string(), "");
        }
        Error::new(error.kind(), message).into()
    }
}
