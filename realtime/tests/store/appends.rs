//! Small inserts that share a record, and their idempotency keys.

use std::collections::BTreeSet;
use std::sync::Arc;

use fulmar_catalog::{CatalogError, Change, Receipt, ReceiptKey, Version};
use fulmar_realtime::{Append, Result, Store, StoreError, StoreOptions, Transaction};
use futures::future::join_all;
use object_store::ObjectStore;
use object_store::memory::InMemory;

use crate::common::*;
use crate::faults::{Fault, Faulty};

fn receipt(key: i64) -> Receipt {
    Receipt { key: ReceiptKey::new(TABLE, &key.to_string()), contents: 0, rows: 1 }
}

async fn append(store: &Store, number: i64, key: Option<i64>) -> Result<Version> {
    let (rows, receipt) = (batch([number]), key.map(receipt));
    store.append(Append { table: TABLE, revision: 0, rows, bytes: 100, receipt }).await
}

fn is_taken(outcome: &Result<Version>) -> bool {
    matches!(outcome, Err(StoreError::Catalog(CatalogError::KeyTaken)))
}

#[tokio::test]
async fn appends_share_a_record_and_a_key_admits_one_of_them() {
    let place = Place::bucket();
    let store = place.create().await;
    let catalog_version = store.current().catalog_version;
    let outcomes = join_all((0..40).map(|n| append(&store, n % 10, Some(n % 10)))).await;
    assert_eq!(outcomes.iter().filter(|outcome| is_taken(outcome)).count(), 30);
    assert_eq!(outcomes.into_iter().flatten().collect::<BTreeSet<_>>(), [Version(2)].into());
    assert_eq!(latest(&*place.open().await).await, Vec::from_iter(0..10));
    assert_eq!(store.current().catalog_version, catalog_version);
}

#[tokio::test]
async fn rows_for_an_earlier_definition_are_refused() {
    let store = Place::bucket().create().await;
    let mut swapped = definition().next_revision();
    swapped.columns.reverse();
    let alter = Change::AlterTable { table: TABLE, definition: Arc::new(swapped) };
    store.commit(Transaction::change(alter)).await.unwrap();
    for outcome in [append(&store, 1, None).await, insert(&store, 1).await] {
        assert!(matches!(outcome, Err(StoreError::Catalog(CatalogError::Altered(_)))));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_outlive_checkpoints_trimming_and_their_leader() {
    for place in [Place::folder(), Place::bucket()] {
        let store = place.create().await;
        let receipts = (0..20_000).map(receipt).collect();
        store.commit(Transaction { receipts, ..Transaction::default() }).await.unwrap();
        append(&store, 1, Some(-1)).await.unwrap();
        checkpoint_and_trim(&store).await;
        append(&store, 2, Some(-2)).await.unwrap();
        store.close().await.unwrap();

        // The first of these leaders checkpoints without ever reading the bundle.
        let store = place.open().await;
        append(&store, 3, None).await.unwrap();
        checkpoint_and_trim(&store).await;
        assert!(!store.current().receipts.bundles()[0].is_loaded());
        store.close().await.unwrap();
        let store = place.open().await;
        for key in [-2, -1, 0, 19_999] {
            assert!(is_taken(&append(&store, 9, Some(key)).await));
            assert_eq!(store.receipt(receipt(key).key).await.unwrap(), Some(receipt(key)));
        }
        assert_eq!(store.receipt(receipt(20_000).key).await.unwrap(), None);
        assert_eq!(latest(&store).await, [1, 2, 3]);
    }
}

#[tokio::test]
async fn a_write_in_doubt_is_retried_safely_whether_or_not_it_landed() {
    for fault in [Fault::LostReply, Fault::LostRequest] {
        let objects: Arc<dyn ObjectStore> = Arc::new(InMemory::new());
        let connection = Faulty::new(&objects);
        let options = StoreOptions::default();
        let store = Store::open_bucket("s3://test", connection.clone(), options).await.unwrap();
        store.commit(create_table()).await.unwrap();
        connection.faults.lock().extend([fault; 4]);
        let first = append(&store, 1, Some(1)).await;
        connection.faults.lock().clear();
        assert_eq!(is_taken(&append(&store, 1, Some(1)).await), first.is_ok());
        assert_eq!(latest(&*Place::Bucket(objects).open().await).await, [1]);
    }
}

#[tokio::test]
async fn a_new_leader_syncs_before_it_answers_a_retry() {
    let place = Place::bucket();
    let store = place.create().await;
    let written = append(&store, 1, Some(1)).await.unwrap();
    store.close().await.unwrap();
    let store = place.open().await;
    for _ in 0..2 {
        assert!(store.receipt(receipt(1).key).await.unwrap().is_some());
        assert_eq!(store.current().version, Version(written.0 + 1));
    }
}
