//! Deletes from the memtable, which each process has merged and sorted in its own way.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{Int64Type, UInt64Type};
use fulmar_catalog::{CatalogError, Change, Definition, FileId, RoaringBitmap};
use fulmar_realtime::{Flushing, Keeping, Snapshot, Store, StoreError, Trace, Transaction};
use futures::TryStreamExt;
use object_store::ObjectStoreExt;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::common::*;

/// The numbers in each file, which is never really written.
type Files = BTreeMap<FileId, Vec<i64>>;

/// Each segment's numbers, with `None` for those that are deleted.
fn segments(snapshot: &Snapshot, files: &Files) -> Vec<Vec<Option<i64>>> {
    let live = |numbers: &[i64], deleted: Option<&Arc<RoaringBitmap>>| {
        let is_live = |row| deleted.is_none_or(|deleted| !deleted.contains(row));
        Vec::from_iter((0..).zip(numbers).map(|(row, n)| is_live(row).then_some(*n)))
    };
    let filed = snapshot.catalog.table(TABLE).unwrap().files.values();
    let filed = filed.map(|file| live(&files[&file.id], file.deleted.as_ref()));
    let logged = snapshot.memtable(TABLE).zip(runs(snapshot));
    filed.chain(logged.map(|(run, numbers)| live(&numbers, run.deleted()))).collect()
}

fn live(snapshot: &Snapshot, files: &Files) -> Vec<i64> {
    let mut numbers: Vec<_> = segments(snapshot, files).into_iter().flatten().flatten().collect();
    numbers.sort();
    numbers
}

fn delete(snapshot: &Snapshot, files: &Files, is_wanted: impl Fn(i64) -> bool) -> Transaction {
    let positions = segments(snapshot, files).into_iter().map(|numbers| {
        (0..).zip(numbers).filter(|(_, n)| n.is_some_and(&is_wanted)).map(|(row, _)| row).collect()
    });
    let rows = snapshot.name_rows(snapshot.catalog.table(TABLE).unwrap(), positions.collect());
    Transaction::change(Change::Delete { table: TABLE, rows })
}

/// The address that each row of a file came from.
#[derive(Debug)]
struct Origins(FileId, Vec<u64>);

impl Trace for Origins {
    fn find(
        &self,
        is_wanted: &dyn Fn(u64) -> bool,
    ) -> std::io::Result<BTreeMap<FileId, RoaringBitmap>> {
        let rows = (0..).zip(&self.1).filter(|(_, address)| is_wanted(**address));
        let rows: RoaringBitmap = rows.map(|(row, _)| row).collect();
        Ok(BTreeMap::from_iter((!rows.is_empty()).then_some((self.0, rows))))
    }
}

/// Ends a flush that began at `began`, into a file that has the rows in reverse.
async fn finish_flush(store: &Store, began: &Snapshot, files: &mut Files) {
    let table = began.catalog.table(TABLE).unwrap();
    let Some(flushing) = Flushing::of(began, table) else { return };
    let (mut numbers, mut addresses) = (Vec::<i64>::new(), Vec::<u64>::new());
    for batch in flushing.batches(table.definition.clone()).map(Result::unwrap) {
        numbers.extend(batch.column(0).as_primitive::<Int64Type>().values());
        addresses.extend(batch.column(2).as_primitive::<UInt64Type>().values());
    }
    numbers.reverse();
    addresses.reverse();
    let mut file = flush(began).changes[0].new_files()[0].clone();
    file.rows = numbers.len() as u64;
    files.insert(file.id, numbers);
    let trace = Arc::new(Origins(file.id, addresses));
    let (change, landing) = store.land_flush(flushing, vec![file], trace).await.unwrap();
    store.commit(Transaction::change(change)).await.unwrap();
    landing.finish();
}

#[tokio::test]
async fn what_would_bring_rows_back_or_delete_them_twice_is_refused() {
    let (store, files) = (Place::bucket().create().await, Files::new());
    store.commit(Transaction::insert(TABLE, batch(0..4))).await.unwrap();
    let began = store.current();
    let twice = [(); 2].map(|()| store.commit(delete(&began, &files, |n| n == 1)));
    let outcomes = futures::future::join_all(twice).await;
    assert!(matches!(outcomes[..], [Ok(_), Err(StoreError::Catalog(CatalogError::RowsGone(_)))]));
    let stale = store.commit(flush(&began)).await;
    assert!(matches!(stale, Err(StoreError::Catalog(CatalogError::Conflict(_)))));
    assert_eq!(live(&store.current(), &files), [0, 2, 3]);
    assert_eq!(store.current().catalog_version, began.catalog_version);
}

