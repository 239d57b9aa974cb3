//! The leases of jobs, and of readers in other processes.

use std::time::Duration;

use fulmar::{Chore, UpkeepOptions};
use fulmar_catalog::{CatalogError, Change, JobChange, JobId, JobKind, Lease};
use fulmar_realtime::StoreError;
use object_store::ObjectStoreExt;

use super::rig::*;

in_every_place!(
    only_the_last_holder_of_a_lease_commits,
    a_new_leader_ends_the_leases_of_the_last,
    a_reader_keeps_its_files_beyond_the_grace,
    a_reader_without_a_lease_is_told_of_its_lost_file,
    the_lease_of_a_dead_reader_ends,
);

async fn two_files(place: &Place) -> Rig {
    let rig = Rig::open(place, by_hand()).await.with_table(sorted()).await;
    rig.insert_and_flush([1, 3]).await;
    rig.insert_and_flush([2]).await;
    rig
}

async fn take(rig: &Rig, job: u128) {
    let files = rig.files().iter().map(|file| file.id).collect();
    let lease = Lease { job: JobId(job), kind: JobKind::Merge, table: TABLE, revision: 0, files };
    rig.change(Change::Job(JobChange::Take(lease))).await;
}

async fn finish(rig: &Rig, job: u128) -> fulmar_realtime::Result<()> {
    let inputs = rig.files().iter().map(|file| file.id).collect();
    let changes = |outputs| {
        let compact = Change::Compact { table: TABLE, inputs, outputs, deleted: 0 };
        vec![Change::Job(JobChange::Finish(JobId(job))), compact]
    };
    rig.upload([1, 2, 3]).await.commit(changes).await.map(drop)
}

async fn held_after_vacuum(rig: &Rig) -> u64 {
    rig.upkeep.vacuum(None, Some(Duration::ZERO)).await.unwrap().held
}

async fn only_the_last_holder_of_a_lease_commits(place: Place) {
    let rig = two_files(&place).await;
    take(&rig, 1).await;
    take(&rig, 2).await;
    let late = finish(&rig, 1).await;
    assert!(matches!(late, Err(StoreError::Catalog(CatalogError::LeaseLost))), "{late:?}");
    assert_eq!(rig.stored("data").await, rig.paths());
    finish(&rig, 2).await.unwrap();
    assert_eq!((rig.files().len(), rig.numbers().await), (1, vec![1, 2, 3]));
    assert_eq!(rig.store.current().catalog.leases().count(), 0);
}

async fn a_new_leader_ends_the_leases_of_the_last(place: Place) {
    let rig = two_files(&place).await;
    take(&rig, 1).await;
    rig.store.save_checkpoint().await.unwrap();
    rig.store.close().await.unwrap();
    let rig = Rig::open(&place, by_hand()).await;
    assert_eq!(rig.store.current().catalog.leases().count(), 1);
    rig.upkeep.run(Chore::Compact).await.unwrap();
    assert!(finish(&rig, 1).await.is_err());
}

async fn a_reader_keeps_its_files_beyond_the_grace(place: Place) {
    two_files(&place).await.close().await;
    let patient = UpkeepOptions { grace: Duration::from_secs(3600), ..by_hand() };
    let eager = UpkeepOptions { interval: Duration::from_millis(2), ..by_hand() };
    let (rig, reader) = (Rig::open(&place, patient).await, Rig::open(&place, eager).await);
    let scan = reader.begin_scan().await;
    rig.upkeep.optimize(TABLE).await.unwrap();
    eventually(async || !rig.stored("readers").await.is_empty()).await;
    assert_eq!(held_after_vacuum(&rig).await, 2);
    assert_eq!(scan.await, [1, 2, 3]);
    eventually(async || rig.stored("readers").await.is_empty()).await;
    assert_eq!(held_after_vacuum(&rig).await, 0);
    assert_eq!(rig.stored("data").await, rig.paths());
}

async fn a_reader_without_a_lease_is_told_of_its_lost_file(place: Place) {
    let (rig, reader) = (two_files(&place).await, Rig::open(&place, by_hand()).await);
    let file =
        reader.store.current().catalog.table(TABLE).unwrap().files.first().unwrap().1.clone();
    rig.upkeep.optimize(TABLE).await.unwrap();
    assert_eq!(held_after_vacuum(&rig).await, 0);
    let columns = rig.store.current().catalog.table(TABLE).unwrap().definition.columns.clone();
    let request = fulmar_exec::files::ReadRequest::all(&file, columns, 10);
    let error = storage(&reader.store).files.read(&file, request).await.err().unwrap().to_string();
    assert!(error.contains(file.name()) && error.contains("again"), "{error}");
}

async fn the_lease_of_a_dead_reader_ends(place: Place) {
    let rig = two_files(&place).await;
    let files: Vec<_> = rig.files().iter().map(|file| file.id).collect();
    let lease = fulmar_catalog::stored::seal(b"FRDR", &(std::time::UNIX_EPOCH, files)).unwrap();
    let path = "readers/00000000-0000-4000-8000-000000000000.lease";
    rig.store.objects().put(&path.into(), lease.into()).await.unwrap();
    rig.upkeep.optimize(TABLE).await.unwrap();
    assert_eq!(rig.stored("data").await, rig.paths());
    assert!(rig.stored("readers").await.is_empty());
}
