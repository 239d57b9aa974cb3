//! Deletes that race a flush or a compaction.
//!
//! A delete names rows by where they are, and a flush or a compaction *moves* them. Whichever
//! commits second is put right with the move's [`Trace`]:
//!
//! ```text
//! the move reads A ─ a delete of A:7 commits ─ the move marks B:3, and commits     (landing)
//! a delete reads A ─ the move to B commits ─── the delete names B:3, and commits   (forwarding)
//! ```
//!
//! A move of an aggregating table combines rows, and traces each result to one of its deltas. A delete
//! that commits has named all of a key's deltas, or its [`crate::Claim`] would not have held.
//!
//! The catalog refuses either one if it is out of date. So nothing here is needed for a right
//! result, only to spare both the work of starting again.

mod forwarding;
mod gates;
mod landing;
mod recent;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use fulmar_catalog::{FileId, TableId, Version};
use roaring::RoaringBitmap;
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard};

use crate::claims::KeyHistory;
use crate::memtable::Names;
use crate::{Result, Store, StoreError};
use gates::Gates;
pub use landing::{Flushing, Landing};
use recent::Recent;
pub use recent::{Keeping, Watch};

/// Where the rows that some files were written from have gone. A row is known by its address: the
/// position of its source among the inputs in the upper 32 bits, and its own there in the lower.
pub trait Trace: Debug + Send + Sync {
    /// The new places of the rows whose addresses are wanted. It may block.
    fn find(
        &self,
        is_wanted: &dyn Fn(u64) -> bool,
    ) -> std::io::Result<BTreeMap<FileId, RoaringBitmap>>;

    fn memory_bytes(&self) -> usize {
        0
    }
}

#[derive(Debug, Default)]
pub(crate) struct Moves {
    /// Shared by deletes from their forwarding to their commit. A move has it alone as it lands.
    landings: Gates,
    /// See [`Store::take_turn`].
    turns: Gates,
    recent: Arc<Recent>,
    pub keys: Arc<KeyHistory>,
}

/// One flush or compaction.
#[derive(Debug)]
struct Move {
    table: TableId,
    sources: Sources,
    trace: Arc<dyn Trace>,
}

#[derive(Debug)]
enum Sources {
    Files(Vec<FileId>),
    Runs { names: Vec<Arc<Names>>, after: Version, through: Version },
}

impl dyn Trace {
    /// The new places of these rows of each source.
    pub async fn follow(
        self: Arc<Self>,
        rows: Vec<RoaringBitmap>,
    ) -> Result<BTreeMap<FileId, RoaringBitmap>> {
        if rows.iter().all(RoaringBitmap::is_empty) {
            return Ok(BTreeMap::new());
        }
        let is_wanted = move |address: u64| rows[(address >> 32) as usize].contains(address as u32);
        let found = tokio::task::spawn_blocking(move || self.find(&is_wanted)).await;
        found.unwrap_or_else(|error| Err(error.into())).map_err(|error| {
            StoreError::Unavailable(format!("cannot tell where deleted rows have moved: {error}"))
        })
    }
}

impl Move {
    async fn follow(&self, rows: Vec<RoaringBitmap>) -> Result<BTreeMap<FileId, RoaringBitmap>> {
        self.trace.clone().follow(rows).await
    }
}

impl Store {
    /// Holds back the commits of all others who delete or rewrite the table's rows. Work that has
    /// lost a race does this before it reads the table again, and so cannot lose another.
    pub async fn take_turn(&self, table: TableId) -> OwnedRwLockWriteGuard<()> {
        self.moves.turns.close(table).await
    }

    /// To be held while committing anything that would make a [`Self::take_turn`] lose its race.
    pub async fn share_turn(
        &self,
        tables: impl IntoIterator<Item = TableId>,
    ) -> Vec<OwnedRwLockReadGuard<()>> {
        self.moves.turns.pass(tables.into_iter().collect()).await
    }

    /// Has the moves from now on kept, so that a delete from a later snapshot can follow them.
    /// So are the keys that are written, which a [`crate::Claim`] is checked against.
    pub fn watch_moves(&self, keeping: Keeping) -> Watch {
        let written_keys = self.moves.keys.watch();
        self.share_watch(&written_keys);
        self.moves.recent.watch(keeping, written_keys)
    }

    pub(crate) fn watch_moves_for_others(&self) -> Watch {
        self.moves.recent.watch(Keeping::Latest, self.moves.keys.watch())
    }
}
