//! What happens to files with no statement asking for it.

use std::time::Duration;

use super::{Fixture, by_hand, eager};

const FILES: &str = "SELECT count(*) FROM system.files";

/// Each flush is one full file, and all overlap.
async fn with_overlapping_files(flushes: usize) -> Fixture {
    let fixture = Fixture::with(by_hand()).await;
    fixture.run("CREATE TABLE t (n BIGINT, g BIGINT) WITH (sort_by = 'n')").await;
    for first in 0..flushes {
        let rows = format!("SELECT value * {flushes} + {first}, value % 3 FROM range(100)");
        fixture.run_each(&format!("INSERT INTO t {rows}; CHECKPOINT")).await;
    }
    fixture
}

#[tokio::test(flavor = "multi_thread")]
async fn large_files_that_overlap_are_merged_and_the_work_is_shown() {
    let fixture = with_overlapping_files(4).await.start_again(eager()).await;
    let jobs = "SELECT table_name, kind, state, input_files, input_rows, output_rows, error \
                FROM system.compactions";
    fixture.until(jobs, "t merge done 4 400 400 NULL").await;
    assert_eq!(fixture.run("SELECT count(DISTINCT n), max(n) FROM t").await, "400 399");
    let written = fixture.run("SELECT sum(bytes) FROM system.files").await;
    assert_eq!(fixture.metric("compacted_bytes").to_string(), written);
    assert_eq!(fixture.metric("compactions"), 1.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cold_partition_settles() {
    let fixture = with_overlapping_files(0).await;
    fixture
        .run_each(
            "INSERT INTO t VALUES (1, 1); CHECKPOINT; INSERT INTO t VALUES (2, 1); CHECKPOINT",
        )
        .await;
    let mut options = eager();
    options.upkeep.cold_after = Duration::from_millis(1);
    let fixture = fixture.start_again(options).await;
    fixture.until(FILES, "1").await;
    assert_eq!(fixture.run("SELECT sum(n) FROM t").await, "3");
}

#[tokio::test(flavor = "multi_thread")]
async fn only_files_with_many_deleted_rows_are_purged() {
    let fixture = with_overlapping_files(2).await.start_again(eager()).await;
    fixture.run("DELETE FROM t WHERE n = 0 OR n % 2 = 1 AND n < 100").await;
    fixture.until("SELECT rows, deleted_rows FROM system.files ORDER BY 1", "50 0; 99 1").await;
    assert_eq!(fixture.run("SELECT count(*), min(n) FROM t").await, "149 2");
}

#[tokio::test(flavor = "multi_thread")]
async fn files_move_to_a_new_layout() {
    let fixture = with_overlapping_files(2).await.start_again(eager()).await;
    fixture.run("ALTER TABLE t SET (sort_by = 'n DESC', partition_by = 'g')").await;
    fixture
        .until(
            "SELECT sort_by, rows FROM system.files ORDER BY 2",
            "n DESC 66; n DESC 66; n DESC 68",
        )
        .await;
    fixture.run("ALTER TABLE t RESET (sort_by, partition_by)").await;
    fixture.until("SELECT count(*), count(sort_by) FROM system.files", "2 0").await;
    assert_eq!(fixture.run("SELECT count(DISTINCT n), sum(g) FROM t").await, "200 198");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_file_holds_up_only_its_own_merge() {
    let fixture = with_overlapping_files(4).await;
    std::fs::remove_file(fixture.run("SELECT min(path) FROM system.files").await).unwrap();
    let fixture = fixture.start_again(eager()).await;
    let failed = "SELECT count(*) > 0 FROM system.compactions WHERE error LIKE '%.parquet%'";
    fixture.until(failed, "true").await;
    fixture.run("CREATE TABLE u (n BIGINT)").await;
    for _ in 0..8 {
        fixture.run_each("INSERT INTO u VALUES (1); CHECKPOINT").await;
    }
    fixture.until(FILES, "5").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn vacuum_says_what_a_transaction_holds_and_spares_its_files() {
    let mut options = by_hand();
    options.write.logged_bytes_max = 1;
    let fixture = with_overlapping_files(1).await.start_again(options).await;
    let other = fixture.database.session();
    for sql in ["BEGIN", "SELECT 1 FROM t", "INSERT INTO t VALUES (-1, 0), (-2, 0)"] {
        crate::answer(other.sql(sql).await).await.unwrap();
    }
    fixture.run("DELETE FROM t WHERE n = 5").await;
    let said = fixture.run("VACUUM RETAIN 0 HOURS").await;
    assert!(said.starts_with("rewritten 1 ") && said.contains("; held "), "{said}");
    assert_eq!(crate::answer(other.sql("SELECT count(*) FROM t").await).await.unwrap(), "102");
    other.sql("COMMIT").await.unwrap();
    let said = fixture.run("VACUUM RETAIN 0 HOURS").await;
    assert!(said.contains("; deleted 1 ") && !said.contains("; held "), "{said}");
    assert_eq!(fixture.run("SELECT count(*) FROM t").await, "101");
}

#[tokio::test(flavor = "multi_thread")]
async fn options_and_vacuum_need_rights() {
    let fixture = with_overlapping_files(1).await;
    let (writer, admin) = (fixture.client("writer", "").await, fixture.client("owner", "").await);
    fixture.run_each("GRANT WRITE ON t TO writer; GRANT ADMIN ON t TO owner").await;
    let set = "ALTER TABLE t SET (compact_with = 'SELECT 1 / (n - n), g FROM rows')";
    for (sql, is_for_admin) in
        [(set, true), ("VACUUM t", true), ("VACUUM", false), ("VACUUM t RETAIN 0 HOURS", false)]
    {
        assert!(writer.sql(sql).await.is_err(), "{sql}");
        assert_eq!(admin.sql(sql).await.is_ok(), is_for_admin, "{sql}");
    }
    fixture.refusal("OPTIMIZE TABLE t").await;
    let errors = "SELECT count(compact_error) + (SELECT count(error) FROM system.compactions) \
                  FROM system.tables";
    assert_eq!(crate::answer(admin.sql(errors).await).await.unwrap(), "2");
    assert_eq!(crate::answer(writer.sql(errors).await).await.unwrap(), "0");
}
