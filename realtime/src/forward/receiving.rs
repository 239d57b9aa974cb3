//! Answers the requests of other nodes.

use bytes::Bytes;
use fulmar_catalog::{Change, TableId, Version};

use super::wire::{self, Request};
use super::{Errand, Parcel};
use crate::{Result, Store, StoreError};

impl Store {
    /// Carries out a request of another node's [`super::Peers`]. If this fails, it has done nothing.
    pub async fn answer(&self, request: &[u8]) -> Result<Bytes> {
        match wire::decode(request)? {
            Request::Commit(errand, packed) => {
                wire::encode(&self.receive(packed.unpack()?, errand).await)
            }
            Request::Withdraw(errand) => wire::encode(&match self.is_leader() {
                true => self.withdraw(errand).await,
                false => Err(StoreError::not_leader()),
            }),
            Request::Underway => wire::encode(&self.underway()),
            Request::FilesInUse => {
                self.latest().await?;
                wire::encode(&self.retired_in_use())
            }
        }
    }

    async fn receive(&self, parcel: Parcel, errand: Errand) -> Vec<Result<Version>> {
        if let Err(refusal) = self.check_errand(errand) {
            return vec![Err(refusal); parcel.writes()];
        }
        // The turns that its sender has shared hold back nobody here.
        let tables: Vec<_> = match &parcel {
            Parcel::Record(record, _) => record.changes.iter().filter_map(moves_rows_of).collect(),
            Parcel::Appends(_) => Vec::new(),
        };
        let _turns = self.share_turn(tables).await;
        let mut outcomes = self.commit_parcel(parcel, errand).await;
        for outcome in &mut outcomes {
            if matches!(outcome, Err(StoreError::Closed)) {
                *outcome = Err(StoreError::not_leader());
            }
        }
        outcomes
    }
}

/// The table, if the change could make a delete lose its race. Another node's move leaves no trace.
fn moves_rows_of(change: &Change) -> Option<TableId> {
    match change {
        Change::Flush { table, .. } | Change::Compact { table, .. } => Some(*table),
        other => other.deletes_from(),
    }
}
