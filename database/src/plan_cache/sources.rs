//! The tables and views that a plan was made from, and whether they are still the same.

use std::sync::Arc;

use fulmar_catalog::{Catalog, Definition, MaterializedView, TableId, Version};
use fulmar_provider::ViewSize;
use parking_lot::Mutex;

use crate::planning::{Planner, Source};

/// A table may grow or shrink by this factor before its joins are planned again.
const SIZE_DRIFT_MAX: u64 = 4;

/// Below this many rows, a table's size makes no difference to a plan.
const SMALL_TABLE_ROWS: u64 = 1 << 16;

/// Below this many rows, one view is as cheap to read as another.
const SMALL_VIEW_ROWS: u64 = 1 << 12;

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
        views: Vec<Materialized>,
    },
    View {
        name: String,
        query: String,
    },
    /// Nothing that can change: an earlier version, or one of the query's own `WITH` queries.
    Fixed,
}

/// What the choice of a materialized view rested on.
struct Materialized {
    id: TableId,
    /// `None` while it is far from filled. The plan then expects to read the table.
    rows: Option<u64>,
}

impl Materialized {
    fn of(catalog: &Catalog, view: &MaterializedView) -> Self {
        let size = ViewSize::of(catalog, view);
        let rows = size.rows.filter(|_| size.covered_rows >= size.uncovered_rows);
        Self { id: view.id, rows: rows.map(|rows| rows.max(SMALL_VIEW_ROWS)) }
    }

    fn is_like(&self, later: &Self) -> bool {
        let sizes = self.rows.zip(later.rows);
        self.id == later.id && sizes.map_or(self.rows == later.rows, |(a, b)| is_near(a, b))
    }
}

fn is_near(rows: u64, others: u64) -> bool {
    rows.max(others) <= SIZE_DRIFT_MAX * rows.min(others)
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
                let views =
                    table.views.iter().map(|view| Materialized::of(catalog, view)).collect();
                Self::Table { name, id, definition, rows: rows.max(SMALL_TABLE_ROWS), views }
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
                Self::Table { id, definition, rows, views, .. },
                Some(Self::Table { id: same, definition: now, rows: grown, views: later, .. }),
            ) => {
                *id == same
                    && *definition == now
                    && is_near(grown, *rows)
                    && views.len() == later.len()
                    && views.iter().zip(&later).all(|(view, later)| view.is_like(later))
            }
            _ => false,
        }
    }
}
