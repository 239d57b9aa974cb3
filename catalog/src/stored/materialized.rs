//! Materialized views, as stored.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::definition::StoredDefinition;
use super::file::StoredFile;
use super::{FormatError, convert_all};
use crate::{
    Catalog, Coverage, FileId, FileState, MaterializedView, Part, PartId, TableId, ViewChange,
    ViewQuery,
};

#[derive(Serialize, Deserialize)]
pub(super) struct StoredViewDefinition {
    id: TableId,
    name: String,
    base: TableId,
    query: ViewQuery,
    stored: StoredDefinition,
    stamp: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredMaterializedView {
    view: StoredViewDefinition,
    files: Vec<StoredFile>,
    parts: Vec<Part>,
    failures: Vec<(FileId, String)>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum StoredViewChange {
    Define { view: Box<StoredViewDefinition>, revision: u32, replaces: Option<TableId> },
    AddPart { view: TableId, part: PartId, sources: Vec<FileState>, files: Vec<StoredFile> },
    DropPart { view: TableId, part: PartId },
    NoteFailure { view: TableId, source: FileState, error: String },
}

impl StoredViewDefinition {
    fn new(view: &MaterializedView) -> Result<Self, FormatError> {
        let MaterializedView { id, name, base, query, stored, stamp } = view.clone();
        Ok(Self { id, name, base, query, stored: StoredDefinition::new(&stored)?, stamp })
    }

    fn load(self) -> Result<Arc<MaterializedView>, FormatError> {
        let Self { id, name, base, query, stored, stamp } = self;
        Ok(Arc::new(MaterializedView { id, name, base, query, stored: stored.load()?, stamp }))
    }
}

impl StoredMaterializedView {
    pub fn all_of(catalog: &Catalog) -> Result<Vec<Self>, FormatError> {
        let views = catalog.materialized_views().map(|view| {
            let coverage = &catalog.coverages[&view.id];
            let failures = coverage.failures().iter().map(|(file, error)| (*file, error.clone()));
            Ok(Self {
                view: StoredViewDefinition::new(view)?,
                files: convert_all(catalog.tables[&view.id].files.values().map(AsRef::as_ref)),
                parts: coverage.parts().map(|part| Part::clone(part)).collect(),
                failures: failures.collect(),
            })
        });
        views.collect()
    }

    /// The catalog must have its tables already.
    pub fn load_into(self, catalog: &mut Catalog) -> Result<(), FormatError> {
        let view = self.view.load()?;
        let base = catalog.table(view.base);
        let base = base.ok_or_else(|| FormatError::damaged("a view's table is missing"))?;
        let coverage = Coverage::of(base, self.parts, self.failures);
        catalog.hold_view(view, convert_all(self.files), coverage);
        Ok(())
    }
}

impl StoredViewChange {
    pub fn new(change: &ViewChange) -> Result<Self, FormatError> {
        Ok(match change.clone() {
            ViewChange::Define { view, revision, replaces } => {
                let view = Box::new(StoredViewDefinition::new(&view)?);
                Self::Define { view, revision, replaces }
            }
            ViewChange::AddPart { view, part, sources, files } => {
                Self::AddPart { view, part, sources, files: convert_all(&files) }
            }
            ViewChange::DropPart { view, part } => Self::DropPart { view, part },
            ViewChange::NoteFailure { view, source, error } => {
                Self::NoteFailure { view, source, error }
            }
        })
    }

    pub fn load(self) -> Result<ViewChange, FormatError> {
        Ok(match self {
            Self::Define { view, revision, replaces } => {
                ViewChange::Define { view: view.load()?, revision, replaces }
            }
            Self::AddPart { view, part, sources, files } => {
                ViewChange::AddPart { view, part, sources, files: convert_all(files) }
            }
            Self::DropPart { view, part } => ViewChange::DropPart { view, part },
            Self::NoteFailure { view, source, error } => {
                ViewChange::NoteFailure { view, source, error }
            }
        })
    }
}
