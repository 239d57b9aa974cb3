//! The statements that control transactions and users.

use std::num::NonZeroU32;

use fulmar_catalog::Rights;

use super::Drop;

pub(crate) enum Control {
    Begin(Modes),
    Commit,
    Rollback,
    Savepoint(String),
    Release(String),
    RollbackTo(String),
    /// For the open transaction.
    Set(Modes),
    /// For those that follow.
    SetDefaults(Modes),
}

/// What has been said about a transaction.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Modes {
    pub isolation: Option<Isolation>,
    pub is_read_only: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Isolation {
    ReadCommitted,
    RepeatableRead,
    Serializable,
}

pub(crate) enum UserStatement {
    Create { name: String, if_not_exists: bool, options: UserOptions },
    Alter { name: String, options: UserOptions },
    Drop(Drop),
    Grant(Grant),
    Revoke(Grant),
    CreateToken { token: TokenName, expiry: Option<Expiry> },
    DropToken { token: TokenName, if_exists: bool },
}

/// Each is `None` where the statement leaves it out.
#[derive(Default)]
pub(crate) struct UserOptions {
    pub password: Option<Password>,
    pub is_superuser: Option<bool>,
    pub rate_limit: Option<Option<NonZeroU32>>,
}

pub(crate) enum Password {
    Null,
    Text(String),
    Parameter(String),
}

pub(crate) struct Grant {
    pub rights: Rights,
    /// Tables and views, or `None` for the whole database.
    pub names: Option<Vec<String>>,
    pub users: Vec<String>,
}

pub(crate) struct TokenName {
    pub name: String,
    /// By default, the caller.
    pub user: Option<String>,
}

pub(crate) enum Expiry {
    In(String),
    At(String),
}

pub(crate) enum UserListing {
    Users,
    Grants(Option<String>),
    Tokens(Option<String>),
}

impl Modes {
    /// These, with `earlier` where they say nothing.
    pub fn or(self, earlier: Self) -> Self {
        Self {
            isolation: self.isolation.or(earlier.isolation),
            is_read_only: self.is_read_only.or(earlier.is_read_only),
        }
    }
}

impl UserOptions {
    pub fn are_only_a_password(&self) -> bool {
        self.is_superuser.is_none() && self.rate_limit.is_none()
    }
}
