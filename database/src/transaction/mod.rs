//! Transactions of several statements.
//!
//! The first statement takes a snapshot. Writes are laid over it, where only this session sees them,
//! and `COMMIT` makes them one record in the log. Nothing is locked: a transaction that has been
//! overtaken fails at its commit, and can be run again.

mod open;

use std::sync::Arc;

use parking_lot::Mutex;

use crate::database::Shared;
use crate::syntax::{Control, Isolation, Modes};
use crate::{Cause, Error, ErrorKind, Result, User};
pub(crate) use open::Open;

/// Whether a session is within a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransactionStatus {
    /// Each statement is a transaction of its own.
    Idle,
    Open,
    /// A statement has failed, and only a rollback is accepted.
    Failed,
}

/// One session's transactions, one after another. Dropping this rolls back the open one.
#[derive(Debug, Default)]
pub(crate) struct Transactions(Mutex<State>);

#[derive(Clone, Debug, Default)]
pub(crate) struct State {
    pub open: Option<Arc<Open>>,
    pub defaults: Modes,
}

impl State {
    pub fn modes(&self) -> Modes {
        self.open.as_ref().map_or(self.defaults, |open| open.modes())
    }

    /// One of the settings by which PostgreSQL's clients ask about transactions.
    pub fn setting(&self, name: &str) -> &'static str {
        let modes = if name.starts_with("default_") { self.defaults } else { self.modes() };
        match (name.ends_with("isolation"), modes.isolation, modes.is_read_only) {
            (true, Some(Isolation::ReadCommitted), _) => "read committed",
            (true, Some(Isolation::Serializable), _) => "serializable",
            (true, ..) => "repeatable read",
            (false, _, Some(true)) => "on",
            (false, ..) => "off",
        }
    }
}

impl Transactions {
    pub fn state(&self) -> State {
        self.0.lock().clone()
    }

    pub fn open(&self) -> Option<Arc<Open>> {
        self.0.lock().open.clone()
    }

    pub fn reset_defaults(&self) {
        self.0.lock().defaults = Modes::default();
    }

    pub async fn control(
        &self,
        database: &Shared,
        user: Option<&User>,
        control: Control,
    ) -> Result<()> {
        match control {
            Control::Begin(modes) => {
                let State { open, defaults } = &mut *self.0.lock();
                let begin = || Arc::new(Open::new(*defaults, &database.tables.store));
                // As in PostgreSQL, a second BEGIN starts nothing.
                open.get_or_insert_with(begin).set_modes(modes)
            }
            Control::Commit => match self.take() {
                Some(open) => open.commit(database, user).await,
                None => Ok(()),
            },
            Control::Rollback => {
                if let Some(open) = self.take() {
                    open.end().await;
                }
                Ok(())
            }
            Control::Savepoint(name) => self.within("SAVEPOINT")?.save(database, name).await,
            Control::Release(name) => self.within("RELEASE")?.release(&name),
            Control::RollbackTo(name) => self.within("ROLLBACK TO")?.roll_back_to(&name).await,
            Control::Set(_) | Control::SetDefaults(_) => self.set(control),
        }
    }

    /// Obeys the controls that only set modes, which never wait.
    pub fn set(&self, control: Control) -> Result<()> {
        match control {
            Control::Set(modes) => self.within("SET TRANSACTION")?.set_modes(modes),
            Control::SetDefaults(modes) => {
                let defaults = &mut self.0.lock().defaults;
                *defaults = modes.or(*defaults);
                Ok(())
            }
            _ => unreachable!("it sets no modes"),
        }
    }

    fn take(&self) -> Option<Arc<Open>> {
        self.0.lock().open.take()
    }

    fn within(&self, statement: &str) -> Result<Arc<Open>> {
        self.open().ok_or_else(|| {
            Error::invalid(format!("{statement} needs a transaction; run BEGIN first"))
                .because(Cause::NoTransaction)
        })
    }
}

/// Fails a statement's transaction when dropped. Success empties it first, so a statement that is
/// cancelled or panics counts as failed.
#[derive(Debug)]
pub(crate) struct Attempt(pub Option<Arc<Open>>);

impl Drop for Attempt {
    fn drop(&mut self) {
        self.0.iter().for_each(|open| open.fail());
    }
}

/// Says that the transaction lost a race, and can be run again.
pub(crate) fn conflict(cause: impl std::fmt::Display) -> Error {
    let message = format!("the transaction conflicts with another, so run it again: {cause}");
    Error::new(ErrorKind::Unavailable, message).because(Cause::Conflict)
}
