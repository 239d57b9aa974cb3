//! What a table's provider tells the planner of its materialized views.

use std::any::Any;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::Result;
use datafusion::logical_expr::LogicalPlan;
use fulmar_catalog::{Catalog, Definition, MaterializedView, Table};
use fulmar_exec::Portion;

use super::table::StoredTable;

/// A materialized view's query, planned for its table as that now is.
#[derive(Debug)]
pub struct PlannedView {
    /// Analyzed under the view's own settings. Its one scan is of a stand-in for the table.
    pub query: LogicalPlan,
    /// What the planner's rules have made of it.
    pub analysis: Arc<dyn Any + Send + Sync>,
}

impl PlannedView {
    pub fn shape<T: Any>(&self) -> Option<&T> {
        self.analysis.downcast_ref()
    }
}

/// How much of its table's files a view has absorbed, and what that comes to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ViewSize {
    /// About how many rows its parts hold once they cover everything. `None` while they cover nothing.
    pub rows: Option<u64>,
    /// The rows that its parts hold now, not counting those that a roll-up stands for.
    pub part_rows: u64,
    pub covered_rows: u64,
    pub uncovered_rows: u64,
}

impl ViewSize {
    pub fn of(catalog: &Catalog, view: &MaterializedView) -> Self {
        let (Some(base), Some(hidden), Some(coverage)) =
            (catalog.table(view.base), catalog.table(view.id), catalog.coverage(view.id))
        else {
            return Self::default();
        };
        let all: u64 = base.files.values().map(|file| file.live_rows()).sum();
        let uncovered_rows: u64 = coverage.uncovered().map(|id| base.files[id].live_rows()).sum();
        let part_rows: u64 = coverage.active_files().map(|id| hidden.files[id].rows).sum();
        let covered_rows = all - uncovered_rows;
        let rows = (u128::from(part_rows) * u128::from(all)).checked_div(covered_rows.into());
        Self { rows: rows.map(|rows| rows as u64), part_rows, covered_rows, uncovered_rows }
    }
}

/// One materialized view of a table that a query reads.
#[derive(Clone, Copy, Debug)]
pub struct TableView<'a> {
    table: &'a StoredTable,
    view: &'a Arc<MaterializedView>,
}

/// The views of a whole table, in order of name. Any other provider has none.
pub fn views_of(provider: &dyn TableProvider) -> Vec<TableView<'_>> {
    let Some(table) = provider.downcast_ref::<StoredTable>() else { return Vec::new() };
    let views = table.views.iter().filter(|_| table.portion == Portion::Whole);
    views.map(|view| TableView { table, view }).collect()
}

impl TableView<'_> {
    pub fn name(&self) -> &str {
        &self.view.name
    }

    pub fn base(&self) -> &Arc<Definition> {
        &self.table.definition
    }

    /// An error says why its parts cannot be used just now.
    pub fn planned(&self) -> Result<Arc<PlannedView>> {
        self.table.tables.planner.plan_materialized(self.view, self.base())
    }

    pub fn size(&self) -> ViewSize {
        ViewSize::of(&self.table.tables.store.current().catalog, self.view)
    }

    /// The stored columns by which each part is sorted.
    pub fn sort_by(&self) -> Vec<usize> {
        let stored = &self.view.stored;
        stored.layout.sort_by.iter().filter_map(|key| stored.position(key.column)).collect()
    }

    pub fn parts(&self) -> Arc<dyn TableProvider> {
        let hidden = Table::new(self.view.id, self.view.name.clone(), self.view.stored.clone());
        Arc::new(StoredTable::as_seen(&self.table.tables, &hidden).narrowed(Portion::Parts))
    }

    /// The table's rows that [`Self::parts`] stand for.
    pub fn covered(&self) -> Arc<dyn TableProvider> {
        Arc::new(self.table.clone().narrowed(Portion::Covered(self.view.id)))
    }

    /// The table's other rows.
    pub fn uncovered(&self) -> Arc<dyn TableProvider> {
        Arc::new(self.table.clone().narrowed(Portion::Uncovered(self.view.id)))
    }
}
