//! Rows that are dicts or tuples, as Arrow's batches.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema};
use pyo3::exceptions::{PyException, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyInt, PyList, PyTuple};

use crate::arrays::array;
use crate::error::{invalid, raise};

const BATCH_ROWS: usize = 8192;

#[derive(Default)]
pub(crate) struct Rows {
    pub batches: Vec<RecordBatch>,
    pub is_by_position: bool,
    count: usize,
    /// Whether a row must not take its types from the others.
    are_unrelated: bool,
}

/// Consecutive rows that have the same keys. So a key that a row lacks gets its column's default.
struct Run<'py> {
    /// Empty for tuples.
    keys: Vec<Bound<'py, PyAny>>,
    columns: Vec<Vec<Bound<'py, PyAny>>>,
    rows: usize,
}

impl Rows {
    /// `None` unless it is a dict, which is one row, or a list of rows.
    pub fn of(data: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        if data.is_instance_of::<PyDict>() {
            return Self::default().read(data.py(), [data.clone()]).map(Some);
        }
        data.cast::<PyList>()
            .ok()
            .map(|list| Self::default().read(data.py(), list.iter()))
            .transpose()
    }

    /// The dicts of different calls.
    pub fn unrelated<'py>(
        py: Python<'py>,
        dicts: impl IntoIterator<Item = Bound<'py, PyAny>>,
    ) -> PyResult<Vec<RecordBatch>> {
        Ok(Self { are_unrelated: true, ..Self::default() }.read(py, dicts)?.batches)
    }

    fn read<'py>(
        self,
        py: Python<'py>,
        given: impl IntoIterator<Item = Bound<'py, PyAny>>,
    ) -> PyResult<Self> {
        let (mut rows, mut run) = (self, None::<Run<'py>>);
        for (number, row) in (1..).zip(given) {
            let is_sequence = row.is_instance_of::<PyTuple>() || row.is_instance_of::<PyList>();
            rows.is_by_position |= is_sequence && number == 1;
            if is_sequence != rows.is_by_position || !is_sequence && !row.is_instance_of::<PyDict>()
            {
                return Err(PyTypeError::new_err(format!(
                    "row {number} is a {}; pass a list of dicts, or a list of tuples",
                    row.get_type().name()?
                )));
            }
            if let Some(run) = run.as_mut().filter(|run| run.rows < BATCH_ROWS)
                && run.push(&row)?
            {
                continue;
            }
            if let Some(full) = run.replace(Run::new(&row)?) {
                rows.add(py, &full, 0..full.rows)?;
                py.check_signals()?;
            }
        }
        if let Some(last) = run {
            rows.add(py, &last, 0..last.rows)?;
        }
        Ok(rows)
    }

    /// Rows whose values make no array together are tried in halves, down to the one at fault.
    fn add<'py>(&mut self, py: Python<'py>, run: &Run<'py>, rows: Range<usize>) -> PyResult<()> {
        let (mut fields, mut arrays) = (Vec::new(), Vec::new());
        for (position, values) in run.columns.iter().enumerate() {
            let name = match run.keys.get(position) {
                Some(key) => key.extract::<String>().map_err(|_| {
                    invalid(format!("row {} has a key that is not text: {key}", self.count + 1))
                })?,
                None => (position + 1).to_string(),
            };
            let values = &values[rows.clone()];
            let made = array(py, values).and_then(|made| {
                let is_widened = self.are_unrelated
                    && made.data_type().is_floating()
                    && values.iter().any(|value| value.is_instance_of::<PyInt>());
                if is_widened { Err(invalid("it mixes integers and floats")) } else { Ok(made) }
            });
            let values = match made {
                Ok(values) => values,
                Err(stop) if !stop.is_instance_of::<PyException>(py) => return Err(stop),
                Err(_) if rows.len() > 1 => {
                    let middle = rows.start + rows.len() / 2;
                    self.add(py, run, rows.start..middle)?;
                    return self.add(py, run, middle..rows.end);
                }
                Err(cause) => {
                    let (row, cause) = (self.count + 1, cause.value(py));
                    return Err(invalid(format!(
                        "column `{name}`, row {row}: {cause}; correct it (no rows were added)"
                    )));
                }
            };
            fields.push(Field::new(name, values.data_type().clone(), true));
            arrays.push(values);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        let batch =
            RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options);
        self.batches.push(batch.map_err(raise)?);
        self.count += rows.len();
        Ok(())
    }
}

impl<'py> Run<'py> {
    fn new(row: &Bound<'py, PyAny>) -> PyResult<Self> {
        let (keys, values): (Vec<_>, Vec<_>) = match row.cast::<PyDict>() {
            Ok(dict) => dict.iter().unzip(),
            Err(_) => (Vec::new(), row.try_iter()?.collect::<PyResult<_>>()?),
        };
        Ok(Self { keys, columns: values.into_iter().map(|value| vec![value]).collect(), rows: 1 })
    }

    /// Says whether the row belongs here.
    fn push(&mut self, row: &Bound<'py, PyAny>) -> PyResult<bool> {
        let values: Vec<_> = match row.cast::<PyDict>() {
            Ok(dict) if dict.len() != self.keys.len() => return Ok(false),
            Ok(dict) => {
                let found = self.keys.iter().filter_map(|key| dict.get_item(key).transpose());
                found.collect::<PyResult<_>>()?
            }
            Err(_) => row.try_iter()?.collect::<PyResult<_>>()?,
        };
        if values.len() != self.columns.len() {
            return Ok(false);
        }
        self.columns.iter_mut().zip(values).for_each(|(column, value)| column.push(value));
        self.rows += 1;
        Ok(true)
    }
}
