//! An open database.

use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::catalog::{CatalogProvider, MemoryCatalogProvider, TableProvider};
use datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder};

use crate::{Error, Options, ParamValues, Result, Rows};

fn missing<T>() -> Result<T> {
    Err(Error::unsupported("this call", "it is being written"))
}

/// An open database. Clones share it. It needs a multi-threaded Tokio runtime.
#[derive(Clone, Debug)]
pub struct Database {}

/// How far a load has come.
#[derive(Clone, Copy, Debug, Default)]
pub struct LoadProgress {
    pub rows: u64,
    pub bytes_read: u64,
    pub bytes_total: u64,
}

/// How to load files.
#[derive(Clone, Default)]
pub struct LoadOptions {
    /// The options of `COPY … FROM`, such as `("null", "NA")` or `("format", "parquet")`.
    pub format: Vec<(String, String)>,
    /// `sort_by` and `partition_by`, for a table that the load creates.
    pub table: Vec<(String, String)>,
    /// Called after every batch.
    pub on_progress: Option<Arc<dyn Fn(LoadProgress) + Send + Sync>>,
}

impl Database {
    /// Opens the database in a folder or at an `s3://`, `gs://` or `az://` URL, or makes it.
    pub async fn open(location: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(location, Options::default()).await
    }

    pub async fn open_with(_location: impl AsRef<Path>, _options: Options) -> Result<Self> {
        missing()
    }

    /// A new session, with its own settings.
    pub fn session(&self) -> Session {
        Session {}
    }

    /// Adds rows, all or none, matching columns by name. Returns their number once durable.
    pub async fn insert(
        &self,
        _table: &str,
        _batches: impl IntoIterator<Item = RecordBatch>,
    ) -> Result<u64> {
        missing()
    }

    /// As [`Self::insert`], in bounded memory.
    pub async fn insert_stream(&self, _: &str, _: SendableRecordBatchStream) -> Result<u64> {
        missing()
    }

    /// Copies files (paths, globs, folders or URLs) into a table, which is created if it is
    /// missing. Adds all their rows or none, and returns their number.
    pub async fn load(&self, _table: &str, _sources: &[String], _: LoadOptions) -> Result<u64> {
        missing()
    }

    /// One table, to register in another DataFusion context.
    pub async fn table(&self, _name: &str) -> Result<Arc<dyn TableProvider>> {
        missing()
    }

    /// Every table and view, under the schema `public`, to register in another context.
    pub fn catalog(&self) -> Arc<dyn CatalogProvider> {
        Arc::new(MemoryCatalogProvider::new())
    }

    /// Adds the catalog `fulmar`, the planner rules and the functions to the user's own session.
    pub fn install(&self, builder: SessionStateBuilder) -> SessionStateBuilder {
        builder
    }

    /// Stops background work and gives up the right to write. Later calls fail.
    pub async fn close(&self) -> Result<()> {
        missing()
    }
}

/// Runs statements, and holds what `SET` has set. It may be shared between threads.
#[derive(Debug)]
pub struct Session {}

impl Session {
    /// Runs one statement. A change has been made by the time this returns; a query runs as its
    /// rows are read. Dropping the future or the rows cancels it.
    pub async fn sql(&self, _text: &str) -> Result<Rows> {
        missing()
    }

    /// Runs one statement with values for `$1`, `$2`, … (or `?`), or for `$name`.
    pub async fn sql_with(&self, _text: &str, _: impl Into<ParamValues>) -> Result<Rows> {
        missing()
    }
}

/// Cuts a script into its statements, without their semicolons.
pub fn split_statements(_script: &str) -> Result<Vec<&str>> {
    missing()
}

/// Whether the text ends with a semicolon that is outside any string or comment.
pub fn is_complete(_text: &str) -> bool {
    true
}
