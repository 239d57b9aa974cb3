//! Queries whose scans run in other processes, through datafusion-distributed.

use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion::prelude::{SessionConfig, SessionContext, col};
use datafusion_distributed::{DistributedLeafExec, display_plan_ascii};
use fulmar::{Database, Options};
use fulmar_cluster::{Cluster, distribute, worker};
use fulmar_exec::{ScanExec, Shard, Storage};
use fulmar_realtime::Store;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use crate::recovery::process::{Second, part, tell};
use crate::recovery::rig::storage;

const QUERIES: [&str; 4] = [
    "SELECT kind, count(*), sum(n), min(n * 2 + 1) FROM events WHERE n % 5 <> 0 AND kind <> 'k1'
     GROUP BY kind ORDER BY kind",
    "SELECT count(*), avg(n), count(DISTINCT kind) FROM events WHERE n BETWEEN 150 AND 850",
    "SELECT n, kind FROM events WHERE kind LIKE '%2' ORDER BY n DESC LIMIT 7",
    // The hour depends on the session's zone.
    "SELECT max(date_part('hour', to_timestamp(n))) FROM events",
];

async fn serve(folder: &Path) {
    let store = Store::open_folder(folder, Default::default()).await.unwrap();
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    tell(format!("http://{}", incoming.local_addr().unwrap()));
    let server = Server::builder().add_service(worker(storage(&store)).into_worker_server());
    server.serve_with_incoming(incoming).await.unwrap();
}

async fn run(database: &Database, sql: &str) {
    database.session().sql(sql).await.unwrap().into_batches().await.unwrap();
}

async fn insert(database: &Database, hundreds: u32) {
    let (first, last) = (hundreds * 100, hundreds * 100 + 99);
    let values = "value, 'k' || (value % 4)";
    let sql = format!("INSERT INTO events SELECT {values} FROM generate_series({first}, {last})");
    run(database, &sql).await;
}

/// The database's own storage, as any scan of it holds it.
async fn storage_of(database: &Database) -> Arc<Storage> {
    let (table, state) = (database.table("events").await.unwrap(), SessionContext::new().state());
    let scan = table.scan(&state, None, &[], None).await.unwrap();
    scan.downcast_ref::<ScanExec>().unwrap().storage().clone()
}

async fn context(database: &Database, cluster: Option<Cluster>) -> SessionContext {
    let config = SessionConfig::new()
        .with_target_partitions(2)
        .with_default_catalog_and_schema("fulmar", "public")
        .set_str("datafusion.execution.time_zone", "Asia/Tokyo");
    let mut builder = SessionStateBuilder::new_with_default_features().with_config(config);
    if let Some(cluster) = cluster {
        builder = distribute(builder, storage_of(database).await, cluster).unwrap();
    }
    database.install(builder).build().into()
}

/// The workers start before any write, and so learn of every row from the log.
async fn start(folder: &Path) -> (Database, [Second; 2]) {
    let mut options = Options::default();
    options.upkeep.interval = std::time::Duration::from_secs(3600);
    let database = Database::open_with(folder, options).await.unwrap();
    (database, [(); 2].map(|()| Second::start(folder.to_str().unwrap())))
}

fn text(batches: &[RecordBatch]) -> String {
    pretty_format_batches(batches).unwrap().to_string()
}

