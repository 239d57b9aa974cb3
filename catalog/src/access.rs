//! Users, their rights and their tokens.
//!
//! These types are stored as they are: see [`crate::stored`] before changing them.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU32;
use std::sync::Arc;

use rpds::RedBlackTreeMapSync as Map;
use serde::{Deserialize, Serialize};

use crate::{CatalogError, TableId, UserId};

/// A SHA-256 hash.
pub type Digest = [u8; 32];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    pub id: UserId,
    pub name: String,
    /// Without one, only tokens let the user in.
    pub password: Option<Verifier>,
    pub is_superuser: bool,
    pub queries_per_second_max: Option<NonZeroU32>,
    /// None is empty.
    pub grants: BTreeMap<Scope, Rights>,
}

/// What SCRAM-SHA-256 keeps of a password (RFC 5802, section 3).
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verifier {
    pub iterations: NonZeroU32,
    pub salt: Vec<u8>,
    pub stored_key: Digest,
    pub server_key: Digest,
}

/// Times are microseconds since 1970.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    pub digest: Digest,
    pub user: UserId,
    /// Unique among its user's tokens.
    pub name: String,
    pub created_at: i64,
    pub expires_at: Option<i64>,
}

/// What rights are over.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Scope {
    /// The database, with every table and view that it has or will have.
    All,
    Table(TableId),
    View(String),
}

/// A set of rights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rights(u8);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AccessChange {
    /// The user starts with no password and no rights.
    CreateUser {
        user: UserId,
        name: String,
    },
    DropUser {
        user: UserId,
    },
    SetPassword {
        user: UserId,
        password: Option<Verifier>,
    },
    SetSuperuser {
        user: UserId,
        is_superuser: bool,
    },
    SetRateLimit {
        user: UserId,
        queries_per_second_max: Option<NonZeroU32>,
    },
    Grant {
        user: UserId,
        scope: Scope,
        rights: Rights,
    },
    Revoke {
        user: UserId,
        scope: Scope,
        rights: Rights,
    },
    CreateToken(Token),
    DropToken {
        digest: Digest,
    },
}

/// Every user and token.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Access {
    accounts: Map<UserId, Arc<Account>>,
    ids: Map<String, UserId>,
    tokens: Map<Digest, Token>,
}

impl Rights {
    pub const READ: Self = Self(1);
    pub const WRITE: Self = Self(2);
    pub const ADMIN: Self = Self(4);
    pub const CREATE: Self = Self(8);
    pub const FILES: Self = Self(16);
    /// What reading, writing and administering a table take.
    pub const OVER_TABLES: Self = Self::READ.with(Self::WRITE).with(Self::ADMIN);
    /// More than can be granted.
    pub const SUPERUSER: Self = Self(u8::MAX);

    #[must_use]
    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    #[must_use]
    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn contains(self, other: Self) -> bool {
        other.without(self).is_empty()
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// As `GRANT` spells them.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        let all = ["READ", "WRITE", "ADMIN", "CREATE", "FILES"].into_iter().enumerate();
        all.filter(move |(bit, _)| self.0 >> bit & 1 == 1).map(|(_, name)| name)
    }
}

impl Account {
    /// All that the user may do in `scope`, whichever grant it comes from.
    pub fn rights(&self, scope: &Scope) -> Rights {
        if self.is_superuser {
            return Rights::SUPERUSER;
        }
        let granted = |scope| self.grants.get(scope).copied().unwrap_or_default();
        let rights = granted(&Scope::All).with(granted(scope));
        match rights.contains(Rights::ADMIN) {
            true => rights.with(Rights::READ).with(Rights::WRITE),
            false => rights,
        }
    }
}

impl Access {
    pub fn account(&self, id: UserId) -> Option<&Arc<Account>> {
        self.accounts.get(&id)
    }

    pub fn account_named(&self, name: &str) -> Option<&Arc<Account>> {
        self.account(*self.ids.get(name)?)
    }

    /// In order of name.
    pub fn accounts(&self) -> impl Iterator<Item = &Arc<Account>> {
        self.ids.values().map(|id| &self.accounts[id])
    }

    pub fn token(&self, digest: &Digest) -> Option<&Token> {
        self.tokens.get(digest)
    }

    pub fn token_named(&self, user: UserId, name: &str) -> Option<&Token> {
        self.tokens().find(|token| token.user == user && token.name == name)
    }

    pub fn tokens(&self) -> impl Iterator<Item = &Token> {
        self.tokens.values()
    }

    pub(crate) fn of(accounts: Vec<Arc<Account>>, tokens: Vec<Token>) -> Self {
        Self {
            ids: accounts.iter().map(|account| (account.name.clone(), account.id)).collect(),
            accounts: accounts.into_iter().map(|account| (account.id, account)).collect(),
            tokens: tokens.into_iter().map(|token| (token.digest, token)).collect(),
        }
    }

    pub(crate) fn apply(&mut self, change: &AccessChange) -> Result<(), CatalogError> {
        match change.clone() {
            AccessChange::CreateUser { user, name } => {
                if self.ids.contains_key(&name) {
                    return Err(CatalogError::UserExists(name));
                }
                self.ids.insert_mut(name.clone(), user);
                let account = Account {
                    id: user,
                    name,
                    password: None,
                    is_superuser: false,
                    queries_per_second_max: None,
                    grants: BTreeMap::new(),
                };
                self.accounts.insert_mut(user, Arc::new(account));
            }
            AccessChange::DropUser { user } => {
                let name = self.edit(user)?.name.clone();
                self.ids.remove_mut(&name);
                self.accounts.remove_mut(&user);
                for token in self.tokens.clone().values().filter(|token| token.user == user) {
                    self.tokens.remove_mut(&token.digest);
                }
            }
            AccessChange::SetPassword { user, password } => self.edit(user)?.password = password,
            AccessChange::SetSuperuser { user, is_superuser } => {
                self.edit(user)?.is_superuser = is_superuser;
            }
            AccessChange::SetRateLimit { user, queries_per_second_max } => {
                self.edit(user)?.queries_per_second_max = queries_per_second_max;
            }
            AccessChange::Grant { user, scope, rights } => {
                let held = self.edit(user)?.grants.entry(scope).or_default();
                *held = held.with(rights);
            }
            AccessChange::Revoke { user, scope, rights } => {
                self.edit(user)?.grants.retain(|over, held| {
                    // "All tables" takes in those that were granted one by one.
                    if *over == scope || scope == Scope::All {
                        *held = held.without(rights);
                    }
                    !held.is_empty()
                });
            }
            AccessChange::CreateToken(token) => {
                self.account(token.user).ok_or(CatalogError::UserDropped)?;
                if self.token_named(token.user, &token.name).is_some() {
                    return Err(CatalogError::TokenExists(token.name));
                }
                self.tokens.insert_mut(token.digest, token);
            }
            AccessChange::DropToken { digest } => drop(self.tokens.remove_mut(&digest)),
        }
        Ok(())
    }

    /// Takes away every right over a table or view that has been dropped.
    pub(crate) fn forget(&mut self, scope: &Scope) {
        for (id, account) in &self.accounts.clone() {
            if account.grants.contains_key(scope)
                && let Ok(account) = self.edit(*id)
            {
                account.grants.remove(scope);
            }
        }
    }

    fn edit(&mut self, id: UserId) -> Result<&mut Account, CatalogError> {
        self.accounts.get_mut(&id).map(Arc::make_mut).ok_or(CatalogError::UserDropped)
    }
}

/// Shows nothing that would help in guessing the password.
impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Verifier").finish_non_exhaustive()
    }
}
