//! Giving up one of the database's own files that is missing or damaged.

use datafusion::common::{DataFusionError, Result, exec_err};
use fulmar_catalog::{DataFile, FileId, Table};
use fulmar_exec::files::{Fault, UnreachableFile};

use crate::Tables;

impl Tables {
    /// The table's own file that `text` names, as errors or `system.files` do. No pattern names one,
    /// and a sound one is refused, so that a slip loses nothing.
    pub(super) async fn lost_file(&self, table: &Table, text: &str) -> Result<Option<FileId>> {
        let files = &self.storage.files;
        let is_named = |file: &DataFile| {
            let folder = text.strip_suffix(file.name());
            file.is_owned() && folder.is_some_and(|it| it.is_empty() || it.ends_with('/'))
        };
        let Some(file) = table.files.values().find(|file| is_named(file)) else { return Ok(None) };
        match files.inspect_contents(file, &table.definition.columns).await {
            Err(Fault::Unreachable(cause)) => {
                Err(DataFusionError::External(Box::new(UnreachableFile {
                    file: text.into(),
                    cause,
                })))
            }
            Err(_) => Ok(Some(file.id)),
            Ok(()) => exec_err!(
                "{text} is one of this database's own files, and is neither missing nor damaged; \
                 remove rows with DELETE"
            ),
        }
    }
}
