//! Materialized views: what they are, and how changes to their tables reach them.
//!
//! One is an ordinary view, under whose name rights are granted, and a hidden table, whose files
//! are its [`Part`]s. A part goes in the same change as any of the rows that it was made from. So
//! every catalog holds only valid parts, and says exactly which files they leave uncovered.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::coverage::{Coverage, Part};
use crate::{
    Catalog, CatalogError, Change, ColumnId, DataFile, Definition, FileId, PartId, Place, Table,
    TableId, Version,
};

#[derive(Clone, Debug, PartialEq)]
pub struct MaterializedView {
    /// That of its hidden table. A view whose parts would differ has another.
    pub id: TableId,
    pub name: String,
    pub base: TableId,
    pub query: ViewQuery,
    /// The columns and order of its parts.
    pub stored: Arc<Definition>,
    /// Says how parts are derived from the query. `None` once a column that it uses has changed
    /// type: it then takes no parts, and waits to be defined again.
    pub stamp: Option<String>,
}

/// A view's query, with all that its meaning depends on. This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ViewQuery {
    pub text: String,
    /// What it calls its table.
    pub table: String,
    /// The settings that it was written under, such as the time zone.
    pub settings: Vec<(String, String)>,
    /// The columns that the table had then.
    pub columns: Vec<ViewColumn>,
    /// As the user wrote it.
    pub sort_by: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ViewColumn {
    pub id: ColumnId,
    /// What the query calls it.
    pub name: String,
    pub is_used: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ViewChange {
    /// Materializes the view of that name. It is refused unless the table is at this revision, and
    /// the name stands for the materialized view that it `replaces`, or for none.
    Define {
        view: Arc<MaterializedView>,
        revision: u32,
        replaces: Option<TableId>,
    },
    /// Passed over, with its files retired, if the view or any of the `sources` has changed.
    AddPart {
        view: TableId,
        part: PartId,
        sources: Vec<FileState>,
        files: Vec<DataFile>,
    },
    DropPart {
        view: TableId,
        part: PartId,
    },
    /// Why a file has no part. The note goes when the file changes, as it may quote a row.
    NoteFailure {
        view: TableId,
        source: FileState,
        error: String,
    },
}

/// A file as it was read. Its deleted rows only ever grow, so their number tells which they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileState {
    pub id: FileId,
    pub deleted: u64,
}

impl FileState {
    pub fn of(file: &DataFile) -> Self {
        Self { id: file.id, deleted: file.deleted_rows() }
    }
}

impl ViewQuery {
    pub fn used_columns(&self) -> impl Iterator<Item = ColumnId> {
        self.columns.iter().filter(|column| column.is_used).map(|column| column.id)
    }
}

impl Catalog {
    pub fn materialized_view(&self, name: &str) -> Option<&Arc<MaterializedView>> {
        let base = self.table(*self.materialized.get(name)?)?;
        base.views.iter().find(|view| view.name == name)
    }

    /// In order of name.
    pub fn materialized_views(&self) -> impl Iterator<Item = &Arc<MaterializedView>> {
        self.materialized.keys().filter_map(|name| self.materialized_view(name))
    }

    pub fn coverage(&self, view: TableId) -> Option<&Coverage> {
        self.coverages.get(&view)
    }

    /// All that have files: [`Self::tables`], and then the hidden tables of views.
    pub fn stored_tables(&self) -> impl Iterator<Item = &Table> {
        self.tables().chain(self.coverages.keys().map(|id| &self.tables[id]))
    }

    pub(crate) fn change_view(
        &mut self,
        change: &ViewChange,
        version: Version,
    ) -> Result<(), CatalogError> {
        match change {
            ViewChange::Define { view, revision, replaces } => {
                let base = self.table(view.base).ok_or(CatalogError::TableDropped)?;
                if base.definition.revision != *revision {
                    return Err(CatalogError::Altered(base.name.clone()));
                }
                if self.view(&view.name) != Some(view.query.text.as_str())
                    || self.materialized_view(&view.name).map(|old| old.id) != *replaces
                {
                    return Err(CatalogError::Altered(view.name.clone()));
                }
                let coverage = Coverage::of(base, [], []);
                self.unmaterialize(&view.name, version);
                self.hold_view(view.clone(), Vec::new(), coverage);
            }
            ViewChange::AddPart { view, part, sources, files } => {
                if !self.takes_part(*view, sources) {
                    files.iter().for_each(|file| self.retire(file, version));
                    return Ok(());
                }
                let hidden = self.table_mut(*view)?;
                files.iter().for_each(|file| hidden.insert(file, version, Place::added(version)));
                let part = Part {
                    id: *part,
                    covers: sources.iter().map(|source| source.id).collect(),
                    files: files.iter().map(|file| file.id).collect(),
                    is_joined: false,
                };
                self.edit_coverage(*view, version, |coverage| coverage.add(part));
            }
            ViewChange::DropPart { view, part } => {
                self.edit_coverage(*view, version, |coverage| coverage.remove(*part));
            }
            ViewChange::NoteFailure { view, source, error } => {
                if self.takes_part(*view, &[*source]) {
                    self.edit_coverage(*view, version, |coverage| {
                        coverage.note_failure(source.id, error);
                        Vec::new()
                    });
                }
            }
        }
        Ok(())
    }

