//! Bulk ingest.

use arrow_flight::sql::{CommandStatementIngest, TableExistsOption, TableNotExistOption};
use fulmar_database::{Cause, Destination, Error, Result, WriteMode, Written};

use super::call::Call;
use super::metadata::{CATALOG, SCHEMA};
use super::status::unsupported;
use super::upload::{self, Messages};

impl Call {
    pub(super) async fn ingest(
        &self,
        mut command: CommandStatementIngest,
        key: Option<String>,
        messages: Messages,
    ) -> Result<Written> {
        let key = command.options.remove("idempotency_key").or(key);
        self.client.check_transaction(command.transaction_id.as_ref())?;
        check_supported(&command)?;
        let mode = self.write_mode(&command).await?;
        let upload = upload::decode(messages, self.flight.shared.options.body_bytes_max).await?;
        let (schema, batches) = upload.ok_or_else(|| Error::invalid("the upload has no schema"))?;
        let (table, schema) = (command.table, Some(schema));
        let to = Destination { table, mode, schema, key, is_by_position: false };
        self.session().write(to, batches).await
    }

    async fn write_mode(&self, command: &CommandStatementIngest) -> Result<WriteMode> {
        let options = command.table_definition_options.unwrap_or_default();
        let may_create = options.if_not_exist() == TableNotExistOption::Create;
        match (options.if_exists(), may_create) {
            (TableExistsOption::Append, true) => Ok(WriteMode::CreateOrAppend),
            (TableExistsOption::Append | TableExistsOption::Unspecified, false) => {
                Ok(WriteMode::Append)
            }
            (TableExistsOption::Fail | TableExistsOption::Unspecified, true) => {
                Ok(WriteMode::Create)
            }
            (TableExistsOption::Replace, true) => Ok(WriteMode::Replace),
            (TableExistsOption::Replace, false) => {
                self.session().table_schema(&command.table).await.map(|_| WriteMode::Replace)
            }
            (TableExistsOption::Fail, false) => {
                Err(Error::invalid("the ingest is to fail whether or not the table exists"))
            }
        }
    }
}

fn check_supported(command: &CommandStatementIngest) -> Result<()> {
    if command.temporary {
        return Err(unsupported("a temporary table", "use an ordinary one, and drop it"));
    }
    if let Some(name) = command.options.keys().next() {
        return Err(unsupported(&format!("the option `{name}`"), "use CREATE TABLE … WITH first"));
    }
    for (given, only) in [(&command.catalog, CATALOG), (&command.schema, SCHEMA)] {
        if let Some(given) = given.as_ref().filter(|given| !given.is_empty() && *given != only) {
            let message = format!("there is no `{given}`; tables are in {CATALOG}.{SCHEMA}");
            return Err(Error::invalid(message).because(Cause::NoSuchTable));
        }
    }
    Ok(())
}
