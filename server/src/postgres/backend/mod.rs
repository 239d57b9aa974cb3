//! Runs one connection's statements, and keeps what they leave: settings, prepared statements,
//! cursors and the transaction that a batch is wrapped in.

mod commands;
mod prepare;

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::timezone::Tz;
use arrow::datatypes::SchemaRef;
use fulmar_database::{
    Command as Verb, Ingest, Outcome, Prepared, Rows, ScalarValue, Session, TransactionStatus,
    Transfer,
};

use super::catalog::{self, DATABASE, SCHEMA};
use super::cursor::{Cursor, Formats};
use super::fault::{Fault, Result, code};
use super::settings::{SERVER_VERSION, Settings};
use super::startup::Parameters;
use super::statement::{Fact, Statement, with_postgres_names};
pub(super) use prepare::Parsed;

const PORTALS_MAX: usize = 100;

/// What a statement has for the client.
pub(super) enum Reply {
    Empty,
    /// The command's tag.
    Done(Cow<'static, str>),
    /// The tag of a write whose idempotency key was known.
    Repeated(Cow<'static, str>),
    Rows(Cursor),
    Fetch {
        name: String,
        rows: usize,
        is_move: bool,
    },
    CopyIn(Ingest, SchemaRef),
    CopyOut(Cursor, Vec<(String, String)>),
}

/// A statement with its parameters' values, or a cursor.
pub(super) struct Portal {
    pub state: State,
    pub formats: Formats,
    /// Whether it outlives its transaction.
    pub is_held: bool,
}

pub(super) enum State {
    Bound(Arc<Parsed>, Vec<ScalarValue>),
    Running(Cursor),
    Finished,
}

pub(super) struct Backend {
    pub session: Session,
    pub settings: Settings,
    pub statements: HashMap<String, Arc<Parsed>>,
    pub portals: HashMap<String, Portal>,
    /// Whether the open transaction is one that we began, and must end with the batch.
    in_implicit_transaction: bool,
    zone: (Arc<str>, Tz),
}

impl Backend {
    pub fn new(
        session: Session,
        user: String,
        is_superuser: bool,
        parameters: Parameters,
    ) -> Result<Self> {
        session.allow_transfers();
        Ok(Self {
            settings: Settings::new(&session, user, is_superuser, parameters)?,
            statements: HashMap::new(),
            portals: HashMap::new(),
            in_implicit_transaction: false,
            zone: (session.time_zone(), session.time_zone().parse()?),
            session,
        })
    }

    pub fn process_id(&self) -> i32 {
        self.session.id() as i32 & i32::MAX
    }

    pub fn zone(&mut self) -> Result<Tz> {
        let name = self.session.time_zone();
        if name != self.zone.0 {
            self.zone = (name.clone(), name.parse()?);
        }
        Ok(self.zone.1)
    }

    pub fn fact(&self, fact: &Fact) -> Result<ScalarValue> {
        let setting = |name| self.settings.get(&self.session, name);
        Ok(match fact {
            Fact::User => ScalarValue::Utf8(setting("session_authorization")?),
            Fact::Database => DATABASE.into(),
            Fact::Schema => SCHEMA.into(),
            Fact::Version => format!("PostgreSQL {SERVER_VERSION}").into(),
            Fact::Nothing => ScalarValue::Utf8(None),
            Fact::ProcessId => self.process_id().into(),
            Fact::Setting { name, may_be_missing: false } => ScalarValue::Utf8(setting(name)?),
            Fact::Setting { name, .. } => ScalarValue::Utf8(setting(name).ok().flatten()),
        })
    }

    pub fn portal(&mut self, name: &str) -> Result<&mut Portal> {
        self.portals.get_mut(name).ok_or_else(|| no_such_portal(name))
    }

    /// A portal that has begun to give rows, and its formats, while the user may still read them.
    pub fn cursor(&mut self, name: &str) -> Result<(&mut Cursor, &Formats)> {
        match self.portals.get_mut(name).ok_or_else(|| no_such_portal(name))? {
            Portal { state: State::Running(cursor), formats, .. } => {
                self.session.check_warrant(&cursor.warrant)?;
                Ok((cursor, formats))
            }
            _ => {
                let message = format!("portal \"{name}\" cannot be run");
                Err(Fault::new(code::OBJECT_NOT_IN_PREREQUISITE_STATE, message))
            }
        }
    }

    /// How long the client may be silent, if a transaction or a cursor holds memory for it.
    pub fn idle_timeout(&self) -> Option<Duration> {
        (!self.portals.is_empty() || !self.is_idle()).then(|| self.session.idle_timeout())?
    }

    pub fn add_portal(&mut self, name: &str, portal: Portal) -> Result<()> {
        if !name.is_empty() && self.portals.contains_key(name) {
            let message = format!("cursor \"{name}\" already exists");
            return Err(Fault::new(code::DUPLICATE_CURSOR, message));
        }
        if !name.is_empty() && self.portals.len() >= PORTALS_MAX {
            let message = format!("a connection keeps at most {PORTALS_MAX} cursors; CLOSE some");
            return Err(Fault::new(code::PROGRAM_LIMIT_EXCEEDED, message));
        }
        self.portals.insert(name.to_owned(), portal);
        Ok(())
    }

    pub async fn start(
        &mut self,
        statement: &Statement,
        mut values: Vec<ScalarValue>,
    ) -> Result<Reply> {
        values.truncate(statement.parameter_count());
        let prepared = match statement {
            Statement::Plain(prepared) => prepared,
            Statement::Empty => return Ok(Reply::Empty),
            _ => return Box::pin(self.start_other(statement, values)).await,
        };
        let rows = match prepared.command() {
            // Postgres answers the COMMIT of a failed transaction with ROLLBACK, and no error.
            Verb::Commit if self.has_failed() => self.session.sql("ROLLBACK").await?,
            _ => self.session.execute(prepared, values).await?,
        };
        Ok(self.reply(rows, prepared))
    }

    async fn start_other(
        &mut self,
        statement: &Statement,
        values: Vec<ScalarValue>,
    ) -> Result<Reply> {
        self.check_not_failed()?;
        match statement {
            Statement::Template(template) => {
                let filled = template.fill(|fact| self.fact(fact))?;
                self.start(&Statement::Plain(filled), values).await
            }
            Statement::Catalog(query) => Ok(Reply::Rows(catalog::run(query, values, self).await?)),
            Statement::Command(command) => self.obey(command, values).await,
            Statement::Empty | Statement::Plain(_) => unreachable!("`start` runs those"),
        }
    }

    fn has_failed(&self) -> bool {
        self.session.transaction_status() == TransactionStatus::Failed
    }

    pub fn check_not_failed(&self) -> Result<()> {
        match self.has_failed() {
            true => Err(Fault::new(
                code::IN_FAILED_SQL_TRANSACTION,
                "the transaction has failed; ROLLBACK to end it",
            )),
            false => Ok(()),
        }
    }

    fn reply(&mut self, rows: Rows, statement: &Prepared) -> Reply {
        let cursor = |rows| {
            let mut cursor = Cursor::new(rows);
            cursor.schema = with_postgres_names(&cursor.schema, statement);
            cursor
        };
        let (verb, tag) = (rows.command(), rows.command().tag());
        match rows.transfer().cloned() {
            Some(Transfer::In(ingest)) => return Reply::CopyIn(ingest, rows.schema()),
            Some(Transfer::Out(options)) => return Reply::CopyOut(cursor(rows), options),
            None if verb.returns_rows() => return Reply::Rows(cursor(rows)),
            None => {}
        }
        match verb {
            Verb::Begin => self.in_implicit_transaction = false,
            Verb::Commit | Verb::Rollback if self.is_idle() => {
                self.end_transaction(verb == Verb::Commit)
            }
            Verb::Set => self.settings.may_have_news = true,
            _ => {}
        }
        let reply = if rows.is_repeat() { Reply::Repeated } else { Reply::Done };
        reply(match (verb, rows.outcome()) {
            (Verb::Insert, Outcome::Count(count)) => format!("INSERT 0 {count}").into(),
            (Verb::CreateTable, Outcome::Count(count)) => format!("SELECT {count}").into(),
            (_, Outcome::Count(count)) => format!("{tag} {count}").into(),
            _ => tag.into(),
        })
    }

    pub fn is_idle(&self) -> bool {
        self.session.transaction_status() == TransactionStatus::Idle
    }

    /// Opens a transaction that lasts until [`Self::end_batch`], unless one is open.
    pub async fn begin_batch(&mut self) -> Result<()> {
        if self.is_idle() {
            self.session.sql("BEGIN").await?;
            self.in_implicit_transaction = true;
        }
        Ok(())
    }

    /// Ends a simple query, or the messages before a Sync.
    pub async fn end_batch(&mut self, has_failed: bool) -> Result<()> {
        let mut outcome = Ok(());
        if self.in_implicit_transaction {
            let end = if has_failed { "ROLLBACK" } else { "COMMIT" };
            outcome = self.session.sql(end).await.map(drop);
        } else if has_failed {
            self.session.fail_transaction();
        }
        if self.is_idle() {
            self.end_transaction(!has_failed && outcome.is_ok());
        }
        Ok(outcome?)
    }

    fn end_transaction(&mut self, is_committed: bool) {
        self.in_implicit_transaction = false;
        self.portals.retain(|_, portal| portal.is_held);
        self.settings.end_transaction(&self.session, is_committed);
    }
}

fn no_such_portal(name: &str) -> Fault {
    Fault::new(code::INVALID_CURSOR_NAME, format!("cursor \"{name}\" does not exist"))
}
