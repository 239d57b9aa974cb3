//! A result that is computed as it is read.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::array::{RecordBatch, RecordBatchIterator};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use fulmar::{ErrorKind, Rows};
use futures::StreamExt;
use futures::stream::{AbortHandle, Abortable};
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyTuple};
use tokio::sync::Mutex;
use tokio::task::block_in_place;

use crate::error::{invalid, raise, without_panics, without_zeros};
use crate::result::{QueryResult, column_names, export};
use crate::runtime::{Entered, Runtime};

/// A query's rows, as batches that are computed when they are asked for. It can be read once.
#[pyclass(frozen, module = "fulmar", name = "Stream")]
pub(crate) struct ResultStream {
    schema: SchemaRef,
    source: Arc<Source>,
}

/// The readers that are exported share it. Dropping the last of them cancels the query.
struct Source {
    runtime: Runtime,
    /// `None` once the query has ended, well or not.
    rows: Mutex<Option<Abortable<Entered<Rows>>>>,
    closer: AbortHandle,
    has_given_all: AtomicBool,
    /// Such a reader takes more than it shows, so what it leaves is not the rest.
    was_read_elsewhere: AtomicBool,
}

impl ResultStream {
    pub fn new(rows: Rows, runtime: Runtime) -> Self {
        let schema = rows.schema();
        let (rows, closer) = futures::stream::abortable(Entered::new(rows, runtime.handle.clone()));
        let (rows, (has_given_all, was_read_elsewhere)) = (Some(rows).into(), Default::default());
        let source = Source { runtime, rows, closer, has_given_all, was_read_elsewhere };
        Self { schema, source: source.into() }
    }
}

impl Source {
    async fn next_batch(&self) -> fulmar::Result<Option<RecordBatch>> {
        let mut rows = self.rows.lock().await;
        let batch = match &mut *rows {
            Some(rows) => rows.next().await.transpose().inspect_err(|_| self.closer.abort())?,
            None => None,
        };
        if batch.is_none() {
            *rows = None;
            // One that was cut short must not look whole.
            self.has_given_all.fetch_or(!self.closer.is_aborted(), Relaxed);
            if !self.has_given_all.load(Relaxed) {
                return Err(closed());
            }
        }
        Ok(batch)
    }

    fn next(&self, py: Python<'_>) -> PyResult<Option<RecordBatch>> {
        self.runtime.run(py, self.next_batch()).inspect_err(|_| self.close(py))
    }

    fn check_is_whole(&self) -> PyResult<()> {
        if self.was_read_elsewhere.load(Relaxed) { Err(read_already()) } else { Ok(()) }
    }

    fn close(&self, py: Python<'_>) {
        self.closer.abort();
        // A thread that is reading is woken, and drops the rows itself.
        py.detach(|| drop(self.rows.try_lock().map(|mut rows| rows.take())));
    }

    /// For a reader in another library, to which only an error's text can be given.
    fn next_exported(&self) -> Result<Option<RecordBatch>, ArrowError> {
        self.was_read_elsewhere.store(true, Relaxed);
        let failure = |text: String| ArrowError::ExternalError(without_zeros(&text).into());
        // A library's own thread gets no signals, and would wait for the GIL for ever at exit.
        // SAFETY: this only reads a thread-local, and needs no GIL.
        if unsafe { pyo3::ffi::PyGILState_GetThisThreadState() }.is_null() {
            let wait = || block_in_place(|| self.runtime.handle.block_on(self.next_batch()));
            return without_panics(wait).flatten().map_err(|error| failure(error.to_string()));
        }
        Python::attach(|py| {
            self.next(py).map_err(|error| {
                let text = error.to_string();
                if error.is_instance_of::<PyKeyboardInterrupt>(py) {
                    // Python raises it again when that library returns.
                    drop(py.import("_thread").and_then(|it| it.call_method0("interrupt_main")));
                }
                failure(text)
            })
        })
    }
}

fn read_already() -> PyErr {
    invalid("the stream has been read; use db.sql for a result to read twice")
}

fn closed() -> fulmar::Error {
    fulmar::Error::new(
        ErrorKind::Closed,
        "the stream was closed or has failed; run its query again",
    )
}

#[pymethods]
impl ResultStream {
    /// The columns' names.
    #[getter]
    fn columns(&self) -> Vec<&str> {
        column_names(&self.schema)
    }

    /// The columns as a `pyarrow.Schema`.
    #[getter]
    fn schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.pyarrow_reader(py, Vec::new())?.getattr("schema")
    }

    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        self.source.check_is_whole()?;
        let Some(batch) = self.source.next(py)? else { return Ok(None) };
        self.pyarrow_reader(py, vec![batch])?.call_method0("read_next_batch").map(Some)
    }

    /// Exports the batches that have not been read yet.
    #[pyo3(signature = (requested_schema=None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let _ = requested_schema;
        if self.source.has_given_all.load(Relaxed) {
            return Err(read_already());
        } else if self.source.closer.is_aborted() {
            return Err(raise(closed()));
        }
        self.source.check_is_whole()?;
        let source = self.source.clone();
        let batches = std::iter::from_fn(move || source.next_exported().transpose());
        export(py, RecordBatchIterator::new(batches, self.schema.clone()))
    }

    /// Cancels the query, even while another thread waits for a batch.
    fn close(&self, py: Python<'_>) {
        self.source.close(py);
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python<'_>, _exception: &Bound<'_, PyTuple>) {
        self.close(py);
    }

    fn __repr__(&self) -> String {
        format!("<fulmar.Stream of {:?}>", self.columns())
    }
}

impl ResultStream {
    fn pyarrow_reader<'py>(
        &self,
        py: Python<'py>,
        batches: Vec<RecordBatch>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let reader = py.import("pyarrow")?.getattr("RecordBatchReader")?;
        reader.call_method1("from_stream", (QueryResult::new(self.schema.clone(), batches),))
    }
}
