//! Shards of a scan, which together must hold each row once. Whole clusters are tested in
//! `database/tests/database/cluster/`.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::functions_nested::expr_fn::array_has;
use datafusion::physical_plan::collect;
use datafusion::prelude::{SessionContext, col, lit};
use fulmar::{Database, Options};
use fulmar_exec::{ScanExec, Settings, Shard, Unit};

async fn run(database: &Database, sql: &str) {
    database.session().sql(sql).await.unwrap().into_batches().await.unwrap();
}

fn text(batches: &[RecordBatch]) -> String {
    pretty_format_batches(batches).unwrap().to_string()
}

#[tokio::test(flavor = "multi_thread")]
async fn shards_keep_the_deltas_of_a_key_together() {
    let folder = tempfile::tempdir().unwrap();
    let mut options = Options::default();
    options.upkeep.interval = std::time::Duration::from_secs(3600);
    options.write.file_rows_max = 100;
    let database = Database::open_with(folder.path(), options).await.unwrap();
    run(&database, "CREATE TABLE t (k BIGINT, n BIGINT MERGE sum) WITH (key = 'k')").await;
    for keys in ["0, 1000", "0, 600, 7", "-50, 300, 3"] {
        run(&database, "CHECKPOINT").await;
        run(&database, &format!("INSERT INTO t SELECT value, 1 FROM range({keys})")).await;
    }
    let (table, context) = (database.table("t").await.unwrap(), SessionContext::new());
    let scan = table.scan(&context.state(), None, &[], None).await.unwrap();
    let scan = scan.downcast_ref::<ScanExec>().unwrap();
    let mut whole = None;
    for count in [1, 2, 5, 64] {
        let (mut rows, mut largest) = (Vec::new(), 0_usize);
        let units: Vec<_> = (0..count).map(|index| Unit::Keys { index, count }).collect();
        // The last count has shards of two ranges that are far apart.
        let shards = count.min(32);
        for first in 0..shards {
            let own = units.iter().skip(first).step_by(shards).cloned();
            let shard = Arc::new(scan.with(|spec| spec.shard = Shard::of(own)));
            let batches = collect(shard, context.task_ctx()).await.unwrap();
            largest = largest.max(batches.iter().map(RecordBatch::num_rows).sum());
            rows.extend(batches);
        }
        assert!(largest < 2 * 1017 / shards + 200, "one of {count} shards has {largest} rows");
        let rows = context.read_batches(rows).unwrap().sort_by(vec![col("k")]).unwrap();
        let rows = text(&rows.collect().await.unwrap());
        assert_eq!(*whole.get_or_insert_with(|| rows.clone()), rows);
    }
    let whole = whole.unwrap();
    assert!(whole.lines().count() == 1017 + 4 && whole.contains("| 7   | 3 |"), "{whole:.2000}");
}

#[tokio::test(flavor = "multi_thread")]
async fn shards_within_a_file_hold_each_row_once() {
    const ROWS: i64 = 280_000;
    let folder = tempfile::tempdir().unwrap();
    let database = Database::open(folder.path()).await.unwrap();
    let rows = format!("SELECT value AS n, [value % 1000] AS tags FROM range({ROWS})");
    run(&database, &format!("CREATE TABLE t WITH (sort_by = 'n') AS {rows}")).await;
    run(&database, "CHECKPOINT").await;
    run(&database, "DELETE FROM t WHERE n % 3000 = 7").await;
    run(&database, &format!("INSERT INTO t VALUES ({ROWS} + 7, [7])")).await;
    let (table, context) = (database.table("t").await.unwrap(), SessionContext::new());
    let edge = 131_000..131_200;
    let cases = [
        (array_has(col("tags"), lit(7_i64)), Vec::from_iter((7..ROWS + 8).step_by(1000))),
        (col("n").gt_eq(lit(edge.start)).and(col("n").lt(lit(edge.end))), edge.collect()),
    ];
    for (filter, mut right) in cases {
        right.retain(|n| n % 3000 != 7);
        let scan = table.scan(&context.state(), Some(&vec![0]), &[filter], None).await.unwrap();
        let scan = scan.downcast_ref::<ScanExec>().unwrap();
        let survey = scan.survey(&Settings::default()).unwrap();
        let lots = survey.units(1);
        assert!(lots.len() == 4 && survey.likely_rows() < 20_000, "{}", survey.likely_rows());
        // The columns are streamed at first, and then cached.
        for shards in [4, 2, 3] {
            let mut found = Vec::new();
            for first in 0..shards {
                let units = lots.iter().skip(first).step_by(shards).map(|lot| lot.unit.clone());
                let shard = Arc::new(scan.with(|spec| spec.shard = Shard::of(units)));
                for batch in collect(shard, context.task_ctx()).await.unwrap() {
                    found.extend(batch.column(0).as_primitive::<Int64Type>().values().to_vec());
                }
            }
            found.sort_unstable();
            assert_eq!(found, right, "in {shards} shards");
        }
    }
}
