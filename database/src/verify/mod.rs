//! Checks a database's storage against its catalog, in both directions.
//!
//! It reads through a handle of its own, so that nothing in memory vouches for what is stored, and
//! takes no lock. A writer may replace files meanwhile. So what looks wrong is judged again by the
//! newest catalog before it is reported.

mod files;
mod listing;
mod report;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fulmar_exec::files::{Address, FileReader};
use fulmar_realtime::{Store, StoreError};
use parking_lot::Mutex;

pub use self::report::{Finding, FindingKind, Verification};
use crate::database::{Call, address_of, open_existing_store};
use crate::{Database, Options, Result};

/// How much of each data file a verification reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Thoroughness {
    /// Every byte, and those of its indexes.
    #[default]
    Contents,
    /// None: only its presence and length are checked, or a registered file's stamp.
    Quick,
}

impl Database {
    /// Looks for missing, damaged and orphaned files. It needs no right to write.
    #[inline(never)]
    pub fn verify(&self, thoroughness: Thoroughness) -> Call<'_, Verification> {
        Box::pin(async move {
            let (address, options, tables) = (&self.0.address, &self.0.options, &self.0.tables);
            tables.store.check_is_open()?;
            verify(address, options, Some(tables.storage.files.clone()), thoroughness).await
        })
    }

    /// The same for a database that is not open, and that may be too damaged to open.
    #[inline(never)]
    pub fn verify_at<'a>(
        location: &'a Path,
        options: &'a Options,
        thoroughness: Thoroughness,
    ) -> Call<'a, Verification> {
        Box::pin(async move { verify(&address_of(location)?, options, None, thoroughness).await })
    }
}

struct Verifier {
    address: Address,
    store: Arc<Store>,
    files: Arc<FileReader>,
    thoroughness: Thoroughness,
    orphan_age: Duration,
    report: Mutex<Verification>,
}

async fn verify(
    address: &Address,
    options: &Options,
    files: Option<Arc<FileReader>>,
    thoroughness: Thoroughness,
) -> Result<Verification> {
    let store = match open_existing_store(address, options).await {
        Ok(store) => store,
        Err(error) => {
            let mut report = Verification::default();
            report.add(finding_in_history(error)?);
            return Ok(report);
        }
    };
    let own_reader = || Arc::new(FileReader::new(store.objects().clone(), Some(address.clone())));
    let verifier = Arc::new(Verifier {
        address: address.clone(),
        store: store.clone(),
        files: files.unwrap_or_else(own_reader),
        thoroughness,
        orphan_age: options.upkeep.orphan_age,
        report: Mutex::default(),
    });
    let outcome = verifier.run().await;
    store.close().await?;
    outcome
}

impl Verifier {
    async fn run(self: &Arc<Self>) -> Result<Verification> {
        let snapshot = self.store.current();
        let history = async { Result::<_>::Ok(self.store.audit_history().await?) };
        let data = async {
            let listed = self.go_through_listing(&snapshot.catalog).await?;
            self.go_through_catalog(&snapshot.catalog, &listed).await
        };
        let (flaws, ()) = futures::future::try_join(history, data).await?;
        let mut report = std::mem::take(&mut *self.report.lock());
        // Reading one stretch of the log runs ahead into the next.
        let flaws: BTreeSet<_> =
            flaws.into_iter().map(finding_in_history).collect::<Result<_>>()?;
        flaws.into_iter().for_each(|flaw| report.add(flaw));
        report.version = Some(snapshot.version.0);
        report.findings.sort();
        Ok(report)
    }

    fn note(
        &self,
        kind: FindingKind,
        path: String,
        table: Option<&str>,
        detail: impl Into<String>,
    ) {
        let (table, detail) = (table.map(str::to_owned), detail.into());
        self.report.lock().add(Finding { kind, path, table, detail });
    }

    /// As `system.files` shows a path within the database.
    fn full_path(&self, path: &str) -> String {
        self.address.join(path).to_string()
    }
}

/// An error of any other kind says nothing of what is stored, and ends the verification.
fn finding_in_history(error: StoreError) -> Result<Finding> {
    let StoreError::Unreadable { file, problem } = error else { return Err(error.into()) };
    Ok(Finding { kind: FindingKind::Damaged, path: file, table: None, detail: problem })
}

/// How many files are read or asked about at once, each in a task of its own.
fn files_at_once() -> usize {
    4 * std::thread::available_parallelism().map_or(1, usize::from)
}
