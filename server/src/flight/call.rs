//! One gRPC call, once it is known whose it is.

use std::sync::Arc;

use bytes::Bytes;
use fulmar_database::{Command, Error, Result, Session, TransactionStatus, User, UserId};
use parking_lot::Mutex;

use super::Flight;
use super::idleness::Idleness;
use super::leases::random_name;
use crate::Protocol;
use crate::credentials::Credentials;
use crate::listener::Connection;

/// A session, and what Flight knows about it.
pub(super) struct Client {
    pub user: User,
    pub session: Session,
    pub idleness: Idleness,
    /// The name that BeginTransaction last gave out.
    transaction: Mutex<Option<Bytes>>,
}

impl Client {
    pub fn new(user: User, session: Session) -> Self {
        Self { user, session, idleness: Idleness::new(), transaction: Mutex::new(None) }
    }

    /// Whether a call holds it, besides its lease.
    pub fn is_in_use(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) > 1
    }

    pub fn is_in_transaction(&self) -> bool {
        self.session.transaction_status() != TransactionStatus::Idle
    }

    pub async fn begin(&self) -> Result<Bytes> {
        if self.is_in_transaction() {
            return Err(Error::invalid("this session has an open transaction; end it first"));
        }
        self.session.sql("BEGIN").await?;
        Ok(self.transaction.lock().insert(random_name()).clone())
    }

    pub async fn end(&self, name: &Bytes, commits: bool) -> Result<()> {
        // A client rolls back after a commit that failed, or after a COMMIT in SQL.
        if !self.is_in_transaction() && self.transaction.lock().as_ref() == Some(name) && !commits {
            return Ok(());
        }
        self.check_name(Some(name))?;
        if commits {
            self.idleness.check(&self.session)?;
            commit(&self.session).await
        } else {
            self.session.sql("ROLLBACK").await.map(drop)
        }
    }

    pub fn check_transaction(&self, name: Option<&Bytes>) -> Result<()> {
        self.idleness.check(&self.session)?;
        self.check_name(name)
    }

    /// A session has one transaction at most, which all its statements join. One that names a
    /// transaction that is over must not take effect by itself instead.
    fn check_name(&self, name: Option<&Bytes>) -> Result<()> {
        let Some(name) = name.filter(|name| !name.is_empty()) else { return Ok(()) };
        if self.is_in_transaction() && self.transaction.lock().as_ref() == Some(name) {
            return Ok(());
        }
        Err(Error::invalid("the transaction is over, or belongs to another session; begin again"))
    }
}

/// Unlike SQL's COMMIT, it is an error if the transaction is rolled back instead.
pub(super) async fn commit(session: &Session) -> Result<()> {
    if session.sql("COMMIT").await?.command() == Command::Rollback {
        return Err(Error::invalid("the transaction was rolled back, as a statement in it failed"));
    }
    Ok(())
}

pub(super) struct Call {
    pub flight: Arc<Flight>,
    pub connection: Arc<Connection>,
    pub credentials: Credentials,
    pub client: Arc<Client>,
}

impl Call {
    pub fn owner(&self) -> UserId {
        self.client.user.id()
    }

    pub fn session(&self) -> &Session {
        &self.client.session
    }

    /// Another session for the same user.
    pub fn new_session(&self) -> Session {
        self.connection.session_over(
            Protocol::Flight,
            &self.flight.shared,
            self.client.user.clone(),
        )
    }
}
