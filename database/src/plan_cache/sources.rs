//! The tables and views that a plan was made from, and whether they are still the same.

use std::sync::Arc;

use fulmar_catalog::{Catalog, Definition, TableId, Version};
use parking_lot::Mutex;

use crate::planning::{Planner, Source};

/// A table may grow or shrink by this factor before its joins are planned again.
const SIZE_DRIFT_MAX: u64 = 4;

/// Below this many rows, a table's size makes no difference to a plan.
const SMALL_TABLE_ROWS: u64 = 1 << 16;

pub(super) struct Sources {
    /// What its user must be allowed to read.
    pub reads: Vec<Source>,
    planned: Vec<Planned>,
    /// The version of the catalog at which they were last found unchanged.
    checked: Mutex<Version>,
}

/// What a name stood for.
enum Planned {
    Table {
        name: String,
        id: TableId,
        definition: Arc<Definition>,
        rows: u64,
    },
    View {
        name: String,
        query: String,
    },
    /// Nothing that can change: an earlier version, or one of the query's own `WITH` queries.
    Fixed,
}

impl Sources {
    /// All that the planner has looked up. `None` unless those are tables and views.
    pub fn of(planner: &Planner) -> Option<Self> {
        let reads = planner.sources();
        let planned = reads.iter().map(|source| Planned::of(source.clone(), planner.catalog()));
        let checked = Mutex::new(planner.snapshot().catalog_version);
        Some(Self { planned: planned.collect::<Option<_>>()?, reads, checked })
    }

    /// Whether every name still stands for what it did.
    pub fn are_current(&self, planner: &Planner) -> bool {
        let (version, mut checked) = (planner.snapshot().catalog_version, self.checked.lock());
        if *checked != version && self.planned.iter().all(|one| one.holds_in(planner.catalog())) {
            *checked = version;
        }
        *checked == version
    }
}

impl Planned {
    fn of(source: Source, catalog: &Catalog) -> Option<Self> {
        let name = match source {
            Source::Named(name) => name,
            Source::Past { .. } => return Some(Self::Fixed),
            Source::Other => return None,
        };
        Some(match catalog.table_named(&name) {
            Some(table) => {
                let rows = table.files.values().map(|file| file.rows).sum::<u64>();
                let (id, definition) = (table.id, table.definition.clone());
                Self::Table { name, id, definition, rows: rows.max(SMALL_TABLE_ROWS) }
            }
            None => match catalog.view(&name) {
                Some(query) => Self::View { query: query.to_owned(), name },
                None => Self::Fixed,
            },
        })
    }

    fn holds_in(&self, catalog: &Catalog) -> bool {
        let (Self::Table { name, .. } | Self::View { name, .. }) = self else { return true };
        match (self, Self::of(Source::Named(name.clone()), catalog)) {
            (Self::View { query, .. }, Some(Self::View { query: now, .. })) => *query == now,
            (
                Self::Table { id, definition, rows, .. },
                Some(Self::Table { id: same, definition: now, rows: grown, .. }),
            ) => {
                *id == same
                    && *definition == now
                    && grown.max(*rows) <= SIZE_DRIFT_MAX * grown.min(*rows)
            }
            _ => false,
        }
    }
}
