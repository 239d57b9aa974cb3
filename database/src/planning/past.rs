//! Plans against earlier versions.

use fulmar_catalog::Version;

use super::Planner;
use crate::Result;

impl Planner<'_> {
    /// The same, but for reading this version.
    pub async fn at(self, version: Version) -> Result<Self> {
        let store = &self.database.tables.store;
        let snapshot = store.snapshot_at(version).await?;
        let standing = self.standing.looking_back(&snapshot, store.current());
        Ok(Self { snapshot, standing, ..self })
    }
}
