use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::compute::concat_batches;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use async_trait::async_trait;
use datafusion::common::{DFSchema, Result, not_impl_err};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::prelude::{SessionConfig, SessionContext};
use fulmar_catalog::{DataFile, Definition, Table};
use fulmar_exec::files::{Address, FileReader, ReadRequest};
use fulmar_exec::{ColumnCache, Encoding, Storage};
use fulmar_provider::{Batches, Matching, SqlPlanner, Tables, WriteOptions};
use fulmar_realtime::{Store, StoreOptions};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use tempfile::TempDir;

#[derive(Debug)]
struct Planner;

#[async_trait]
impl SqlPlanner for Planner {
    async fn plan_view(&self, _: &str) -> Result<LogicalPlan> {
        not_impl_err!("these tests have no views")
    }

    fn plan_default(&self, expression: &str) -> Result<Expr> {
        SessionContext::new().parse_sql_expr(expression, &DFSchema::empty())
    }
}

/// A database in a scratch folder, whose table is called `t`.
pub struct Fixture {
    pub tables: Tables,
    pub context: SessionContext,
    folder: TempDir,
}

/// Sends every write to files, and makes them small.
pub fn small_files(file_rows_max: usize) -> WriteOptions {
    WriteOptions {
        logged_bytes_max: 0,
        file_rows_max,
        row_group_rows_max: 64,
        ..Default::default()
    }
}

impl Fixture {
    pub async fn new(write_options: WriteOptions) -> Self {
        let folder = TempDir::new().unwrap();
        let root = folder.path().join("db");
        let store = Store::open_folder(&root, StoreOptions::default()).await.unwrap();
        let files = Arc::new(FileReader::new(store.objects().clone(), Some(Address::Local(root))));
        let cache = ColumnCache::new(1 << 20, Encoding::Adaptive);
        let storage = Arc::new(Storage {
            snapshots: store.clone(),
            files,
            cache,
            passes: Default::default(),
        });
        let (scan_rules, planner) = (Arc::default(), Arc::new(Planner));
        let (requester, conversions) = Default::default();
        let tables =
            Tables { store, storage, scan_rules, planner, write_options, conversions, requester };
        let config = SessionConfig::new().with_target_partitions(3);
        let context = SessionContext::new_with_config(config);
        context.register_catalog("datafusion", tables.catalog_provider());
        Self { tables, context, folder }
    }

    pub async fn with_table(write_options: WriteOptions, definition: Definition) -> Self {
        let fixture = Self::new(write_options).await;
        fixture.tables.create_table("t", definition, None, None).await.unwrap();
        fixture
    }

    pub fn table(&self) -> Table {
        self.tables.store.current().catalog.table_named("t").unwrap().clone()
    }

    pub fn files(&self) -> Vec<Arc<DataFile>> {
        self.table().files.values().cloned().collect()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn pattern(&self, name: &str) -> [String; 1] {
        [if name.contains("://") { name.to_owned() } else { self.path(name).display().to_string() }]
    }

    /// How many data files are on disk, committed or not.
    pub fn files_on_disk(&self) -> usize {
        let entries = walkdir::WalkDir::new(self.path("db/data")).into_iter().flatten();
        entries.filter(|entry| entry.file_type().is_file()).count()
    }

    pub fn save(&self, name: &str, batch: &RecordBatch) {
        save(&self.path(name), batch, WriterProperties::default());
    }

    pub async fn add(&self, name: &str) -> Result<u64> {
        self.tables.add_files(&self.table(), &self.pattern(name)).await
    }

    pub async fn insert(&self, batch: RecordBatch) -> Result<u64> {
        self.tables.insert(&self.table(), batches([batch]), Matching::ByName).await
    }

    pub async fn try_query(&self, sql: &str) -> Result<String> {
        let batches = self.context.sql(sql).await?.collect().await?;
        Ok(batches.iter().flat_map(lines).join("; "))
    }

    pub async fn query(&self, sql: &str) -> String {
        self.try_query(sql).await.unwrap()
    }

    /// A request for all of a file.
    pub fn request(&self, file: &DataFile) -> ReadRequest {
        ReadRequest::all(file, self.table().definition.columns.clone(), 100)
    }

    pub async fn read(
        &self,
        file: &Arc<DataFile>,
        request: ReadRequest,
    ) -> Result<Vec<RecordBatch>> {
        self.tables.storage.files.read(file, request).await?.try_collect().await
    }

    /// The rows of the files, one after another.
    pub async fn contents(&self, files: &[Arc<DataFile>]) -> RecordBatch {
        let mut all = Vec::new();
        for file in files {
            all.extend(self.read(file, self.request(file)).await.unwrap());
        }
        concat_batches(&self.table().definition.schema(), &all).unwrap()
    }
}

pub fn parquet_bytes(batch: &RecordBatch, properties: WriterProperties) -> Vec<u8> {
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap()
}

pub fn save(path: &Path, batch: &RecordBatch, properties: WriterProperties) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, parquet_bytes(batch, properties)).unwrap();
}

pub fn batches(all: impl IntoIterator<Item = RecordBatch>) -> Batches {
    stream::iter(all.into_iter().map(Ok).collect_vec()).boxed()
}

/// A batch whose columns are all nullable.
pub fn batch<'a>(columns: impl IntoIterator<Item = (&'a str, ArrayRef)>) -> RecordBatch {
    let columns = columns.into_iter().map(|(name, array)| (name, array, true));
    RecordBatch::try_from_iter_with_nullable(columns).unwrap()
}

pub fn integers(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

pub fn definition_of(batch: &RecordBatch) -> Definition {
    Definition::new(batch.schema().fields().iter().cloned())
}

/// The result of a query that needs no table.
pub async fn evaluate(sql: &str) -> RecordBatch {
    let all = SessionContext::new().sql(sql).await.unwrap().collect().await.unwrap();
    concat_batches(&all[0].schema(), &all).unwrap()
}

pub fn lines(batch: &RecordBatch) -> Vec<String> {
    let options = FormatOptions::new().with_null("NULL");
    let columns = batch.columns().iter().map(|c| ArrayFormatter::try_new(c, &options).unwrap());
    let columns = columns.collect_vec();
    (0..batch.num_rows()).map(|row| columns.iter().map(|c| c.value(row)).join(" ")).collect()
}

#[track_caller]
pub fn assert_fails<T: std::fmt::Debug>(outcome: Result<T>, phrases: &[&str]) {
    let message = outcome.unwrap_err().to_string();
    assert!(phrases.iter().all(|phrase| message.contains(phrase)), "{phrases:?} in: {message}");
}
