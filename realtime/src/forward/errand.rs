//! One try of a write, and finding out afterwards whether it committed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fulmar_catalog::Version;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::wire::Request;
use crate::{Result, Store, StoreError};

/// Names one try of a write, or of a few that travel together. A stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Errand {
    sender: u64,
    number: u64,
    /// The newest version that its sender had.
    pub(super) since: Version,
}

/// Says in the log that a record is an errand's. A stored format.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Mark {
    pub errand: Errand,
    /// What the sender has to know: which of its writes this is, or how many rows it changed.
    pub note: u64,
}

/// The notes of an errand's marks, each with the version of its record.
type Landed = BTreeMap<u64, Version>;

/// This handle's errands that are under way.
#[derive(Debug, Default)]
pub(crate) struct Awaited {
    next: AtomicU64,
    /// `None` once a part of the log has been passed over.
    landed: Mutex<BTreeMap<Errand, Option<Landed>>>,
}

impl Awaited {
    /// Takes note of a record in the log.
    pub fn note(&self, marks: &[Mark], version: Version) {
        if marks.is_empty() {
            return;
        }
        let mut awaited = self.landed.lock();
        for mark in marks {
            if let Some(Some(landed)) = awaited.get_mut(&mark.errand) {
                landed.insert(mark.note, version);
            }
        }
    }

    /// To be called before a jump to a checkpoint.
    pub fn note_gap(&self) {
        self.landed.lock().values_mut().for_each(|landed| *landed = None);
    }
}

/// An errand whose marks are looked out for while this lasts.
#[derive(Debug)]
pub struct Sent {
    store: Arc<Store>,
    errand: Errand,
}

impl Store {
    pub fn begin_errand(&self) -> Sent {
        let (awaited, joined) = (&self.forwarding.awaited, self.forwarding.joined.get());
        let (sender, number) = (joined.map_or(0, |it| it.1), awaited.next.fetch_add(1, Relaxed));
        let errand = Errand { sender, number, since: self.current().version };
        awaited.landed.lock().insert(errand, Some(Landed::new()));
        Sent { store: self.shared(), errand }
    }
}

impl Sent {
    pub fn errand(&self) -> Errand {
        self.errand
    }

    /// Sees to it that no more of the errand commits, and returns the note and the version of each
    /// part that has. Any failure is [`StoreError::InDoubt`].
    pub async fn settle(&self) -> Result<BTreeMap<u64, Version>> {
        let (store, mut patience) = (&self.store, self.store.patience());
        let withdrawn_at = loop {
            let outcome = match store.is_leader() {
                true => store.withdraw(self.errand).await,
                false => store.ask(&Request::Withdraw(self.errand)).await.and_then(|it| it),
            };
            match outcome {
                Ok(version) => break version,
                Err(cause) => patience.pause(&cause).await.map_err(StoreError::in_doubt)?,
            }
        };
        store.reach(withdrawn_at).await.map_err(StoreError::in_doubt)?;
        let landed = store.forwarding.awaited.landed.lock().get(&self.errand).cloned();
        landed.flatten().ok_or_else(|| {
            let lost = "the leader's answer was lost, and that part of the log is no longer kept";
            StoreError::InDoubt(lost.into())
        })
    }
}

impl Drop for Sent {
    fn drop(&mut self) {
        self.store.forwarding.awaited.landed.lock().remove(&self.errand);
    }
}
