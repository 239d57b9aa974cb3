//! Nothing is built on a sync that failed.

use fulmar::ErrorKind;

use super::process::Fate::FailsBefore;
use super::user::with_a_table;

#[test]
fn a_group_whose_sync_fails_is_taken_back() {
    with_a_table(0..4, async |user| {
        user.insert(0..1).await.unwrap();
        user.doom([("sync log/", FailsBefore)]);
        assert_eq!(user.insert(1000..1100).await.unwrap_err().kind(), ErrorKind::InDoubt);
        user.has_exactly(0..1).await;
        user.insert(1..2).await.unwrap();
        user.0.cut_power().await;
        user.has_exactly(0..2).await;
    });
}

#[test]
fn a_group_that_cannot_be_taken_back_is_written_again() {
    with_a_table(0..4, async |user| {
        user.insert(0..1).await.unwrap();
        user.doom([("sync log/", FailsBefore), ("write", FailsBefore)]);
        assert_eq!(user.insert(1..100).await.unwrap_err().kind(), ErrorKind::InDoubt);
        user.insert(100..101).await.unwrap();
        user.0.cut_power().await;
        user.has_exactly(0..101).await;
    });
}

#[test]
fn the_log_outlives_a_checkpoint_whose_name_was_not_synced() {
    with_a_table(0..8, async |user| {
        user.insert(0..10).await.unwrap();
        user.doom([("sync folder checkpoints", FailsBefore)]);
        user.sql("CHECKPOINT").await.unwrap_err();
        // This one finds the first one's file, and trims the log.
        user.sql("CHECKPOINT").await.unwrap();
        user.0.cut_power().await;
        user.has_exactly(0..10).await;
    });
}
