//! A session on a server. It speaks Flight SQL, which a server answers on its HTTP port too.
//!
//! When the connection breaks, it opens another session, on any of its servers, with the same settings.

mod line;
mod login;
mod reading;

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow_flight::sql::{Any, CommandStatementQuery, ProstMessageExt};
use fulmar_database::{Command, Error, ErrorKind, Prepared};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use self::line::{Fault, Line, Reply};
pub(super) use self::login::Login;
use self::login::Server;
use self::reading::Reading;
use super::terminal::note;
use super::{Failure, Result};
use crate::flight::Answer;

/// For connecting and logging in.
const PATIENCE: Duration = Duration::from_secs(15);

/// The waits between attempts double from the one to the other.
const WAIT_MIN: Duration = Duration::from_millis(50);
const WAIT_MAX: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct Remote(Arc<Inner>);

struct Inner {
    servers: Vec<Server>,
    retry_for: Duration,
    state: Mutex<State>,
}

struct State {
    line: Line,
    /// Which server that is with.
    server: usize,
    /// The last `SET` or `RESET` of each setting, after its name. An earlier one may no longer work,
    /// such as that of a version which has expired.
    settings: Vec<(String, String)>,
    is_in_transaction: bool,
}

/// A time in which a statement has got no further.
struct Outage {
    ends: Instant,
    wait: Duration,
}

impl Remote {
    /// Uses the first of the servers that answers.
    pub async fn connect(urls: &[String], login: &Login) -> Result<Self> {
        let (servers, mut failures) = (login.servers(urls)?, Vec::new());
        for (at, server) in servers.iter().enumerate() {
            match within(PATIENCE, Line::open(server)).await {
                Ok(line) => {
                    let state =
                        State { line, server: at, settings: Vec::new(), is_in_transaction: false };
                    let (retry_for, state) = (login.retry_for, Mutex::new(state));
                    return Ok(Self(Arc::new(Inner { servers, retry_for, state })));
                }
                Err(error) if error.kind() == ErrorKind::Unauthenticated => {
                    return Err(error.into());
                }
                Err(error) => failures.push(format!("{}: {error}", server.endpoint.uri())),
            }
        }
        Err(Failure::Other(format!(
            "cannot connect to {}. Give the HTTP or Flight URL that `fulmar serve` printed, and \
             --tls-ca if its certificate is privately signed",
            failures.join(", nor to ")
        )))
    }

    fn line(&self) -> Line {
        self.0.state.lock().line.clone()
    }

    fn is_in_transaction(&self) -> bool {
        self.0.state.lock().is_in_transaction
    }

    /// Dropping the future or the rows cancels the statement.
    pub async fn sql(&self, text: &str) -> Result<Answer, Error> {
        // If it cannot be read, the server says why.
        let prepared = Prepared::new(text).ok();
        let command = prepared.as_ref().map_or(Command::Unknown, Prepared::command);
        if matches!(command, Command::Select | Command::Show | Command::Explain) {
            let ordered_rows_max = prepared.and_then(|it| it.ordered_rows_max());
            return Reading::start(self.clone(), statement(text), ordered_rows_max).await;
        }
        let has = |wanted: &str| {
            let mut words = text.split(|it: char| !it.is_alphanumeric() && it != '_');
            words.any(|word| word.eq_ignore_ascii_case(wanted))
        };
        let is_setting = matches!(command, Command::Set | Command::Reset);
        let abandons = command == Command::Rollback && !has("to");
        let is_local = is_setting || command == Command::Begin;
        let reply = self.change(&statement(text), is_local, abandons).await?;
        // The modes of one transaction end with it.
        let is_passing = ["transaction_isolation", "transaction_read_only"].into_iter().any(has)
            || has("transaction") && !has("characteristics");
        let mut state = self.0.state.lock();
        state.is_in_transaction = reply.is_in_transaction;
        if is_setting && !(is_passing && state.is_in_transaction) {
            let name = prepared.and_then(|it| it.setting()).unwrap_or_else(|| text.to_owned());
            state.settings.retain(|(earlier, _)| *earlier != name);
            state.settings.push((name, text.to_owned()));
        }
        let batches = reply.batches.map_ok(|(batch, _)| batch).map_err(Fault::into_error);
        Ok(Answer::of(reply.outcome, reply.schema, batches.boxed()))
    }

    /// For a command that only reads.
    pub async fn ask(&self, command: &impl ProstMessageExt) -> Result<Answer, Error> {
        Reading::start(self.clone(), command.as_any(), None).await
    }

