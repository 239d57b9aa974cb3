//! Random deletes and updates, made both to the table and to its rows as Arrow arrays.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::compute::{concat_batches, filter_record_batch, not};
use datafusion::datasource::MemTable;
use datafusion::prelude::{SessionConfig, SessionContext};
use fulmar::{Outcome, Session};
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::tables::Table;
use super::{queries, run};

/// Stock DataFusion, with these rows as `t`.
pub fn reference(rows: &RecordBatch) -> SessionContext {
    let context = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
    let rows = MemTable::try_new(rows.schema(), vec![vec![rows.clone()]]).unwrap();
    context.register_table("t", Arc::new(rows)).unwrap();
    context
}

/// Changes `t` a few times, perhaps in a transaction, and returns the rows that it should have.
pub async fn change(random: &mut StdRng, session: &Session, table: &Table) -> RecordBatch {
    let (mut rows, is_transaction) = (table.rows.clone(), random.random_bool(0.3));
    if is_transaction {
        run(session, "BEGIN").await;
    }
    for _ in 0..random.random_range(1..5) {
        let (condition, column, value) = queries::draw_change(random, table);
        let sql = format!("SELECT coalesce({condition}, false) AS hit, {value} AS new FROM t");
        let outcome = reference(&rows).sql(&sql).await.unwrap().collect().await.unwrap();
        let outcome = concat_batches(outcome[0].schema_ref(), &outcome).unwrap();
        let hit: &BooleanArray = outcome.column(0).as_boolean();
        // Most rows are to stay, for the queries that follow.
        let sql = if hit.true_count() < rows.num_rows() / 2 && random.random_bool(0.7) {
            rows = filter_record_batch(&rows, &not(hit).unwrap()).unwrap();
            format!("DELETE FROM t WHERE {condition}")
        } else {
            let mut columns = rows.columns().to_vec();
            columns[column] = zip(hit, outcome.column(1), rows.column(column)).unwrap();
            rows = RecordBatch::try_new(rows.schema(), columns).unwrap();
            format!("UPDATE t SET c{column} = {value} WHERE {condition}")
        };
        let done = session.sql(&sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
        assert_eq!(done.outcome(), Outcome::Count(hit.true_count() as u64), "{sql}");
        let next = ["SELECT 1", "SELECT 1", "SELECT 1", "CHECKPOINT", "OPTIMIZE TABLE t"];
        run(session, next.choose(random).unwrap()).await;
    }
    if is_transaction {
        run(session, "COMMIT").await;
    }
    rows
}
