//! Reads messages that each hold one JSON object. What a message means never depends on the others.

use arrow::array::RecordBatch;
use arrow::datatypes::Fields;

use crate::arrays::{Builder, match_names, sources};
use crate::error::BadCell;
use crate::json::Members;
use crate::source::{Cell, Syntax};
use crate::sparse::Sparse;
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

    /// A row for each message. The batch lacks the fields that none of them has.
    pub fn read(
        &self,
        fields: &Fields,
        has_default: impl Fn(usize) -> bool,
        options: &TextOptions,
    ) -> Result<RecordBatch, BadMessage> {
        let Members { names, columns: cells, .. } = &self.members;
        let sources = sources(names, fields).map_err(|name| BadMessage {
            field: Some(names[name].clone()),
            problem: "the table has no such column; add it, or let the table take new columns"
                .into(),
        })?;
        let spelling = Spelling::new(options, TextFormat::JsonLines).map_err(BadMessage::new)?;
        let builder = Builder { spelling: &spelling, syntax: Syntax::Json, day_order: &|| None };
        let mut columns = Sparse::new(self.count);
        for (position, (field, source)) in fields.iter().zip(sources).enumerate() {
            let Some(source) = source else { continue };
            // NOT NULL is checked once the defaults are in.
            let (field, cells) = (field.as_ref().clone().with_nullable(true), &cells[source]);
            let array = builder.column(cells, self.count, &field);
            let array = array.map_err(|bad| BadMessage::in_field(field.name(), bad))?;
            columns.push(field.into(), array, cells, has_default(position));
        }
        columns.into_batch().map_err(BadMessage::new)
    }
}
