//! Runs statements one after another, and prints their results as they come.

use std::io::{self, stdin};
use std::path::Path;
use std::time::Instant;

use fulmar_database::{Outcome, split_statements};
use futures::TryStreamExt;

use super::output::{Format, Stdout, Style};
use super::target::Link;
use super::terminal::{elapsed, note, row_count, with_spinner};
use super::{Failure, Result};
use crate::flight::Answer;

pub(super) struct Script {
    /// Where it was read from, for messages.
    name: Option<String>,
    text: String,
}

impl Script {
    pub fn typed(text: String) -> Self {
        Self { name: None, text }
    }

    /// From a file, or from standard input for `-`.
    pub fn read(path: &Path) -> Result<Self> {
        let (name, text) = match path.to_str() {
            Some("-") => ("standard input".to_owned(), io::read_to_string(stdin())),
            _ => (path.display().to_string(), std::fs::read_to_string(path)),
        };
        let text = text.map_err(Failure::io(format!("read {name}")))?;
        Ok(Self { name: Some(name), text: text.trim_start_matches('\u{feff}').to_owned() })
    }

    /// Adds the line of `statement`, a slice of the text, unless it is plain which one failed.
    fn locate(&self, statement: &str, cause: Failure) -> Failure {
        let offset = statement.as_ptr().addr().saturating_sub(self.text.as_ptr().addr());
        let line = self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
        match &self.name {
            Some(name) => {
                Failure::At { place: format!("{name}, line {line}"), cause: cause.into() }
            }
            None => cause,
        }
    }
}

pub(super) struct Runner<'a> {
    pub link: &'a Link,
    stdout: Stdout,
    pub style: Style,
    pub is_timed: bool,
}

impl<'a> Runner<'a> {
    pub fn new(link: &'a Link, style: Style, is_timed: bool) -> Self {
        Self { link, stdout: Stdout::default(), style, is_timed }
    }

    /// Stops at the first statement that fails.
    pub async fn run(&mut self, script: &Script) -> Result<()> {
        for statement in split_statements(&script.text)? {
            self.run_one(statement).await.map_err(|cause| script.locate(statement, cause))?;
        }
        Ok(())
    }

    async fn run_one(&mut self, statement: &str) -> Result<()> {
        let started = Instant::now();
        let rows = with_spinner(started, self.link.sql(statement)).await?;
        let summary = match rows.outcome {
            Outcome::Rows => row_count(self.print(rows, started).await?),
            Outcome::Count(count) => row_count(count),
            Outcome::Done => "Done".to_owned(),
        };
        if self.is_timed {
            note(&format!("{summary} in {}", elapsed(started.elapsed())));
        }
        Ok(())
    }

    /// Returns the number of rows. When nobody reads them any more, the query is cancelled.
    async fn print(&mut self, mut rows: Answer, started: Instant) -> Result<u64> {
        let mut printer = self.style.printer(&rows.schema);
        let (mut text, mut count) = (String::new(), 0);
        while !self.stdout.is_closed()
            && let Some(batch) = with_spinner(started, rows.batches.try_next()).await?
        {
            count += batch.num_rows() as u64;
            printer.batch(&batch, &mut text)?;
            self.stdout.write(&std::mem::take(&mut text))?;
            // A query that is always ready would otherwise never notice Ctrl-C.
            tokio::task::yield_now().await;
        }
        printer.finish(&mut text)?;
        self.stdout.write(&text)?;
        if self.style.format == Format::Table && (1..count).contains(&self.style.rows_max) {
            let shown = row_count(self.style.rows_max);
            note(&format!("The first {shown} are shown; --max-rows 0 or `.rows 0` shows all."));
        }
        Ok(count)
    }
}
