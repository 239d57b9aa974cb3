//! Opens a database, adds rows from SQL and from Arrow, and queries them.
//!
//! Run it with `cargo run --example embed`.

use std::sync::Arc;

use fulmar::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use fulmar::arrow::util::pretty::print_batches;
use fulmar::{Database, ScalarValue};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let database = Database::open(folder.path()).await?;
    let session = database.session();

    session
        .sql("CREATE TABLE views (country VARCHAR, watch_ms BIGINT) WITH (sort_by = 'country')")
        .await?;
    session.sql("INSERT INTO views VALUES ('NO', 1200), ('JP', 300)").await?;

    let countries: ArrayRef = Arc::new(StringArray::from(vec!["JP", "BR"]));
    let times: ArrayRef = Arc::new(Int64Array::from(vec![4500, 80]));
    let batch = RecordBatch::try_from_iter([("country", countries), ("watch_ms", times)])?;
    database.insert("views", [batch]).await?;

    let query = "SELECT country, sum(watch_ms) AS total_ms FROM views WHERE watch_ms > $1 \
                 GROUP BY country ORDER BY total_ms DESC";
    let rows = session.sql_with(query, vec![ScalarValue::from(100)]).await?;
    print_batches(&rows.into_batches().await?)?;

    Ok(database.close().await?)
}
