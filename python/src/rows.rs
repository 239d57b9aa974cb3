//! Rows that are dicts or tuples, as Arrow's batches.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, new_empty_array};
use arrow::datatypes::{DataType, Field, Schema};
use fulmar_formats::mixed;
use pyo3::exceptions::{PyException, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};

use crate::arrays::{KINDS_MAX, column};
use crate::error::{invalid, raise};

const BATCH_ROWS: usize = 8192;
/// Bounds the rows times the keys of a batch whose rows differ in their keys.
const BATCH_CELLS: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct Rows {
    pub batches: Vec<RecordBatch>,
    pub is_by_position: bool,
    count: usize,
}

/// Consecutive rows that are to be one batch.
struct Run<'py> {
    /// Empty for tuples.
    keys: Vec<Bound<'py, PyAny>>,
    columns: Vec<Column<'py>>,
    rows: usize,
    /// Made once a row has other keys than the first.
    index: Option<Index<'py>>,
}

struct Column<'py> {
    values: Vec<Bound<'py, PyAny>>,
    /// The row of each value, once the run has an index.
    rows: Vec<usize>,
}

struct Index<'py> {
    positions: Bound<'py, PyDict>,
    lowercase: HashSet<String>,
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
        Ok(Self::default().read(py, dicts)?.batches)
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
        rows.foretell_types()?;
        Ok(rows)
    }

    /// A new column gets its type from the first batch that has it, so that is told of the others'.
    fn foretell_types(&mut self) -> PyResult<()> {
        if self.batches.len() < 2 || self.is_by_position {
            return Ok(());
        }
        let mut types = HashMap::<String, Vec<DataType>>::new();
        for field in self.batches.iter().flat_map(|batch| batch.schema_ref().fields().iter()) {
            let seen = types.entry(field.name().to_ascii_lowercase()).or_default();
            if seen.len() < KINDS_MAX && !seen.contains(field.data_type()) {
                seen.push(field.data_type().clone());
            }
        }
        types.retain(|_, seen| seen.len() > 1);
        for batch in &mut self.batches {
            let mut columns = Vec::new();
            for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
                let mut array = array.clone();
                if let Some(seen) = types.remove(&field.name().to_ascii_lowercase()) {
                    let places = (0..array.len()).map(|row| Some((0, row)));
                    let members = [array].into_iter().chain(seen.iter().map(new_empty_array));
                    array = mixed(members.collect(), places).map_err(raise)?;
                }
                columns.push((field.name().clone(), array));
            }
            *batch = batch_of(columns, batch.num_rows())?;
        }
        Ok(())
    }

    /// Rows whose values make no array together are tried in halves, down to the one at fault.
    fn add<'py>(&mut self, py: Python<'py>, run: &Run<'py>, rows: Range<usize>) -> PyResult<()> {
        let mut columns = Vec::with_capacity(run.columns.len());
        for (position, Column { values, rows: holders }) in run.columns.iter().enumerate() {
            let place = |row: usize| match run.index {
                Some(_) => holders.partition_point(|holder| *holder < row),
                None => row,
            };
            let given = place(rows.start)..place(rows.end);
            if given.is_empty() {
                continue;
            }
            let name = match run.keys.get(position) {
                Some(key) => key.extract::<String>().map_err(|_| {
                    let first = holders.get(given.start).map_or(0, |row| row - rows.start);
                    let row = self.count + first + 1;
                    invalid(format!("row {row} has a key that is not text: {key}"))
                })?,
                None => (position + 1).to_string(),
            };
            let values = match column(py, &values[given.clone()]) {
                Ok(values) if given.len() < rows.len() => {
                    let mut places = vec![None; rows.len()];
                    for (at, row) in holders[given].iter().enumerate() {
                        places[row - rows.start] = Some((0, at));
                    }
                    mixed(vec![values], places).map_err(raise)?
                }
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
            columns.push((name, values));
        }
        self.batches.push(batch_of(columns, rows.len())?);
        self.count += rows.len();
        Ok(())
    }
}

fn batch_of(columns: Vec<(String, ArrayRef)>, rows: usize) -> PyResult<RecordBatch> {
    let typed = |(name, array): (String, ArrayRef)| {
        (Field::new(name, array.data_type().clone(), true), array)
    };
    let (fields, arrays): (Vec<_>, Vec<_>) = columns.into_iter().map(typed).unzip();
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options)
        .map_err(raise)
}

fn lowercase(key: &Bound<'_, PyAny>) -> String {
    key.to_string().to_ascii_lowercase()
}

impl<'py> Run<'py> {
    fn new(row: &Bound<'py, PyAny>) -> PyResult<Self> {
        let (keys, values): (Vec<_>, Vec<_>) = match row.cast::<PyDict>() {
            Ok(dict) => dict.iter().unzip(),
            Err(_) => (Vec::new(), row.try_iter()?.collect::<PyResult<_>>()?),
        };
        let columns = values.into_iter().map(|it| Column { values: vec![it], rows: Vec::new() });
        Ok(Self { keys, columns: columns.collect(), rows: 1, index: None })
    }

    /// Says whether the row belongs here.
    fn push(&mut self, row: &Bound<'py, PyAny>) -> PyResult<bool> {
        let values: Vec<_> = match row.cast::<PyDict>() {
            Ok(dict) if self.index.is_some() || dict.len() != self.keys.len() => {
                return self.push_unlike(dict);
            }
            Ok(dict) => {
                let found = self.keys.iter().filter_map(|key| dict.get_item(key).transpose());
                found.collect::<PyResult<_>>()?
            }
            Err(_) => row.try_iter()?.collect::<PyResult<_>>()?,
        };
        if values.len() != self.columns.len() {
            return row.cast::<PyDict>().map_or(Ok(false), |dict| self.push_unlike(dict));
        }
        self.columns.iter_mut().zip(values).for_each(|(column, value)| column.values.push(value));
        self.rows += 1;
        Ok(true)
    }

    /// As [`Self::push`], for a dict that may have other keys than those before it.
    fn push_unlike(&mut self, dict: &Bound<'py, PyDict>) -> PyResult<bool> {
        if self.rows * (self.keys.len() + dict.len()) > BATCH_CELLS {
            return Ok(false);
        }
        let index = match &mut self.index {
            Some(index) => index,
            unmade => {
                let positions = PyDict::new(dict.py());
                for (position, key) in self.keys.iter().enumerate() {
                    positions.set_item(key, position)?;
                    self.columns[position].rows.extend(0..self.rows);
                }
                unmade.insert(Index {
                    positions,
                    lowercase: self.keys.iter().map(lowercase).collect(),
                })
            }
        };
        let mut cells = Vec::with_capacity(dict.len());
        for (key, value) in dict.iter() {
            let position = match index.positions.get_item(&key)? {
                Some(position) => position.extract::<usize>()?,
                // `N` after `n` may be the same column, which a batch can give only once.
                None if !index.lowercase.insert(lowercase(&key)) => return Ok(false),
                None => {
                    index.positions.set_item(&key, self.keys.len())?;
                    self.keys.push(key);
                    self.columns.push(Column { values: Vec::new(), rows: Vec::new() });
                    self.keys.len() - 1
                }
            };
            cells.push((position, value));
        }
        for (position, value) in cells {
            self.columns[position].values.push(value);
            self.columns[position].rows.push(self.rows);
        }
        self.rows += 1;
        Ok(true)
    }
}
