//! Who runs a statement, and within which transaction.

use std::num::NonZero;
use std::sync::Arc;

use fulmar_catalog::{Account, Change, Rights, Scope, Version};
use fulmar_provider::{Fence, Requester};
use fulmar_realtime::{Draft, Errand, Snapshot};

use crate::transaction::{Open, State};
use crate::{Result, User};

/// By default, the program that opened the database, outside any transaction.
#[derive(Clone, Default)]
pub(crate) struct Standing {
    /// As of the newest version, even in a transaction that reads an older one.
    login: Option<(User, Arc<Account>)>,
    pub transactions: State,
    /// See [`Requester::errand`].
    pub errand: Option<Errand>,
    view: Option<View>,
    past: Option<Past>,
}

/// An earlier version that is read in place of the newest one, or of the transaction's.
#[derive(Clone)]
struct Past {
    read: Arc<Snapshot>,
    latest: Arc<Snapshot>,
}

#[derive(Clone)]
struct View {
    draft: Draft,
    latest: Arc<Snapshot>,
}

impl Standing {
    /// Also gives the snapshot that the statement reads.
    pub async fn new(
        user: Option<&User>,
        transactions: State,
        latest: Arc<Snapshot>,
    ) -> Result<(Self, Arc<Snapshot>)> {
        let login = match user {
            Some(user) => Some((user.clone(), user.account(latest.catalog.access())?.clone())),
            None => None,
        };
        let Some(open) = &transactions.open else {
            return Ok((Self { login, transactions, ..Self::default() }, latest));
        };
        let draft = open.view(&latest).await?;
        let snapshot = draft.snapshot().clone();
        let view = Some(View { draft, latest });
        Ok((Self { login, transactions, view, ..Self::default() }, snapshot))
    }

    /// The same caller, with today's rights, reading an earlier version.
    pub fn looking_back(&self, read: &Arc<Snapshot>, latest: Arc<Snapshot>) -> Self {
        Self { past: Some(Past { read: read.clone(), latest }), ..self.clone() }
    }

    /// The version that is read, if one was asked for.
    pub fn past_version(&self) -> Option<Version> {
        self.past.as_ref().map(|past| past.read.version)
    }

    /// The version that has the users and their rights, if an earlier one is read.
    pub fn newest_if_past(&self) -> Option<&Arc<Snapshot>> {
        self.past.as_ref().map(|past| &past.latest)
    }

    pub fn sees_own_writes(&self) -> bool {
        self.past.is_none() && self.view.as_ref().is_some_and(|view| !view.draft.is_empty())
    }

    /// What is read, and the newest version, where those may differ.
    fn lag(&self) -> Option<(&Snapshot, &Snapshot)> {
        match (&self.past, &self.view) {
            (Some(Past { read, latest }), _) => Some((read, latest)),
            (None, Some(View { draft, latest })) => Some((draft.snapshot(), latest)),
            (None, None) => None,
        }
    }

    pub fn user(&self) -> Option<&User> {
        self.login.as_ref().map(|(user, _)| user)
    }

    /// The user's own, in statements a second.
    pub fn rate_limit(&self) -> Option<NonZero<u32>> {
        self.login.as_ref()?.1.queries_per_second_max
    }

    pub fn is_superuser(&self) -> bool {
        self.login.as_ref().is_none_or(|(_, account)| account.is_superuser)
    }

    pub fn transaction(&self) -> Option<&Arc<Open>> {
        self.transactions.open.as_ref()
    }

    /// Of the catalog that the rights come from, where that may be newer than the one that is read.
    pub fn rights_version(&self) -> Option<Version> {
        let (read, latest) = self.lag()?;
        Some(latest.catalog_version).filter(|newest| *newest != read.catalog_version)
    }

    pub fn requester(&self, fence: &Arc<Fence>) -> Requester {
        Requester {
            owner: self.user().filter(|_| !self.is_superuser()).map(User::id),
            fence: self.user().map(|_| fence.clone()),
            staging: self.transaction().map(|open| open.staging.clone()),
            errand: self.errand,
            ..Requester::default()
        }
    }

    pub fn rights(&self, scope: &Scope) -> Rights {
        let Some((_, account)) = &self.login else { return Rights::SUPERUSER };
        if self.has_created(scope) {
            account.rights(scope).with(Rights::OVER_TABLES)
        } else if self.is_gone(scope) {
            account.rights(&Scope::All)
        } else {
            account.rights(scope)
        }
    }

    /// Whether the caller has these rights. A transaction notes that it relied on them.
    pub fn exercise(&self, scope: &Scope, rights: Rights) -> bool {
        let has_them = self.rights(scope).contains(rights);
        if let Some((open, view)) = self.transaction().zip(self.view.as_ref())
            && has_them
            && !self.has_created(scope)
        {
            let read = self.past.is_none().then(|| view.draft.snapshot().version);
            open.note_need(scope.clone(), rights, read);
        }
        has_them
    }

    /// Whether what is read has since been dropped by another, and its grants with it.
    pub(super) fn is_gone(&self, scope: &Scope) -> bool {
        self.lag().is_some_and(|(read, latest)| match scope {
            Scope::View(name) => read.catalog.view(name) != latest.catalog.view(name),
            _ => latest.catalog.check_exists(scope).is_err(),
        })
    }

    /// Whether the open transaction made it.
    pub fn has_created(&self, scope: &Scope) -> bool {
        let view = self.view.iter().filter(|_| self.past.is_none());
        view.flat_map(|view| view.draft.changes()).any(|change| match (change, scope) {
            (Change::CreateTable { table, .. }, Scope::Table(id)) => table == id,
            (Change::CreateView { name, .. }, Scope::View(view)) => name == view,
            _ => false,
        })
    }
}
