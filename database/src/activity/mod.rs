//! What the database is doing: its sessions, and their running and recent statements.

mod statistics;
mod supervisor;
mod ticket;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

pub use self::statistics::{Metric, MetricKind, Statistics};
use self::ticket::{End, TEXT_BYTES_MAX};
pub(crate) use self::ticket::{Ending, Ticket};
use crate::planning::Planner;
use crate::transaction::Attempt;
use crate::{Cause, Client, Error, ErrorKind, Result, User};

/// How many ended statements are kept, of the quick ones and again of the rest.
const RECENT_MAX: usize = 500;

/// How often draining looks for running statements.
const DRAIN_INTERVAL: Duration = Duration::from_millis(10);

/// How long draining waits for the statements that it has cancelled.
const STOPPING_TIME: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct Activity {
    /// A statement that takes this long is logged.
    slow: Duration,
    process_bytes_max: u64,
    pub started_at: SystemTime,
    last_session: AtomicU64,
    last_statement: AtomicU64,
    pub rows_written: AtomicU64,
    is_draining: AtomicBool,
    sessions: Mutex<BTreeMap<u64, Arc<Caller>>>,
    statements: Mutex<Statements>,
}

#[derive(Debug, Default)]
struct Statements {
    running: BTreeMap<u64, Arc<Ticket>>,
    /// Kept apart, or a busy server's small queries would push the others out at once.
    quick: VecDeque<Arc<Ticket>>,
    notable: VecDeque<Arc<Ticket>>,
    /// By [`Ending`].
    ended: [u64; Ending::ALL.len()],
}

/// Whose a session is.
#[derive(Debug)]
pub(crate) struct Caller {
    pub session: u64,
    /// `None` for the program that opened the database.
    pub client: Option<Client>,
    pub started_at: SystemTime,
}

impl Caller {
    /// Whether the planner's user may see and stop what this caller does.
    pub fn answers_to(&self, planner: &Planner) -> bool {
        let user = self.client.as_ref().map(|client| client.user.id());
        planner.is_superuser() || planner.user().map(User::id) == user
    }

    pub fn user_name(&self) -> Option<&str> {
        self.client.as_ref().map(|client| client.user.name())
    }

    pub fn protocol(&self) -> &'static str {
        self.client.as_ref().map_or("embedded", |client| client.protocol)
    }

    pub fn address(&self) -> Option<String> {
        Some(self.client.as_ref()?.address?.to_string())
    }
}

impl Activity {
    pub fn new(slow: Duration, process_bytes_max: u64) -> Arc<Self> {
        Arc::new(Self {
            slow,
            process_bytes_max,
            started_at: SystemTime::now(),
            last_session: 0.into(),
            last_statement: 0.into(),
            rows_written: 0.into(),
            is_draining: false.into(),
            sessions: Mutex::default(),
            statements: Mutex::default(),
        })
    }

    pub fn open_session(&self, client: Option<Client>) -> Arc<Caller> {
        let session = self.last_session.fetch_add(1, Relaxed) + 1;
        let caller = Arc::new(Caller { session, client, started_at: SystemTime::now() });
        self.sessions.lock().insert(session, caller.clone());
        caller
    }

    pub fn close_session(&self, caller: &Caller) {
        self.sessions.lock().remove(&caller.session);
    }

    pub fn sessions(&self) -> Vec<Arc<Caller>> {
        self.sessions.lock().values().cloned().collect()
    }

    pub fn begin(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        text: &Arc<str>,
        timeout: Option<Duration>,
    ) -> Running {
        let id = self.last_statement.fetch_add(1, Relaxed) + 1;
        let ticket =
            Arc::new(Ticket::new(id, caller.clone(), text, timeout, self.process_bytes_max));
        self.statements.lock().running.insert(id, ticket.clone());
        Running { activity: self.clone(), ticket, attempt: Attempt(None) }
    }

    /// Records how a statement ended. Only the first call counts.
    pub fn finish(&self, ticket: &Ticket, error: Option<&Error>) {
        let (took, ending) = (ticket.duration(), Ending::of(error));
        let abridged = |error: &Error| error.abridged(TEXT_BYTES_MAX);
        if ticket.end.set(End { took, error: error.map(abridged) }).is_err() {
            return;
        }
        let is_slow = took >= self.slow;
        let is_notable = ending != Ending::Refused
            && (is_slow || error.is_some() || ticket.is_long.load(Relaxed));
        let forgotten = {
            let Statements { running, quick, notable, ended } = &mut *self.statements.lock();
            ended[ending as usize] += 1;
            let recent = if is_notable { notable } else { quick };
            recent.extend(running.remove(&ticket.id));
            (recent.len() > RECENT_MAX).then(|| recent.pop_front())
        };
        drop(forgotten);
        if is_slow || error.is_some() {
            log(ticket, ending, is_slow);
        }
    }

