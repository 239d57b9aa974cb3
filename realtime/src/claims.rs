//! Conflicts over the keys of aggregating tables.
//!
//! A record that was worked out from a key's merged row is right only if that key has had no delta
//! since. So it *claims* the keys that it writes, and the leader remembers which keys each record
//! wrote for as long as a [`crate::Watch`] from before it lasts:
//!
//! ```text
//! an UPDATE reads a, at 7 ─ 8 adds to b ─ 9 adds to a ─ the UPDATE claims a since 7: refused
//! ```
//!
//! Keys are compared by their hashes, and whatever is not known counts as a conflict.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Weak};

use arrow::array::ArrayRef;
use datafusion::common::HashSet;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use fulmar_catalog::{Catalog, CatalogError, Change, TableId, Version};
use parking_lot::Mutex;

use crate::Transaction;

/// How many keys the leader remembers, in eight bytes each.
const REMEMBERED_KEYS_MAX: usize = 8 << 20;
/// What remembering a write takes beside its keys, counted in keys.
const WRITE_WEIGHT: usize = 8;

/// Has a record refused if a key that it writes in the table has been written after `since`.
#[derive(Clone, Debug)]
pub struct Claim {
    pub table: TableId,
    pub since: Version,
    /// The keys of the deltas that it deletes, which it names only by where they are.
    pub deleted: Keys,
}

/// Some keys of one table.
#[derive(Clone, Debug)]
pub enum Keys {
    All,
    Hashed(Arc<[u64]>),
    /// In the order of [`fulmar_catalog::Definition::key`].
    Columns(Vec<ArrayRef>),
}

impl Keys {
    /// The same keys, in a form that holds on to no rows.
    #[must_use]
    pub fn hashed(&self) -> Self {
        self.hashes().map_or(Self::All, Self::Hashed)
    }

    pub(crate) fn hashes(&self) -> Option<Arc<[u64]>> {
        match self {
            Self::All => None,
            Self::Hashed(hashes) => Some(hashes.clone()),
            Self::Columns(columns) => {
                let mut hashes = vec![0; columns.first().map_or(0, |column| column.len())];
                create_hashes(columns, &RandomState::default(), &mut hashes).ok()?;
                Some(hashes.into())
            }
        }
    }

    fn weight(&self) -> usize {
        WRITE_WEIGHT + if let Self::Hashed(hashes) = self { hashes.len() } else { 0 }
    }
}

#[derive(Debug)]
struct Write {
    version: Version,
    table: TableId,
    keys: Keys,
}

/// The keys that the latest records wrote.
#[derive(Debug, Default)]
pub(crate) struct KeyHistory(Mutex<History>);

#[derive(Debug, Default)]
struct History {
    /// From old to new: all of those after `known_after`, and up to `through`.
    writes: VecDeque<Write>,
    known_after: Version,
    through: Version,
    weight: usize,
    /// From old to new, the version after which each watch needs the writes.
    watches: VecDeque<Weak<Version>>,
}

/// The keys that one step's records write. By default it takes no note of them.
#[derive(Default)]
pub(crate) struct StepKeys {
    history: Option<Arc<KeyHistory>>,
    writes: Vec<Write>,
}

impl KeyHistory {
    /// The keys that are written from now on are remembered while the result lasts.
    pub fn watch(&self) -> Arc<Version> {
        let mut history = self.0.lock();
        history.watches.retain(|watch| watch.strong_count() > 0);
        let watch = Arc::new(history.through);
        history.watches.push_back(Arc::downgrade(&watch));
        watch
    }

    /// For the leader's step from this version.
    pub fn step_after(self: &Arc<Self>, version: Version) -> StepKeys {
        let mut history = self.0.lock();
        // Another leader has written in between.
        if history.through != version {
            history.skip_to(version);
        }
        StepKeys { history: Some(self.clone()), writes: Vec::new() }
    }
}

impl History {
    fn skip_to(&mut self, version: Version) {
        self.writes = VecDeque::new();
        (self.known_after, self.through, self.weight) = (version, version, 0);
    }

