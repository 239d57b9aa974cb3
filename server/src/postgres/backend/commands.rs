//! Obeys the statements that concern the connection.

use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use fulmar_database::ScalarValue;

use super::{Backend, Portal, Reply, State};
use crate::postgres::cursor::{Cursor, Formats};
use crate::postgres::fault::{Fault, Result, code};
use crate::postgres::statement::{Command, Statement};
use crate::postgres::values::{Decoder, Format};

impl Backend {
    pub(super) async fn obey(
        &mut self,
        command: &Command,
        values: Vec<ScalarValue>,
    ) -> Result<Reply> {
        let tag = match command {
            Command::Nothing(tag) => *tag,
            Command::Set { name, value, is_local, tag } => {
                self.settings.set(&self.session, name, value.as_deref(), *is_local)?;
                tag
            }
            Command::ResetAll => {
                self.settings.reset_all(&self.session)?;
                "RESET"
            }
            Command::Show(name) => {
                let value = StringArray::from(vec![self.settings.get(&self.session, name)?]);
                let batch = RecordBatch::try_new(shown(name), vec![Arc::new(value)])?;
                return Ok(Reply::Rows(Cursor::of_batches("SHOW", shown(name), vec![batch])));
            }
            Command::DiscardAll if !self.is_idle() => {
                let message = "DISCARD ALL cannot run within a transaction";
                return Err(Fault::new(code::ACTIVE_SQL_TRANSACTION, message));
            }
            Command::DiscardAll => {
                self.statements.clear();
                self.portals.clear();
                self.settings.reset_all(&self.session)?;
                "DISCARD ALL"
            }
            Command::Prepare { name, types, text } => {
                let types = self.evaluate(types.as_deref()).await?;
                let types = types.iter().map(|null| Some(Decoder::of(&null.data_type()).sent));
                self.prepare(name, text, &types.collect::<Vec<_>>()).await?;
                "PREPARE"
            }
            Command::Execute { name, values } => {
                return self.execute(name, values.as_deref()).await;
            }
            Command::Deallocate(Some(name)) => {
                self.statement(name)?;
                self.statements.remove(name);
                "DEALLOCATE"
            }
            Command::Deallocate(None) => {
                self.statements.clear();
                "DEALLOCATE ALL"
            }
            Command::Declare { name, query, is_binary, is_held } => {
                let Reply::Rows(cursor) = self.start(query, values).await? else {
                    return Err(Fault::new(code::SYNTAX_ERROR, "a cursor is declared for a query"));
                };
                let formats = Formats::all(if *is_binary { Format::Binary } else { Format::Text });
                let state = State::Running(cursor);
                self.add_portal(name, Portal { state, formats, is_held: *is_held })?;
                "DECLARE CURSOR"
            }
            &Command::Fetch { ref name, rows, is_move } => {
                return Ok(Reply::Fetch { name: name.clone(), rows, is_move });
            }
            Command::Close(Some(name)) => {
                self.portal(name)?;
                self.portals.remove(name);
                "CLOSE CURSOR"
            }
            Command::Close(None) => {
                self.portals.clear();
                "CLOSE CURSOR ALL"
            }
        };
        Ok(Reply::Done(tag.into()))
    }

    /// The first row of a query.
    async fn evaluate(&mut self, query: Option<&str>) -> Result<Vec<ScalarValue>> {
        let Some(query) = query else { return Ok(Vec::new()) };
        let batches = self.session.sql(query).await?.into_batches().await?;
        let columns = batches.iter().find(|batch| batch.num_rows() > 0).map(RecordBatch::columns);
        let values = columns.unwrap_or_default().iter().map(|c| ScalarValue::try_from_array(c, 0));
        Ok(values.collect::<Result<_, _>>()?)
    }

    async fn execute(&mut self, name: &str, values: Option<&str>) -> Result<Reply> {
        let (parsed, zone) = (self.statement(name)?, self.zone()?);
        if matches!(parsed.statement, Statement::Command(_)) {
            return Err(Fault::unsupported("EXECUTE runs only queries and changes to data"));
        }
        let values = self.evaluate(values).await?;
        if values.len() != parsed.parameters.len() {
            let message = format!("\"{name}\" takes {} parameters", parsed.parameters.len());
            return Err(Fault::new(code::SYNTAX_ERROR, message));
        }
        let values = values.into_iter().zip(&parsed.parameters).map(|(value, decoder)| match value
            .try_as_str()
        {
            Some(text) => decoder.read(text.map(str::as_bytes), Format::Text, zone),
            None => Ok(decoder.fitted(value)),
        });
        let values = values.collect::<Result<_>>()?;
        self.start(&parsed.statement, values).await
    }
}

/// The one column of `SHOW name`.
pub(super) fn shown(name: &str) -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new(name, DataType::Utf8, true)]))
}
