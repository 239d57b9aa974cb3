//! Building materialized views, among other work.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use fulmar_database::{Command, ErrorKind, Options, Thoroughness};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::{Fixture, by_hand, eager};
use crate::answer;

const TABLE: &str =
    "CREATE TABLE t (id BIGINT, at TIMESTAMP, k BIGINT, v BIGINT) WITH (sort_by = 'id')";
const SUMS: &str = "CREATE MATERIALIZED VIEW sums AS SELECT k, sum(v) AS total FROM t GROUP BY k";
const TOTAL: &str = "SELECT sum(v) FROM t";
const FILLING: &str = "SELECT covered_rows, uncovered_rows, parts, part_rows FROM system.views";

/// Each reads `{t}`, and none uses `id`.
const VIEWS: [(&str, &str); 3] = [
    (
        "daily",
        "SELECT date_trunc('day', at), k, count(*), sum(v), min(v), avg(v) FROM {t} GROUP BY 1, 2",
    ),
    ("whole", "SELECT count(*), max(v) FROM {t} WHERE k <> 1"),
    ("by_v", "SELECT v, k, at FROM {t} WHERE v % 3 = 0"),
];

/// One row in five is long expired, and one is old enough to be transformed.
fn rows(first: u32, count: u32) -> String {
    format!(
        "SELECT value AS id, CAST(CASE value % 5 WHEN 0 THEN '1901-01-01' WHEN 1 THEN '2001-01-01' \
         ELSE '2200-01-0' || (1 + value % 3) END AS TIMESTAMP) AS at, value % 4 AS k, value AS v \
         FROM range({first}, {})",
        first + count
    )
}

async fn with_sums(options: Options, count: u32) -> Fixture {
    let fixture = Fixture::with(options).await;
    fixture
        .run_each(&format!("{TABLE}; INSERT INTO t {}; CHECKPOINT; {SUMS}", rows(0, count)))
        .await;
    fixture
}

impl Fixture {
    async fn check_views_equal_their_queries(&self, by_name: bool, after: &str) {
        let sorted = |text: String| {
            let mut rows: Vec<_> = text.split("; ").map(str::to_owned).collect();
            rows.sort();
            rows
        };
        self.run("BEGIN").await;
        for (name, query) in VIEWS {
            let wanted = self.run(&query.replace("{t}", "(SELECT * FROM t WHERE id >= 0)")).await;
            let sql =
                if by_name { format!("SELECT * FROM {name}") } else { query.replace("{t}", "t") };
            assert_eq!(sorted(self.run(&sql).await), sorted(wanted), "{sql} after {after}");
        }
        self.run("COMMIT").await;
    }

