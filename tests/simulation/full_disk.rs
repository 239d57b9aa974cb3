//! A full disk gives a clear error, loses nothing, and lets data be removed.

use fulmar::{ErrorKind, Result};

use super::user::{User, with_a_table};

/// Far more than the reserve, whether in the log or in files.
const MANY: i64 = 50_000;

#[track_caller]
fn assert_is_full(outcome: Result<u64>) {
    let error = outcome.unwrap_err();
    assert!(error.to_string().contains("is full; free some space"), "{error}");
    assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
}

#[test]
fn the_log_refuses_rows_and_recovers() {
    with_a_table(0..1, async |user| {
        user.insert(0..2000).await.unwrap();
        user.fill_the_disk();
        assert_is_full(user.insert(2000..MANY).await);
        // Small writes go on only until one of them has needed the reserve.
        let mut end = 2000;
        while user.insert(end..end + 1000).await.is_ok() {
            end += 1000;
            assert!(end < 10_000);
        }
        assert_is_full(user.insert(end..end + 1).await);
        user.0.cut_power().await;
        user.has_exactly(0..end).await;
        user.make_room();
        user.insert(end..MANY).await.unwrap();
        user.has_exactly(0..MANY).await;
    });
}

#[test]
fn a_flush_fails_and_recovers() {
    with_a_table(0..1, async |user| {
        user.insert(0..MANY).await.unwrap();
        user.fill_the_disk();
        assert_is_full(user.sql("CHECKPOINT").await);
        user.has_exactly(0..MANY).await;
        user.make_room();
        user.sql("CHECKPOINT").await.unwrap();
        user.0.cut_power().await;
        user.has_exactly(0..MANY).await;
    });
}

#[test]
fn a_checkpoint_fails_and_recovers() {
    with_a_table(0..1, async |user| {
        user.sql("CREATE TABLE other (n BIGINT)").await.unwrap();
        user.insert(0..MANY).await.unwrap();
        user.fill_the_disk();
        // Its checkpoint has to hold the rows of `t`.
        assert_is_full(user.sql("OPTIMIZE TABLE other").await);
        user.0.cut_power().await;
        user.has_exactly(0..MANY).await;
        user.make_room();
        user.sql("OPTIMIZE TABLE other").await.unwrap();
        user.0.cut_power().await;
        user.has_exactly(0..MANY).await;
    });
}

async fn two_files_on_a_full_disk(user: &User<'_>) {
    for ids in [0..MANY / 2, MANY / 2..MANY] {
        user.insert(ids).await.unwrap();
        user.sql("CHECKPOINT").await.unwrap();
    }
    user.fill_the_disk();
}

#[test]
fn a_compaction_fails_and_recovers() {
    with_a_table(0..1, async |user| {
        two_files_on_a_full_disk(&user).await;
        assert_is_full(user.sql("OPTIMIZE TABLE t").await);
        user.has_exactly(0..MANY).await;
        user.make_room();
        user.sql("OPTIMIZE TABLE t").await.unwrap();
        user.0.cut_power().await;
        user.has_exactly(0..MANY).await;
    });
}

#[test]
fn deleting_rows_makes_room() {
    with_a_table(0..1, async |user| {
        two_files_on_a_full_disk(&user).await;
        user.0.cut_power().await;
        user.sql("DELETE FROM t WHERE id < 45000").await.unwrap();
        user.sql("VACUUM RETAIN 0 HOURS").await.unwrap();
        user.insert(MANY..MANY + 1).await.unwrap();
        user.has_exactly(45_000..MANY + 1).await;
    });
}

#[test]
fn giving_up_old_versions_makes_room() {
    with_a_table(0..1, async |user| {
        user.sql("ALTER DATABASE SET (retention = '1 day')").await.unwrap();
        two_files_on_a_full_disk(&user).await;
        let refusal = user.insert(MANY..MANY + MANY / 2).await.unwrap_err().to_string();
        assert!(
            refusal.contains("VACUUM RETAIN 0 HOURS, which gives up old versions"),
            "{refusal}"
        );
        // No row is deleted: what goes is the log that the retention has kept.
        user.sql("VACUUM RETAIN 0 HOURS").await.unwrap();
        user.insert(MANY..MANY + 1000).await.unwrap();
        user.has_exactly(0..MANY + 1000).await;
    });
}

#[test]
fn history_that_nobody_asked_for_gives_way() {
    with_a_table(0..1, async |user| {
        two_files_on_a_full_disk(&user).await;
        // Its collection is what the background would do within a minute.
        user.sql("CHECKPOINT").await.unwrap();
        user.insert(MANY..MANY + 1000).await.unwrap();
        user.has_exactly(0..MANY + 1000).await;
        let refusal = user.sql("FROM t VERSION AS OF 2").await.unwrap_err().to_string();
        assert!(refusal.contains("less when history grows large"), "{refusal}");
    });
}

#[test]
fn dropping_a_table_makes_room_even_if_no_checkpoint_fits() {
    with_a_table(0..1, async |user| {
        let large = "CREATE TABLE large AS SELECT random() AS x FROM generate_series(1, 700000)";
        user.sql(large).await.unwrap();
        user.sql("CHECKPOINT").await.unwrap();
        user.insert(0..MANY).await.unwrap();
        user.fill_the_disk();
        user.sql("DROP TABLE large").await.unwrap();
        user.sql("VACUUM RETAIN 0 HOURS").await.unwrap();
        user.insert(MANY..MANY + 1).await.unwrap();
        user.has_exactly(0..MANY + 1).await;
    });
}
