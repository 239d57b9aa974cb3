//! The writes whose files are neither committed nor given up yet.

use std::sync::{Arc, Weak};

use fulmar_catalog::FileId;
use parking_lot::Mutex;

use crate::Store;

/// From old to new.
#[derive(Debug, Default)]
pub(crate) struct Writes(Mutex<Vec<Weak<FileId>>>);

impl Store {
    /// The write counts as under way while the result lasts. Its files' ids must be made later.
    pub fn begin_write(&self) -> Arc<FileId> {
        let mut writes = self.writes.0.lock();
        writes.retain(|write| write.strong_count() > 0);
        let write = Arc::new(FileId(self.clock().ordered_id().as_u128()));
        writes.push(Arc::downgrade(&write));
        write
    }

    /// No write of this handle's, under way or still to come, has a file with a lower id.
    pub fn write_horizon(&self) -> FileId {
        let own = self.begin_write();
        *self.writes.0.lock().iter().find_map(Weak::upgrade).unwrap_or(own)
    }
}