    /// Whether the view takes parts, and its table still has these files just so.
    pub fn takes_part(&self, view: TableId, sources: &[FileState]) -> bool {
        let view = self.coverage(view).and(self.table(view));
        let view = view.and_then(|hidden| self.materialized_view(&hidden.name));
        view.filter(|view| view.stamp.is_some()).is_some_and(|view| {
            let now = |id| self.tables[&view.base].files.get(&id).map(|file| FileState::of(file));
            sources.iter().all(|source| now(source.id) == Some(*source))
        })
    }

    pub(crate) fn hold_view(
        &mut self,
        view: Arc<MaterializedView>,
        files: Vec<DataFile>,
        coverage: Coverage,
    ) {
        let mut hidden = Table::new(view.id, view.name.clone(), view.stored.clone());
        files.into_iter().for_each(|file| hidden.hold(file));
        self.tables.insert_mut(view.id, hidden);
        self.coverages.insert_mut(view.id, coverage);
        self.materialized.insert_mut(view.name.clone(), view.base);
        if let Some(base) = self.tables.get_mut(&view.base) {
            let mut views = base.views.to_vec();
            views.insert(views.partition_point(|other| other.name < view.name), view);
            base.views = views.into();
        }
    }

    /// Leaves at most an ordinary view under the name.
    pub(crate) fn unmaterialize(&mut self, name: &str, version: Version) {
        let Some(view) = self.materialized_view(name).cloned() else { return };
        let files = self.tables[&view.id].files.clone();
        files.values().for_each(|file| self.retire(file, version));
        self.tables.remove_mut(&view.id);
        self.coverages.remove_mut(&view.id);
        self.materialized.remove_mut(name);
        if let Some(base) = self.tables.get_mut(&view.base) {
            base.views = base.views.iter().filter(|other| other.id != view.id).cloned().collect();
        }
    }

    /// Refuses to drop a table that has views.
    pub fn check_has_no_views(&self, table: TableId) -> Result<(), CatalogError> {
        let Some(table) = self.table(table) else { return Ok(()) };
        table.views.first().map_or(Ok(()), |view| Err(needs(view, &table.name)))
    }

    /// Brings the views of a table in line with a change that has just been applied to it.
    pub(crate) fn settle_views(&mut self, change: &Change, version: Version) {
        let ids = |files: &[DataFile]| files.iter().map(|file| file.id).collect::<Vec<_>>();
        let Some(base) = change.edits_table().and_then(|table| self.table(table)) else { return };
        if base.views.is_empty() {
            return;
        }
        let base = base.clone();
        for view in base.views.iter() {
            self.edit_coverage(view.id, version, |coverage| match change {
                _ if view.stamp.is_none() => coverage.reset(&base),
                Change::Truncate { .. } => coverage.reset(&base),
                Change::Delete { rows, .. } => coverage.uncover(&base, rows.filed.keys().copied()),
                Change::DropFiles { files, .. } => coverage.uncover(&base, files.iter().copied()),
                Change::Compact { inputs, outputs, .. } => {
                    coverage.carry_over(&base, inputs, &ids(outputs))
                }
                _ => coverage.uncover(&base, ids(change.new_files())),
            });
        }
    }

    /// `edit` gives the files that no part has any more.
    fn edit_coverage(
        &mut self,
        view: TableId,
        version: Version,
        edit: impl FnOnce(&mut Coverage) -> Vec<FileId>,
    ) {
        for id in self.coverages.get_mut(&view).map(edit).unwrap_or_default() {
            if let Ok(file) = self.table_mut(view).and_then(|hidden| hidden.remove(id)) {
                self.retire(&file, version);
            }
        }
    }
}

impl Table {
    /// To be called before it takes this definition.
    pub(crate) fn fit_views(&mut self, definition: &Definition) -> Result<(), CatalogError> {
        let mut views = self.views.to_vec();
        for view in &mut views {
            let used: Vec<_> = view.query.used_columns().collect();
            for before in self.definition.columns.iter().filter(|it| used.contains(&it.id)) {
                let at = definition.position(before.id);
                let after =
                    &definition.columns[at.ok_or_else(|| needs(view, before.field.name()))?];
                // What a query simplifies to depends on which columns can be null.
                if before.field.data_type() != after.field.data_type()
                    || before.field.is_nullable() != after.field.is_nullable()
                {
                    Arc::make_mut(view).stamp = None;
                }
            }
        }
        self.views = views.into();
        Ok(())
    }
}

impl Change {
    /// The table whose files or columns it changes.
    fn edits_table(&self) -> Option<TableId> {
        match self {
            Self::AlterTable { table, .. }
            | Self::Truncate { table }
            | Self::AddFiles { table, .. }
            | Self::DropFiles { table, .. }
            | Self::Delete { table, .. }
            | Self::Flush { table, .. }
            | Self::Compact { table, .. } => Some(*table),
            _ => None,
        }
    }
}

fn needs(view: &MaterializedView, what: &str) -> CatalogError {
    CatalogError::ViewNeeds { view: view.name.clone(), what: what.to_owned() }
}
