//! A store and its upkeep, without SQL above them, so that they can also run on a bucket in memory.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{AsArray, Int64Array, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Int64Type};
use fulmar::{Encoding, Upkeep, UpkeepOptions};
use fulmar_catalog::{
    Age, Change, ColumnId, DataFile, Definition, HistoryChange, Layout, Partitioner, SortKey,
    TableId, Transform,
};
use fulmar_exec::files::FileReader;
use fulmar_exec::{ColumnCache, ScanExec, Storage};
use fulmar_provider::{FileWriter, NewFiles, WriteOptions};
use fulmar_realtime::{Store, StoreOptions, Transaction};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStore;

pub const TABLE: TableId = TableId(1);

/// Runs each function, which takes a [`Place`], as tests in a folder, in a bucket in memory and in S3.
macro_rules! in_every_place {
    ($($test:ident),* $(,)?) => {
        mod in_a_folder {
            $(#[tokio::test(flavor = "multi_thread")]
            async fn $test() {
                let folder = tempfile::tempdir().unwrap();
                super::$test(super::Place::Folder(folder.path().into())).await
            })*
        }
        mod in_a_bucket {
            $(#[tokio::test(flavor = "multi_thread")]
            async fn $test() {
                let objects = std::sync::Arc::new(object_store::memory::InMemory::new());
                super::$test(super::Place::Bucket(objects)).await
            })*
        }
        mod in_s3 {
            $(#[tokio::test(flavor = "multi_thread")]
            async fn $test() {
                let Some(objects) = $crate::recovery::s3::new_prefix() else { return };
                super::$test(super::Place::Bucket(objects)).await
            })*
        }
    };
}
pub(super) use in_every_place;

pub enum Place {
    Folder(PathBuf),
    Bucket(Arc<dyn ObjectStore>),
}

/// No background work, no grace, and files of at most 100 rows.
pub fn by_hand() -> UpkeepOptions {
    UpkeepOptions {
        interval: Duration::from_secs(3600),
        grace: Duration::ZERO,
        write: WriteOptions { file_rows_max: 100, ..WriteOptions::default() },
        ..UpkeepOptions::default()
    }
}

pub fn sorted() -> Layout {
    Layout {
        sort_by: vec![SortKey { column: ColumnId(1), descending: false }],
        ..Layout::default()
    }
}

pub fn partitioned() -> Layout {
    let by_parity = Partitioner { column: ColumnId(2), transform: Transform::Identity };
    Layout { partition_by: vec![by_parity], ..sorted() }
}

pub fn definition(layout: Layout) -> Arc<Definition> {
    let fields = ["n", "parity"].map(|name| Arc::new(Field::new(name, DataType::Int64, false)));
    Arc::new(Definition { layout, ..Definition::new(fields) })
}

fn batch(numbers: impl IntoIterator<Item = i64>) -> RecordBatch {
    let numbers = Int64Array::from_iter_values(numbers);
    let parities: Int64Array = numbers.unary(|number| number % 2);
    let columns = vec![Arc::new(numbers) as _, Arc::new(parities) as _];
    RecordBatch::try_new(definition(sorted()).schema(), columns).unwrap()
}

pub fn storage(store: &Arc<Store>) -> Arc<Storage> {
    Arc::new(Storage {
        snapshots: store.clone(),
        files: Arc::new(FileReader::new(store.objects().clone(), None)),
        // Without a cache, a file that is wrongly deleted is missed.
        cache: ColumnCache::new(0, Encoding::Adaptive),
        passes: Default::default(),
    })
}

pub struct Rig {
    pub store: Arc<Store>,
    pub upkeep: Upkeep,
    storage: Arc<Storage>,
}

impl Rig {
    pub async fn open(place: &Place, upkeep: UpkeepOptions) -> Self {
        Self::open_with(place, StoreOptions::default(), upkeep).await
    }

