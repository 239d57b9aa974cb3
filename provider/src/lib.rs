//! Tables as DataFusion sees them; registering and writing files.
#![allow(dead_code, unused_variables)]

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{CatalogProvider, SchemaProvider, TableProvider};
use datafusion::common::{Result, not_impl_err};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use fulmar_catalog::{Change, DataFile, Definition, Table, TableId, Version};
use fulmar_exec::Storage;
use fulmar_exec::files::{Address, FileReader};
use fulmar_formats::TextFile;
use fulmar_realtime::Store;
use futures::stream::BoxStream;

/// Rows on their way into a table. A `SendableRecordBatchStream` becomes one with `.boxed()`.
pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// Plans the SQL text that the catalog holds.
#[async_trait]
pub trait SqlPlanner: Debug + Send + Sync {
    /// The plan of a view's query.
    async fn plan_view(&self, query: &str) -> Result<LogicalPlan>;

    /// A column's default, which refers to no column. The caller casts it.
    fn plan_default(&self, expression: &str) -> Result<Expr>;
}

/// How the columns of incoming rows find the table's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Matching {
    /// Columns that are left out get their defaults, or nulls.
    ByName,
    ByPosition,
}

/// The sizes that decide how rows are written.
#[derive(Clone, Debug)]
pub struct WriteOptions {
    /// A write of up to this many bytes goes into the log; a larger one straight into files.
    pub logged_bytes_max: usize,
    /// Rows are gathered up to this many bytes, then sorted and written.
    pub buffer_bytes_max: usize,
    pub file_rows_max: usize,
    pub row_group_rows_max: usize,
}

impl Default for WriteOptions {
    fn default() -> Self {
        Self {
            logged_bytes_max: 16 << 20,
            buffer_bytes_max: 256 << 20,
            file_rows_max: 1 << 20,
            row_group_rows_max: 1 << 17,
        }
    }
}

/// One database's tables: the way to scan them, write to them, and register files with them.
#[derive(Clone, Debug)]
pub struct Tables {
    pub store: Arc<Store>,
    pub storage: Arc<Storage>,
    /// Applied to each scan node as it is planned, so that they also act in a foreign session.
    pub scan_rules: Arc<[Arc<dyn PhysicalOptimizerRule + Send + Sync>]>,
    pub planner: Arc<dyn SqlPlanner>,
    pub write_options: WriteOptions,
}

/// A file that a pattern matched.
#[derive(Clone, Debug)]
pub struct FoundFile {
    pub address: Address,
    pub bytes: u64,
}

impl Tables {
    /// A catalog whose one schema, `public`, is [`Self::schema_provider`].
    pub fn catalog_provider(&self) -> Arc<dyn CatalogProvider> {
        unimplemented!()
    }

    /// The tables and views. Each look-up first catches up with the log.
    pub fn schema_provider(&self) -> Arc<dyn SchemaProvider> {
        unimplemented!()
    }

    pub fn table_provider(&self, table: &Table) -> Result<Arc<dyn TableProvider>> {
        not_impl_err!("table providers")
    }

    /// Creates a table, with `rows` (matched by position) if given: all or nothing. Refuses a
    /// definition that files cannot hold. `replaces` is dropped in the same transaction.
    /// Returns the number of rows.
    pub async fn create_table(
        &self,
        name: &str,
        definition: Definition,
        rows: Option<Batches>,
        replaces: Option<TableId>,
    ) -> Result<u64> {
        not_impl_err!("creating tables")
    }

    /// Adds all the rows or none, and returns their number. Each batch is matched by itself, so
    /// they may differ in schema. Dropping the future cancels the write.
    pub async fn insert(&self, table: &Table, rows: Batches, matching: Matching) -> Result<u64> {
        not_impl_err!("inserting")
    }

    /// Registers the Parquet files that the paths, folders, URLs or globs match: all or none.
    /// Returns how many were new or changed.
    pub async fn add_files(&self, table: &Table, patterns: &[String]) -> Result<u64> {
        not_impl_err!("ADD FILES")
    }

    /// Forgets the registered files that match, which need not exist. Returns how many.
    pub async fn drop_files(&self, table: &Table, patterns: &[String]) -> Result<u64> {
        not_impl_err!("DROP FILES")
    }

    /// The files of any format that the patterns match, each once. No match is an error.
    pub async fn find_files(&self, patterns: &[String]) -> Result<Vec<FoundFile>> {
        not_impl_err!("finding files")
    }

    /// A local or remote file for the text reader, which must run on a blocking thread.
    pub fn text_file(&self, file: &FoundFile) -> Result<TextFile> {
        not_impl_err!("text files")
    }

    /// Parquet files as one table, with the columns of them all and of their Hive-style folders.
    pub async fn parquet_files(&self, files: Vec<FoundFile>) -> Result<Arc<ParquetFiles>> {
        not_impl_err!("reading Parquet files")
    }
}

/// Parquet files that are read where they lie, without being registered.
#[derive(Debug)]
pub struct ParquetFiles {}

impl ParquetFiles {
    /// For `SELECT * FROM 'logs/*.parquet'`.
    pub fn provider(&self) -> Arc<dyn TableProvider> {
        unimplemented!()
    }

    pub fn schema(&self) -> SchemaRef {
        unimplemented!()
    }

    pub fn rows(&self) -> u64 {
        unimplemented!()
    }

    /// All the rows, for a load.
    pub fn batches(&self) -> Batches {
        unimplemented!()
    }
}

/// The folder of a database that holds its data files, as `data/<table id>/<file id>.parquet`.
pub const DATA_FOLDER: &str = "data";

/// Writes data files for one table, without committing them.
#[derive(Clone, Debug)]
pub struct FileWriter {}

impl FileWriter {
    pub fn new(
        store: Arc<Store>,
        table: TableId,
        definition: Arc<Definition>,
        options: WriteOptions,
    ) -> Self {
        Self {}
    }

    /// Writes batches in the definition's schema to sorted, partitioned files, which may overlap.
    pub async fn write(&self, batches: Batches) -> Result<NewFiles> {
        not_impl_err!("writing files")
    }

    /// Writes the rows of `inputs`, of any layout, to full files that do not overlap within a
    /// partition. Memory stays bounded however many inputs there are.
    pub async fn merge(
        &self,
        reader: &Arc<FileReader>,
        inputs: &[Arc<DataFile>],
    ) -> Result<NewFiles> {
        not_impl_err!("merging files")
    }
}

/// Files that are written but not committed. Dropping this removes them.
#[derive(Debug)]
pub struct NewFiles {}

impl NewFiles {
    /// Commits the changes that `changes` makes of the files. A refusal removes the files.
    pub async fn commit(
        self,
        changes: impl FnOnce(Vec<DataFile>) -> Vec<Change>,
    ) -> fulmar_realtime::Result<Version> {
        unimplemented!()
    }
}
