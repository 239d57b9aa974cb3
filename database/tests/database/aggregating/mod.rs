//! Aggregating tables under upkeep and races. Their statements are tested in `tests/slt`.

mod model;
mod order;
mod races;
mod upkeep;

use std::time::Duration;

use fulmar_database::Options;

use super::Fixture;

const TABLE: &str = "CREATE TABLE t (k BIGINT, n BIGINT, last BIGINT) \
                     WITH (key = 'k', merge = 'n sum')";
const ROWS: &str = "SELECT * FROM t ORDER BY k";

/// No background work, small files, and a write of a hundred rows goes straight to them.
fn small() -> Options {
    let mut options = Options::default();
    options.upkeep.interval = Duration::from_secs(3600);
    options.write.file_rows_max = 32;
    options.write.logged_bytes_max = 2000;
    options
}

async fn with_table(options: Options) -> Fixture {
    let fixture = Fixture::with(options).await;
    fixture.run(TABLE).await;
    fixture
}