    pub async fn open_with(place: &Place, options: StoreOptions, upkeep: UpkeepOptions) -> Self {
        let store = match place {
            Place::Folder(folder) => Store::open_folder(folder, options).await.unwrap(),
            Place::Bucket(objects) => {
                Store::open_bucket("s3://test", objects.clone(), options).await.unwrap()
            }
        };
        let storage = storage(&store);
        Self { upkeep: Upkeep::start(store.clone(), storage.clone(), upkeep), store, storage }
    }

    /// It also sets the retention to zero.
    pub async fn with_table(self, layout: Layout) -> Self {
        let definition = definition(layout);
        let create = Change::CreateTable { table: TABLE, name: "t".into(), definition };
        let no_history = Age { duration: Duration::ZERO, text: "0 seconds".into() };
        let changes = vec![create, Change::History(HistoryChange::Retain(Some(no_history)))];
        self.store.commit(Transaction { changes, ..Transaction::default() }).await.unwrap();
        self
    }

    /// So that no record of an expiry follows each checkpoint.
    pub async fn keep_history(&self) {
        self.change(Change::History(HistoryChange::Retain(None))).await;
    }

    pub async fn close(self) {
        self.upkeep.close().await;
        self.store.close().await.unwrap();
    }

    pub async fn change(&self, change: Change) {
        self.store.commit(Transaction::change(change)).await.unwrap();
    }

    pub async fn try_insert(
        &self,
        numbers: impl IntoIterator<Item = i64>,
    ) -> fulmar_realtime::Result<()> {
        self.store.commit(Transaction::insert(TABLE, batch(numbers))).await.map(drop)
    }

    pub async fn insert(&self, numbers: impl IntoIterator<Item = i64>) {
        self.try_insert(numbers).await.unwrap();
    }

    pub async fn insert_and_flush(&self, numbers: impl IntoIterator<Item = i64>) {
        self.insert(numbers).await;
        self.upkeep.checkpoint().await.unwrap();
    }

    /// Writes a file of a sorted table, and does not commit it.
    pub async fn upload(&self, numbers: impl IntoIterator<Item = i64>) -> NewFiles {
        let writer =
            FileWriter::new(self.store.clone(), TABLE, definition(sorted()), by_hand().write);
        writer.write(stream::iter([Ok(batch(numbers))]).boxed()).await.unwrap()
    }

    /// A scan that is bound to the newest version, and reads nothing until it is awaited.
    pub async fn begin_scan(&self) -> impl Future<Output = Vec<i64>> + use<> {
        let snapshot = self.store.latest().await.unwrap();
        let table = snapshot.catalog.table(TABLE).unwrap();
        let scan = ScanExec::plan(self.storage.clone(), table, vec![0], None, None, 1).unwrap();
        scan.downcast_ref::<ScanExec>().unwrap().pin();
        async move {
            let batches = datafusion::physical_plan::collect(scan, Arc::default()).await.unwrap();
            let columns = batches.iter().map(|batch| batch.column(0).as_primitive::<Int64Type>());
            let mut numbers: Vec<_> = columns.flat_map(|column| column.values().to_vec()).collect();
            numbers.sort();
            numbers
        }
    }

    pub async fn numbers(&self) -> Vec<i64> {
        self.begin_scan().await.await
    }

    /// Copies, which keep no file from being deleted.
    pub fn files(&self) -> Vec<DataFile> {
        let snapshot = self.store.current();
        let files = snapshot.catalog.table(TABLE).unwrap().files.values();
        files
            .map(|file| DataFile { readers: Default::default(), ..DataFile::clone(file) })
            .collect()
    }

    pub fn paths(&self) -> BTreeSet<String> {
        self.files().iter().map(|file| file.name().to_owned()).collect()
    }

    /// What is really in one of the database's folders.
    pub async fn stored(&self, folder: &str) -> BTreeSet<String> {
        let objects = self.store.objects().list(Some(&folder.into()));
        objects.map_ok(|object| object.location.to_string()).try_collect().await.unwrap()
    }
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
