//! From the catalog to storage: each file that a table has must be there, and sound.

use std::collections::HashSet;
use std::sync::Arc;

use fulmar_catalog::{Catalog, DataFile, FileId, Table};
use fulmar_exec::files::{Fault, UnreachableFile};
use futures::{StreamExt, stream};
use tokio_util::task::AbortOnDropHandle;

use super::FindingKind::{Damaged, Missing};
use super::{Thoroughness, Verifier, files_at_once};
use crate::{Error, Result};

impl Verifier {
    /// `listed` has the files that the listing showed with their right length.
    pub(super) async fn go_through_catalog(
        self: &Arc<Self>,
        catalog: &Catalog,
        listed: &HashSet<FileId>,
    ) -> Result<()> {
        let mut due = Vec::new();
        for table in catalog.stored_tables() {
            let (mut report, shared) = (self.report.lock(), Arc::new(table.clone()));
            for file in table.files.values().filter(|file| file.live_rows() > 0) {
                report.files += 1;
                report.bytes += file.bytes;
                if self.thoroughness == Thoroughness::Contents || !listed.contains(&file.id) {
                    due.push((shared.clone(), file.clone()));
                }
            }
        }
        let this = self.clone();
        let checks = stream::iter(due).map(move |(table, file)| {
            AbortOnDropHandle::new(tokio::spawn(this.clone().check(table, file)))
        });
        let mut outcomes = checks.buffer_unordered(files_at_once()).boxed();
        while let Some(outcome) = outcomes.next().await {
            outcome??;
        }
        Ok(())
    }

    async fn check(self: Arc<Self>, table: Arc<Table>, file: Arc<DataFile>) -> Result<()> {
        let outcome = match self.thoroughness {
            Thoroughness::Quick => self.files.inspect_presence(&file).await,
            Thoroughness::Contents => {
                self.files.inspect_contents(&file, &table.definition.columns).await
            }
        };
        let Err(fault) = outcome else { return Ok(()) };
        if let Fault::Unreachable(cause) = fault {
            return Err(Error::of(&UnreachableFile { file: file.name().into(), cause }));
        }
        let newest = self.store.latest().await?;
        if newest.catalog.table(table.id).is_some_and(|now| now.files.contains_key(&file.id)) {
            let kind = if fault == Fault::Missing { Missing } else { Damaged };
            let path =
                if file.is_owned() { self.full_path(file.name()) } else { file.name().into() };
            self.note(kind, path, Some(&table.name), fault.explained(!file.is_owned()));
        }
        Ok(())
    }
}
