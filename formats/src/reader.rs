//! Reads a file into batches of a given schema.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use crate::arrays::{Builder, count_leaves, match_names, sources, unknown_name};
use crate::chunks::Chunk;
use crate::error::{BadCell, Result, TextError};
use crate::parallel::InOrder;
use crate::source::Source;
use crate::sparse::Sparse;
use crate::values::DayOrder;
use crate::{TextFile, TextOptions};

/// Bounds a batch even when short rows fill a wide table with NULLs.
const BATCH_VALUES_MAX: usize = 4 << 20;

/// Reads `file` as rows of `schema`, on all cores. This call and the iterator block.
///
/// Header names and keys are matched to columns in any order. A nullable column that the file
/// lacks is NULL; a column that the schema lacks is an error.
pub fn read(file: &TextFile, schema: SchemaRef, options: &TextOptions) -> Result<TextReader> {
    read_with_defaults(file, schema, &[], options)
}

/// As [`read`], but a row that lacks one of the `defaulted` columns is among that column's
/// [`absent_rows`](crate::absent_rows), or comes in a batch without it.
pub fn read_with_defaults(
    file: &TextFile,
    schema: SchemaRef,
    defaulted: &[String],
    options: &TextOptions,
) -> Result<TextReader> {
    let opened = Source::open(file, options, Some(schema.fields()))?;
    let width = count_leaves(schema.fields());
    let rows_max = (BATCH_VALUES_MAX / width.max(1)).max(1);
    let day_orders = schema.fields().iter().map(|_| OnceLock::new()).collect();
    let has_default = schema.fields().iter().map(|it| defaulted.contains(it.name())).collect();
    let target = Target { schema, has_default, day_orders };
    let batches = InOrder::new(opened, rows_max, move |source, chunk| target.batch(source, chunk));
    Ok(TextReader { batches, rows_before: 0 })
}

/// The positions in `schema` of the columns that `file` has: in its header, or as a key in any
/// row. This call blocks, and reads all of a JSON file.
pub fn columns_present(
    file: &TextFile,
    schema: &SchemaRef,
    options: &TextOptions,
) -> Result<Vec<usize>> {
    let (source, chunks) = Source::open(file, options, Some(schema.fields()))?;
    let positions = |names: &[String], schema: &SchemaRef| {
        match_names(names, schema.fields()).into_iter().flatten().collect::<BTreeSet<_>>()
    };
    if let Some(header) = source.header() {
        return Ok(positions(header, schema).into_iter().collect());
    }
    let (schema, mut present) = (Arc::clone(schema), BTreeSet::new());
    let in_chunk = move |source: &Source, mut chunk: Chunk| {
        Ok(positions(source.rows(&mut chunk)?.names(), &schema))
    };
    for found in InOrder::new((source, chunks), usize::MAX, in_chunk) {
        present.extend(found?);
    }
    Ok(present.into_iter().collect())
}

/// The batches of one file, in order. It is `Send`, and ends after the first error.
pub struct TextReader {
    batches: InOrder<RecordBatch>,
    rows_before: u64,
}

impl Iterator for TextReader {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            match self.batches.next()? {
                Ok(batch) if batch.num_rows() == 0 => {}
                Ok(batch) => {
                    self.rows_before += batch.num_rows() as u64;
                    return Some(Ok(batch));
                }
                Err(mut error) => {
                    if let TextError::Row { row: Some(row), .. } = &mut error {
                        *row += self.rows_before;
                    }
                    return Some(Err(error));
                }
            }
        }
    }
}

struct Target {
    schema: SchemaRef,
    has_default: Vec<bool>,
    /// For each column, found when its first date like 01/02/2024 is met.
    day_orders: Vec<OnceLock<Option<DayOrder>>>,
}

impl Target {
    fn batch(&self, source: &Source, mut chunk: Chunk) -> Result<RecordBatch> {
        let (rows, fields) = (source.rows(&mut chunk)?, self.schema.fields());
        // The row is counted within the chunk, until the reader adds those before.
        let refusal = |column: &str, bad: BadCell| {
            let number = source.is_array().then_some(bad.row as u64 + 1);
            let mut error = rows.error(column, bad);
            if let TextError::Row { row, .. } = &mut error {
                *row = number;
            }
            error
        };
        let sources = sources(rows.names(), fields).map_err(|name| {
            let row = rows.cells(name).first().map_or(0, |cell| cell.row);
            refusal(&rows.names()[name], BadCell::new(row, unknown_name(fields)))
        })?;
        let (mut columns, mut first_fault) = (Sparse::new(rows.count()), None::<(&str, BadCell)>);
        for (position, (field, column)) in fields.iter().zip(sources).enumerate() {
            let (day_order, has_default) = (&self.day_orders[position], self.has_default[position]);
            let search = || self.find_day_order(source, &rows.names()[column?]);
            let day_order = &|| *day_order.get_or_init(search);
            let builder = Builder { spelling: &source.spelling, syntax: rows.syntax(), day_order };
            let cells = column.map(|column| rows.cells(column)).unwrap_or_default();
            let array = match has_default {
                true => builder.sparse_column(&cells, rows.count(), field),
                false => builder.column(&cells, rows.count(), field),
            };
            match array {
                Ok(array) => columns.push(field.clone(), array, &cells, has_default),
                Err(bad) if first_fault.as_ref().is_some_and(|(_, first)| first.row <= bad.row) => {
                }
                Err(bad) => first_fault = Some((field.name(), bad)),
            }
        }
        if let Some((name, bad)) = first_fault {
            return Err(refusal(name, bad));
        }
        columns.into_batch().map_err(|error| TextError::File {
            file: source.file.name().to_owned(),
            problem: error.to_string(),
        })
    }

    /// Looks through a column for a date, such as 13/02/2024, that can be read only one way.
    /// A fault on the way ends the search; the reading proper reports it.
    fn find_day_order(&self, source: &Source, name: &str) -> Option<DayOrder> {
        let opened = Source::open(&source.file, &source.options, Some(self.schema.fields()));
        let (source, mut chunks) = opened.ok()?;
        loop {
            let mut chunk = chunks.next(|text| source.cut(text, usize::MAX)).ok()??;
            let rows = source.rows(&mut chunk).ok()?;
            let Some(column) = rows.names().iter().position(|other| other == name) else {
                continue;
            };
            let cells = rows.cells(column);
            // Splitting at quotes reaches the strings within JSON values too.
            let found =
                cells.iter().flat_map(|cell| cell.text.split('"')).find_map(DayOrder::shown_by);
            if found.is_some() {
                return found;
            }
        }
    }
}
