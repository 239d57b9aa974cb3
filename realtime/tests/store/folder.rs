//! What crashes, damage and users do to a folder.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use fulmar_catalog::Version;
use fulmar_realtime::{Store, StoreError};
use object_store::{ObjectStoreExt, PutMode};

use crate::common::*;

const HEADER_BYTES: usize = 32;

fn root(place: &Place) -> &Path {
    let Place::Folder(folder) = place else { unreachable!() };
    folder.path()
}

fn segment(place: &Place, first: u64) -> PathBuf {
    root(place).join(format!("log/{first:020}.log"))
}

/// A closed database with the rows 1 and 2, its log, and where each row's group begins.
async fn two_rows() -> (Place, Vec<u8>, [usize; 2]) {
    let place = Place::folder();
    place.create().await.close().await.unwrap();
    let mut starts = [0; 2];
    for (number, start) in (1..).zip(&mut starts) {
        *start = fs::read(segment(&place, 1)).unwrap().len() - HEADER_BYTES;
        let store = place.open().await;
        insert(&store, number).await.unwrap();
        store.close().await.unwrap();
    }
    let log = fs::read(segment(&place, 1)).unwrap();
    (place, log, starts)
}

#[tokio::test]
async fn a_write_torn_anywhere_is_dropped_and_written_over() {
    let (place, log, [_, last]) = two_rows().await;
    // A write that was never synced has no end marker after it.
    let unsynced = &log[..log.len() - HEADER_BYTES];
    for tear in (last..unsynced.len()).step_by(29) {
        let mut with_hole = unsynced.to_vec();
        with_hole[tear..].iter_mut().take(8).for_each(|byte| *byte = !*byte);
        for torn in [&unsynced[..tear], &with_hole] {
            fs::write(segment(&place, 1), torn).unwrap();
            let (follower, leader) = (place.open().await, place.open().await);
            assert_eq!(latest(&follower).await, [1]);
            insert(&leader, 3).await.unwrap();
            assert_eq!(latest(&follower).await, [1, 3]);
            leader.close().await.unwrap();
        }
    }
    fs::write(segment(&place, 1), unsynced).unwrap();
    assert_eq!(latest(&*place.open().await).await, [1, 2]);
}

#[tokio::test]
async fn damage_to_any_acknowledged_byte_is_an_error() {
    let (place, log, starts) = two_rows().await;
    let flipped = (0..log.len() - HEADER_BYTES).map(|position| {
        let mut damaged = log.clone();
        damaged[position] ^= 0x10;
        damaged
    });
    let zeroed = starts.map(|start| {
        let mut damaged = log.clone();
        damaged[start..start + 100].fill(0);
        damaged
    });
    for damaged in flipped.chain(zeroed) {
        fs::write(segment(&place, 1), &damaged).unwrap();
        let error = place.try_open().await.unwrap_err().to_string();
        assert!(error.contains("00000000000000000001.log: it is damaged"), "{error}");
        assert_eq!(fs::read(segment(&place, 1)).unwrap(), damaged);
    }
}

#[tokio::test]
async fn a_log_in_a_newer_format_is_refused() {
    let (place, mut log, _) = two_rows().await;
    log[4] = 99;
    let checksum = crc32fast::hash(&log[..28]);
    log[28..32].copy_from_slice(&checksum.to_le_bytes());
    fs::write(segment(&place, 1), log).unwrap();
    let error = place.try_open().await.unwrap_err().to_string();
    assert!(error.contains("format 99") && error.contains("upgrade Fulmar"), "{error}");
}

#[tokio::test]
async fn a_missing_or_shortened_file_of_the_log_is_an_error() {
    let (place, log, [_, last]) = two_rows().await;
    let store = place.open().await;
    store.save_checkpoint().await.unwrap();
    insert(&store, 3).await.unwrap();
    store.close().await.unwrap();
    let moved = root(&place).join("moved");
    fs::rename(segment(&place, 4), &moved).unwrap();
    assert!(matches!(place.try_open().await, Err(StoreError::Unreadable { .. })));

    fs::rename(&moved, segment(&place, 4)).unwrap();
    fs::remove_dir_all(root(&place).join("checkpoints")).unwrap();
    assert_eq!(latest(&*place.open().await).await, [1, 2, 3]);
    fs::write(segment(&place, 1), &log[..last]).unwrap();
    assert!(matches!(place.try_open().await, Err(StoreError::Unreadable { .. })));
}

#[tokio::test]
async fn a_cut_that_was_interrupted_is_finished() {
    let (place, ..) = two_rows().await;
    fs::write(segment(&place, 4), "").unwrap();
    let follower = place.open().await;
    insert(&*place.open().await, 3).await.unwrap();
    assert_eq!(latest(&follower).await, [1, 2, 3]);
    assert_eq!(latest(&*place.open().await).await, [1, 2, 3]);
}

