//! Keeps an errand that has been withdrawn out of the log, however late it arrives, and wherever.
//!
//! The leader that withdraws it remembers so, and commits an empty record. Earlier leaders cannot
//! append after that record. Later ones need not know of it, since each refuses all errands that were
//! sent from a version before it took the lead.

use std::collections::BTreeSet;

use fulmar_catalog::Version;
use parking_lot::Mutex;

use super::{Errand, Mark};
use crate::{Result, Store, StoreError, Transaction, Unchanged};

/// Past this many, a leader forgets them, and refuses all errands that are as old.
const WITHDRAWN_MAX: usize = 1 << 16;

#[derive(Debug, Default)]
pub(crate) struct Fence(Mutex<Refused>);

#[derive(Debug, Default)]
struct Refused {
    before: Version,
    withdrawn: BTreeSet<Errand>,
}

impl Fence {
    /// Refuses from now on the errands that were sent from an earlier version.
    pub fn raise(&self, version: Version) {
        let mut refused = self.0.lock();
        refused.before = refused.before.max(version);
        refused.withdrawn.retain(|errand| errand.since >= version);
    }

    pub fn check(&self, marks: &[Mark]) -> Result<()> {
        marks.iter().try_for_each(|mark| self.admit(mark.errand))
    }

    fn admit(&self, errand: Errand) -> Result<()> {
        let refused = self.0.lock();
        match errand.since < refused.before || refused.withdrawn.contains(&errand) {
            true => Err(StoreError::not_leader()),
            false => Ok(()),
        }
    }
}

impl Store {
    /// Fails if the errand could not commit here, so that it does so before its work.
    pub fn check_errand(&self, errand: Errand) -> Result<()> {
        match self.is_leader() {
            true => self.forwarding.fence.admit(errand),
            false => Err(StoreError::not_leader()),
        }
    }

    /// Returns a version after which nothing of the errand commits.
    pub(super) async fn withdraw(&self, errand: Errand) -> Result<Version> {
        let fence = &self.forwarding.fence;
        fence.0.lock().withdrawn.insert(errand);
        let version = self.commit_here(Transaction::default(), Unchanged::default()).await?;
        if fence.0.lock().withdrawn.len() > WITHDRAWN_MAX {
            fence.raise(version);
        }
        Ok(version)
    }
}
