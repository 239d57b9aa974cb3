//! What every command shares on a terminal: safe text, figures, Ctrl-C and a spinner.

use std::borrow::Cow;
use std::io::{IsTerminal, Write, stderr};
use std::pin::pin;
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use tokio::signal::ctrl_c;
use tokio::sync::oneshot;

use super::failure::{Failure, INTERRUPTED_STATUS, Result};

/// A shorter wait needs no explanation.
const SPINNER_DELAY: Duration = Duration::from_millis(300);
pub(super) const REDRAW_INTERVAL: Duration = Duration::from_millis(100);

/// Spells out the characters that a terminal would obey, as JSON would: `\u001b`.
/// Line feeds and tabs stay.
pub(super) fn harmless(text: &str) -> Cow<'_, str> {
    let is_obeyed = |character: char| match character {
        '\n' | '\t' => false,
        // These reorder the text around them.
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => true,
        _ => character.is_control(),
    };
    if !text.contains(is_obeyed) {
        return Cow::Borrowed(text);
    }
    let mut spelled = String::new();
    for character in text.chars() {
        match is_obeyed(character) {
            true => spelled.push_str(&format!("\\u{:04x}", u32::from(character))),
            false => spelled.push(character),
        }
    }
    Cow::Owned(spelled)
}

/// Writes a line to standard error. If that is closed, there is nobody left to tell.
pub(super) fn note(text: &str) {
    let _ = writeln!(stderr(), "{}", harmless(text));
}

pub(super) fn row_count(rows: u64) -> String {
    format!("{} {}", HumanCount(rows), if rows == 1 { "row" } else { "rows" })
}

pub(super) fn elapsed(duration: Duration) -> String {
    match duration.as_secs_f64() {
        seconds @ ..0.01 => format!("{:.2} ms", seconds * 1e3),
        seconds @ ..1.0 => format!("{:.0} ms", seconds * 1e3),
        seconds => format!("{seconds:.2} s"),
    }
}

/// Runs `work` until it ends or Ctrl-C cancels it. If it cannot be cancelled just then, a second
/// Ctrl-C ends the process.
pub(super) async fn until_interrupted<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let (interrupt, interrupted) = oneshot::channel();
    let listener = tokio::spawn(async {
        if ctrl_c().await.is_ok() && interrupt.send(()).is_ok() && ctrl_c().await.is_ok() {
            std::process::exit(INTERRUPTED_STATUS.into());
        }
    });
    let outcome = tokio::select! {
        outcome = work => outcome,
        Ok(()) = interrupted => Err(Failure::Interrupted),
    };
    listener.abort();
    outcome
}

/// Shows how long a statement has run, while `step` of it keeps a person waiting.
pub(super) async fn with_spinner<T>(started: Instant, step: impl Future<Output = T>) -> T {
    with_spinner_saying("{spinner} running for {elapsed}; Ctrl-C cancels", started, step).await
}

pub(super) async fn with_spinner_saying<T>(
    template: &str,
    started: Instant,
    step: impl Future<Output = T>,
) -> T {
    let mut step = pin!(step);
    if stderr().is_terminal()
        && let Ok(output) = tokio::time::timeout(SPINNER_DELAY, &mut step).await
    {
        return output;
    }
    let _spinner =
        stderr().is_terminal().then(|| progress_bar(template).with_elapsed(started.elapsed()));
    step.await
}

/// It draws itself on standard error, if that is a terminal, until it is dropped.
pub(super) fn progress_bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates are constants");
    let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(REDRAW_INTERVAL);
    bar
}
