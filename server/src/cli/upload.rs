//! `fulmar load --connect`: reads the files here, and sends their rows in one transaction.

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow::ipc::convert::try_schema_from_ipc_buffer;
use arrow_flight::sql::CommandGetTables;
use fulmar_database::{Database, Error, Existing, LoadOptions, Options, quote};
use futures::{StreamExt, TryStreamExt};
use tempfile::TempDir;

use super::remote::Remote;
use crate::flight::Answer;

type Result<T> = std::result::Result<T, Error>;

pub(super) async fn load(
    remote: &Remote,
    table: &str,
    sources: &[String],
    options: LoadOptions,
) -> Result<u64> {
    let (name, existing) = find(remote, table).await?;
    let (is_new, layout) = (existing.is_none(), options.table.clone());

    // It is there for its readers of files, and is never written to.
    let folder = TempDir::with_prefix("fulmar-")
        .map_err(|cause| Error::invalid(format!("cannot make a temporary folder: {cause}")))?;
    let mut settings = Options::default();
    let zone = whole(remote.sql("SHOW TIME ZONE").await?).await?;
    settings.set("timezone", text(&zone, "value", 0)?.unwrap_or("UTC"))?;
    let reader = Database::open_with(folder.path(), settings).await?;
    let (schema, batches) = reader.read_files(sources, existing, options).await?;

    remote.sql("BEGIN").await?;
    if is_new {
        remote.sql(&create_table(&name, &schema, &layout)).await?;
    }
    let (mut batches, mut rows) = (batches.fuse().boxed(), 0);
    let mut next = batches.try_next().await?;
    // Files may differ in their columns, and an upload has but one schema.
    while let Some(first) = next {
        let (sent, other) = remote.upload(&name, first, &mut batches).await?;
        (rows, next) = (rows + sent, other);
    }
    remote.sql("COMMIT").await?;
    Ok(rows)
}

/// The name that the table has or will have on the server, and what is there.
async fn find(remote: &Remote, table: &str) -> Result<(String, Option<Existing>)> {
    let listing = CommandGetTables { include_schema: true, ..Default::default() };
    let tables = whole(remote.ask(&listing).await?).await?;
    let names = (0..tables.num_rows()).map(|row| text(&tables, "table_name", row));
    let names = names.collect::<Result<Vec<_>>>()?;
    let name = fulmar_database::stored_name(table, |name| names.contains(&Some(name)));
    let Some(row) = names.iter().position(|listed| *listed == Some(&name)) else {
        fulmar_database::check_new_name(&name)?;
        return Ok((name, None));
    };
    let schemas = tables.column_by_name("table_schema").and_then(|it| it.as_binary_opt::<i32>());
    let schema = try_schema_from_ipc_buffer(schemas.ok_or_else(unexpected)?.value(row))?;

    let query = format!("SELECT * FROM system.tables WHERE table_name = {}", literal(&name));
    let found = whole(remote.sql(&query).await?).await?;
    let mut layout = Vec::new();
    let options = ["sort_by", "partition_by", "key", "merge"];
    for option in options.into_iter().filter(|_| found.num_rows() > 0) {
        layout.extend(text(&found, option, 0)?.map(|value| (option.to_owned(), value.to_owned())));
    }
    Ok((name.clone(), Some(Existing { name, schema: SchemaRef::new(schema), layout })))
}

/// From a query, since that keeps the columns' Arrow types.
fn create_table(name: &str, schema: &Schema, layout: &[(String, String)]) -> String {
    let column = |name: &str, of: &DataType| {
        format!("arrow_cast(NULL, {}) AS {}", literal(&of.to_string()), quote(name))
    };
    let columns =
        Vec::from_iter(schema.fields().iter().map(|it| column(it.name(), it.data_type())));
    let options = layout.iter().map(|(option, value)| format!("{option} = {}", literal(value)));
    let options = options.reduce(|list, option| format!("{list}, {option}"));
    let options = options.map(|list| format!("WITH ({list})")).unwrap_or_default();
    format!("CREATE TABLE {} {options} AS SELECT {} WHERE false", quote(name), columns.join(", "))
}

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

async fn whole(answer: Answer) -> Result<RecordBatch> {
    let batches: Vec<_> = answer.batches.try_collect().await?;
    Ok(concat_batches(&answer.schema, &batches)?)
}

fn text<'a>(rows: &'a RecordBatch, column: &str, row: usize) -> Result<Option<&'a str>> {
    let texts = rows.column_by_name(column).and_then(|texts| texts.as_string_opt::<i32>());
    texts.and_then(|texts| texts.iter().nth(row)).ok_or_else(unexpected)
}

fn unexpected() -> Error {
    Error::invalid("the server's answer is not as expected; use the same release as the server")
}
