//! Deltas apply in the order of the log, whichever way they take into it.

use fulmar_database::{Database, Options};

use super::{Fixture, ROWS, small, with_table};
use crate::answer;

/// It goes straight to several files, each of which has every key.
fn large_write(first: i64) -> String {
    format!("INSERT INTO t SELECT value % 4, 1, {first} + value FROM range(200) ORDER BY value")
}

async fn write_around_large_writes(fixture: &Fixture) {
    fixture.run("INSERT INTO t VALUES (0, 1, -1), (1, 1, -1), (5, 1, -1)").await;
    fixture.run(&large_write(1000)).await;
    for last in 0..6 {
        fixture.run(&format!("INSERT INTO t VALUES (0, 1, {last}), (5, 1, {last})")).await;
    }
    fixture.run(&large_write(2000)).await;
    fixture.run("INSERT INTO t VALUES (1, 1, 7)").await;
}

const AFTER_LARGE_WRITES: &str = "0 107 2196; 1 102 7; 2 100 2198; 3 100 2199; 5 7 5";

#[tokio::test(flavor = "multi_thread")]
async fn large_writes_stay_between_the_rows_around_them() {
    for in_transaction in [false, true] {
        let fixture = with_table(small()).await;
        if in_transaction {
            fixture.run("BEGIN").await;
        }
        write_around_large_writes(&fixture).await;
        assert_eq!(fixture.run(ROWS).await, AFTER_LARGE_WRITES);
        fixture.run("COMMIT").await;
        assert_eq!(fixture.run("SELECT files >= 14 FROM system.tables").await, "true");
        // A reader makes its memtable anew from the log.
        let reader = Database::open(fixture.folder.path().join("db")).await.unwrap();
        assert_eq!(answer(reader.session().sql(ROWS).await).await.unwrap(), AFTER_LARGE_WRITES);
        reader.close().await.unwrap();
        for statement in ["CHECKPOINT", "OPTIMIZE TABLE t"] {
            fixture.run(statement).await;
            assert_eq!(fixture.run(ROWS).await, AFTER_LARGE_WRITES, "after {statement}");
        }
        assert_eq!(fixture.run("SELECT files, rows FROM system.tables").await, "1 5");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_ordered_query_applies_in_its_order() {
    let fixture = Fixture::with_settings(&[("datafusion.execution.target_partitions", "4")]).await;
    let table = "CREATE TABLE t (k INT, earliest VARCHAR MERGE first, latest VARCHAR) \
                 WITH (key = 'k')";
    fixture.run(table).await;
    // The first and the last row of each key are in neighbouring batches.
    let rows = "SELECT (value + 4096) / 8192, value, value FROM range(200000) ORDER BY -value";
    fixture.run(&format!("INSERT INTO t {rows}")).await;
    let in_order = "SELECT count(*) FROM t WHERE earliest::INT = least(k * 8192 + 4095, 199999) \
                    AND latest::INT = greatest(k * 8192 - 4096, 0)";
    assert_eq!(fixture.run(in_order).await, "25");
}

#[tokio::test(flavor = "multi_thread")]
async fn files_are_copied_in_the_order_of_their_rows() {
    for name in ["rows.csv", "rows.parquet", "rows.jsonl"] {
        let fixture = with_table(Options::default()).await;
        let path = fixture.folder.path().join(name);
        let rows = "SELECT value % 2 AS k, 1 AS n, value AS last FROM range(50000) ORDER BY value";
        fixture.run(&format!("COPY ({rows}) TO '{}'", path.display())).await;
        fixture.run(&format!("COPY t FROM '{}'", path.display())).await;
        assert_eq!(fixture.run(ROWS).await, "0 25000 49998; 1 25000 49999");
    }
}
