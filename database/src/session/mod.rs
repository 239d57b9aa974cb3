//! A caller's settings, and the calls by which it reaches the database.

mod conduct;
mod describe;
mod frames;
mod guest;
mod ingest;
mod on_leader;
mod parameters;
mod run;
mod supervise;
mod tables;
mod transactions;
mod write;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use datafusion::common::config::ConfigEntry;
use fulmar_catalog::Version;
use fulmar_realtime::Errand;
use parking_lot::Mutex;

pub(crate) use self::conduct::Conduct;
pub use self::describe::Description;
pub(crate) use self::describe::Descriptions;
pub(crate) use self::guest::Terms;
pub use self::ingest::Ingest;
pub use self::supervise::Supervised;
pub use self::tables::TableInfo;
pub use self::write::{Destination, WriteMode};
use crate::activity::Caller;
use crate::database::Shared;
use crate::planning::Planner;
use crate::settings::{self, Context};
use crate::syntax::{TRANSACTION_SETTINGS, transaction_setting};
use crate::transaction::Transactions;
use crate::{Canceller, Command, Database, Result, TransactionStatus, User, Warrant};

/// Who is at the other end of a connection.
#[derive(Clone, Debug)]
pub struct Client {
    pub user: User,
    /// For `system.queries` and the log.
    pub protocol: &'static str,
    pub address: Option<SocketAddr>,
}

/// Runs statements, and holds what `SET` has set. It may be shared between threads.
#[derive(Debug)]
pub struct Session(
    pub(crate) Arc<State>,
    /// See [`Self::at_version`].
    Option<Version>,
    /// For one try of a statement that a cluster's leader runs as a whole.
    Option<Errand>,
);

/// A statement that runs on other threads shares this.
#[derive(Debug)]
pub(crate) struct State {
    pub database: Database,
    pub caller: Arc<Caller>,
    context: Mutex<Arc<Context>>,
    conduct: Mutex<Conduct>,
    allows_transfers: AtomicBool,
    transactions: Transactions,
}

impl Session {
    pub(crate) fn new(database: Database, client: Option<Client>) -> Self {
        let state = State {
            caller: database.0.activity.open_session(client),
            context: Mutex::new(database.0.context.clone()),
            conduct: Mutex::new(database.0.conduct),
            allows_transfers: false.into(),
            transactions: Transactions::default(),
            database,
        };
        Self(Arc::new(state), None, None)
    }

    /// Another handle on this session, whose statements read this version and cannot write. They
    /// fail with [`Cause::VersionExpired`](crate::Cause::VersionExpired) once it is no longer kept.
    #[must_use]
    pub fn at_version(&self, version: u64) -> Self {
        Self(self.0.clone(), Some(Version(version)), None)
    }

    /// Another handle, for work on another thread.
    pub(crate) fn share(&self) -> Self {
        Self(self.0.clone(), self.1, self.2)
    }

    /// As in `system.sessions`.
    pub fn id(&self) -> u64 {
        self.0.caller.session
    }

    pub fn canceller(&self) -> Canceller {
        Canceller { activity: self.shared().activity.clone(), session: self.id() }
    }

    /// Promises to carry out each [`Transfer`](crate::Transfer). Until then, `COPY … FROM STDIN`
    /// and `TO STDOUT` are refused.
    pub fn allow_transfers(&self) {
        self.0.allows_transfers.store(true, Relaxed);
    }

    /// Says that the next statement was asked for at `time`. If the check of a login has read the
    /// log since then, a query need not do so again.
    pub fn note_request(&self, time: Instant) {
        self.0.conduct.lock().requested_at = Some(time);
    }

    /// As `SET name = value`. It is quick if any session has lately done the same.
    pub fn set(&self, name: &str, value: &str) -> Result<()> {
        self.change(name, Some(value))
    }

    /// As `RESET name`.
    pub fn reset(&self, name: &str) -> Result<()> {
        self.change(name, None)
    }

    /// Puts every setting back as it was at the start.
    pub fn reset_settings(&self) {
        *self.0.context.lock() = self.shared().context.clone();
        *self.0.conduct.lock() = self.shared().conduct;
        self.0.transactions.reset_defaults();
    }

    /// As `SHOW name`.
    pub fn setting(&self, name: &str) -> Result<Option<String>> {
        if TRANSACTION_SETTINGS.contains(&name) {
            return Ok(Some(self.0.transactions.state().setting(name).to_owned()));
        }
        Ok(self.find_setting(name)?.value)
    }

