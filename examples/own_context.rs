//! Installs a database on a DataFusion `SessionContext` of your own, and joins its table with one
//! of yours.
//!
//! Run it with `cargo run --example own_context`.

use fulmar::Database;
use fulmar::datafusion::execution::SessionStateBuilder;
use fulmar::datafusion::prelude::SessionContext;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let database = Database::open(folder.path()).await?;
    let create = "CREATE TABLE views (country VARCHAR, watch_ms BIGINT) \
                  AS VALUES ('NO', 1200), ('JP', 300), ('JP', 4500)";
    database.session().sql(create).await?;

    let builder = SessionStateBuilder::new_with_default_features();
    let context = SessionContext::new_with_state(database.install(builder).build());

    let create = "CREATE TABLE countries (country VARCHAR, name VARCHAR) \
                  AS VALUES ('NO', 'Norway'), ('JP', 'Japan')";
    context.sql(create).await?;
    let query = "SELECT name, sum(watch_ms) AS total_ms \
                 FROM fulmar.public.views JOIN countries USING (country) \
                 GROUP BY name ORDER BY name";
    context.sql(query).await?.show().await?;

    Ok(database.close().await?)
}
