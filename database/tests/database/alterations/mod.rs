//! Changes of a column's type. Their statements are tested in `tests/slt`.

mod model;
mod races;
mod widening;

use std::path::Path;
use std::time::Duration;

use fulmar_database::{Database, Options};

use crate::Fixture;

/// No background work.
fn by_hand() -> Options {
    let mut options = Options::default();
    options.upkeep.interval = Duration::from_secs(3600);
    options
}

async fn run_all(fixture: &Fixture, script: &str) {
    for statement in script.split(';') {
        fixture.run(statement).await;
    }
}

async fn reopened(fixture: Fixture, options: Options) -> Fixture {
    fixture.database.close().await.unwrap();
    let database = Database::open_with(fixture.folder.path().join("db"), options).await.unwrap();
    Fixture { folder: fixture.folder, session: database.session(), database }
}

/// Later runs find what earlier ones cached.
async fn check(fixture: &Fixture, sql: &str, wanted: &str) {
    for run in 0..3 {
        assert_eq!(fixture.run(sql).await, wanted, "run {run} of {sql}");
    }
}

fn files_on_disk(fixture: &Fixture) -> usize {
    let entries = |folder: &Path| folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    entries(&fixture.folder.path().join("db/data")).flat_map(|table| entries(&table)).count()
}
