//! `COPY … TO`, which writes one file. It appears whole or not at all.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::{Compression, ZstdLevel};
use datafusion::parquet::file::properties::WriterProperties;
use fulmar_exec::files::Address;
use fulmar_formats::{TextFormat, TextOptions};
use futures::TryStreamExt;
use object_store::buffered::BufWriter;
use tokio::io::AsyncWriteExt;

use crate::files::is_parquet_name;
use crate::planning::Planner;
use crate::syntax::{CopyTo, NamedOptions};
use crate::{Error, Result};

/// Bounds the memory that a row group of wide rows takes.
const ROW_GROUP_BYTES_MAX: usize = 64 << 20;

pub(crate) async fn copy_to(planner: &Planner<'_>, copy: CopyTo) -> Result<u64> {
    let target = Address::parse(&copy.target)?;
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
    let target = &resolve_links(target);
    if target.beneath(&resolve_links(&planner.database.address)).is_some() {
        return Err(Error::invalid(format!(
            "{target} is inside the database; copy to another place"
        )));
    }
    let name = target.to_string();
    match planner.catalog().tables().find(|table| table.registered.contains_key(&name)) {
        Some(table) => Err(Error::invalid(format!(
            "{target} is registered with `{}`; copy to another name, or use DROP FILES first",
            table.name
        ))),
        None => Ok(()),
    }
}

/// Follows the links in as much of a local path as exists.
fn resolve_links(address: &Address) -> Address {
    let Address::Local(path) = address else { return address.clone() };
    let resolved = path.ancestors().find_map(|ancestor| {
        let rest = path.strip_prefix(ancestor).ok()?;
        Some(ancestor.canonicalize().ok()?.components().chain(rest.components()).collect())
    });
    Address::Local(resolved.unwrap_or_else(|| path.clone()))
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
    Csv { style: arrow::csv::WriterBuilder, schema: SchemaRef },
    JsonLines,
}

impl Encoder {
    fn new(target: &str, options: &NamedOptions, schema: SchemaRef) -> Result<Self> {
        let named = options.iter().rfind(|(name, _)| name == "format");
        let is_parquet = named
            .map_or(is_parquet_name(target), |(_, format)| format.eq_ignore_ascii_case("parquet"));
        let mut text = TextOptions::default();
        for (name, value) in options.iter().filter(|_| !is_parquet) {
            text.set(name, value)?;
        }
        let format = text.format.or(TextFormat::from_file_name(target));
        let allowed: &[&str] = match format {
            Some(TextFormat::Csv) if !is_parquet => &["format", "header", "delimiter", "null"],
            _ => &["format"],
        };
        if let Some((name, _)) = options.iter().find(|(name, _)| !allowed.contains(&name.as_str()))
        {
            let remedy = format!("for this format, COPY … TO takes {}", allowed.join(", "));
            return Err(Error::unsupported(format!("the option `{name}`"), &remedy));
        }
        let target = target.to_ascii_lowercase();
        if target.ends_with(".gz") {
            return Err(Error::unsupported("writing gzip", "copy to Parquet, which is compressed"));
        }
        Ok(match format {
            _ if is_parquet => {
                let properties = WriterProperties::builder()
                    .set_compression(Compression::ZSTD(ZstdLevel::default()))
                    .set_max_row_group_bytes(Some(ROW_GROUP_BYTES_MAX));
                let writer = ArrowWriter::try_new(Vec::new(), schema, Some(properties.build()));
                Self::Parquet(Box::new(writer.map_err(DataFusionError::from)?))
            }
            Some(TextFormat::Csv) => {
                let usual = if target.ends_with(".tsv") { b'\t' } else { b',' };
                let style = arrow::csv::WriterBuilder::new()
                    .with_header(text.header.unwrap_or(true))
                    .with_delimiter(text.delimiter.unwrap_or(usual))
                    .with_null(text.null.pop().unwrap_or_default());
                Self::Csv { style, schema }
            }
            Some(TextFormat::JsonLines) => Self::JsonLines,
            None => {
                return Err(Error::invalid(
                    "end the file's name in .parquet, .csv or .jsonl, or add (format parquet)",
                ));
            }
        })
    }

    fn encode(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        match self {
            Self::Parquet(writer) => {
                writer.write(batch).map_err(DataFusionError::from)?;
                bytes = std::mem::take(writer.inner_mut());
            }
            Self::Csv { style, .. } => {
                style.clone().build(&mut bytes).write(batch)?;
                *style = style.clone().with_header(false);
            }
            Self::JsonLines => {
                let style = arrow::json::WriterBuilder::new().with_explicit_nulls(true);
                style.build::<_, arrow::json::writer::LineDelimited>(&mut bytes).write(batch)?;
            }
        }
        Ok(bytes)
    }

    fn finish(mut self) -> Result<Vec<u8>> {
        match self {
            Self::Parquet(writer) => Ok(writer.into_inner().map_err(DataFusionError::from)?),
            Self::Csv { ref schema, .. } => self.encode(&RecordBatch::new_empty(schema.clone())),
            Self::JsonLines => Ok(Vec::new()),
        }
    }
}
