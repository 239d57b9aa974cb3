//! Copies files into a table: `COPY … FROM`, and [`Database::load`](crate::Database::load).

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::RecordBatch;
use arrow::datatypes::{Fields, Schema, SchemaRef};
use fulmar_catalog::{ColumnDefinition, Definition, Table};
use fulmar_exec::files::position_of;
use fulmar_formats::TextOptions;
use fulmar_provider::{Batches, Matching, WriteKey, Written};
use futures::{StreamExt, TryStreamExt};

use crate::files::{Contents, Files};
use crate::planning::{Planner, type_text};
use crate::statements::options::{check, texts};
use crate::statements::{insert, keys, tables};
use crate::syntax::{Columns, CopyFrom};
use crate::{Error, Result};

/// How far a load has come.
#[derive(Clone, Copy, Debug, Default)]
pub struct LoadProgress {
    pub rows: u64,
    pub bytes_read: u64,
    pub bytes_total: u64,
}

type OnProgress = Arc<dyn Fn(LoadProgress) + Send + Sync>;

/// How to load files.
#[derive(Clone, Default)]
pub struct LoadOptions {
    /// The options of `COPY … FROM`, such as `("null", "NA")` or `("format", "parquet")`.
    pub format: Vec<(String, String)>,
    /// The table's options, such as `sort_by`. A table that exists must already have these.
    pub table: Vec<(String, String)>,
    /// Called after every batch.
    pub on_progress: Option<OnProgress>,
}

impl fmt::Debug for LoadOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut options = f.debug_struct("LoadOptions");
        options.field("format", &self.format).field("table", &self.table).finish_non_exhaustive()
    }
}

pub(crate) async fn copy_from(planner: &Planner<'_>, mut copy: CopyFrom) -> Result<Written> {
    let (table, key) = (planner.table(&copy.table)?, keys::of_copy(&mut copy)?);
    // The files may be gone by the time of a retry.
    if let Some(key) = &key
        && let Some(repeat) = planner.tables().repeat_of(table.id, key, no_rows).await?
    {
        return Ok(repeat);
    }
    let mut files = Files::find(planner, &copy.patterns, &copy.options).await?;
    if let Contents::Text(text) = &mut files.contents {
        // That is how `COPY … TO` writes a row of NULLs.
        text.options.keeps_empty_rows_by_default = true;
    }
    append(planner, table, &copy.columns, files, None, key.as_ref()).await
}

pub(crate) fn no_rows() -> Batches {
    futures::stream::empty().boxed()
}

pub(crate) async fn load(
    planner: &Planner<'_>,
    name: &str,
    sources: &[String],
    options: LoadOptions,
) -> Result<u64> {
    let files = Files::find(planner, sources, &options.format).await?;
    let name = &planner.stored_name(name);
    if planner.is_taken(name) {
        let table = planner.table(name)?;
        check_options(name, &table.definition, &options)?;
        return Ok(append(planner, table, &Columns::All, files, options.on_progress, None)
            .await?
            .rows);
    }
    check_new_name(name)?;
    // Inferring reads every file, which is wasted if another process is the writer.
    planner.database.tables.store.prepare_to_write().await?;
    let definition = tables::infer(&*schema_of(&files).await?, &options.table)?;
    Box::pin(check(planner, &definition)).await?;
    let rows = read(&files, &definition.columns, None, options.on_progress);
    Ok(planner.tables().create_table(name, definition, Some(rows), None).await?)
}

/// A table of another database, as far as a load needs to know it.
#[derive(Clone, Debug)]
pub struct Existing {
    pub name: String,
    pub schema: SchemaRef,
    /// Its `sort_by`, `partition_by`, `key` and `merge`.
    pub layout: Vec<(String, String)>,
}

/// The columns and the rows that a load would give a table elsewhere.
pub(crate) async fn read_files(
    planner: &Planner<'_>,
    sources: &[String],
    existing: Option<Existing>,
    options: LoadOptions,
) -> Result<(SchemaRef, Batches)> {
    let files = Files::find(planner, sources, &options.format).await?;
    let Some(Existing { name, schema, layout }) = existing else {
        let definition = tables::infer(&*schema_of(&files).await?, &options.table)?;
        let rows = read(&files, &definition.columns, None, options.on_progress);
        return Ok((definition.schema(), rows));
    };
    let mut definition = tables::infer(&schema, &layout)?;
    check_options(&name, &definition, &options)?;
    if let Contents::Text(text) = &files.contents {
        check_types(&text.options, &name, schema.fields())?;
    }
    // A column that a file lacks is then left out, for the table to fill.
    definition.columns.iter_mut().for_each(|column| column.default = Some("NULL".to_owned()));
    let rows =
        read(&files, &definition.columns, Some(schema.fields().clone()), options.on_progress);
    Ok((schema, rows))
}