    /// Sends a statement again only if it has had no effect, or if it `is_local` to the session, or
    /// `abandons` a transaction that is lost in any case.
    async fn change(
        &self,
        statement: &Any,
        is_local: bool,
        abandons: bool,
    ) -> Result<Reply, Error> {
        let mut outage = None;
        loop {
            let cause = match self.line().ask(statement, None).await {
                Ok(reply) => return Ok(reply),
                Err(Fault::Answered(error)) => return Err(error),
                Err(Fault::Broken(cause)) if !is_local && !abandons => {
                    let message = format!(
                        "the connection broke, so the statement may or may not have taken effect; \
                         look before repeating it. {cause}"
                    );
                    return Err(Error::new(ErrorKind::InDoubt, message));
                }
                Err(fault) => fault.into_error(),
            };
            self.0.state.lock().is_in_transaction &= !abandons;
            self.recover(&mut outage, cause).await?;
        }
    }

    /// Replaces the session, after a call has failed with `cause`.
    async fn recover(&self, outage: &mut Option<Outage>, mut cause: Error) -> Result<(), Error> {
        let Inner { servers, retry_for, state } = &*self.0;
        if self.is_in_transaction() {
            let message = format!(
                "the connection broke within a transaction; ROLLBACK, and run it again. {cause}"
            );
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        let outage = outage.get_or_insert_with(|| {
            if !retry_for.is_zero() {
                note(&format!("lost the server, and trying again: {cause}"));
            }
            let now = Instant::now();
            let ends = now.checked_add(*retry_for).unwrap_or(now + Duration::from_secs(1 << 30));
            Outage { ends, wait: WAIT_MIN }
        });
        let last = state.lock().server;
        let settings = state.lock().settings.clone();
        while Instant::now() < outage.ends {
            // At random, so that the clients of a server do not all come back at once.
            let wait = outage.wait.mul_f64(rand::random_range(0.5..1.0));
            sleep_until(outage.ends.min(Instant::now() + wait)).await;
            outage.wait = WAIT_MAX.min(outage.wait * 2);
            for server in (1..=servers.len()).map(|step| (last + step) % servers.len()) {
                let left = outage.ends.saturating_duration_since(Instant::now());
                let patience = (left / servers.len() as u32).clamp(WAIT_MAX, PATIENCE);
                let line = match within(patience, Line::open(&servers[server])).await {
                    Ok(line) => line,
                    Err(error) if error.kind() == ErrorKind::Unauthenticated => return Err(error),
                    Err(error) => {
                        cause = error;
                        continue;
                    }
                };
                match restore(&line, &settings).await {
                    Ok(()) => {
                        let mut state = state.lock();
                        (state.line, state.server) = (line, server);
                        return Ok(());
                    }
                    Err(Fault::Answered(error)) => return Err(error.within("an earlier SET")),
                    Err(fault) => cause = fault.into_error(),
                }
            }
        }
        let (tried, time) = (servers.iter().map(|it| it.endpoint.uri()).join(" or "), *retry_for);
        let time = humantime::format_duration(time);
        let message =
            format!("lost the server, and cannot go on with {tried} within {time}: {cause}");
        Err(Error::new(ErrorKind::Unavailable, message))
    }

    /// Adds `first`, and then the batches that have its schema, to a table. Gives the number of their
    /// rows, and the next batch.
    pub async fn upload(
        &self,
        table: &str,
        first: RecordBatch,
        rest: &mut BoxStream<'static, Result<RecordBatch, Error>>,
    ) -> Result<(u64, Option<RecordBatch>), Error> {
        self.line().upload(table, first, rest).await
    }

    /// Reaches even a statement whose ticket was still on its way when its future was dropped.
    pub async fn cancel(&self) {
        self.line().tell("CancelStatements").await;
    }

    pub async fn close(&self) {
        self.line().tell("CloseSession").await;
    }
}

fn statement(text: &str) -> Any {
    CommandStatementQuery { query: text.to_owned(), transaction_id: None }.as_any()
}

async fn restore(line: &Line, settings: &[(String, String)]) -> Result<(), Fault> {
    for (_, setting) in settings {
        line.ask(&statement(setting), None).await?;
    }
    Ok(())
}

async fn within<T>(
    time: Duration,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    timeout(time, work).await.unwrap_or_else(|_| Err(Error::invalid("no answer")))
}
