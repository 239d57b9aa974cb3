//! One run of one statement: what is known of it, and the way to stop it.

use std::borrow::Cow;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::{Duration, Instant, SystemTime};

use futures::future::{BoxFuture, Either, select};
use futures::{FutureExt, Stream, StreamExt, stream};
use tokio::sync::SetOnce;

use super::Caller;
use crate::access::redact_message;
use crate::{Cause, Error, ErrorKind, Result, redact};

/// Of a statement's text, this much is kept and shown.
pub(super) const TEXT_BYTES_MAX: usize = 4096;

#[derive(Debug)]
pub(crate) struct Ticket {
    pub id: u64,
    pub caller: Arc<Caller>,
    text: Arc<str>,
    /// Known if the text was long, and so has been redacted already.
    had_secret: Option<bool>,
    started: Instant,
    pub started_at: SystemTime,
    timeout: Option<Duration>,
    /// It stops sooner than take the process's memory past this.
    pub(super) process_bytes_max: u64,
    pub is_queued: AtomicBool,
    /// Whether it needed a turn in a queue.
    pub is_long: AtomicBool,
    pub is_low: AtomicBool,
    /// The longest that one of its scans has waited for a shared pass.
    pub ride_micros: AtomicU64,
    /// Returned, or written.
    pub rows: AtomicU64,
    stop: SetOnce<Error>,
    needs_no_turn: SetOnce<()>,
    pub(super) end: OnceLock<End>,
}

#[derive(Debug)]
pub(super) struct End {
    pub took: Duration,
    pub error: Option<Error>,
}

/// How a statement ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Finished,
    Failed,
    Cancelled,
    TimedOut,
    Refused,
}

impl Ending {
    pub const ALL: [Self; 5] =
        [Self::Finished, Self::Failed, Self::Cancelled, Self::TimedOut, Self::Refused];

    pub fn of(error: Option<&Error>) -> Self {
        match error.map(|error| (error.kind(), error.cause())) {
            None => Self::Finished,
            Some((_, Cause::TimedOut)) => Self::TimedOut,
            Some((ErrorKind::Cancelled, _)) => Self::Cancelled,
            Some((_, Cause::RateLimited | Cause::Overloaded | Cause::ShuttingDown)) => {
                Self::Refused
            }
            Some(_) => Self::Failed,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Finished => "finished",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::TimedOut => "timed_out",
            Self::Refused => "refused",
        }
    }
}

impl Ticket {
    pub(super) fn new(
        id: u64,
        caller: Arc<Caller>,
        text: &Arc<str>,
        timeout: Option<Duration>,
        process_bytes_max: u64,
    ) -> Self {
        // Short texts are redacted only if they are shown. Part of a text cannot be.
        let (text, had_secret) = match text.len() > TEXT_BYTES_MAX {
            false => (text.clone(), None),
            true => {
                let safe = redact(text);
                let start = &safe[..safe.floor_char_boundary(TEXT_BYTES_MAX)];
                (format!("{start}…").into(), Some(*safe != **text))
            }
        };
        Self {
            id,
            caller,
            text,
            had_secret,
            started: Instant::now(),
            started_at: SystemTime::now(),
            timeout,
            process_bytes_max,
            is_queued: false.into(),
            is_long: false.into(),
            is_low: false.into(),
            ride_micros: 0.into(),
            rows: 0.into(),
            stop: SetOnce::new(),
            needs_no_turn: SetOnce::new(),
            end: OnceLock::new(),
        }
    }

