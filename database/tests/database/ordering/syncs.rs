//! Statements that go on while the records of those ahead have yet to be synced.

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex};

use fulmar_realtime::Disk;
use futures::future::join_all;
use futures::poll;

use super::{
    AGGREGATING, Fixture, PLAIN, ROWS, Statement, arrive, outcome, quiet, run_script,
    single_threaded,
};

#[derive(Debug, Default)]
struct SlowDisk {
    is_held: Mutex<bool>,
    released: Condvar,
    syncs: AtomicUsize,
}

impl SlowDisk {
    fn hold(&self, is_held: bool) {
        *self.is_held.lock().unwrap() = is_held;
        self.released.notify_all();
    }
}

impl Disk for SlowDisk {
    fn sync_data(&self, file: &File) -> io::Result<()> {
        drop(self.released.wait_while(self.is_held.lock().unwrap(), |is_held| *is_held));
        self.syncs.fetch_add(1, SeqCst);
        file.sync_data()
    }
}

/// A table whose rows are all in memory, and have their `id` for `a`.
async fn on_slow_disk(table: &str, rows: usize) -> (Fixture, Arc<SlowDisk>) {
    let (mut options, disk) = (quiet(), Arc::new(SlowDisk::default()));
    options.store.disk = disk.clone();
    let fixture = Fixture::with(options).await;
    let insert = format!("INSERT INTO t SELECT value, value, 0 FROM range({rows})");
    run_script(&fixture, &format!("{table}; {insert}")).await;
    (fixture, disk)
}

/// Takes a statement as far as it can go while syncs are held.
async fn advance(fixture: &Fixture, sql: &str) -> Statement {
    let mut statement = arrive(single_threaded(fixture), sql).await;
    for _ in 0..20 {
        tokio::task::yield_now().await;
        assert!(poll!(&mut statement).is_pending(), "{sql}");
    }
    statement
}

async fn finish(statements: Vec<Statement>) -> String {
    Vec::from_iter(join_all(statements).await.into_iter().map(outcome)).join(" ")
}

#[tokio::test(flavor = "multi_thread")]
async fn changes_of_different_rows_share_their_syncs() {
    for table in [PLAIN, AGGREGATING] {
        let (fixture, disk) = on_slow_disk(table, 20).await;
        let (mut statements, before) = (Vec::new(), disk.syncs.load(SeqCst));
        disk.hold(true);
        // Every other one finds nothing.
        for id in (0..10).flat_map(|id| [id, 100]) {
            statements
                .push(advance(&fixture, &format!("UPDATE t SET n = 1 WHERE id = {id}")).await);
        }
        disk.hold(false);
        assert_eq!(finish(statements).await, ["1 0"; 10].join(" "));
        let syncs = disk.syncs.load(SeqCst) - before;
        assert!(syncs <= 2, "{syncs} syncs in {table}");
        assert_eq!(fixture.run("SELECT sum(n) FROM t").await, "10");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_statement_that_is_dropped_as_it_commits_still_comes_first() {
    let (fixture, disk) = on_slow_disk(PLAIN, 3).await;
    disk.hold(true);
    drop(advance(&fixture, "UPDATE t SET a = 2 WHERE a = 1").await);
    let delete = advance(&fixture, "DELETE FROM t WHERE a = 2").await;
    disk.hold(false);
    assert_eq!(delete.await.unwrap(), "2");
    assert_eq!(fixture.run(ROWS).await, "0 0 0");
}

/// The first statement loses to a transaction, and writes another value when it runs again. The
/// others had gone on, as its first value was nothing to them.
#[tokio::test(flavor = "multi_thread")]
async fn those_who_counted_on_a_refused_record_try_again_in_order() {
    let (fixture, disk) = on_slow_disk(PLAIN, 3).await;
    let rival = fixture.database.session();
    for sql in ["BEGIN", "UPDATE t SET n = 5 WHERE id = 1"] {
        rival.sql(sql).await.unwrap();
    }
    disk.hold(true);
    let commit = arrive(rival, "COMMIT").await;
    let mut statements = Vec::new();
    for sql in [
        "UPDATE t SET a = n + 100 WHERE id = 1",
        "UPDATE t SET a = 106 WHERE a = 105",
        "DELETE FROM t WHERE a = 106 OR id = 2",
    ] {
        statements.push(advance(&fixture, sql).await);
    }
    disk.hold(false);
    commit.await.unwrap();
    assert_eq!(finish(statements).await, "1 1 2");
    assert_eq!(fixture.run(ROWS).await, "0 0 0");
}
