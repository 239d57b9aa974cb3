//! What the Rust interface promises. The statements themselves are tested in `tests/slt`.

mod access;
mod admission;
mod aggregating;
mod alterations;
mod cancelling;
mod cluster;
mod corrections;
mod costly;
mod crowds;
mod describing;
mod disk_cache;
mod embedding;
mod ingest;
mod integrity;
mod limits;
mod lost_history;
mod memory;
mod merging;
mod ordering;
mod parameters;
mod plan_cache;
mod resuming;
mod rewriting;
mod scripts;
#[cfg(feature = "kafka")]
mod sources;
mod sums;
mod upkeep;
mod versions;
mod writers;

use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use fulmar_database::{Client, Database, Error, Options, Result, Rows, Session};
use tempfile::TempDir;

struct Fixture {
    folder: TempDir,
    database: Database,
    session: Session,
}

impl Fixture {
    async fn new() -> Self {
        Self::with(Options::default()).await
    }

    async fn with(options: Options) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let database = Database::open_with(folder.path().join("db"), options).await.unwrap();
        Self { folder, session: database.session(), database }
    }

    async fn with_settings(settings: &[(&str, &str)]) -> Self {
        let mut options = Options::default();
        settings.iter().for_each(|(name, value)| options.set(name, value).unwrap());
        Self::with(options).await
    }

    /// A session such as a server makes, for a user who is created with these attributes.
    async fn client(&self, name: &str, attributes: &str) -> Session {
        self.run(&format!("CREATE USER IF NOT EXISTS {name} {attributes}")).await;
        let token = format!("CREATE TOKEN t{} FOR {name}", rand::random::<u64>());
        let user = self.database.users().check_token(&self.run(&token).await).await.unwrap();
        self.database.session_for(Client { user, protocol: "test", address: None })
    }

    /// Waits until a query gives this answer.
    async fn until(&self, sql: &str, wanted: &str) {
        let arrives = async {
            while self.run(sql).await != wanted {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        let outcome = tokio::time::timeout(Duration::from_secs(120), arrives).await;
        assert!(outcome.is_ok(), "{sql} still gives {}", self.run(sql).await);
    }

    fn metric(&self, name: &str) -> f64 {
        let metrics = self.database.statistics().metrics.into_iter();
        metrics.filter(|metric| metric.name == name).map(|metric| metric.value).sum()
    }

    async fn try_run(&self, sql: &str) -> Result<String> {
        answer(self.session.sql(sql).await).await
    }

    async fn run(&self, sql: &str) -> String {
        self.try_run(sql).await.unwrap_or_else(|error| panic!("{sql:.200}: {error:.500}"))
    }

    async fn refusal(&self, sql: &str) -> Error {
        self.try_run(sql).await.expect_err(&format!("{sql:.200}"))
    }
}

async fn answer(rows: Result<Rows>) -> Result<String> {
    Ok(text(&rows?.into_batches().await?))
}

/// Values between spaces, and rows between semicolons.
fn text(batches: &[RecordBatch]) -> String {
    let options = FormatOptions::new().with_null("NULL");
    let mut rows = Vec::new();
    for batch in batches {
        let columns = batch.columns().iter().map(|array| ArrayFormatter::try_new(array, &options));
        let columns: Vec<_> = columns.map(Result::unwrap).collect();
        for row in 0..batch.num_rows() {
            let values: Vec<_> = columns.iter().map(|array| array.value(row).to_string()).collect();
            rows.push(values.join(" "));
        }
    }
    rows.join("; ")
}