#[tokio::test]
async fn a_delete_is_refused_if_the_move_of_its_rows_was_not_kept() {
    for key in [vec![], vec![definition().columns[0].id]] {
        let (store, mut files) = (Place::bucket().open().await, Files::new());
        let definition = Arc::new(Definition { key, ..definition() });
        let create = Change::CreateTable { table: TABLE, name: "t".into(), definition };
        store.commit(Transaction::change(create)).await.unwrap();
        store.commit(Transaction::insert(TABLE, batch(0..4))).await.unwrap();
        let late = delete(&store.current(), &files, |n| n == 1);
        finish_flush(&store, &store.current(), &mut files).await;
        // A later move that is kept says nothing of those rows.
        let _watch = store.watch_moves(Keeping::All);
        insert(&store, 4).await.unwrap();
        finish_flush(&store, &store.current(), &mut files).await;
        let outcome = store.commit(late).await;
        assert!(matches!(outcome, Err(StoreError::Catalog(CatalogError::RowsGone(_)))));
    }
}

#[tokio::test]
async fn a_checkpoint_has_nothing_of_a_deleted_row() {
    let store = Place::bucket().create().await;
    store.commit(Transaction::insert(TABLE, batch([111, 222, 333]))).await.unwrap();
    store.commit(delete(&store.current(), &Files::new(), |n| n == 222)).await.unwrap();
    checkpoint_and_trim(&store).await;
    let mut stored = String::new();
    for object in store.objects().list(None).try_collect::<Vec<_>>().await.unwrap() {
        let bytes = store.objects().get(&object.location).await.unwrap().bytes().await.unwrap();
        stored += &String::from_utf8_lossy(&bytes);
    }
    assert!(stored.contains("numbered 333") && !stored.contains("numbered 222"));
}

/// Deletes and flushes each read at one time and commit at another, while runs merge.
#[tokio::test]
async fn random_deletes_agree_with_a_model_in_every_handle() {
    for seed in 0..8 {
        let mut random = StdRng::seed_from_u64(seed);
        let place = Place::bucket();
        let (store, follower) = (place.create().await, place.open().await);
        let _watch = store.watch_moves(Keeping::All);
        let (mut files, mut model, mut inserted) = (Files::new(), BTreeSet::new(), 0);
        let (mut flushing, mut deleting, mut earlier) = (None, Vec::new(), None);
        for _ in 0..150 {
            match random.random_range(0..14) {
                0 => match flushing.take() {
                    None => flushing = Some(store.current()),
                    Some(began) => finish_flush(&store, &began, &mut files).await,
                },
                1..=3 => {
                    let (from, step) =
                        (random.random_range(0..=inserted), random.random_range(1..9));
                    let is_wanted = |n: i64| (from..from + 300).contains(&n) && n % step == 0;
                    let wanted = Vec::from_iter(model.iter().copied().filter(|n| is_wanted(*n)));
                    deleting.push((delete(&store.current(), &files, is_wanted), wanted));
                }
                4..=6 if !deleting.is_empty() => {
                    let (delete, wanted) = deleting.remove(random.random_range(0..deleting.len()));
                    let are_there = wanted.iter().all(|n| model.contains(n));
                    assert_eq!(store.commit(delete).await.is_ok(), are_there, "seed {seed}");
                    model.retain(|n| !are_there || !wanted.contains(n));
                }
                7 => drop(store.save_checkpoint().await.unwrap()),
                8 => {
                    let found = live(&follower.latest().await.unwrap(), &files);
                    assert_eq!(found, Vec::from_iter(model.clone()), "seed {seed}");
                    earlier.get_or_insert((store.current().version, found));
                }
                _ => {
                    let end = inserted + (1 << random.random_range(0..9));
                    let middle = random.random_range(inserted..end);
                    let parts = [middle..end, inserted..middle];
                    let rows = parts.map(|part| (TABLE, batch(part.rev()))).into();
                    store.commit(Transaction { rows, ..Transaction::default() }).await.unwrap();
                    model.extend(inserted..end);
                    inserted = end;
                }
            }
        }
        for handle in [store, follower, place.open().await] {
            let found = live(&handle.latest().await.unwrap(), &files);
            assert_eq!(found, Vec::from_iter(model.clone()), "seed {seed}");
            let (version, numbers) = earlier.as_ref().unwrap();
            let found = live(&handle.snapshot_at(*version).await.unwrap(), &files);
            assert_eq!(&found, numbers, "seed {seed}");
        }
    }
}