async fn schema_of(files: &Files) -> Result<SchemaRef> {
    match &files.contents {
        Contents::Parquet(parquet) => Ok(parquet.schema()),
        Contents::Text(text) => text.infer_schema().await,
    }
}

fn check_options(name: &str, definition: &Definition, options: &LoadOptions) -> Result<()> {
    let wanted = texts(&tables::infer(&definition.schema(), &options.table)?);
    if wanted
        .iter()
        .zip(texts(definition))
        .all(|(wanted, has)| wanted.1.is_none() || *wanted == has)
    {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "`{name}` exists with another sort_by, partition_by or other option; leave those options out"
    )))
}

/// Fails if a load may not create a table of this name.
pub fn check_new_name(name: &str) -> Result<()> {
    if !name.contains('.') {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "there is no table `{name}`, and new ones go in the schema `public`; use a name without a \
         dot"
    )))
}

async fn append(
    planner: &Planner<'_>,
    table: &Table,
    listed: &Columns,
    files: Files,
    on_progress: Option<OnProgress>,
    key: Option<&WriteKey>,
) -> Result<Written> {
    let rows = planner.watched(rows_for(table, listed, &files, on_progress).await?);
    Ok(planner.tables_for(table).insert_once(table, rows, Matching::ByName, key).await?)
}

/// The files' rows, for some columns of a table that exists.
pub(crate) async fn rows_for(
    table: &Table,
    listed: &Columns,
    files: &Files,
    on_progress: Option<OnProgress>,
) -> Result<Batches> {
    if matches!((listed, &files.contents), (Columns::Listed(_), Contents::Parquet(_))) {
        let remedy = "use INSERT INTO … (columns) SELECT … FROM 'path'";
        return Err(Error::unsupported("a list of columns with Parquet files", remedy));
    }
    let fields = table.definition.schema().fields().clone();
    let mut columns = insert::select(&table.definition, listed)?;
    if let Contents::Text(text) = &files.contents {
        if table.definition.options.new_columns && matches!(listed, Columns::All) {
            let new = text.infer_new_fields(fields.clone()).await?;
            columns.extend(Definition::new(new.iter().cloned()).columns);
        }
        let known = fields.iter().chain(columns.iter().skip(fields.len()).map(|it| &it.field));
        check_types(&text.options, &table.name, &known.cloned().collect())?;
    }
    Ok(read(files, &columns, Some(fields), on_progress))
}

/// The option `types` is for a new table. One that exists must already have them.
fn check_types(options: &TextOptions, table: &str, columns: &Fields) -> Result<()> {
    for (name, wanted) in &options.types {
        let found = position_of(columns, name).map(|at| type_text(columns[at].data_type()));
        let wanted = type_text(wanted);
        if found.as_ref() != Some(&wanted) {
            return Err(Error::invalid(format!(
                "`{table}` exists, and has no column `{name}` of type {wanted}; leave `types` out"
            )));
        }
    }
    Ok(())
}

/// Text is read in the types of `columns`. Parquet has its own, which the table converts.
/// `existing` is all the columns of a table that exists, which fills in what a file lacks.
fn read(
    files: &Files,
    columns: &[ColumnDefinition],
    existing: Option<Fields>,
    on_progress: Option<OnProgress>,
) -> Batches {
    let bytes_total = files.bytes;
    let (batches, bytes_after): (_, Box<dyn Fn(u64) -> u64 + Send>) = match &files.contents {
        Contents::Parquet(parquet) => {
            let bytes_per_row = bytes_total as f64 / parquet.rows() as f64;
            let batches = existing.map_or_else(|| parquet.batches(), |it| parquet.batches_for(&it));
            (batches, Box::new(move |rows| (rows as f64 * bytes_per_row).round() as u64))
        }
        Contents::Text(text) => {
            let fields: Vec<_> = columns.iter().map(|column| column.field.clone()).collect();
            let defaulted = columns.iter().filter(|column| column.default.is_some());
            let defaulted = defaulted.map(|column| column.field.name().clone()).collect();
            let schema = Schema::new(fields).into();
            let batches = text.read(schema, existing.unwrap_or_default(), defaulted);
            let position = text.position.clone();
            (batches.boxed(), Box::new(move |_| position.load(Ordering::Relaxed)))
        }
    };
    let Some(on_progress) = on_progress else { return batches };
    let mut rows = 0;
    let report = move |batch: &RecordBatch| {
        rows += batch.num_rows() as u64;
        on_progress(LoadProgress {
            rows,
            bytes_read: bytes_after(rows).min(bytes_total),
            bytes_total,
        });
    };
    batches.inspect_ok(report).boxed()
}
