//! Databases with one table of numbers.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{AsArray, Int64Array, RecordBatch, StringViewArray};
use arrow::datatypes::{DataType, Field, Int64Type};
use fulmar_catalog::{
    Change, ColumnId, DataFile, Definition, FileId, Location, SortKey, TableId, Version,
};
use fulmar_realtime::{Result, Snapshot, Store, StoreOptions, Transaction};
use object_store::ObjectStore;
use object_store::memory::InMemory;
use tempfile::TempDir;

pub const TABLE: TableId = TableId(7);

pub enum Place {
    Folder(TempDir),
    Bucket(Arc<dyn ObjectStore>),
    /// Each handle is a cluster's node, whose lease is [`StoreOptions::lease`].
    Clustered(Box<Place>),
    /// The log is in the PostgreSQL at this URL.
    Logged(Box<Place>, String),
}

impl Place {
    pub fn folder() -> Self {
        Self::Folder(TempDir::new().unwrap())
    }

    pub fn bucket() -> Self {
        Self::Bucket(Arc::new(InMemory::new()))
    }

    pub fn clustered(self) -> Self {
        Self::Clustered(Box::new(self))
    }

    pub fn logged_in(self, url: &str) -> Self {
        Self::Logged(Box::new(self), url.to_owned())
    }

    pub async fn try_open(&self) -> Result<Arc<Store>> {
        self.open_with(StoreOptions::default()).await
    }

    pub async fn open_with(&self, mut options: StoreOptions) -> Result<Arc<Store>> {
        let mut place = self;
        loop {
            match place {
                Self::Folder(folder) => return Store::open_folder(folder.path(), options).await,
                Self::Bucket(objects) => {
                    return Store::open_bucket("s3://test", objects.clone(), options).await;
                }
                Self::Clustered(inner) => {
                    (options.is_clustered, options.cluster_lease) = (true, options.lease);
                    place = inner.as_ref();
                }
                Self::Logged(inner, url) => {
                    options.log_url = Some(url.parse()?);
                    place = inner.as_ref();
                }
            }
        }
    }

    pub async fn open(&self) -> Arc<Store> {
        self.try_open().await.unwrap()
    }

    /// Opens it and creates the table, which is version 1.
    pub async fn create(&self) -> Arc<Store> {
        let store = self.open().await;
        store.commit(create_table()).await.unwrap();
        store
    }
}

/// For a leader that is to be replaced.
pub fn brief_lease() -> StoreOptions {
    StoreOptions { lease: Duration::from_millis(600), ..StoreOptions::default() }
}

pub fn with_log(url: &str) -> StoreOptions {
    StoreOptions { log_url: Some(url.parse().unwrap()), ..StoreOptions::default() }
}

#[track_caller]
pub fn assert_fails<T>(outcome: Result<T>, words: &str) {
    let error = outcome.map(drop).unwrap_err().to_string();
    assert!(error.contains(words), "{error}");
}

pub fn definition() -> Definition {
    let fields =
        [Field::new("n", DataType::Int64, false), Field::new("s", DataType::Utf8View, true)];
    let mut definition = Definition::new(fields.map(Arc::new));
    definition.layout.sort_by = vec![SortKey { column: ColumnId(1), descending: false }];
    definition
}

pub fn create_table() -> Transaction {
    let definition = Arc::new(definition());
    Transaction::change(Change::CreateTable { table: TABLE, name: "t".into(), definition })
}

fn text(number: i64) -> String {
    format!("the row that is numbered {number}")
}

pub fn batch(numbers: impl IntoIterator<Item = i64>) -> RecordBatch {
    let numbers = Int64Array::from_iter_values(numbers);
    let texts = StringViewArray::from_iter_values(numbers.values().iter().map(|n| text(*n)));
    RecordBatch::try_new(definition().schema(), vec![Arc::new(numbers), Arc::new(texts)]).unwrap()
}

pub async fn insert(store: &Store, number: i64) -> Result<Version> {
    store.commit(Transaction::insert(TABLE, batch([number]))).await
}

/// The numbers in each run of the memtable, as they lie.
pub fn runs(snapshot: &Snapshot) -> Vec<Vec<i64>> {
    let numbers = |batch: RecordBatch| {
        let numbers = batch.column(0).as_primitive::<Int64Type>().values().to_vec();
        for (number, found) in numbers.iter().zip(batch.column(1).as_string_view()) {
            assert_eq!(found, Some(text(*number).as_str()));
        }
        numbers
    };
    snapshot.memtable(TABLE).map(|run| numbers(run.decode(&definition()).unwrap())).collect()
}

/// The numbers in the memtable, in order.
pub fn numbers(snapshot: &Snapshot) -> Vec<i64> {
    let mut numbers = runs(snapshot).concat();
    numbers.sort();
    numbers
}

pub async fn latest(store: &Store) -> Vec<i64> {
    numbers(&store.latest().await.unwrap())
}

/// Ends a flush that began at `began`. The store never reads a file, so none is written.
pub fn flush(began: &Snapshot) -> Transaction {
    let file = DataFile {
        id: FileId(began.version.0.into()),
        location: Location::Owned(format!("data/{}.parquet", began.version)),
        rows: numbers(began).len() as u64,
        deleted: None,
        readers: Default::default(),
        seal: None,
        bytes: 0,
        decoded_bytes: 0,
        columns: Vec::new(),
        revision: 0,
        layout: definition().layout,
        partition: Vec::new(),
        versions: Version(0)..=Version(0),
        merged_at: None,
        place: Default::default(),
        has_unique_keys: false,
        generation: 0,
    };
    let table = began.catalog.table(TABLE).unwrap();
    let (after, through) = (table.flushed_through, began.version);
    let (files, deleted) = (vec![file], table.logged_rows_deleted);
    Transaction::change(Change::Flush { table: TABLE, after, through, files, deleted })
}

pub fn rows_in_files(snapshot: &Snapshot) -> u64 {
    snapshot.catalog.table(TABLE).unwrap().files.values().map(|file| file.rows).sum()
}

pub async fn checkpoint_and_trim(store: &Store) {
    let version = store.save_checkpoint().await.unwrap();
    store.trim(version).await.unwrap();
}

/// Waits for something that is bound to happen.
pub async fn eventually(mut has_happened: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !has_happened().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), wait).await.unwrap();
}

/// Opens the database after its leader has died, and leads it.
pub async fn take_over(place: &Place) -> Arc<Store> {
    let store = place.open().await;
    eventually(async || store.become_leader().await.is_ok()).await;
    store
}
