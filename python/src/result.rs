use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow::datatypes::{Schema, SchemaRef};
use arrow::ffi_stream::FFI_ArrowArrayStream;
use arrow::util::display::FormatOptions;
use arrow::util::pretty::pretty_format_batches_with_options;
use fulmar::{Outcome, Rows};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyList, PyTuple};

use crate::error::{catching_panics, raise};
use crate::html;

const SHOWN_ROWS_MAX: usize = 20;

/// A statement's rows. They can be read any number of times, and outlive the database.
#[pyclass(frozen, module = "fulmar", name = "Result")]
pub(crate) struct QueryResult {
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
    /// Whether an earlier write had the same idempotency key, so that this one added nothing.
    #[pyo3(get)]
    is_repeat: bool,
    /// How many rows the statement added, changed, deleted or copied. `None` for any other kind.
    #[pyo3(get)]
    rows_changed: Option<u64>,
}

impl QueryResult {
    pub fn new(schema: SchemaRef, batches: Vec<RecordBatch>) -> Self {
        Self { schema, batches, is_repeat: false, rows_changed: None }
    }

    pub async fn read(rows: Rows) -> fulmar::Result<Self> {
        let rows_changed =
            if let Outcome::Count(rows) = rows.outcome() { Some(rows) } else { None };
        let (schema, is_repeat) = (rows.schema(), rows.is_repeat());
        Ok(Self { schema, batches: rows.into_batches().await?, is_repeat, rows_changed })
    }

    /// The first rows. There is always a batch, for the headings.
    fn shown(&self) -> Vec<RecordBatch> {
        let mut shown = vec![RecordBatch::new_empty(Arc::clone(&self.schema))];
        let mut room = SHOWN_ROWS_MAX;
        for batch in &self.batches {
            let rows = batch.num_rows().min(room);
            shown.extend((rows > 0).then(|| batch.slice(0, rows)));
            room -= rows;
        }
        shown
    }
}

/// Any table as a result, which shows it safely.
#[pyfunction]
pub(crate) fn _result_of(table: &Bound<'_, PyAny>) -> PyResult<QueryResult> {
    let reader = crate::import::reader(table)?;
    let schema = reader.schema();
    Ok(QueryResult::new(schema, reader.collect::<Result<_, _>>().map_err(raise)?))
}

pub(crate) fn column_names(schema: &Schema) -> Vec<&str> {
    schema.fields().iter().map(|field| field.name().as_str()).collect()
}

pub(crate) fn export(
    py: Python<'_>,
    reader: impl RecordBatchReader + Send + 'static,
) -> PyResult<Bound<'_, PyCapsule>> {
    PyCapsule::new_with_value(
        py,
        FFI_ArrowArrayStream::new(Box::new(reader)),
        c"arrow_array_stream",
    )
}

#[pymethods]
impl QueryResult {
    /// The columns' names.
    #[getter]
    fn columns(&self) -> Vec<&str> {
        column_names(&self.schema)
    }

    fn __len__(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }

    /// Exports the rows without copying them. The interface lets a producer keep its own schema.
    #[pyo3(signature = (requested_schema=None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let _ = requested_schema;
        let batches = self.batches.clone().into_iter().map(Ok);
        export(py, RecordBatchIterator::new(batches, Arc::clone(&self.schema)))
    }

    /// The rows as a `pyarrow.Table`.
    fn to_arrow<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        this.py().import("pyarrow")?.call_method1("table", (this,))
    }

    /// The rows as a `pandas.DataFrame`.
    fn to_pandas<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        Self::to_arrow(this)?.call_method0("to_pandas")
    }

    /// The rows as a `polars.DataFrame`.
    fn to_polars<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        this.py().import("polars")?.call_method1("DataFrame", (this,))
    }

    /// The rows as a list of tuples.
    fn fetchall<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let py = this.py();
        let columns = Self::to_arrow(this)?.getattr("columns")?.try_iter()?;
        let columns = columns.map(|column| column?.call_method0("to_pylist"));
        let columns = PyTuple::new(py, columns.collect::<PyResult<Vec<_>>>()?)?;
        let rows = py.import("builtins")?.call_method1("zip", columns)?;
        py.get_type::<PyList>().call1((rows,))
    }

    fn _repr_html_(&self) -> PyResult<String> {
        catching_panics(|| html::result(&self.schema, &self.shown(), self.__len__()).map_err(raise))
    }

    fn __repr__(&self) -> PyResult<String> {
        let options = FormatOptions::new().with_null("NULL");
        let table = pretty_format_batches_with_options(&self.shown(), &options).map_err(raise)?;
        let table = table.to_string().replace(|c: char| c.is_control() && c != '\n', "\u{fffd}");
        Ok(match self.__len__() {
            rows if rows > SHOWN_ROWS_MAX => format!("{table}\n{SHOWN_ROWS_MAX} of {rows} rows"),
            _ => table,
        })
    }
}
