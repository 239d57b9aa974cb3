//! The interactive shell.

use std::path::Path;

use clap::ValueEnum;
use fulmar_database::{is_complete, redact};
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Completer, Config, Editor, Helper, Highlighter, Hinter};

use super::output::Format;
use super::script::{Runner, Script};
use super::terminal::{note, until_interrupted};
use super::{Failure, Result};

const HISTORY_ENTRIES_MAX: usize = 10_000;

const HELP: &str = "\
End each statement with a semicolon. Ctrl-C cancels, Ctrl-R searches the history, Ctrl-D leaves.

.tables                       list the tables
.schema TABLE                 list a table's columns
.read FILE                    run the statements in a file
.format table|csv|json|jsonl  choose how rows are printed
.rows COUNT                   show at most this many rows in a table, or all for 0
.timing on|off                report each statement's time
.help                         show this
.quit                         leave";

/// Keeps the editor open until a statement is whole, so that history holds it as one entry.
#[derive(Completer, Helper, Highlighter, Hinter)]
struct WholeStatements;

impl Validator for WholeStatements {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let input = context.input().trim();
        Ok(match input.is_empty() || command(input).is_some() || is_complete(input) {
            true => ValidationResult::Valid(None),
            false => ValidationResult::Incomplete,
        })
    }
}

/// A shell command's name and argument. The commonest need no dot.
fn command(input: &str) -> Option<(&str, &str)> {
    let input = input.trim_end_matches(';');
    let is_bare = ["help", "quit", "exit"].contains(&input);
    let input = if is_bare { input } else { input.strip_prefix(['.', '\\'])? };
    let (name, argument) = input.split_once(' ').unwrap_or((input, ""));
    Some((name, argument.trim()))
}

pub(super) async fn run(mut runner: Runner<'_>, mut history: Option<&Path>) -> Result<()> {
    let failed = |error| Failure::Other(format!("cannot use the terminal: {error}"));
    let config = Config::builder().max_history_size(HISTORY_ENTRIES_MAX).map_err(failed)?.build();
    let mut editor: Editor<_, FileHistory> = Editor::with_config(config).map_err(failed)?;
    editor.set_helper(Some(WholeStatements));
    // There is no history the first time.
    let _ = history.map(|path| editor.load_history(path));
    note(&format!("Fulmar {}. Type .help for help.", env!("CARGO_PKG_VERSION")));
    loop {
        let line = match editor.readline("fulmar> ") {
            Ok(line) => line,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(failed(error)),
        };
        let input = line.trim();
        editor.add_history_entry(redact(input)).map_err(failed)?;
        if let Some(path) = history
            && let Err(error) = editor.append_history(path)
        {
            note(&format!("cannot keep the history in {}: {error}", path.display()));
            history = None;
        }
        let script = match command(input) {
            Some(("quit" | "exit" | "q", _)) => return Ok(()),
            Some((name, argument)) => obey(&mut runner, name, argument),
            None => Ok(Some(Script::typed(input.to_owned()))),
        };
        let outcome = match script {
            Ok(Some(script)) => until_interrupted(runner.run(&script)).await,
            other => other.map(drop),
        };
        match outcome {
            Ok(()) => {}
            Err(Failure::Interrupted) => {
                runner.link.cancel().await;
                note("Cancelled");
            }
            Err(failure) => failure.report(),
        }
    }
}

/// Carries out a shell command, or gives the SQL that does.
fn obey(runner: &mut Runner, name: &str, argument: &str) -> Result<Option<Script>> {
    let misused = || Failure::Other(format!("`.{name} {argument}` is not understood; see .help"));
    match (name, argument) {
        ("tables", "") => return Ok(Some(Script::typed("SHOW TABLES".to_owned()))),
        ("schema", table) if !table.is_empty() => {
            return Ok(Some(Script::typed(format!("DESCRIBE {table}"))));
        }
        ("read", file) if !file.is_empty() => return Script::read(file.as_ref()).map(Some),
        ("format", _) => {
            runner.style.format = Format::from_str(argument, true).map_err(|_| misused())?
        }
        ("rows", _) => runner.style.rows_max = argument.parse().map_err(|_| misused())?,
        ("timing", "on" | "off") => runner.is_timed = argument == "on",
        ("help" | "?", _) => note(HELP),
        _ => return Err(misused()),
    }
    Ok(None)
}