#[tokio::test(flavor = "multi_thread")]
async fn scans_run_in_other_processes() {
    if let Some(folder) = part() {
        return serve(folder.as_ref()).await;
    }
    let folder = tempfile::tempdir().unwrap();
    let (database, mut workers) = start(folder.path()).await;
    let urls = workers.each_mut().map(|worker| worker.message().unwrap().parse().unwrap());
    run(&database, "CREATE TABLE events (n BIGINT, kind TEXT) WITH (sort_by = 'n')").await;
    for hundreds in 0..9 {
        insert(&database, hundreds).await;
        if hundreds < 6 {
            run(&database, "CHECKPOINT").await;
        }
    }

    let here = context(&database, None).await;
    let spread =
        context(&database, Some(Cluster { workers: urls.into(), rows_per_worker: 100 })).await;
    let mut plans = Vec::new();
    for sql in QUERIES {
        let plan = spread.sql(sql).await.unwrap().create_physical_plan().await.unwrap();
        let drawn = display_plan_ascii(plan.as_ref(), false);
        assert!(drawn.contains("DistributedLeafExec"), "{drawn}");
        assert!(drawn.contains("ScanAggregateExec") || sql != QUERIES[0], "{drawn}");
        plans.push((plan, sql));
    }
    let mut answers = Vec::new();
    for (plan, _) in &plans {
        answers.push(text(&collect(plan.clone(), spread.task_ctx()).await.unwrap()));
    }
    let cache = storage_of(&database).await.cache.statistics();
    assert_eq!(cache.hits + cache.misses, 0, "this process has read no file");
    for (sql, answer) in QUERIES.iter().zip(&answers) {
        assert_eq!(*answer, text(&here.sql(sql).await.unwrap().collect().await.unwrap()), "{sql}");
    }
    assert!(storage_of(&database).await.cache.statistics().misses > 0);
    assert!(answers[1].contains("| 701 "), "{}", answers[1]);

    // A query keeps its version although the workers have since seen a later one.
    let count = async || {
        let frame = spread.sql("SELECT count(*) FROM events WHERE n >= 0").await.unwrap();
        frame.create_physical_plan().await.unwrap()
    };
    let earlier = count().await;
    pin_scans(&earlier);
    insert(&database, 9).await;
    run(&database, "OPTIMIZE TABLE events").await;
    insert(&database, 10).await;
    assert!(text(&collect(count().await, spread.task_ctx()).await.unwrap()).contains("| 1100 "));
    assert!(text(&collect(earlier, spread.task_ctx()).await.unwrap()).contains("| 900 "));

    // Without the workers there is no answer.
    drop(workers);
    assert!(collect(count().await, spread.task_ctx()).await.is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_reads_a_view_and_what_it_leaves_out() {
    if let Some(folder) = part() {
        return serve(folder.as_ref()).await;
    }
    let folder = tempfile::tempdir().unwrap();
    let (database, mut workers) = start(folder.path()).await;
    let urls = workers.each_mut().map(|worker| worker.message().unwrap().parse().unwrap());
    run(&database, "CREATE TABLE events (n BIGINT, kind TEXT)").await;
    let view = "CREATE MATERIALIZED VIEW sums AS SELECT kind, sum(n) FROM events GROUP BY 1";
    run(&database, view).await;
    for (hundreds, then) in (0..).zip(["REFRESH MATERIALIZED VIEW sums", "CHECKPOINT", "SELECT 1"])
    {
        insert(&database, hundreds).await;
        run(&database, then).await;
    }
    let cluster = Cluster { workers: urls.into(), rows_per_worker: 1 };
    let spread = context(&database, Some(cluster)).await;
    let frame = spread.sql("SELECT kind, sum(n) FROM events GROUP BY 1 ORDER BY 1").await.unwrap();
    let plan = frame.create_physical_plan().await.unwrap();
    let drawn = display_plan_ascii(plan.as_ref(), false);
    assert!(drawn.contains("Network") && drawn.contains("rows=view parts"), "{drawn}");
    let answer = text(&collect(plan, spread.task_ctx()).await.unwrap());
    assert!(answer.contains("| k0   | 11100 ") && answer.contains("| k3   | 11325 "), "{answer}");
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
            let shard = Arc::new(scan.with(|spec| spec.shard = Shard { index, count }));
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

fn pin_scans(plan: &Arc<dyn ExecutionPlan>) {
    if let Some(leaf) = plan.downcast_ref::<DistributedLeafExec>() {
        leaf.original().downcast_ref::<ScanExec>().unwrap().pin();
    }
    plan.children().into_iter().for_each(pin_scans);
}