    fn needed_after(&mut self) -> Option<Version> {
        while self.watches.pop_front_if(|watch| watch.strong_count() == 0).is_some() {}
        self.watches.iter().find_map(Weak::upgrade).map(|version| *version)
    }
}

impl StepKeys {
    /// Refuses a record whose claims do not hold. `is_unchanged` tells whether a table has had no
    /// write at all after a version.
    pub fn check(
        &self,
        transaction: &Transaction,
        catalog: &Catalog,
        is_unchanged: impl Fn(TableId, Version) -> bool,
    ) -> Result<(), CatalogError> {
        let mut claimed = BTreeMap::new();
        for claim in &transaction.claims {
            let since = claimed.entry(claim.table).or_insert(claim.since);
            *since = claim.since.min(*since);
        }
        for (table, since) in claimed {
            let Some(found) = catalog.table(table).filter(|_| !is_unchanged(table, since)) else {
                continue;
            };
            let own = written(transaction, catalog).filter(|(id, _)| *id == table);
            let own: Option<Vec<_>> = own.map(|(_, keys)| keys.hashes()).collect();
            let own: Option<HashSet<u64>> =
                own.map(|sets| sets.iter().flat_map(|set| set.iter().copied()).collect());
            if own.is_none_or(|own| !own.is_empty() && self.may_have_written(table, since, &own)) {
                return Err(CatalogError::KeysWritten(found.name.clone()));
            }
        }
        Ok(())
    }

    fn may_have_written(&self, table: TableId, since: Version, keys: &HashSet<u64>) -> bool {
        let Some(history) = &self.history else { return true };
        let history = history.0.lock();
        let newest_first = history.writes.iter().chain(&self.writes).rev();
        let later = newest_first.take_while(|write| write.version > since);
        since < history.known_after
            || later.filter(|write| write.table == table).any(|write| {
                write.keys.hashes().is_none_or(|all| all.iter().any(|key| keys.contains(key)))
            })
    }

    /// Takes note of a record, given the catalog that it leaves.
    pub fn add(&mut self, transaction: &Transaction, version: Version, catalog: &Catalog) {
        if self.history.is_some() {
            let writes = written(transaction, catalog);
            self.writes.extend(writes.map(|(table, keys)| Write { version, table, keys }));
        }
    }

    /// To be called once the step is visible, so that a watch which it misses has no need of it.
    pub fn remember(mut self, through: Version) {
        let Some(history) = self.history else { return };
        let Some(needed_after) = history.0.lock().needed_after() else {
            return history.0.lock().skip_to(through);
        };
        self.writes.iter_mut().for_each(|write| write.keys = write.keys.hashed());
        let mut history = history.0.lock();
        history.weight += self.writes.iter().map(|write| write.keys.weight()).sum::<usize>();
        history.writes.extend(self.writes);
        history.through = through;
        while let Some(oldest) = history.writes.front()
            && (oldest.version <= needed_after || history.weight > REMEMBERED_KEYS_MAX)
        {
            let (version, weight) = (oldest.version, oldest.keys.weight());
            history.writes.pop_front();
            (history.known_after, history.weight) = (version, history.weight - weight);
        }
    }
}

/// The keys that a record writes in aggregating tables.
fn written(transaction: &Transaction, catalog: &Catalog) -> impl Iterator<Item = (TableId, Keys)> {
    let aggregating = |id: TableId| {
        Some(&catalog.table(id)?.definition).filter(|definition| definition.is_aggregating())
    };
    let logged = transaction.rows.iter().filter_map(move |(table, rows)| {
        let columns = aggregating(*table)?.key_positions();
        let columns = columns.map(|at| rows.columns().get(at).cloned()).collect::<Option<_>>();
        Some((*table, columns.map_or(Keys::All, Keys::Columns)))
    });
    let whole = transaction.changes.iter().filter_map(move |change| match change {
        // A key that is given another type has another hash.
        Change::AlterTable { table, .. }
        | Change::AddFiles { table, .. }
        | Change::Truncate { table } => aggregating(*table).map(|_| (*table, Keys::All)),
        _ => None,
    });
    let deleted = transaction.claims.iter().map(|claim| (claim.table, claim.deleted.clone()));
    logged.chain(whole).chain(deleted)
}
