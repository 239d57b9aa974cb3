//! `fulmar sql`.

use std::io::{IsTerminal, stdin};
use std::path::PathBuf;

use clap::Args;
use clap::builder::BoolishValueParser;

use super::output::{Format, Style};
use super::script::{Runner, Script};
use super::target::Target;
use super::terminal::until_interrupted;
use super::{Result, shell};

/// What fits in a terminal's scrollback without burying the session.
const SHELL_ROWS_MAX: u64 = 100;

#[derive(Args)]
pub(super) struct Arguments {
    /// Statements to run, parted by semicolons. May be repeated
    #[arg(short, long, env = "FULMAR_COMMAND", value_name = "SQL", allow_hyphen_values = true)]
    command: Vec<String>,
    /// A file of statements to run, or - for standard input
    #[arg(short, long, env = "FULMAR_FILE", conflicts_with = "command")]
    file: Option<PathBuf>,
    /// How to print rows
    #[arg(long, env = "FULMAR_FORMAT", value_enum, default_value_t = Format::Table)]
    format: Format,
    /// How to print NULL [default: NULL in a table, nothing in CSV]
    #[arg(long, env = "FULMAR_SHOW_NULL", value_name = "TEXT", allow_hyphen_values = true)]
    show_null: Option<String>,
    /// Put ' before CSV text that a spreadsheet would run as a formula
    #[arg(long, env = "FULMAR_SPREADSHEET", value_parser = BoolishValueParser::new())]
    spreadsheet: bool,
    /// The most rows that a table shows, or 0 for all [default: 100 in the shell, else all]
    #[arg(long, env = "FULMAR_MAX_ROWS", value_name = "ROWS")]
    max_rows: Option<u64>,
    /// Report each statement's time on standard error, as the shell does
    #[arg(long, env = "FULMAR_TIMING", value_parser = BoolishValueParser::new())]
    timing: bool,
    /// Where the shell keeps its history [default: ~/.fulmar_history]
    #[arg(long, env = "FULMAR_HISTORY", value_name = "FILE")]
    history: Option<PathBuf>,
    #[command(flatten)]
    target: Target,
}

pub(super) async fn run(arguments: Arguments) -> Result<()> {
    let scripts = match &arguments.file {
        Some(file) => vec![Script::read(file)?],
        None if arguments.command.is_empty() && !stdin().is_terminal() => {
            vec![Script::read("-".as_ref())?]
        }
        None => arguments.command.into_iter().map(Script::typed).collect(),
    };
    let is_shell = scripts.is_empty();
    let style = Style {
        format: arguments.format,
        null: arguments.show_null,
        escapes_formulas: arguments.spreadsheet,
        rows_max: arguments.max_rows.unwrap_or(if is_shell { SHELL_ROWS_MAX } else { 0 }),
    };
    let home_history = || Some(std::env::home_dir()?.join(".fulmar_history"));
    let history = arguments.history.or_else(home_history);
    arguments
        .target
        .using(async |link| {
            let mut runner = Runner::new(link, style, is_shell || arguments.timing);
            if is_shell {
                return shell::run(runner, history.as_deref()).await;
            }
            for script in &scripts {
                until_interrupted(runner.run(script)).await?;
            }
            Ok(())
        })
        .await
}
