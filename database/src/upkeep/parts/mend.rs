//! Lets go of parts whose files are lost, since the table can give them again.

use fulmar_catalog::{Change, Table, TableId, ViewChange};
use fulmar_exec::files::Fault;

use crate::Result;
use crate::upkeep::Chores;

impl Chores {
    /// Reads all the view's files against their checksums.
    pub(super) async fn drop_lost_parts(&self, table: TableId, name: &str) -> Result<()> {
        let find = |it: &Table| it.views.iter().find(|it| it.name == name).cloned();
        let Some(view) = self.read(table, find).flatten() else { return Ok(()) };
        let mut lost = Vec::new();
        for file in self.files_of(view.id, |_| true) {
            let outcome = self.storage.files.inspect_contents(&file, &view.stored.columns).await;
            if matches!(outcome, Err(Fault::Missing | Fault::Damaged(_))) {
                lost.push(file.id);
            }
        }
        let changes = self.store.current().catalog.coverage(view.id).map(|coverage| {
            let parts = coverage.parts().filter(|it| it.files.iter().any(|id| lost.contains(id)));
            parts
                .map(|it| Change::View(ViewChange::DropPart { view: view.id, part: it.id }))
                .collect()
        });
        self.commit(changes.unwrap_or_default()).await
    }
}
