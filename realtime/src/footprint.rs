//! How much storage old versions take.

use std::collections::BTreeMap;

use fulmar_catalog::Version;
use parking_lot::Mutex;

use crate::{Result, Store};

/// The bytes of log that have been found before each checkpoint, so that they are listed once.
#[derive(Debug, Default)]
pub(crate) struct LogSizes(Mutex<BTreeMap<u64, u64>>);

impl Store {
    /// The oldest version from which history takes at most `bytes_max`. That is the log and the
    /// checkpoints before the last checkpoint, and the files that have been replaced.
    pub async fn oldest_within(&self, bytes_max: u64) -> Result<Version> {
        let checkpoints = self.checkpoints().await?;
        let Some(&last) = checkpoints.keys().next_back() else {
            return Ok(self.oldest_fitting(BTreeMap::new(), bytes_max));
        };
        let freed_at = |version: u64| checkpoints.range(version..).next().map_or(last, |it| *it.0);
        let listed = self.log_sizes.0.lock().keys().next_back().copied().unwrap_or_default();
        let cuts = Vec::from_iter(checkpoints.range(listed + 1..).map(|(version, _)| *version));
        let new = if listed < last { self.log.sizes(listed, &cuts).await? } else { Vec::new() };
        let mut log = self.log_sizes.0.lock();
        if log.keys().next_back().copied().unwrap_or_default() == listed {
            new.into_iter()
                .for_each(|(first, bytes)| *log.entry(freed_at(first)).or_default() += bytes);
            log.entry(last).or_default();
        }
        let oldest = self.current().catalog.history().oldest;
        log.retain(|end, _| *end == last || freed_at(*end) > oldest.0);
        let saved = checkpoints.range(..last).map(|(version, object)| (version + 1, object.size));
        let mut sizes = BTreeMap::new();
        for (end, bytes) in log.iter().map(|(end, bytes)| (*end, *bytes)).chain(saved) {
            *sizes.entry(Version(freed_at(end))).or_default() += bytes;
        }
        Ok(self.oldest_fitting(sizes, bytes_max))
    }

    /// The room that is left on a folder's disk.
    pub fn free_bytes(&self) -> Option<u64> {
        self.folder_path().and_then(|path| self.options().disk.free_bytes(path).ok())
    }

    /// `sizes` has what is freed once each version is the oldest, but for the retired files.
    fn oldest_fitting(&self, mut sizes: BTreeMap<Version, u64>, bytes_max: u64) -> Version {
        for file in self.current().catalog.retired().values() {
            *sizes.entry(file.since).or_default() += file.bytes;
        }
        let mut total = 0;
        let over = sizes.into_iter().rfind(|(_, bytes)| {
            total += bytes;
            total > bytes_max
        });
        over.map_or(Version(0), |(version, _)| version)
    }
}