    /// Without passwords and keys.
    pub fn text(&self) -> Cow<'_, str> {
        if self.had_secret.is_some() { Cow::Borrowed(&self.text) } else { redact(&self.text) }
    }

    /// A message may quote the statement, so that of one with a secret is left out.
    pub fn error_text(&self) -> Option<String> {
        let error = self.end.get()?.error.as_ref()?;
        if self.had_secret.unwrap_or_else(|| *self.text() != *self.text) {
            return Some("withheld, because the statement holds a secret".to_owned());
        }
        Some(redact_message(&error.to_string()).into_owned())
    }

    pub fn state(&self) -> &'static str {
        match self.end.get() {
            Some(end) => Ending::of(end.error.as_ref()).name(),
            None if self.is_queued.load(Relaxed) => "queued",
            None => "running",
        }
    }

    pub fn priority(&self) -> &'static str {
        if self.is_low.load(Relaxed) { "low" } else { "high" }
    }

    pub fn duration(&self) -> Duration {
        self.end.get().map_or_else(|| self.started.elapsed(), |end| end.took)
    }

    pub fn time_left(&self) -> Option<Duration> {
        self.timeout.map(|timeout| timeout.saturating_sub(self.started.elapsed()))
    }

    /// Lets another statement have its turn in a lane, if it has one. It runs on without.
    pub fn give_up_turn(&self) {
        self.needs_no_turn.set(()).ok();
    }

    pub async fn until_turn_is_given_up(&self) {
        self.needs_no_turn.wait().await;
    }

    /// Makes the statement fail with `reason`, unless it has begun to commit.
    pub fn stop(&self, reason: Error) {
        // The first reason stands.
        let _ = self.stop.set(reason);
    }

    /// Fails if the statement is to stop.
    pub fn check(&self) -> Result<()> {
        if let Some(timeout) = self.timeout.filter(|&timeout| self.started.elapsed() >= timeout) {
            self.stop(timed_out(timeout));
        }
        self.stop.get().cloned().map_or(Ok(()), Err)
    }

    /// Waits until the statement is to stop.
    pub async fn stopped(&self) -> Error {
        if let Some((timeout, left)) = self.timeout.zip(self.time_left())
            && tokio::time::timeout(left, self.stop.wait()).await.is_err()
        {
            self.stop(timed_out(timeout));
        }
        self.stop.wait().await.clone()
    }

    /// Drops `work` if the statement is to stop. No timer is set unless `work` waits.
    pub async fn unless_stopped<T>(
        self: &Arc<Self>,
        mut work: Pin<&mut impl Future<Output = Result<T>>>,
    ) -> Result<T> {
        let work = poll_fn(|context| self.within(|| work.as_mut().poll(context)));
        match select(work, pin!(self.stopped())).await {
            Either::Left((outcome, _)) => outcome,
            Either::Right((reason, _)) => Err(reason),
        }
    }

    /// Shows as queued until there is `progress`, unless the statement is to stop.
    pub async fn queue_for<T>(self: &Arc<Self>, progress: impl Future<Output = T>) -> Result<T> {
        self.is_queued.store(true, Relaxed);
        let outcome = self.unless_stopped(pin!(progress.map(Ok))).await;
        self.is_queued.store(false, Relaxed);
        outcome
    }

    /// The same items, until the statement is to stop or they panic. Then `items` is dropped, and
    /// the last item is the error.
    pub fn watch<T, E: From<Error>, S: Stream<Item = Result<T, E>> + Unpin>(
        self: &Arc<Self>,
        items: S,
    ) -> impl Stream<Item = Result<T, E>> + Unpin + use<T, E, S> {
        let (ticket, mut items) = (self.clone(), Some(items));
        let mut stopped: Option<BoxFuture<'static, Error>> = None;
        stream::poll_fn(move |context| {
            let Some(source) = &mut items else { return Poll::Ready(None) };
            let poll = ticket.check().and_then(|()| {
                let poll = || ticket.within(|| source.poll_next_unpin(context));
                let poll = catch_unwind(AssertUnwindSafe(poll));
                poll.map_err(|panic| Error::panicked(panic.as_ref()))
            });
            let error = match poll {
                Ok(Poll::Ready(item)) => return Poll::Ready(item),
                Ok(Poll::Pending) => {
                    let stopped = stopped.get_or_insert_with(|| {
                        let ticket = ticket.clone();
                        async move { ticket.stopped().await }.boxed()
                    });
                    std::task::ready!(stopped.poll_unpin(context))
                }
                Err(error) => error,
            };
            items = None;
            Poll::Ready(Some(Err(error.into())))
        })
    }
}

fn timed_out(timeout: Duration) -> Error {
    let message = format!(
        "the statement was cancelled at its time-out of {}; ask for less, or raise \
         `fulmar.statement_timeout`",
        humantime::format_duration(timeout)
    );
    Error::new(ErrorKind::Cancelled, message).because(Cause::TimedOut)
}
