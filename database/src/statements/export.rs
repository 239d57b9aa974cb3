//! `COPY … TO`, which writes one file. It appears whole or not at all.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::{Compression, ZstdLevel};
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::file::properties::WriterProperties;
use fulmar_exec::files::Address;
use fulmar_formats::{CsvStyle, TextOptions, TextStyle, TextWriter};
use futures::TryStreamExt;
use object_store::buffered::BufWriter;
use tokio::io::AsyncWriteExt;

use crate::files::PARQUET_EXTENSIONS;
use crate::planning::Planner;
use crate::syntax::{CopyTo, NamedOptions};
use crate::{Error, Result};

/// Bounds the memory that a row group of wide rows takes.
const ROW_GROUP_BYTES_MAX: usize = 64 << 20;

pub(crate) async fn copy_to(planner: &Planner<'_>, copy: CopyTo) -> Result<u64> {
    let target = Address::parse(&copy.target)?;
    if let Some(fence) = planner.requester().fence {
        fence.check(&target, &copy.target)?;
    }
    if copy.target.ends_with('/') || matches!(&target, Address::Local(path) if path.is_dir()) {
        return Err(Error::invalid(format!(
            "{} is a folder, and COPY … TO writes one file; add the file's name",
            copy.target
        )));
    }
    check_target(planner, &target)?;
    let rows = planner.execute(planner.plan_query(copy.query).await?).await?;
    let encoder = Encoder::new(&copy.target, &copy.options, rows.schema())?;
    let (store, path) = planner.database.tables.storage.files.stores().resolve(&target)?;
    let mut file = BufWriter::new(store, path);
    let unwritable = |cause| Error::invalid(format!("cannot write {target}: {cause}"));
    match write(rows, encoder, &mut file, unwritable).await {
        Ok(count) => file.shutdown().await.map(|()| count).map_err(unwritable),
        Err(error) => {
            // The first failure says more than a failure to tidy up would.
            let _ = file.abort().await;
            Err(error)
        }
    }
}

/// Keeps a copy from overwriting a file that holds a table's rows.
fn check_target(planner: &Planner, target: &Address) -> Result<()> {
    let target = &target.with_links_resolved();
    if target.beneath(&planner.database.address.with_links_resolved()).is_some() {
        return Err(Error::invalid(format!(
            "{target} is inside the database; copy to another place"
        )));
    }
    let name = target.to_string();
    let newest = planner.database.tables.store.current();
    let mut tables = planner.catalog().tables().chain(newest.catalog.tables());
    match tables.find(|table| table.registered.contains_key(&name)) {
        Some(table) => {
            let is_seen = planner.may_see(&table.name);
            let table = if is_seen { format!("`{}`", table.name) } else { "a table".to_owned() };
            Err(Error::invalid(format!(
                "{target} is registered with {table}; copy to another name, or use DROP FILES first"
            )))
        }
        None => Ok(()),
    }
}

async fn write(
    mut rows: SendableRecordBatchStream,
    mut encoder: Encoder,
    file: &mut BufWriter,
    unwritable: impl Fn(std::io::Error) -> Error,
) -> Result<u64> {
    let mut count = 0;
    while let Some(batch) = rows.try_next().await? {
        count += batch.num_rows() as u64;
        file.write_all(&encoder.encode(&batch)?).await.map_err(&unwritable)?;
    }
    file.write_all(&encoder.finish()?).await.map_err(unwritable)?;
    Ok(count)
}

/// Turns batches into the next bytes of the file.
enum Encoder {
    Parquet(Box<ArrowWriter<Vec<u8>>>),
    Text(TextWriter),
}

impl Encoder {
    fn new(target: &str, options: &NamedOptions, schema: SchemaRef) -> Result<Self> {
        let extension = target.rsplit_once('.').unwrap_or_default().1.to_ascii_lowercase();
        let named = options.iter().rfind(|(name, _)| name == "format");
        let format = named.map_or(extension.clone(), |(_, format)| format.to_ascii_lowercase());
        let mut others = options.iter().filter(|(name, _)| name != "format");
        let style = match format.as_str() {
            _ if extension == "gz" => {
                let remedy = "copy to Parquet, which is compressed";
                return Err(Error::unsupported("writing gzip", remedy));
            }
            "csv" => Some(csv_style(b',', &mut others)?),
            "tsv" => Some(csv_style(b'\t', &mut others)?),
            "json" | "jsonl" | "ndjson" => Some(TextStyle::JsonLines),
            other if PARQUET_EXTENSIONS.contains(&other) => None,
            _ => {
                return Err(Error::invalid(
                    "end the file's name in .parquet, .csv or .jsonl, or name one of those formats, \
                     as in (format csv)",
                ));
            }
        };
        if let Some((name, _)) = others.next() {
            return Err(unknown_option(name));
        }
        if let Some(style) = style {
            return Ok(Self::Text(TextWriter::new(schema, style)));
        }
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_max_row_group_bytes(Some(ROW_GROUP_BYTES_MAX));
        let writer = ArrowWriter::try_new(Vec::new(), schema, Some(properties.build()));
        Ok(Self::Parquet(Box::new(writer.map_err(unfit_for_parquet)?)))
    }

    fn encode(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        match self {
            Self::Parquet(writer) => {
                writer.write(batch).map_err(unfit_for_parquet)?;
                Ok(std::mem::take(writer.inner_mut()))
            }
            Self::Text(writer) => Ok(writer.write(batch)?.into_bytes()),
        }
    }

    fn finish(self) -> Result<Vec<u8>> {
        match self {
            Self::Parquet(writer) => writer.into_inner().map_err(unfit_for_parquet),
            Self::Text(writer) => Ok(writer.finish()?.into_bytes()),
        }
    }
}

fn csv_style<'a>(
    delimiter: u8,
    options: impl Iterator<Item = &'a (String, String)>,
) -> Result<TextStyle> {
    // The options are spelled as for reading.
    let (mut text, mut spreadsheet) = (TextOptions::default(), false);
    for (name, value) in options {
        match name.as_str() {
            "header" | "delimiter" | "null" => text.set(name, value)?,
            "spreadsheet" => {
                let flag = value.to_ascii_lowercase().parse();
                spreadsheet =
                    flag.map_err(|_| Error::invalid("`spreadsheet` takes true or false"))?;
            }
            _ => return Err(unknown_option(name)),
        }
    }
    Ok(TextStyle::Csv(CsvStyle {
        delimiter: text.delimiter.unwrap_or(delimiter),
        header: text.header.unwrap_or(true),
        null: text.null.pop().unwrap_or_default(),
        spreadsheet,
    }))
}

fn unknown_option(name: &str) -> Error {
    let remedy = "COPY … TO takes format and, for CSV, header, delimiter, null and spreadsheet";
    Error::unsupported(format!("the option `{name}`"), remedy)
}

fn unfit_for_parquet(cause: ParquetError) -> Error {
    Error::invalid(format!("these rows cannot be written as Parquet; cast the column: {cause}"))
}
