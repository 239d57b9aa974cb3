//! Tells whether the history is sound, including what is kept of it that opening does not need.

use fulmar_catalog::Version;

use crate::log::{LOG_FOLDER, Read};
use crate::record::StoredGroup;
use crate::{Result, Store, StoreError, Transaction};

impl Store {
    /// A [`StoreError::Unreadable`] for each checkpoint, stretch of the log between two, or bundle
    /// of idempotency keys that is damaged or missing. What a leader trims meanwhile is passed over.
    pub async fn audit_history(&self) -> Result<Vec<StoreError>> {
        let end = self.current().version;
        let checkpoints = self.checkpoints().await?.into_keys().map(Version);
        let starts = [Version(0)].into_iter().chain(checkpoints.filter(|start| *start <= end));
        let starts: Vec<_> = starts.collect();
        let mut outcomes = Vec::new();
        for (at, &start) in starts.iter().enumerate() {
            let before = Version(start.0.saturating_sub(1));
            outcomes.push(self.load_checkpoint(before, start).await.map(drop));
            outcomes.push(self.audit_log(start, *starts.get(at + 1).unwrap_or(&end)).await);
        }
        outcomes.push(self.audit_bundles().await);
        let errors = outcomes.into_iter().filter_map(Result::err);
        let is_flaw = |error: &StoreError| matches!(error, StoreError::Unreadable { .. });
        errors.map(|error| if is_flaw(&error) { Ok(error) } else { Err(error) }).collect()
    }

    /// To be called before a data file is written. It leaves a record in a log that has none, so
    /// that data files without a history can only mean that it was lost.
    pub async fn begin_history(&self) -> Result<()> {
        if self.current().version == Version(0) {
            self.commit(Transaction::default()).await?;
        }
        Ok(())
    }

    /// Whether some handle, in any process, has the right to write now.
    pub async fn has_leader(&self) -> Result<bool> {
        self.log.is_led().await
    }

    /// Reads the records after the checkpoint `start`, up to `end`.
    async fn audit_log(&self, start: Version, end: Version) -> Result<()> {
        let (mut last, mut stopped_at) = (start, None);
        let mut reader = self.log.read_after(start);
        while last < end {
            match reader.read().await? {
                Read::Groups(groups) => {
                    for group in groups.iter().take_while(|group| group.first <= end) {
                        let name =
                            format!("record {} of {}", group.first, self.name_of(LOG_FOLDER));
                        let unreadable = |error| StoreError::unreadable(&name, error);
                        for record in
                            &StoredGroup::decode(&group.payload).map_err(unreadable)?.records
                        {
                            record.load().map_err(unreadable)?;
                        }
                        last = group.last();
                    }
                }
                // An append can overtake a bucket's listing.
                _ if stopped_at.replace(last) != Some(last) => reader = self.log.read_after(last),
                // Trimming deletes a checkpoint before the log that follows it.
                _ if self.is_trimmed(start).await? => break,
                _ => {
                    let problem = format!("the records after version {last} are missing");
                    return Err(StoreError::damaged(self.name_of(LOG_FOLDER), problem));
                }
            }
        }
        Ok(())
    }

    async fn is_trimmed(&self, start: Version) -> Result<bool> {
        Ok(self.checkpoints().await?.into_keys().next().is_some_and(|oldest| oldest > start.0))
    }

    async fn audit_bundles(&self) -> Result<()> {
        if self.load_bundles(&self.current().receipts).await.is_ok() {
            return Ok(());
        }
        // One may have expired meanwhile.
        self.load_bundles(&self.latest().await?.receipts).await
    }
}