    /// The names of the files in `data/`.
    fn data_files(&self) -> Vec<std::path::PathBuf> {
        let tables = fs::read_dir(self.folder.path().join("db/data")).unwrap();
        let files = tables.flat_map(|table| fs::read_dir(table.unwrap().path()).unwrap());
        files.map(|file| file.unwrap().path()).collect()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn views_equal_their_queries_whatever_happens() {
    for (seed, options) in [(0, eager()), (1, by_hand())] {
        let (mut fixture, mut rng) =
            (Fixture::with(options.clone()).await, StdRng::seed_from_u64(seed));
        fixture.run(TABLE).await;
        for (name, query) in VIEWS {
            fixture
                .run(&format!("CREATE MATERIALIZED VIEW {name} AS {}", query.replace("{t}", "t")))
                .await;
        }
        for step in 0..18 {
            let (some, new) = (rng.random_range(0..7), rows(step * 200, rng.random_range(1..200)));
            let file = fixture.folder.path().join(format!("{step}.parquet")).display().to_string();
            let sql = match if step < 12 { step } else { rng.random_range(0..14) } {
                1 => format!("COPY ({new}) TO '{file}'; ALTER TABLE t ADD FILES '{file}'"),
                2 | 8 => format!("REFRESH MATERIALIZED VIEW {}", VIEWS[some % 3].0),
                3 => format!("UPDATE t SET v = v + 3, k = {some} WHERE id % 150 = {some}"),
                4 => "OPTIMIZE TABLE t".into(),
                5 => format!("DELETE FROM t WHERE id % 300 = {some}"),
                6 => format!("INSERT INTO t {new}"),
                9 => "ALTER TABLE t SET (time_column = 'at', ttl = '100 years', compact_after = '1 day', \
                      compact_with = 'SELECT id, at, k, v * 2 FROM rows'); OPTIMIZE TABLE t"
                    .into(),
                10 => {
                    fixture = fixture.start_again(options.clone()).await;
                    "VACUUM RETAIN 0 HOURS".into()
                }
                _ => format!("INSERT INTO t {new}; CHECKPOINT"),
            };
            fixture.run_each(&sql).await;
            fixture.check_views_equal_their_queries(rng.random(), &sql).await;
        }
        fixture.run("OPTIMIZE TABLE t").await;
        fixture.until("SELECT sum(uncovered_rows), count(error) FROM system.views", "0 0").await;
        fixture.check_views_equal_their_queries(true, "filling").await;
        let verification = fixture.database.verify(Thoroughness::Contents).await.unwrap();
        assert!(verification.is_sound(), "{verification:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_background_fills_and_rolls_up_and_mends() {
    let fixture = with_sums(eager(), 1000).await;
    fixture.until(FILLING, "1000 0 1 4").await;
    assert!(fixture.run(&format!("EXPLAIN {TOTAL}")).await.contains("sums: used"));
    fixture.run("DELETE FROM t WHERE id = 500").await;
    assert_eq!(fixture.run(TOTAL).await, "499000");
    fixture.until(FILLING, "999 0 1 4").await;
    assert_eq!(fixture.run(TOTAL).await, "499000");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_delete_uncovers_one_file_and_a_compaction_none() {
    let fixture = with_sums(by_hand(), 1000).await;
    assert_eq!(fixture.run(FILLING).await, "0 1000 0 0");
    fixture.run_each("REFRESH MATERIALIZED VIEW sums; DELETE FROM t WHERE id = 500").await;
    assert_eq!(fixture.run(FILLING).await, "900 99 9 36");
    fixture.run("REFRESH MATERIALIZED VIEW sums").await;
    assert_eq!(fixture.run(FILLING).await, "999 0 1 4");
    // It purges the file, and fills no view.
    fixture.run("VACUUM t").await;
    assert_eq!(fixture.run("SELECT sum(deleted_rows) FROM system.files").await, "0");
    assert_eq!(fixture.run(FILLING).await, "999 0 1 4");
    assert_eq!(fixture.run(TOTAL).await, "499000");
}

#[tokio::test(flavor = "multi_thread")]
async fn parts_that_share_no_groups_are_not_rolled_up() {
    let mut options = by_hand();
    options.write.file_rows_max = 40_000;
    let fixture = Fixture::with(options).await;
    let script = "CREATE TABLE t AS SELECT value AS id FROM range(80000); \
                  CREATE MATERIALIZED VIEW counts AS SELECT id, count(*) FROM t GROUP BY id; \
                  REFRESH MATERIALIZED VIEW counts";
    fixture.run_each(script).await;
    assert_eq!(fixture.run("SELECT parts, files, part_rows FROM system.views").await, "2 2 80000");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kept_plan_follows_its_views() {
    let fixture = Fixture::with(by_hand()).await;
    fixture.run_each(&format!("{TABLE}; INSERT INTO t {}", rows(0, 10))).await;
    let odd = "CREATE OR REPLACE MATERIALIZED VIEW sums AS \
               SELECT k, sum(v) AS total FROM t WHERE v % 2 = 1 GROUP BY k";
    let refresh = "REFRESH MATERIALIZED VIEW sums";
    for (change, of_view) in [(SUMS, "45"), (refresh, "45"), (odd, "25"), (refresh, "25")] {
        fixture.run(change).await;
        for _ in 0..4 {
            assert_eq!(fixture.run(TOTAL).await, "45");
            assert_eq!(fixture.run("SELECT sum(total) FROM sums").await, of_view);
        }
    }
    fixture.run("DROP MATERIALIZED VIEW sums").await;
    assert_eq!(fixture.run(TOTAL).await, "45");
    fixture.refusal("SELECT sum(total) FROM sums").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failing_file_stays_uncovered_until_it_is_mended() {
    let fixture = with_sums(by_hand(), 300).await;
    let view = "CREATE MATERIALIZED VIEW bad AS SELECT k, sum(1000 / (v - 150)) FROM t GROUP BY k";
    fixture.run(view).await;
    let error = fixture.refusal("OPTIMIZE TABLE t").await.to_string();
    assert!(error.contains("`bad`") && error.to_lowercase().contains("zero"), "{error}");
    let state = "SELECT view_name, uncovered_rows, error IS NOT NULL FROM system.views";
    let fixture = fixture.start_again(by_hand()).await;
    assert_eq!(fixture.run(state).await, "bad 100 true; sums 0 false");
    // Trying again writes nothing.
    let version = fixture.run("CHECKPOINT").await;
    fixture.refusal("REFRESH MATERIALIZED VIEW bad").await;
    assert_eq!(fixture.run("CHECKPOINT").await, version);
    fixture.run("DELETE FROM t WHERE v = 150").await;
    assert_eq!(fixture.run(state).await, "bad 99 false; sums 99 false");
    fixture.run("OPTIMIZE TABLE t").await;
    assert_eq!(fixture.run(state).await, "bad 0 false; sums 0 false");
}

#[tokio::test(flavor = "multi_thread")]
async fn vacuum_erases_parts() {
    let fixture = with_sums(by_hand(), 50).await;
    let before = fixture.data_files();
    fixture.run("REFRESH MATERIALIZED VIEW sums").await;
    let with_part = fixture.data_files();
    assert_eq!(with_part.len(), before.len() + 1);
    fixture.run_each("DELETE FROM t WHERE id = 7; VACUUM RETAIN 0 HOURS").await;
    assert!(with_part.iter().all(|path| !path.exists()), "{with_part:?}");
    fixture.run_each("REFRESH MATERIALIZED VIEW sums; VACUUM RETAIN 0 HOURS").await;
    assert_eq!((fixture.data_files().len(), fixture.run(TOTAL).await), (2, "1218".to_owned()));
    fixture.run_each("DROP MATERIALIZED VIEW sums; VACUUM RETAIN 0 HOURS").await;
    assert_eq!(fixture.data_files().len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn refresh_builds_a_lost_part_again() {
    let fixture = with_sums(by_hand(), 50).await;
    let of_table = fixture.data_files();
    fixture.run("REFRESH MATERIALIZED VIEW sums").await;
    let part = fixture.data_files().into_iter().find(|file| !of_table.contains(file)).unwrap();
    let mut bytes = fs::read(&part).unwrap();
    bytes[10] ^= 1;
    fs::write(&part, bytes).unwrap();
    assert!(!fixture.database.verify(Thoroughness::Contents).await.unwrap().is_sound());
    assert!(fixture.refusal(TOTAL).await.to_string().contains("REFRESH"));
    fixture.run("REFRESH MATERIALIZED VIEW sums").await;
    assert_eq!(fixture.run(TOTAL).await, "1225");
    assert_eq!(fixture.run(FILLING).await, "50 0 1 4");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_registered_file_that_changes_fails_as_without_a_view() {
    let fixture = Fixture::with(by_hand()).await;
    let path = fixture.folder.path().join("theirs.parquet");
    let (file, new) = (path.display(), rows(0, 10));
    let script = format!(
        "{TABLE}; COPY ({new}) TO '{file}'; ALTER TABLE t ADD FILES '{file}'; {SUMS}; \
         REFRESH MATERIALIZED VIEW sums; {TOTAL}; {TOTAL}; {TOTAL}"
    );
    fixture.run_each(&script).await;
    for is_gone in [false, true] {
        match is_gone {
            false => File::open(&path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap(),
            true => fs::remove_file(&path).unwrap(),
        }
        let without = fixture.refusal("SELECT sum(id) FROM t").await.to_string();
        assert_eq!(fixture.refusal(TOTAL).await.to_string(), without);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn closing_fills_views_for_as_long_as_it_may() {
    for (seconds, filling) in [(3600, "300 0 1 4"), (0, "0 300 0 0")] {
        let mut options = by_hand();
        options.upkeep.closing_wait = Duration::from_secs(seconds);
        let fixture = with_sums(options, 300).await.start_again(by_hand()).await;
        assert_eq!(fixture.run(FILLING).await, filling);
        fixture.database.fill_views().await;
        assert_eq!(fixture.run(FILLING).await, "300 0 1 4");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_keeps_its_view_when_it_recurs() {
    let fixture = Fixture::with(by_hand()).await;
    fixture.run_each(&format!("{TABLE}; INSERT INTO t {}; CHECKPOINT", rows(1, 1))).await;
    let of_table = fixture.data_files();
    let daily = "SELECT date_trunc('day', at), sum(v) FROM t GROUP BY 1";
    fixture
        .run_each(&format!("CREATE MATERIALIZED VIEW d AS {daily}; REFRESH MATERIALIZED VIEW d"))
        .await;
    // Only the view can answer now.
    let fixture = fixture.start_again(by_hand()).await;
    of_table.iter().for_each(|path| fs::remove_file(path).unwrap());
    for query in [
        "SELECT date_bin('{n} days', at) AS b, sum(v) FROM t GROUP BY b",
        "SELECT sum(v) FROM t WHERE {n} > 0 OR k = 3",
    ] {
        for n in ["1", "2", "3", "2", "2", "2"] {
            let found = fixture.run(&query.replace("{n}", n)).await;
            assert_eq!(found.rsplit(' ').next(), Some("1"), "{query} for {n}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transaction_keeps_the_parts_of_its_version() {
    let fixture = with_sums(by_hand(), 300).await;
    fixture.run_each(&format!("REFRESH MATERIALIZED VIEW sums; BEGIN; {TOTAL}")).await;
    let other = fixture.database.session();
    for sql in ["DELETE FROM t WHERE id = 299", "OPTIMIZE TABLE t", "VACUUM RETAIN 0 HOURS"] {
        answer(other.sql(sql).await).await.unwrap();
    }
    assert_eq!(fixture.run(TOTAL).await, "44850");
    fixture.run("DELETE FROM t WHERE id = 1").await;
    assert_eq!(fixture.run(TOTAL).await, "44849");
    fixture.run("COMMIT").await;
    assert_eq!(fixture.run(TOTAL).await, "44550");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_view_grants_nothing() {
    let fixture = with_sums(by_hand(), 10).await;
    let ann = fixture.client("ann", "").await;
    let run = async |sql: &str| answer(ann.sql(sql).await).await.map_err(|error| error.kind());
    let (read, listed) = ("SELECT sum(total) FROM sums", "SELECT count(*) FROM system.views");
    fixture.run("GRANT READ ON sums TO ann").await;
    assert_eq!(run(read).await, Err(ErrorKind::Forbidden));
    assert_eq!(run(listed).await.unwrap(), "0");
    fixture.run("GRANT READ ON t TO ann").await;
    assert_eq!((run(read).await.unwrap(), run(listed).await.unwrap()), ("45".into(), "1".into()));
    for sql in ["REFRESH MATERIALIZED VIEW sums", "DROP MATERIALIZED VIEW sums", SUMS] {
        assert_eq!(run(sql).await, Err(ErrorKind::Forbidden), "{sql}");
    }
    fixture.run("CREATE MATERIALIZED VIEW private AS SELECT sum(v) FROM t WHERE k = 4711").await;
    let explain = format!("EXPLAIN {TOTAL}");
    assert!(fixture.run(&explain).await.contains("4711"));
    let explained = run(&explain).await.unwrap();
    assert!(explained.contains("sums: used"), "{explained}");
    assert!(!explained.contains("private") && !explained.contains("4711"), "{explained}");
    fixture.run("DROP MATERIALIZED VIEW private").await;
    // Being defined again for another type costs it no grant.
    fixture.run_each("ALTER TABLE t ALTER COLUMN v TYPE DECIMAL(30, 0); OPTIMIZE TABLE t").await;
    assert_eq!(run(read).await.unwrap(), "45");
    let refreshed = fixture.session.sql("REFRESH MATERIALIZED VIEW sums").await.unwrap();
    assert_eq!(refreshed.command(), Command::Refresh);
}