    pub fn time_zone(&self) -> Arc<str> {
        self.0.context.lock().options().execution.time_zone.as_deref().unwrap_or("UTC").into()
    }

    /// Fails if the user has lost a right that a result rests on, or their login.
    pub fn check_warrant(&self, warrant: &Warrant) -> Result<()> {
        self.user()
            .map_or(Ok(()), |user| warrant.check(user, &self.shared().tables.store.current()))
    }

    /// How long a client that has a transaction or a result open may stay silent.
    pub fn idle_timeout(&self) -> Option<Duration> {
        let is_within = self.transaction_status() != TransactionStatus::Idle;
        let own = self.0.conduct.lock().idle_timeout.filter(|_| is_within);
        own.into_iter().chain(self.shared().admission.options.idle_timeout_max).min()
    }

    /// Without a value, it resets the setting.
    pub(crate) fn change(&self, name: &str, value: Option<&str>) -> Result<()> {
        if TRANSACTION_SETTINGS.contains(&name) {
            return self.0.transactions.set(transaction_setting(name, value)?);
        }
        let database = self.shared();
        if !self.0.conduct.lock().change(name, value, &database.conduct)? {
            if let Some(user) = self.user().filter(|_| value.is_some()) {
                self.0.database.users().check_may_set(user, name)?;
            }
            let mut context = self.0.context.lock();
            *context = database.contexts.changed(&context, name, value)?;
        }
        Ok(())
    }

    pub(crate) fn find_setting(&self, name: &str) -> Result<ConfigEntry> {
        let key = Conduct::key_of(name);
        match self.settings().into_iter().find(|entry| entry.key == key) {
            Some(entry) => Ok(entry),
            None => settings::find(self.0.context.lock().options(), name),
        }
    }

    /// The database's settings, and then the session's.
    pub(crate) fn settings(&self) -> Vec<ConfigEntry> {
        let (conduct, context) = (*self.0.conduct.lock(), self.0.context.lock().clone());
        let ours = self.shared().options.entries().chain(conduct.entries());
        let ours = ours.map(|(key, value, description)| ConfigEntry {
            key: key.to_owned(),
            value: Some(value),
            description,
        });
        ours.chain(settings::entries(context.options())).collect()
    }

    pub(crate) fn allows_transfers(&self) -> bool {
        self.0.allows_transfers.load(Relaxed)
    }

    fn user(&self) -> Option<&User> {
        self.0.caller.client.as_ref().map(|client| &client.user)
    }

    pub(crate) fn shared(&self) -> &Shared {
        &self.0.database.0
    }

    /// What the session's next statement sees.
    pub(crate) async fn planner(&self) -> Result<Planner<'_>> {
        self.planner_for(Command::Unknown).await
    }

    /// For choosing where a query runs. It does not catch up with the log. `None` in a transaction.
    pub(crate) async fn planner_for_guess(&self) -> Option<Planner<'_>> {
        let (context, transactions) = (self.0.context.lock().clone(), self.0.transactions.state());
        if transactions.open.is_some() {
            return None;
        }
        let current = self.shared().tables.store.current();
        Planner::new(self.shared(), context, self.user(), transactions, current).await.ok()
    }

    /// [`Self::note_request`] holds for one statement, even if that runs on another node.
    pub(crate) fn forget_request(&self) {
        self.0.conduct.lock().requested_at = None;
    }

    /// `RESET` and the like work even when the session's version has expired.
    async fn planner_for(&self, command: Command) -> Result<Planner<'_>> {
        let context = self.0.context.lock().clone();
        let (version, horizon) = {
            let mut conduct = self.0.conduct.lock();
            let wanted = (self.1.or(conduct.version), conduct.horizon());
            conduct.requested_at = None;
            wanted
        };
        let transactions = self.0.transactions.state();
        let only_reads = command == Command::Select && transactions.open.is_none();
        let latest =
            self.shared().tables.store.latest_as_of(horizon.filter(|_| only_reads)).await?;
        let planner = Planner::new(self.shared(), context, self.user(), transactions, latest);
        let mut planner = planner.await?.for_statement(Vec::new());
        planner.standing.errand = self.2;
        match version.filter(|_| !matches!(command, Command::Set | Command::Reset | Command::Kill))
        {
            Some(version) => Box::pin(planner.at(version)).await,
            None => Ok(planner),
        }
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.database.0.activity.close_session(&self.caller);
    }
}
