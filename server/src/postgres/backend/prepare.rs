//! Prepared statements, and the types of their parameters and columns.

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use parking_lot::Mutex;
use pgwire::api::Type;

use super::Backend;
use super::commands::shown;
use crate::postgres::catalog;
use crate::postgres::fault::{Fault, Result, code};
use crate::postgres::statement::{Command, Statement, with_postgres_names};
use crate::postgres::values::{Decoder, arrow_type};

/// The most named statements of a connection, and the most text in them.
const STATEMENTS_MAX: usize = 10_000;
const STATEMENT_BYTES_MAX: usize = 16 << 20;

/// A prepared statement.
pub struct Parsed {
    pub statement: Statement,
    pub parameters: Vec<Decoder>,
    /// The columns that the client was last told of, by which it reads every later result.
    pub told: Mutex<Option<SchemaRef>>,
    text_bytes: usize,
}

impl Backend {
    /// Prepares a statement. `declared` has what the client says of the first parameters' types.
    pub async fn prepare(
        &mut self,
        name: &str,
        text: &str,
        declared: &[Option<Type>],
    ) -> Result<()> {
        if name.is_empty() {
            self.statements.remove(name);
        } else {
            self.check_room_for(name, text)?;
        }
        let statement = Statement::parse(text)?;
        let count = statement.parameter_count().max(declared.len());
        let declared = |index: usize| declared.get(index).cloned().flatten();
        let zone = self.session.time_zone();
        let hints: Vec<_> = (0..count).map(|index| arrow_type(&declared(index)?, &zone)).collect();
        // An unnamed statement is about to run, which shows its faults without a second plan.
        let mut found = Vec::new();
        if hints.contains(&None) || (!name.is_empty() && statement.is_query()) {
            found = self.describe(&statement, &hints).await?.0;
        }
        let parameters = hints.iter().enumerate().map(|(index, hint)| {
            let found = || found.get(index).cloned().unwrap_or(Decoder::of(&DataType::Utf8));
            let decoder = hint.as_ref().map_or_else(found, Decoder::of);
            Decoder { sent: declared(index).unwrap_or(decoder.sent), ..decoder }
        });
        let (parameters, told) = (parameters.collect(), Mutex::default());
        let parsed = Parsed { statement, parameters, told, text_bytes: text.len() };
        self.statements.insert(name.to_owned(), Arc::new(parsed));
        Ok(())
    }

    fn check_room_for(&self, name: &str, text: &str) -> Result<()> {
        if self.statements.contains_key(name) {
            let message = format!("prepared statement \"{name}\" already exists");
            return Err(Fault::new(code::DUPLICATE_PREPARED_STATEMENT, message));
        }
        let bytes: usize = self.statements.values().map(|parsed| parsed.text_bytes).sum();
        if self.statements.len() >= STATEMENTS_MAX || bytes + text.len() > STATEMENT_BYTES_MAX {
            let message = format!(
                "a connection keeps at most {STATEMENTS_MAX} prepared statements, of \
                 {STATEMENT_BYTES_MAX} bytes in all; DEALLOCATE some"
            );
            return Err(Fault::new(code::PROGRAM_LIMIT_EXCEEDED, message));
        }
        Ok(())
    }

    pub fn statement(&self, name: &str) -> Result<Arc<Parsed>> {
        self.statements.get(name).cloned().ok_or_else(|| {
            let message = format!("prepared statement \"{name}\" does not exist");
            Fault::new(code::INVALID_SQL_STATEMENT_NAME, message)
        })
    }

    /// The columns of a prepared statement's result, if it has one.
    pub async fn columns(&mut self, parsed: &Parsed) -> Result<Option<SchemaRef>> {
        let hints: Vec<_> = parsed.parameters.iter().map(|p| Some(p.wanted.clone())).collect();
        Ok(self.describe(&parsed.statement, &hints).await?.1)
    }

    /// The types of a statement's parameters, and its columns.
    async fn describe(
        &mut self,
        statement: &Statement,
        hints: &[Option<DataType>],
    ) -> Result<(Vec<Decoder>, Option<SchemaRef>)> {
        let hints = &hints[..statement.parameter_count().min(hints.len())];
        let prepared = match statement {
            Statement::Plain(prepared) => prepared.clone(),
            Statement::Template(template) => template.fill(|fact| self.fact(fact))?,
            Statement::Catalog(query) => {
                let (parameters, schema) = catalog::describe(query, self).await?;
                return Ok((parameters, Some(schema)));
            }
            Statement::Command(Command::Declare { query, .. }) => {
                return Ok((Box::pin(self.describe(query, hints)).await?.0, None));
            }
            Statement::Command(Command::Execute { name, .. }) => {
                let parsed = self.statement(name)?;
                return Ok((Vec::new(), Box::pin(self.columns(&parsed)).await?));
            }
            Statement::Command(Command::Show(name)) => return Ok((Vec::new(), Some(shown(name)))),
            Statement::Command(Command::Fetch { name, is_move: false, .. }) => {
                return Ok((Vec::new(), Some(self.cursor(name)?.0.schema.clone())));
            }
            Statement::Empty | Statement::Command(_) => return Ok((Vec::new(), None)),
        };
        if prepared.parameter_count() == 0 && !prepared.command().returns_rows() {
            return Ok((Vec::new(), None));
        }
        let found = self.session.describe(&prepared, hints).await?;
        let schema =
            found.command.returns_rows().then(|| with_postgres_names(&found.schema, &prepared));
        Ok((found.parameters.iter().map(Decoder::of).collect(), schema))
    }
}