#[tokio::test]
async fn a_folder_of_other_things_is_left_alone() {
    let place = Place::folder();
    fs::write(root(&place).join("notes.txt"), "").unwrap();
    let error = place.try_open().await.unwrap_err().to_string();
    assert!(error.contains("is not a Fulmar database") && error.contains("notes.txt"), "{error}");
    assert_eq!(fs::read_dir(root(&place)).unwrap().count(), 1);

    let error = Store::open_folder(&root(&place).join("notes.txt"), Default::default()).await;
    assert!(error.unwrap_err().to_string().contains("notes.txt as a database's folder"));

    fs::rename(root(&place).join("notes.txt"), root(&place).join(".gitkeep")).unwrap();
    place.create().await;
}

#[tokio::test]
async fn reading_needs_no_right_to_write() {
    /// Also shows that nothing was written where permissions do not bind, as for root.
    fn set_mode(path: &Path, mode: u32) -> Vec<(PathBuf, SystemTime)> {
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
        let children = fs::read_dir(path).into_iter().flatten();
        let mut found: Vec<_> = children.flat_map(|e| set_mode(&e.unwrap().path(), mode)).collect();
        found.push((path.into(), path.metadata().unwrap().modified().unwrap()));
        found
    }
    let (place, ..) = two_rows().await;
    let before = set_mode(root(&place), 0o555);
    let store = place.open().await;
    assert_eq!(latest(&store).await, [1, 2]);
    store.close().await.unwrap();
    assert_eq!(set_mode(root(&place), 0o755), before);
}

#[tokio::test]
async fn a_leader_whose_folder_was_deleted_acknowledges_nothing() {
    let place = Place::folder();
    let store = place.create().await;
    fs::remove_dir_all(root(&place)).unwrap();
    assert!(insert(&store, 1).await.unwrap_err().to_string().contains("has been deleted"));
    // Nor does it write into a new database in the same place.
    let new = place.create().await;
    new.close().await.unwrap();
    assert!(insert(&store, 2).await.is_err());
    assert_eq!(latest(&*place.open().await).await, [0; 0]);
}

#[tokio::test]
async fn a_leader_whose_folder_was_moved_changes_neither_place() {
    let place = Place::folder();
    let store = place.create().await;
    insert(&store, 1).await.unwrap();
    let elsewhere = tempfile::tempdir().unwrap();
    let moved = elsewhere.path().join("moved");
    fs::rename(root(&place), &moved).unwrap();
    let path = object_store::path::Path::from("data/a");
    assert!(insert(&store, 2).await.unwrap_err().to_string().contains("or moved"));
    assert!(store.objects().put(&path, "old".into()).await.is_err());
    assert!(store.save_checkpoint().await.is_err());
    assert!(!root(&place).exists());

    let new = place.create().await;
    new.objects().put(&path, "new".into()).await.unwrap();
    assert!(store.delete(vec![path.clone()]).await.is_err());
    assert!(store.trim(Version(2)).await.is_err());
    new.objects().head(&path).await.unwrap();
    new.close().await.unwrap();
    assert_eq!(latest(&*place.open().await).await, [0; 0]);

    fs::remove_dir_all(root(&place)).unwrap();
    fs::rename(moved, root(&place)).unwrap();
    assert_eq!(latest(&*place.open().await).await, [1]);
}

#[tokio::test]
async fn a_leader_knows_whether_another_handle_is_open() {
    let place = Place::folder();
    let leader = place.create().await;
    let follower = place.open().await;
    assert!(!leader.is_alone());
    follower.close().await.unwrap();
    assert!(leader.is_alone());
}

#[tokio::test]
async fn objects_appear_whole_and_leave_nothing_behind() {
    let place = Place::folder();
    let store = place.open().await;
    let (objects, path) = (store.objects(), "data/a/b".into());
    let mut upload = objects.put_multipart(&path).await.unwrap();
    upload.put_part("one ".into()).await.unwrap();
    upload.put_part("two".into()).await.unwrap();
    assert!(objects.head(&path).await.is_err());
    let put = upload.complete().await.unwrap();
    assert_eq!(objects.head(&path).await.unwrap().e_tag, put.e_tag);
    let again = objects.put_opts(&path, "three".into(), PutMode::Create.into()).await;
    assert!(matches!(again, Err(object_store::Error::AlreadyExists { .. })));
    assert_eq!(fs::read(root(&place).join("data/a/b")).unwrap(), b"one two");

    let staging = root(&place).join(".staging");
    assert_eq!(fs::read_dir(&staging).unwrap().count(), 0);
    fs::write(staging.join("killed#1"), "").unwrap();
    let hour = Duration::from_secs(3600);
    for (cutoff, left) in [(SystemTime::now() - hour, 1), (SystemTime::now() + hour, 0)] {
        store.delete_unfinished_before(cutoff).await.unwrap();
        assert_eq!(fs::read_dir(&staging).unwrap().count(), left);
    }
}
