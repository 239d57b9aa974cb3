//! What the Rust interface promises. The statements themselves are tested in `tests/slt`.

mod corrections;
mod embedding;
mod limits;
mod parameters;
mod scripts;
mod sums;

use arrow::array::RecordBatch;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use fulmar_database::{Database, Error, Options, Result, Rows, Session};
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
