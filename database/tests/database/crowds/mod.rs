//! Queries that share a scan stay apart in all else. On one thread, those that start together all
//! join before the pass begins.

pub mod bucket;
mod seats;

use std::fs;
use std::time::Duration;

use fulmar_database::{ErrorKind, Options, Result, Session};
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt};

use crate::{Fixture, answer, text};

/// In two files, each of more than a window.
const ROWS: usize = 80_000;

/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(120);

fn options() -> Options {
    let mut options = Options::default();
    options.upkeep.interval = Duration::from_secs(3600);
    // Or the first to start would run alone.
    options.set("fulmar.crowd_min", "1").unwrap();
    options.set("fulmar.shared_rows_min", "0").unwrap();
    options.set("fulmar.force_query_index", "true").unwrap();
    options
}

/// `noise` does not compress, and so takes most of each file.
async fn fill(session: &Session) {
    let rows = |start, end| {
        format!(
            "SELECT value AS n, value * 7919 % 1009 AS x, value * 31 % 7 AS k, sin(value) AS noise
             FROM range({start}, {end})"
        )
    };
    let create = format!("CREATE TABLE t WITH (sort_by = 'n') AS {}", rows(0, ROWS / 2));
    let insert = format!("INSERT INTO t {}", rows(ROWS / 2, ROWS));
    for sql in [create.as_str(), "CHECKPOINT", &insert, "CHECKPOINT"] {
        ask(session, sql).await.unwrap();
    }
}

async fn filled() -> Fixture {
    let fixture = Fixture::with(options()).await;
    fill(&fixture.session).await;
    fixture
}

async fn ask(session: &Session, sql: &str) -> Result<String> {
    answer(session.sql(sql).await).await
}

/// A query that scans all of the table, and its answer.
fn total(bound: usize) -> (String, String) {
    let kept = Vec::from_iter((0..ROWS).filter(|n| n * 7919 % 1009 < bound));
    let sql = format!("SELECT count(*), sum(n) FROM t WHERE x < {bound}");
    (sql, format!("{} {}", kept.len(), kept.iter().sum::<usize>()))
}

/// Does `work` amid other queries, which must share a scan and give the right answers.
async fn amid_a_crowd<T>(session: &Session, work: impl Future<Output = T>) -> T {
    let (queries, right): (Vec<_>, Vec<_>) = [100, 500, 900].map(total).into_iter().unzip();
    let explain = format!("EXPLAIN ANALYZE {}", queries[0]);
    let crowd = join_all(queries.iter().chain([&explain]).map(|sql| ask(session, sql)));
    let both = tokio::time::timeout(PATIENCE, futures::future::join(work, crowd));
    let (outcome, answers) = both.await.expect("nothing holds up a crowd");
    let answers = Vec::from_iter(answers.into_iter().map(Result::unwrap));
    assert_eq!(answers[..right.len()], right);
    assert!(answers[right.len()].contains("rows_shared="), "{}", answers[right.len()]);
    outcome
}

/// Streamed from the files, and then cached.
async fn in_each_state(fixture: &Fixture, check: impl AsyncFn()) {
    fixture.run("SET fulmar.column_cache = false").await;
    check().await;
    fixture.run("SET fulmar.column_cache = true").await;
    for _ in 0..2 {
        fixture.run("SELECT sum(n + x + k) FROM t").await;
    }
    check().await;
}

#[tokio::test]
async fn each_keeps_its_snapshot() {
    let fixture = filled().await;
    let sql = "SELECT k, count(*), sum(n) FROM t WHERE x < 500 GROUP BY 1 ORDER BY 1";
    let (mut sessions, mut right) = (Vec::new(), Vec::new());
    for write in [
        "DELETE FROM t WHERE x = 3",
        "UPDATE t SET x = 7 WHERE x = 700",
        "INSERT INTO t VALUES (-5, 5, 9, 0)",
        "DELETE FROM t WHERE k = 2 AND n > 30000",
    ] {
        // Each sees the writes before its own, and its own.
        let session = fixture.database.session();
        ask(&session, "BEGIN ISOLATION LEVEL REPEATABLE READ").await.unwrap();
        ask(&session, write).await.unwrap();
        sessions.push(session);
        fixture.run(write).await;
        right.push(fixture.run(sql).await);
    }
    assert!(right.windows(2).all(|pair| pair[0] != pair[1]));
    let explain = format!("EXPLAIN ANALYZE {sql}");
    for is_cached in ["false", "true", "true"] {
        sessions.iter().for_each(|it| it.set("fulmar.column_cache", is_cached).unwrap());
        let answers = join_all(sessions.iter().map(|session| ask(session, sql))).await;
        assert_eq!(Vec::from_iter(answers.into_iter().map(Result::unwrap)), right);
    }
    for plan in join_all(sessions.iter().map(|session| ask(session, &explain))).await {
        assert!(plan.unwrap().contains("rows_shared="));
    }
}

