//! Queries whose scans run in other processes, through datafusion-distributed.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::physical_plan::collect;
use datafusion::prelude::{SessionContext, col};
use fulmar::{Database, Options};
use fulmar_exec::{ScanExec, Shard, Unit};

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
        for index in 0..count {
            let shard =
                Arc::new(scan.with(|spec| spec.shard = Shard::of([Unit::Keys { index, count }])));
            let batches = collect(shard, context.task_ctx()).await.unwrap();
            largest = largest.max(batches.iter().map(RecordBatch::num_rows).sum());
            rows.extend(batches);
        }
        assert!(largest < 2 * 1017 / count + 200, "one of {count} shards has {largest} rows");
        let rows = context.read_batches(rows).unwrap().sort_by(vec![col("k")]).unwrap();
        let rows = text(&rows.collect().await.unwrap());
        assert_eq!(*whole.get_or_insert_with(|| rows.clone()), rows);
    }
    let whole = whole.unwrap();
    assert!(whole.lines().count() == 1017 + 4 && whole.contains("| 7   | 3 |"), "{whole:.2000}");
}
