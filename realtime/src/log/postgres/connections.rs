//! A few connections to whichever of the URL's hosts takes writes. One that fails, is slow or is
//! abandoned in the middle of a statement is closed, and another is made.

use std::collections::HashMap;
use std::error::Error;
use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Config, Row, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::url::address;
use super::{LogUrl, tables};
use crate::{Result, StoreError};

const CONNECTIONS_MAX: usize = 3;
const FIRST_TIME_LIMIT: Duration = Duration::from_secs(10);
/// For a server that has just let a new connection in, and so is more likely slow than gone.
const LATER_TIME_LIMIT: Duration = Duration::from_secs(60);
/// Before each repetition of a commit whose reply was lost. They outlast a server's restart.
const PAUSES_MS: [u64; 5] = [0, 100, 400, 1500, 3000];

pub(super) type Parameters<'a> = [&'a (dyn ToSql + Sync)];

pub(super) struct Connections {
    url: LogUrl,
    /// Connections live here, whichever runtime asks.
    runtime: Handle,
    idle: Mutex<Vec<Connection>>,
    turns: Semaphore,
    /// The host to try first. Waiting each time for one that is gone would outlast a lease.
    likely_host: AtomicUsize,
}

struct Connection {
    client: Client,
    prepared: HashMap<&'static str, Statement>,
    _driver: AbortOnDropHandle<()>,
}

enum Failure {
    NotSent(StoreError),
    /// The server says that the statement had no effect.
    Refused(StoreError),
    Lost(StoreError),
}

impl Connections {
    pub fn new(url: &LogUrl) -> Self {
        Self {
            url: url.clone(),
            runtime: Handle::current(),
            idle: Mutex::default(),
            turns: Semaphore::new(CONNECTIONS_MAX),
            likely_host: AtomicUsize::new(0),
        }
    }

    /// Runs a statement, twice if need be. Without the tables there are no rows.
    pub async fn query(&self, sql: &'static str, parameters: &Parameters<'_>) -> Result<Vec<Row>> {
        let mut outcome = self.attempt(sql, parameters, FIRST_TIME_LIMIT).await;
        if let Err(Failure::Lost(_)) = outcome {
            outcome = self.attempt(sql, parameters, LATER_TIME_LIMIT).await;
        }
        outcome.map_err(Failure::into_error)
    }

    /// As [`Self::query`], but it tries harder for a reply, and says if the outcome is in doubt.
    pub async fn commit(&self, sql: &'static str, parameters: &Parameters<'_>) -> Result<Vec<Row>> {
        let mut outcome = self.attempt(sql, parameters, FIRST_TIME_LIMIT).await;
        if !matches!(outcome, Err(Failure::Lost(_))) {
            return outcome.map_err(Failure::into_error);
        }
        let began = std::time::Instant::now();
        for pause in PAUSES_MS {
            if outcome.is_err() && began.elapsed() < FIRST_TIME_LIMIT {
                sleep(Duration::from_millis(pause)).await;
                outcome = self.attempt(sql, parameters, LATER_TIME_LIMIT).await;
            }
        }
        outcome.map_err(|failure| failure.into_error().in_doubt())
    }

    async fn attempt(
        &self,
        sql: &'static str,
        parameters: &Parameters<'_>,
        time_limit: Duration,
    ) -> Result<Vec<Row>, Failure> {
        let _turn = self.turns.acquire().await;
        let idle = self.idle.lock().pop().filter(|idle| !idle.client.is_closed());
        let mut connection = match idle {
            Some(connection) => connection,
            None => self.connect().await.map_err(Failure::NotSent)?,
        };
        let failed = |problem| {
            StoreError::Unavailable(format!(
                "a request to the log in {} failed: {problem}",
                self.url
            ))
        };
        let problem = match timeout(time_limit, connection.run(sql, parameters)).await {
            Ok(Ok(rows)) => {
                self.idle.lock().push(connection);
                return Ok(rows);
            }
            Ok(Err(error)) => match error.code() {
                Some(code) if *code == SqlState::UNDEFINED_TABLE => return Ok(Vec::new()),
                Some(code) if !is_about_the_server(code) => {
                    return Err(Failure::Refused(failed(explain(&error))));
                }
                _ => explain(&error),
            },
            Err(_) => format!("there was no reply for {} s", time_limit.as_secs()),
        };
        // The others lead to the same server.
        self.idle.lock().clear();
        Err(Failure::Lost(failed(problem)))
    }

    async fn connect(&self) -> Result<Connection> {
        let url = &self.url;
        let tls = url.tls.connector().map_err(|error| {
            StoreError::Invalid(format!("cannot set up TLS for the log in {url}: {error}"))
        })?;
        let (mut problems, first) = (Vec::new(), self.likely_host.load(Relaxed));
        for step in 0..url.servers.len() {
            let host = (first + step) % url.servers.len();
            let server = &url.servers[host];
            // Beforehand, since the caller may give up waiting.
            self.likely_host.store(host + 1, Relaxed);
            let opening = self.runtime.spawn(Connection::open(server.clone(), tls.clone()));
            let time_limit = server.get_connect_timeout().copied().unwrap_or(FIRST_TIME_LIMIT);
            let problem = match timeout(time_limit, AbortOnDropHandle::new(opening)).await {
                Ok(Ok(Ok(connection))) => {
                    self.likely_host.store(host, Relaxed);
                    return Ok(connection);
                }
                Ok(Ok(Err(error))) => explain(&error),
                Ok(Err(error)) => error.to_string(),
                Err(_) => "it does not answer".to_owned(),
            };
            problems.push(format!("{}: {problem}", address(server)));
        }
        Err(StoreError::Unavailable(format!(
            "cannot connect to the log in {url} ({}); check the URL, and that PostgreSQL is running",
            problems.join("; ")
        )))
    }
}

impl Connection {
    async fn open(server: Config, tls: MakeRustlsConnect) -> Result<Self, tokio_postgres::Error> {
        let (client, driver) = server.connect(tls).await?;
        // A failure reaches the statement that is waiting, or the next one.
        let driver = AbortOnDropHandle::new(tokio::spawn(async move { drop(driver.await) }));
        client.batch_execute(tables::SETTINGS).await?;
        Ok(Self { client, prepared: HashMap::new(), _driver: driver })
    }

    async fn run(
        &mut self,
        sql: &'static str,
        parameters: &Parameters<'_>,
    ) -> Result<Vec<Row>, tokio_postgres::Error> {
        if !self.prepared.contains_key(sql) {
            let statement = self.client.prepare(sql).await?;
            self.prepared.insert(sql, statement);
        }
        self.client.query(&self.prepared[sql], parameters).await
    }
}

impl Failure {
    fn into_error(self) -> StoreError {
        let (Self::NotSent(error) | Self::Refused(error) | Self::Lost(error)) = self;
        error
    }
}

/// Whether the connection has failed, or the server is stopping, crashing or no longer the primary.
fn is_about_the_server(code: &SqlState) -> bool {
    let classes = ["08", "57", "58", "XX"];
    classes.iter().any(|class| code.code().starts_with(class))
        || [SqlState::READ_ONLY_SQL_TRANSACTION, SqlState::DISK_FULL].contains(code)
}

/// Without a server's details, which may quote a row.
fn explain(error: &tokio_postgres::Error) -> String {
    if let Some(refusal) = error.as_db_error() {
        return refusal.message().to_owned();
    }
    error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"))
}

impl fmt::Debug for Connections {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "connections to {}", self.url)
    }
}
