//! Looks for faults in files without being asked for their rows.

use std::sync::Arc;
use std::time::Instant;

use datafusion::common::Result;
use fulmar_catalog::{ColumnDefinition, DataFile, Location, TableId};
use futures::TryStreamExt;
use object_store::ObjectStoreExt;

use super::failure::{Failure, Fault};
use super::footer::Footer;
use super::object::{Stamp, check, check_length};
use super::{Address, FileReader, ReadRequest};

/// How much of a file is checked at once.
const STEP_BYTES: u64 = 4 << 20;
const BATCH_ROWS: usize = 8192;

/// After looking at a table's registered files, scans wait this many times as long as that took.
const PATIENCE: u32 = 500;

impl FileReader {
    /// Fails, naming the file, if it is a registered one that has changed or gone.
    pub async fn check_unchanged(&self, file: &DataFile) -> Result<()> {
        self.compare_stamps(file).await.map_err(|why| why.naming(file.name(), true))
    }

    /// The same for those of a table's registered files that are local. A changed file may hold
    /// rows that its old zones rule out. Looking takes at most a [`PATIENCE`]th of the time.
    pub(crate) fn check_now_and_then(
        &self,
        table: TableId,
        files: impl FnOnce() -> Vec<Arc<DataFile>>,
    ) -> Result<()> {
        let started = Instant::now();
        if self.checks_due.get(&table).is_some_and(|due| started < due) {
            return Ok(());
        }
        for file in files().iter().filter(|file| is_local(file)) {
            compare_local_stamps(file).map_err(|why| why.naming(file.name(), true))?;
        }
        self.checks_due.insert(table, started + started.elapsed() * PATIENCE);
        Ok(())
    }

    /// Whether reading it means waiting for a bucket.
    pub(crate) fn is_remote(&self, file: &DataFile) -> bool {
        match file.location {
            Location::Owned(_) => !matches!(self.root(), Some(Address::Local(_))),
            Location::Registered(_) => !is_local(file),
        }
    }

    async fn compare_stamps(&self, file: &DataFile) -> Result<(), Failure> {
        let Some(expected) = Stamp::of_registered(file) else { return Ok(()) };
        if is_local(file) {
            return compare_local_stamps(file);
        }
        let place = Address::parse(file.name()).and_then(|at| self.stores().resolve(&at));
        let (store, path) = place.map_err(Failure::other)?;
        check(Some(&expected), &Stamp::of_object(&store.head(&path).await?))
    }

    /// Whether the file is there, with the length or the stamp that the catalog gives it.
    pub async fn inspect_presence(&self, file: &DataFile) -> Result<(), Fault> {
        if !file.is_owned() {
            return Ok(self.compare_stamps(file).await?);
        }
        let found = self.objects().head(&file.name().into()).await.map_err(Failure::from)?;
        Ok(check_length(file.bytes, found.size)?)
    }

    /// Reads all of a file of a table that has these columns: against its checksums if it has any,
    /// and otherwise by decoding it.
    pub async fn inspect_contents(
        &self,
        file: &DataFile,
        columns: &[ColumnDefinition],
    ) -> Result<(), Fault> {
        self.inspect_presence(file).await?;
        let object = self.open_stored(file)?;
        // A footer in the cache would say nothing of the one that is stored now.
        let footer = Footer::read(&object, file.seal).await;
        if file.seal.is_some() {
            let sums = footer?.sums;
            let end = sums.as_ref().map_or(0, |sums| sums.body_bytes());
            let object = object.checked_by(sums);
            for start in (0..end).step_by(STEP_BYTES as usize) {
                object.fetch(start..end.min(start + STEP_BYTES)).await?;
                tokio::task::yield_now().await;
            }
            return Ok(());
        }
        let decode = async {
            footer?;
            if let Some(on_disk) = self.on_disk(file) {
                on_disk.erase();
            }
            let request = ReadRequest::all(file, columns.to_vec(), BATCH_ROWS);
            let mut batches = self.decode(file, request).await?;
            while batches.try_next().await?.is_some() {
                tokio::task::yield_now().await;
            }
            Ok(())
        };
        // The decoder's complaints are plain text.
        decode.await.map_err(|failure| match failure {
            Failure::Other(cause) => Fault::Damaged(cause),
            other => other.into(),
        })
    }
}

fn compare_local_stamps(file: &DataFile) -> Result<(), Failure> {
    check(Stamp::of_registered(file).as_ref(), &Stamp::of_local(&std::fs::metadata(file.name())?))
}

fn is_local(file: &DataFile) -> bool {
    std::path::Path::new(file.name()).is_absolute()
}
