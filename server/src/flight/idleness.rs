//! Rolls back the transactions that their clients have left idle.
//!
//! Such a session cannot be closed as a Postgres connection is: a client that sends its password with
//! each call would get a new one, where its next statements would commit one by one. So it is left
//! in a transaction that holds nothing, and that accepts only a rollback.

use std::time::{Duration, Instant};

use fulmar_database::{Cause, Error, ErrorKind, Result, Session, TransactionStatus};
use tokio::sync::Mutex;

/// The lock keeps calls out while the transaction is replaced.
pub(super) struct Idleness(Mutex<State>);

struct State {
    since: Instant,
    /// The time-out at which the transaction was given up, until a call has been told.
    untold: Option<Duration>,
    /// Whether no call has come since then.
    is_given_up: bool,
}

impl Idleness {
    pub fn new() -> Self {
        Self(Mutex::new(State { since: Instant::now(), untold: None, is_given_up: false }))
    }

    /// For the start of every call.
    pub async fn interrupt(&self) {
        let mut state = self.0.lock().await;
        (state.since, state.is_given_up) = (Instant::now(), false);
    }

    /// Says, once, why the session's transaction has failed.
    pub fn check(&self, session: &Session) -> Result<()> {
        let untold = self.0.try_lock().ok().and_then(|mut state| state.untold.take());
        let has_failed = |_: &Duration| session.transaction_status() == TransactionStatus::Failed;
        let Some(limit) = untold.filter(has_failed) else { return Ok(()) };
        let message = format!(
            "the transaction was undone, as it had been idle for {limit:?}; roll back and begin \
             again, or raise `fulmar.idle_timeout`"
        );
        Err(Error::new(ErrorKind::Cancelled, message).because(Cause::TimedOut))
    }

    pub async fn expire(&self, session: &Session) -> Result<()> {
        let mut state = self.0.lock().await;
        if session.transaction_status() == TransactionStatus::Idle || session.is_running() {
            state.since = Instant::now();
        } else if let Some(limit) = session.idle_timeout()
            && !state.is_given_up
            && state.since.elapsed() >= limit
        {
            (state.untold, state.is_given_up) = (Some(limit), true);
            session.abandon_transaction().await?;
        }
        Ok(())
    }
}
