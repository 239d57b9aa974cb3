//! Deleting files: all that nothing needs, and nothing else.

use std::time::Duration;

use fulmar::{Database, UpkeepOptions};
use fulmar_catalog::{CatalogError, Change};
use fulmar_realtime::{StoreError, Transaction};
use object_store::ObjectStoreExt;

use super::rig::*;

in_every_place!(
    a_scan_keeps_the_files_that_it_reads,
    another_handle_can_read_replaced_files_for_the_grace,
    a_dropped_table_leaves_no_files,
    an_upload_that_stalls_past_its_time_cannot_commit,
    an_upload_within_its_time_is_left_alone,
    indexes_go_with_their_files,
);

fn ruthless() -> UpkeepOptions {
    UpkeepOptions { orphan_age: Duration::ZERO, ..by_hand() }
}

async fn two_files(place: &Place, options: UpkeepOptions) -> Rig {
    let rig = Rig::open(place, options).await.with_table(sorted()).await;
    rig.insert_and_flush([1, 3]).await;
    rig.insert_and_flush([2]).await;
    rig
}

async fn a_scan_keeps_the_files_that_it_reads(place: Place) {
    let rig = two_files(&place, ruthless()).await;
    let scan = rig.begin_scan().await;
    rig.upkeep.optimize(TABLE).await.unwrap();
    assert_eq!(rig.stored("data").await.len(), 3);
    assert_eq!(scan.await, [1, 2, 3]);
    eventually(async || {
        rig.upkeep.checkpoint().await.unwrap();
        rig.stored("data").await == rig.paths()
    })
    .await;
    assert!(rig.store.current().catalog.retired().is_empty());
}

async fn another_handle_can_read_replaced_files_for_the_grace(place: Place) {
    let rig =
        two_files(&place, UpkeepOptions { grace: Duration::from_secs(3600), ..ruthless() }).await;
    let reader = Rig::open(&place, by_hand()).await;
    let scan = reader.begin_scan().await;
    rig.upkeep.optimize(TABLE).await.unwrap();
    rig.close().await;
    assert_eq!(scan.await, [1, 2, 3]);

    let later = Rig::open(&place, by_hand()).await;
    later.upkeep.checkpoint().await.unwrap();
    assert_eq!(later.stored("data").await, later.paths());
    assert_eq!(reader.numbers().await, [1, 2, 3]);
}

async fn a_dropped_table_leaves_no_files(place: Place) {
    let rig = two_files(&place, by_hand()).await;
    rig.change(Change::DropTable { table: TABLE }).await;
    rig.close().await;
    assert!(Rig::open(&place, by_hand()).await.stored("data").await.is_empty());
}

async fn an_upload_that_stalls_past_its_time_cannot_commit(place: Place) {
    let rig = two_files(&place, ruthless()).await;
    let inputs = rig.files().iter().map(|file| file.id).collect();
    let stalled = rig.upload([1, 2, 3]).await;
    // Its own process knows that it is under way. The next leader does not.
    rig.upkeep.checkpoint().await.unwrap();
    assert_eq!(rig.stored("data").await.len(), 3);
    rig.close().await;
    let rig = Rig::open(&place, ruthless()).await;
    rig.store.objects().put(&"data/mine.parquet".into(), "".into()).await.unwrap();
    let mut expected = rig.paths();
    expected.insert("data/mine.parquet".into());
    eventually(async || {
        rig.upkeep.checkpoint().await.unwrap();
        rig.stored("data").await == expected
    })
    .await;
    let outputs = stalled.files().to_vec();
    let compact = Change::Compact { table: TABLE, inputs, outputs, deleted: 0 };
    let late = rig.store.commit(Transaction::change(compact)).await;
    assert!(matches!(late, Err(StoreError::Catalog(CatalogError::Abandoned(_)))), "{late:?}");
    rig.insert_and_flush([4]).await;
    assert_eq!(rig.numbers().await, [1, 2, 3, 4]);
}

async fn an_upload_within_its_time_is_left_alone(place: Place) {
    let rig = two_files(&place, by_hand()).await;
    let uploaded = rig.upload([4]).await;
    rig.upkeep.optimize(TABLE).await.unwrap();
    uploaded.commit(|files| vec![Change::AddFiles { table: TABLE, files }]).await.unwrap();
    assert_eq!(rig.numbers().await, [1, 2, 3, 4]);
}

async fn indexes_go_with_their_files(place: Place) {
    let rig = two_files(&place, by_hand()).await;
    let index = async |id: u128| {
        let path = format!("indexes/{id:032x}-1-0.postings");
        rig.store.objects().put(&path.as_str().into(), "".into()).await.unwrap();
        path
    };
    let (_replaced, stray) = (index(rig.files()[0].id.0).await, index(7).await);
    rig.upkeep.optimize(TABLE).await.unwrap();
    assert_eq!(rig.stored("indexes").await, [stray].into());
    let live = index(rig.files()[0].id.0).await;
    rig.close().await;
    let rig = Rig::open(&place, ruthless()).await;
    rig.upkeep.checkpoint().await.unwrap();
    assert_eq!(rig.stored("indexes").await, [live].into());
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_live_is_deleted_however_the_path_is_spelled() {
    let folder = tempfile::tempdir().unwrap();
    let place = |name: &str| Place::Folder(folder.path().join(name));
    two_files(&place("my db/"), ruthless()).await.close().await;
    std::os::unix::fs::symlink("my db", folder.path().join("link")).unwrap();
    for name in ["my db", "link", "./link/../my db/."] {
        let rig = Rig::open(&place(name), ruthless()).await;
        rig.upkeep.checkpoint().await.unwrap();
        assert_eq!(rig.numbers().await, [1, 2, 3]);
        rig.close().await;
    }
    std::fs::rename(folder.path().join("my db"), folder.path().join("100% moved")).unwrap();
    let rig = Rig::open(&place("100% moved"), ruthless()).await;
    rig.upkeep.optimize(TABLE).await.unwrap();
    assert_eq!(rig.numbers().await, [1, 2, 3]);
    assert_eq!(rig.stored("data").await, rig.paths());
}

#[tokio::test(flavor = "multi_thread")]
async fn registered_files_are_never_rewritten_or_deleted() {
    let folder = tempfile::tempdir().unwrap();
    let place = Place::Folder(folder.path().join("db"));
    let rig = two_files(&place, by_hand()).await;
    let own = folder.path().join("db").join(rig.files()[0].name());
    rig.close().await;
    let (users, contents) = (folder.path().join("user.parquet"), std::fs::read(&own).unwrap());
    std::fs::write(&users, &contents).unwrap();

    let options = fulmar::Options { upkeep: ruthless(), ..Default::default() };
    let database = Database::open_with(folder.path().join("db"), options).await.unwrap();
    let run =
        async |sql: &str| database.session().sql(sql).await.unwrap().into_batches().await.unwrap();
    run("CREATE TABLE u (n BIGINT, parity BIGINT) WITH (sort_by = 'n')").await;
    run(&format!("ALTER TABLE u ADD FILES '{}'", users.display())).await;
    run("INSERT INTO u VALUES (2, 0)").await;
    run("OPTIMIZE TABLE u").await;
    let files = run("SELECT path FROM system.files WHERE path LIKE '%user.parquet'").await;
    assert_eq!(files.iter().map(|batch| batch.num_rows()).sum::<usize>(), 1);
    run("DROP TABLE u").await;
    run("CHECKPOINT").await;
    assert_eq!(std::fs::read(&users).unwrap(), contents);
}
