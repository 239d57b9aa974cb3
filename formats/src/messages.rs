//! Reads messages that each hold one JSON object. What a message means never depends on the others.

use std::collections::BTreeMap;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{Field, Fields, Schema};

use crate::arrays::{Builder, match_names, sources};
use crate::error::BadCell;
use crate::json::Members;
use crate::source::{Cell, Syntax};
use crate::values::Spelling;
use crate::{ROW_BYTES_MAX, TextFormat, TextOptions};

/// What is wrong with one of some messages.
#[derive(Debug)]
pub struct BadMessage {
    /// Such as `user.tags[]`.
    pub field: Option<String>,
    pub problem: String,
}

impl BadMessage {
    pub fn new(problem: impl ToString) -> Self {
        Self { field: None, problem: problem.to_string() }
    }

    fn in_field(name: &str, bad: BadCell) -> Self {
        Self { field: Some(format!("{name}{}", bad.path)), problem: bad.problem }
    }
}

/// Objects that have been split by key.
pub struct JsonMessages<'a> {
    members: Members<'a>,
    count: usize,
}

impl<'a> JsonMessages<'a> {
    pub fn parse(payloads: impl Iterator<Item = &'a [u8]>) -> Result<Self, BadMessage> {
        let cells = payloads.enumerate().map(|(row, payload)| match str::from_utf8(payload) {
            Ok(text) if text.len() <= ROW_BYTES_MAX => Ok(Cell::new(row, text)),
            Ok(_) => Err(BadMessage::new(format!("it is longer than {ROW_BYTES_MAX} bytes"))),
            Err(_) => Err(BadMessage::new("it is not UTF-8, so it is not JSON")),
        });
        let cells = cells.collect::<Result<Vec<_>, _>>()?;
        let members = Members::of(&cells).map_err(|bad| BadMessage::new(bad.problem))?;
        Ok(Self { members, count: cells.len() })
    }

    pub fn has_keys_outside(&self, fields: &Fields) -> bool {
        match_names(&self.members.names, fields).contains(&None)
    }

    /// Batches, each with the numbers of its messages. A batch lacks the fields that none of its
    /// messages has, and messages that differ in a field with a default are kept apart.
    pub fn read(
        &self,
        fields: &Fields,
        has_default: impl Fn(usize) -> bool,
        options: &TextOptions,
    ) -> Result<Vec<(Vec<u32>, RecordBatch)>, BadMessage> {
        let Members { names, columns: cells, .. } = &self.members;
        let sources = sources(names, fields).map_err(|name| BadMessage {
            field: Some(names[name].clone()),
            problem: "the table has no such column; add it, or let the table take new columns"
                .into(),
        })?;
        let spelling = Spelling::new(options, TextFormat::JsonLines).map_err(BadMessage::new)?;
        let builder = Builder { spelling: &spelling, syntax: Syntax::Json, day_order: &|| None };
        let mut columns = Vec::new();
        // For each message, the columns whose defaults it needs although others do not.
        let mut lacks = vec![Vec::new(); self.count];
        for (position, (field, source)) in fields.iter().zip(sources).enumerate() {
            let Some(source) = source else { continue };
            // NOT NULL is checked once the defaults are in.
            let (field, cells) = (field.as_ref().clone().with_nullable(true), &cells[source]);
            let array = builder.column(cells, self.count, &field);
            let array = array.map_err(|bad| BadMessage::in_field(field.name(), bad))?;
            if cells.len() < self.count && has_default(position) {
                lacks.iter_mut().for_each(|lacked| lacked.push(columns.len()));
                cells.iter().for_each(|cell| _ = lacks[cell.row].pop());
            }
            columns.push((field, array));
        }
        let mut groups = BTreeMap::<_, Vec<u32>>::new();
        (0..).zip(&lacks).for_each(|(row, lacked)| groups.entry(lacked).or_default().push(row));
        let batches = groups.into_iter().map(|(lacked, rows)| {
            let kept =
                columns.iter().enumerate().filter(|(at, _)| lacked.binary_search(at).is_err());
            let batch = self.select(kept.map(|(_, column)| column), &rows);
            Ok((rows, batch.map_err(BadMessage::new)?))
        });
        batches.collect()
    }

    fn select<'b>(
        &self,
        columns: impl Iterator<Item = &'b (Field, ArrayRef)>,
        rows: &[u32],
    ) -> arrow::error::Result<RecordBatch> {
        let (fields, mut arrays): (Vec<_>, Vec<_>) = columns.cloned().unzip();
        if rows.len() < self.count {
            let rows = UInt32Array::from(rows.to_vec());
            arrays = arrays.iter().map(|it| take(it, &rows, None)).collect::<Result<_, _>>()?;
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        RecordBatch::try_new_with_options(Schema::new(fields).into(), arrays, &options)
    }
}