#[tokio::test]
async fn each_keeps_its_limit_and_its_error() {
    let fixture = filled().await;
    let queries = [
        "SELECT 7 FROM t WHERE x < 900 LIMIT 2",
        "SELECT n FROM t WHERE x = 0 ORDER BY n DESC LIMIT 2",
        "SELECT count(*) FROM (SELECT n FROM t WHERE x < 900 LIMIT 50000)",
        // Their own tests keep the zeros from these.
        "SELECT min(1000 / x) FROM t WHERE x > 0",
        "SELECT count(*) FROM t WHERE x = 1 AND 1000 / x > 0",
        // The last of these fails only near the end of the table.
        "SELECT min(1000 / x) FROM t WHERE x < 900",
        "SELECT count(*) FROM t WHERE x < 900 AND 1000 / x > 1",
        "SELECT count(*) FROM t WHERE x >= 0 AND 1000 / (n - 79990) > 1",
    ];
    let ones = (0..ROWS).filter(|n| n * 7919 % 1009 == 1).count().to_string();
    let right = ["7; 7", "79711; 78702", "50000", "0", &ones];
    in_each_state(&fixture, async || {
        let all = join_all(queries.map(|sql| fixture.try_run(sql)));
        let mut answers = amid_a_crowd(&fixture.session, all).await;
        for failure in answers.split_off(right.len()) {
            assert!(failure.unwrap_err().to_string().contains("zero"));
        }
        assert_eq!(Vec::from_iter(answers.into_iter().map(Result::unwrap)), right);
    })
    .await;
}

#[tokio::test]
async fn a_reader_that_pauses_or_leaves_holds_up_nobody() {
    let fixture = filled().await;
    let begin = async || {
        let mut rows = fixture.session.sql("SELECT n FROM t WHERE x <> 5").await.unwrap();
        (rows.next().await.unwrap().unwrap(), rows)
    };
    let right = Vec::from_iter((0..ROWS).filter(|n| n * 7919 % 1009 != 5));
    in_each_state(&fixture, async || {
        let readers = futures::future::join(begin(), async { drop(begin().await) });
        let ((first, rest), ()) = amid_a_crowd(&fixture.session, readers).await;
        assert!(first.num_rows() < right.len());
        amid_a_crowd(&fixture.session, async {}).await;
        let mut batches: Vec<_> = rest.try_collect().await.unwrap();
        batches.push(first);
        let mut found: Vec<usize> =
            text(&batches).split("; ").map(|n| n.parse().unwrap()).collect();
        found.sort_unstable();
        assert!(right == found, "it gets each of its rows once");
    })
    .await;
}

#[tokio::test]
async fn a_seek_or_an_index_look_up_does_not_join() {
    let fixture = Fixture::new().await;
    let rows = "SELECT value AS n, value * 7919 % 1009 AS x, [value % 5000] AS tags";
    fixture.run(&format!("CREATE TABLE t WITH (sort_by = 'n') AS {rows} FROM range({ROWS})")).await;
    fixture.run("OPTIMIZE TABLE t").await;
    fixture.run("SET fulmar.shared_rows_min = 1000").await;
    fixture.run("SET fulmar.crowd_min = 1").await;
    for (condition, counter) in [
        ("n = 12345", "rows_skipped_by_seeks="),
        ("array_has(tags, 7)", "rows_skipped_by_indexes="),
    ] {
        let sql = format!("SELECT sum(x), max(n) FROM t WHERE {condition}");
        for _ in 0..2 {
            fixture.run(&sql).await;
        }
        let plan =
            amid_a_crowd(&fixture.session, fixture.run(&format!("EXPLAIN ANALYZE {sql}"))).await;
        assert!(plan.contains(counter) && !plan.contains("rows_shared="), "{plan}");
    }
}

#[tokio::test]
async fn a_damaged_column_or_a_lost_file_fails_only_those_that_need_it() {
    let fixture = filled().await;
    fixture.run("SET fulmar.column_cache = false").await;
    let path = fixture.run("SELECT max(path) FROM system.files").await;
    let mut contents = fs::read(&path).unwrap();
    let middle = contents.len() * 2 / 3;
    contents[middle] ^= 1;
    fs::write(&path, contents).unwrap();
    let noisy = fixture.refusal("SELECT sum(noise) FROM t WHERE x < 900");
    assert_eq!(amid_a_crowd(&fixture.session, noisy).await.kind(), ErrorKind::Damaged);

    let halves = ["n < 40000", "n >= 40000"].map(|half| {
        [100, 900].map(|bound| format!("SELECT sum(n) FROM t WHERE x < {bound} AND {half}"))
    });
    let all = async || join_all(halves.as_flattened().iter().map(|sql| fixture.try_run(sql))).await;
    let before = Vec::from_iter(all().await.into_iter().map(Result::unwrap));
    fs::remove_file(&path).unwrap();
    let after = Vec::from_iter(all().await.into_iter().map(|it| it.map_err(|error| error.kind())));
    let mut right = Vec::from_iter(before.into_iter().map(Ok));
    let lost = if after[0].is_err() { 0..2 } else { 2..4 };
    right[lost].fill(Err(ErrorKind::Damaged));
    assert_eq!(after, right);
}
