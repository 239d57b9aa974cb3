//! Gives one snapshot to the scans of a query that another session plans without our rules.
//!
//! A provider is not told which query it is scanned for. But a query plans all its scans before it
//! runs any, so the scans of one session share a snapshot until one of them takes it.

use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::SharedSnapshot;
use crate::TableSnapshots;

type Cell = OnceLock<Arc<dyn TableSnapshots>>;

/// By the id of their session.
#[derive(Debug, Default)]
pub struct UntakenSnapshots(Mutex<Vec<(String, Weak<Cell>)>>);

impl UntakenSnapshots {
    pub fn of_session(&self, id: &str) -> SharedSnapshot {
        let mut all = self.0.lock();
        all.retain(|(_, cell)| cell.upgrade().is_some_and(|cell| cell.get().is_none()));
        let known = all.iter().find(|(of, _)| of == id).and_then(|(_, cell)| cell.upgrade());
        let cell = known.unwrap_or_else(|| {
            let cell = Arc::default();
            all.push((id.to_owned(), Arc::downgrade(&cell)));
            cell
        });
        SharedSnapshot(cell, Vec::new())
    }
}
