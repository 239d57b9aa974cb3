//! One transaction, from `BEGIN` to its end.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fulmar_catalog::{Change, Rights, Scope, TableId, Version};
use fulmar_provider::{Staged, Staging, refusal_of};
use fulmar_realtime::{Draft, Keeping, Snapshot, Store, Unchanged, Watch};
use parking_lot::Mutex;

use super::{TransactionStatus, conflict};
use crate::database::Shared;
use crate::limits::NAME_BYTES;
use crate::syntax::{Isolation, Modes};
use crate::{Cause, Error, ErrorKind, Result, User};

const SAVEPOINTS_MAX: usize = 10_000;

#[derive(Debug)]
pub(crate) struct Open {
    pub staging: Arc<Staging>,
    notes: Mutex<Notes>,
}

#[derive(Debug)]
struct Notes {
    status: TransactionStatus,
    modes: Modes,
    /// The rights that its statements have needed, over what it did not itself create, and the
    /// version at which each was first needed. There is none for `AS OF`, which no write can change.
    needs: BTreeMap<(Scope, Rights), Option<Version>>,
    savepoints: Vec<(String, Staged)>,
    /// Lets its deletes follow the flushes and compactions that overtake them.
    moves: Option<Watch>,
}

impl Open {
    pub(super) fn new(modes: Modes, store: &Store) -> Self {
        let moves = Some(store.watch_moves(Keeping::Latest));
        let (status, needs, savepoints) = (TransactionStatus::Open, BTreeMap::new(), Vec::new());
        Self {
            staging: Arc::default(),
            notes: Mutex::new(Notes { status, modes, needs, savepoints, moves }),
        }
    }

    pub fn status(&self) -> TransactionStatus {
        self.notes.lock().status
    }

    pub fn fail(&self) {
        let status = &mut self.notes.lock().status;
        if *status == TransactionStatus::Open {
            *status = TransactionStatus::Failed;
        }
    }

    pub(super) fn modes(&self) -> Modes {
        self.notes.lock().modes
    }

    pub(super) fn set_modes(&self, modes: Modes) -> Result<()> {
        let mut notes = self.notes.lock();
        notes.check_is_usable()?;
        let modes = modes.or(notes.modes);
        if modes.isolation != notes.modes.isolation && !notes.needs.is_empty() {
            return Err(Error::invalid("set the isolation level before the first query"));
        }
        notes.modes = modes;
        Ok(())
    }

    pub fn note_need(&self, scope: Scope, rights: Rights, at: Option<Version>) {
        let needs = &mut self.notes.lock().needs;
        let first = needs.entry((scope, rights)).or_default();
        *first = first.or(at);
    }

    /// What the next statement sees.
    pub async fn view(&self, latest: &Arc<Snapshot>) -> Result<Draft> {
        let mut staging = self.staging.lock().await;
        let notes = self.notes.lock();
        notes.check_is_usable()?;
        if notes.modes.isolation == Some(Isolation::ReadCommitted) {
            staging.take_if(|staged| staged.draft.is_empty());
        }
        Ok(staging.get_or_insert_with(|| Staged::on(latest.clone())).draft.clone())
    }

    pub(super) async fn save(&self, database: &Shared, name: String) -> Result<()> {
        NAME_BYTES.check(name.len())?;
        self.view(&database.tables.store.latest().await?).await?;
        let staging = self.staging.lock().await;
        let savepoints = &mut self.notes.lock().savepoints;
        if savepoints.len() == SAVEPOINTS_MAX {
            let message =
                format!("a transaction may hold {SAVEPOINTS_MAX} savepoints; RELEASE some");
            return Err(Error::new(ErrorKind::Exhausted, message));
        }
        savepoints.extend(staging.clone().map(|staged| (name, staged)));
        Ok(())
    }

    pub(super) fn release(&self, name: &str) -> Result<()> {
        let mut notes = self.notes.lock();
        notes.check_is_usable()?;
        let position = notes.savepoint(name)?;
        notes.savepoints.truncate(position);
        Ok(())
    }