    pub fn running(&self) -> Vec<Arc<Ticket>> {
        self.statements.lock().running.values().cloned().collect()
    }

    /// Those that are running and those that ended lately, oldest first.
    pub fn statements(&self) -> Vec<Arc<Ticket>> {
        let mut all: Vec<_> = {
            let Statements { running, quick, notable, .. } = &*self.statements.lock();
            running.values().chain(quick).chain(notable).cloned().collect()
        };
        all.sort_unstable_by_key(|ticket| ticket.id);
        all
    }

    /// Fails once draining has begun.
    pub fn check_open(&self) -> Result<()> {
        if !self.is_draining() {
            return Ok(());
        }
        let error = Error::new(ErrorKind::Unavailable, "the server is shutting down; try again");
        Err(error.because(Cause::ShuttingDown).retry_in(Duration::from_secs(1)))
    }

    pub fn is_draining(&self) -> bool {
        self.is_draining.load(Relaxed)
    }

    pub async fn drain(&self, grace: Duration) {
        self.is_draining.store(true, Relaxed);
        let idle = || async {
            while !self.statements.lock().running.is_empty() {
                tokio::time::sleep(DRAIN_INTERVAL).await;
            }
        };
        if tokio::time::timeout(grace, idle()).await.is_err() {
            let message = "the statement was cancelled because the server is shutting down";
            let reason = Error::new(ErrorKind::Cancelled, message).because(Cause::ShuttingDown);
            self.running().iter().for_each(|ticket| ticket.stop(reason.clone()));
            // One whose rows nobody reads may never notice.
            tokio::time::timeout(STOPPING_TIME, idle()).await.ok();
        }
    }
}

fn log(ticket: &Ticket, ending: Ending, is_slow: bool) {
    macro_rules! event {
        ($level:ident, $message:literal) => {
            tracing::$level!(
                target: "fulmar::query",
                id = ticket.id,
                session = ticket.caller.session,
                user = ticket.caller.user_name(),
                protocol = ticket.caller.protocol(),
                client = ticket.caller.address(),
                state = ending.name(),
                priority = ticket.priority(),
                duration_ms = ticket.duration().as_secs_f64() * 1e3,
                rows = ticket.rows.load(Relaxed),
                error = ticket.error_text(),
                query = &*ticket.text(),
                $message
            )
        };
    }
    match ending {
        // The program that embeds the database has the error, and may not want it twice.
        _ if ticket.caller.client.is_none() => event!(debug, "statement ended"),
        Ending::Failed | Ending::TimedOut => event!(warn, "statement failed"),
        _ if is_slow => event!(info, "slow statement"),
        // An overloaded server has no time to log each refusal.
        _ => event!(debug, "statement ended"),
    }
}

/// A statement that is listed as running. If it is dropped unfinished, it was cancelled.
#[derive(Debug)]
pub(crate) struct Running {
    activity: Arc<Activity>,
    ticket: Arc<Ticket>,
    pub attempt: Attempt,
}

impl Running {
    pub fn count(&self, rows: u64) {
        self.ticket.rows.fetch_add(rows, Relaxed);
    }

    pub fn finish(&self, error: Option<&Error>) {
        self.activity.finish(&self.ticket, error);
    }

    /// Takes it off the list, and neither counts nor keeps it.
    pub fn forget(&self) {
        let _ = self.ticket.end.set(End { took: Duration::ZERO, error: None });
        self.activity.statements.lock().running.remove(&self.ticket.id);
    }
}

impl Deref for Running {
    type Target = Arc<Ticket>;

    fn deref(&self) -> &Arc<Ticket> {
        &self.ticket
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.ticket.end.get().is_none() {
            let reason = Error::new(ErrorKind::Cancelled, "the client stopped waiting for it");
            self.ticket.stop(reason.clone());
            self.finish(Some(&reason));
        }
    }
}

/// Cancels what one session is running, from any thread.
#[derive(Clone, Debug)]
pub struct Canceller {
    pub(crate) activity: Arc<Activity>,
    pub(crate) session: u64,
}

impl Canceller {
    /// Statements that start later are not affected, nor is a write that has begun to commit.
    pub fn cancel(&self) {
        let running = self.activity.running().into_iter();
        for ticket in running.filter(|ticket| ticket.caller.session == self.session) {
            ticket.stop(Error::new(ErrorKind::Cancelled, "the statement was cancelled on request"));
        }
    }
}
