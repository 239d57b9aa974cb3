//! Many writers at once: with the same keys, with new columns, and while the table is altered.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use fulmar_database::{Destination, ErrorKind, Options, Result, Session, Written};
use futures::channel::mpsc;
use futures::future::join_all;
use futures::{SinkExt, stream};

use crate::{Fixture, answer};

fn columns(names: &[&str], rows: i64) -> RecordBatch {
    let column = |number| Arc::new(Int64Array::from_value(number, rows as usize)) as ArrayRef;
    RecordBatch::try_from_iter(names.iter().zip(1..).map(|(name, n)| (*name, column(n)))).unwrap()
}

fn into_t(key: Option<&str>) -> Destination {
    Destination { table: "t".to_owned(), key: key.map(str::to_owned), ..Destination::default() }
}

async fn write(session: &Session, key: Option<&str>, batch: RecordBatch) -> Result<Written> {
    session.write(into_t(key), stream::iter([Ok(batch)])).await
}

/// More than 1,000 numbers go straight to files.
async fn with_small_log() -> Fixture {
    let mut options = Options::default();
    options.write.logged_bytes_max = 10_000;
    Fixture::with(options).await
}

#[tokio::test(flavor = "multi_thread")]
async fn of_concurrent_duplicates_one_is_written() {
    let fixture = with_small_log().await;
    fixture.run("CREATE TABLE t (a BIGINT)").await;
    for (key, rows) in [("logged", 3), ("in files", 5000), ("empty", 0)] {
        let writes = (0..8).map(|_| write(&fixture.session, Some(key), columns(&["a"], rows)));
        let answers: Vec<_> = join_all(writes).await.into_iter().map(Result::unwrap).collect();
        assert!(answers.iter().all(|written| written.rows == rows as u64));
        assert_eq!(answers.iter().filter(|written| !written.is_repeat).count(), 1);
        let other = write(&fixture.session, Some(key), columns(&["a"], rows + 1)).await;
        assert!(other.unwrap_err().to_string().contains("used for other contents"));
    }
    assert_eq!(fixture.run("SELECT count(*) FROM t").await, "5003");
    let split = [columns(&["a"], 1), columns(&["a"], 2)];
    let retried = fixture.database.insert_once("t", "logged", split).await.unwrap();
    assert_eq!(retried, Written { rows: 3, is_repeat: true });
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transaction_keeps_its_keys_only_if_it_commits() {
    let fixture = Fixture::new().await;
    fixture.run("CREATE TABLE t (a BIGINT)").await;
    let (rival, row) = (fixture.database.session(), || columns(&["a"], 1));
    let is_repeat = async |session, key| write(session, Some(key), row()).await.unwrap().is_repeat;
    for end in ["ROLLBACK", "COMMIT"] {
        fixture.run("BEGIN").await;
        assert!(!is_repeat(&fixture.session, "k").await);
        assert!(is_repeat(&fixture.session, "k").await);
        fixture.run(end).await;
    }
    assert!(is_repeat(&rival, "k").await);
    fixture.run("BEGIN").await;
    assert!(!is_repeat(&fixture.session, "raced").await);
    assert!(!is_repeat(&rival, "raced").await);
    assert_eq!(fixture.refusal("COMMIT").await.kind(), ErrorKind::Unavailable);
    assert_eq!(fixture.run("SELECT count(*) FROM t").await, "2");
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_writers_each_get_their_new_columns() {
    for rows in [2, 2000] {
        let fixture = with_small_log().await;
        fixture.run("CREATE TABLE t (a BIGINT) WITH (new_columns = true)").await;
        let names: Vec<_> = (0..12).map(|n| format!("c{n}")).collect();
        let batches = names.iter().map(|name| columns(&["a", name, "shared"], rows));
        for outcome in join_all(batches.map(|batch| write(&fixture.session, None, batch))).await {
            outcome.unwrap();
        }
        for name in &names {
            let sums = fixture.run(&format!("SELECT sum({name}), sum(shared) FROM t")).await;
            assert_eq!(sums, format!("{} {}", 2 * rows, 3 * 12 * rows));
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn new_columns_take_the_right_to_alter() {
    let fixture = Fixture::new().await;
    fixture.run("CREATE TABLE t (a BIGINT) WITH (new_columns = true)").await;
    let ada = fixture.client("ada", "").await;
    fixture.run("GRANT WRITE ON t TO ada").await;
    write(&ada, None, columns(&["a"], 1)).await.unwrap();
    let refusal = write(&ada, None, columns(&["a", "b"], 1)).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Forbidden);
    let refusal = answer(ada.sql("ALTER TABLE t ADD COLUMN b INT").await).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Forbidden);
    fixture.run("GRANT ADMIN ON t TO ada").await;
    write(&ada, None, columns(&["a", "b"], 1)).await.unwrap();
    assert_eq!(fixture.run("SELECT * FROM t ORDER BY b").await, "1 2; 1 NULL");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_that_is_overtaken_fills_the_columns_that_it_began_with() {
    for rows in [2, 2000] {
        let fixture = with_small_log().await;
        fixture.run("CREATE TABLE t (a BIGINT, b BIGINT, c BIGINT)").await;
        let (mut sender, batches) = mpsc::channel(0);
        let alter = async {
            // The send ends once the write has taken the batch.
            sender.send(Ok(columns(&["a", "b", "c"], rows))).await.unwrap();
            let changes = "RENAME a TO x, RENAME b TO a, DROP c, ADD c BIGINT, ADD d INT DEFAULT 9";
            fixture.run(&format!("ALTER TABLE t {changes}")).await;
            sender.close_channel();
        };
        let (written, ()) = tokio::join!(fixture.session.write(into_t(None), batches), alter);
        assert_eq!(written.unwrap().rows, rows as u64);
        assert_eq!(fixture.run("SELECT DISTINCT x, a, c, d FROM t").await, "1 2 NULL 9");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transaction_that_is_overtaken_by_an_alteration_keeps_each_value_in_its_column() {
    let fixture = Fixture::new().await;
    fixture.run("CREATE TABLE t (a BIGINT, b BIGINT)").await;
    fixture.run("BEGIN").await;
    fixture.run("INSERT INTO t VALUES (1, 2)").await;
    fixture.database.session().sql("ALTER TABLE t DROP a, ADD c BIGINT").await.unwrap();
    fixture.run("COMMIT").await;
    assert_eq!(fixture.run("SELECT b, c FROM t").await, "2 NULL");
}

#[tokio::test(flavor = "multi_thread")]
async fn flushes_and_merges_that_race_alterations_keep_each_value_in_its_column() {
    let fixture = Fixture::new().await;
    fixture.run("CREATE TABLE t (a BIGINT, b BIGINT)").await;
    let upkeep = fixture.database.session();
    for round in 1..=12 {
        write(&fixture.session, None, columns(&["a", "b"], 500)).await.unwrap();
        let alter = format!("ALTER TABLE t DROP b, ADD b BIGINT DEFAULT {}", 10 * round);
        let (optimized, _) = tokio::join!(upkeep.sql("OPTIMIZE TABLE t"), fixture.run(&alter));
        optimized.unwrap();
        let found = fixture.run("SELECT a, b, count(*) FROM t GROUP BY a, b").await;
        assert_eq!(found, format!("1 {} {}", 10 * round, 500 * round));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn many_writers_overfill_the_memtables_by_no_more_than_the_queue_holds() {
    const ROWS: i64 = 250_000;
    let mut options = Options::default();
    options.store.memtable_bytes_max = 1 << 20;
    options.store.flush_wait = Duration::from_secs(600);
    let fixture = Fixture::with(options).await;
    fixture.run("CREATE TABLE t (a BIGINT)").await;
    let (batch, mut fullest) = (columns(&["a"], ROWS), 0.0_f64);
    let mut writes = join_all((0..40).map(|_| write(&fixture.session, None, batch.clone())));
    let outcomes = loop {
        fullest = fullest.max(fixture.metric("memtable_bytes"));
        if let Ok(outcomes) = tokio::time::timeout(Duration::from_millis(5), &mut writes).await {
            break outcomes;
        }
    };
    assert!(outcomes.iter().all(Result::is_ok));
    assert!(fullest > 0.0 && fullest <= f64::from(34 << 20), "{fullest}");
    assert_eq!(fixture.run("SELECT count(*) FROM t").await, (40 * ROWS).to_string());
}