    pub(super) async fn roll_back_to(&self, name: &str) -> Result<()> {
        let mut staging = self.staging.lock().await;
        let mut notes = self.notes.lock();
        let position = notes.savepoint(name)?;
        notes.savepoints.truncate(position + 1);
        *staging = Some(notes.savepoints[position].1.clone());
        notes.status = TransactionStatus::Open;
        Ok(())
    }

    /// Takes no more statements. Returns its writes, and whether any statement failed.
    pub(super) async fn end(&self) -> (Option<Staged>, TransactionStatus) {
        let mut staging = self.staging.lock().await;
        let mut notes = self.notes.lock();
        notes.savepoints.clear();
        notes.moves = None;
        (staging.take(), std::mem::replace(&mut notes.status, TransactionStatus::Idle))
    }

    pub(super) async fn commit(&self, database: &Shared, user: Option<&User>) -> Result<()> {
        let _moves = self.notes.lock().moves.take();
        let (staged, status) = self.end().await;
        if status == TransactionStatus::Failed {
            let message = "a statement of the transaction failed, so it has been rolled back";
            return Err(Error::invalid(message).because(Cause::TransactionFailed));
        }
        let Some(mut staged) = staged.filter(|staged| !staged.draft.is_empty()) else {
            return Ok(());
        };
        let store = &database.tables.store;
        let latest = store.latest().await?;
        let condition = {
            let notes = self.notes.lock();
            user.map_or(Ok(()), |user| notes.check_rights_remain(user, &latest))?;
            for need in notes.needs.keys() {
                if let (Scope::Table(table), Rights::READ) = need {
                    staged.draft.note_read(*table);
                }
            }
            notes.condition(&staged.draft)
        };
        let deleted_from: Vec<_> =
            staged.draft.changes().filter_map(Change::deletes_from).collect();
        let _turns = store.share_turn(deleted_from).await;
        let Err(error) = Box::pin(staged.commit(&database.tables, condition)).await else {
            return Ok(());
        };
        Err(if refusal_of(&error).is_some() { conflict(Error::from(error)) } else { error.into() })
    }
}

impl Notes {
    fn check_is_usable(&self) -> Result<()> {
        let message = match self.status {
            TransactionStatus::Open => return Ok(()),
            TransactionStatus::Failed => {
                "an earlier statement of the transaction failed; run ROLLBACK"
            }
            TransactionStatus::Idle => {
                "the transaction ended as this statement began; run it again"
            }
        };
        Err(Error::invalid(message).because(Cause::TransactionFailed))
    }

    fn savepoint(&self, name: &str) -> Result<usize> {
        self.savepoints.iter().rposition(|(saved, _)| saved == name).ok_or_else(|| {
            Error::invalid(format!("there is no savepoint `{name}`; ROLLBACK ends the transaction"))
                .because(Cause::NoSuchSavepoint)
        })
    }

    fn check_rights_remain(&self, user: &User, latest: &Snapshot) -> Result<()> {
        match user.has_lost(self.needs.keys(), latest)? {
            true => Err(Error::new(
                ErrorKind::Forbidden,
                "a right that the transaction used has been revoked, so it has been rolled back",
            )),
            false => Ok(()),
        }
    }

    /// Rows that arrived in a table after it was read must not be removed unseen. A serializable
    /// transaction must not have missed any.
    fn condition(&self, draft: &Draft) -> Unchanged {
        let emptied = draft.changes().filter_map(|change| match change {
            Change::Truncate { table } | Change::DropTable { table } => Some(*table),
            _ => None,
        });
        let emptied: BTreeSet<TableId> = emptied.collect();
        let is_serializable = self.modes.isolation == Some(Isolation::Serializable);
        let tables = self.needs.iter().filter_map(|(need, at)| match need {
            (Scope::Table(id), Rights::READ) if is_serializable || emptied.contains(id) => {
                Some((*id, (*at)?))
            }
            _ => None,
        });
        Unchanged(tables.collect())
    }
}
