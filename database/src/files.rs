//! Files that a statement reads where they lie: Parquet, CSV or JSON lines.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::RecordBatch;
use arrow::datatypes::{Fields, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::runtime::SpawnedTask;

use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::{
    RecordBatchReceiverStreamBuilder, RecordBatchStreamAdapter,
};
use datafusion::physical_plan::streaming::PartitionStream;
use fulmar_exec::files::Address;
use fulmar_formats::{TextError, TextFile, TextFormat, TextOptions};
use fulmar_provider::{FoundFile, ParquetFiles};
use fulmar_realtime::StoreError;

use crate::planning::Planner;
use crate::syntax::NamedOptions;
use crate::{Error, Result};

/// How many batches the reader of text may be ahead of their user.
const READ_AHEAD_BATCHES: usize = 2;

pub(crate) const PARQUET_EXTENSIONS: [&str; 3] = ["parquet", "parq", "pq"];

pub(crate) struct Files {
    pub bytes: u64,
    pub contents: Contents,
}

pub(crate) enum Contents {
    Parquet(Arc<ParquetFiles>),
    Text(TextFiles),
}

impl Files {
    pub async fn find(
        planner: &Planner<'_>,
        patterns: &[String],
        options: &NamedOptions,
    ) -> Result<Self> {
        planner.check_may_use_files()?;
        let tables = planner.tables();
        let mut found = tables.find_files(patterns).await?;
        let format = options.iter().rfind(|(name, _)| name == "format");
        let is_parquet = match format {
            Some((_, format)) => format.eq_ignore_ascii_case("parquet"),
            None => are_parquet(&found)?,
        };
        if is_parquet && found.iter().any(FoundFile::may_be_parquet) {
            found.retain(FoundFile::may_be_parquet);
        }
        let bytes = found.iter().map(|file| file.bytes).sum();
        if is_parquet {
            if let Some((name, _)) = options.iter().find(|(name, _)| name != "format") {
                return Err(Error::invalid(format!("Parquet files take no option `{name}`")));
            }
            return Ok(Self {
                bytes,
                contents: Contents::Parquet(tables.parquet_files(found).await?),
            });
        }
        let mut text = TextFiles::new(planner, options)?;
        for file in &found {
            text.add(tables.text_file(file)?, file.bytes);
        }
        text.found = found;
        Ok(Self { bytes, contents: Contents::Text(text) })
    }

    pub fn has_known_extension(name: &str) -> bool {
        is_parquet_name(name) || TextFormat::from_file_name(name).is_some()
    }

    pub async fn provider(self) -> Result<Arc<dyn TableProvider>> {
        let files = match self.contents {
            Contents::Parquet(files) => return Ok(files.provider()),
            Contents::Text(files) => files,
        };
        let schema = files.infer_schema().await?;
        let partition = Arc::new(TextPartition { files, schema: schema.clone() });
        Ok(Arc::new(StreamingTable::try_new(schema, vec![partition])?))
    }
}

fn is_parquet_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let name = name.trim_end_matches(".gz").trim_end_matches(".gzip");
    let extension = name.rsplit_once('.').unwrap_or_default().1;
    PARQUET_EXTENSIONS.contains(&extension)
}

fn has_parquet_name(file: &FoundFile) -> bool {
    match &file.address {
        Address::Web(url) => is_parquet_name(url.path()),
        other => is_parquet_name(&other.to_string()),
    }
}

/// Whether the files' names say Parquet rather than text. Notes and checksums may lie beside it.
fn are_parquet(files: &[FoundFile]) -> Result<bool> {
    let Some(parquet) = files.iter().find(|file| has_parquet_name(file)) else { return Ok(false) };
    let is_other_data = |file: &&FoundFile| {
        let is_text = || TextFormat::from_file_name(&file.address.to_string()).is_some();
        !has_parquet_name(file) && (file.may_be_parquet() || is_text())
    };
    match files.iter().find(is_other_data) {
        None => Ok(true),
        Some(other) => Err(Error::invalid(format!(
            "{} is Parquet but {} is not; match one kind, as in '*.parquet'",
            parquet.address, other.address
        ))),
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct TextFiles {
    files: Vec<TextFile>,
    /// Where each of `files` was found, unless a client sent it.
    found: Vec<FoundFile>,
    pub options: TextOptions,
    /// Whether the text is so short, and so near, that handing it to a thread would take longer.
    pub is_at_hand: bool,
    bytes: u64,
    /// How far into the files, laid end to end, the latest read came.
    pub position: Arc<AtomicU64>,
}

impl TextFiles {
    pub fn new(planner: &Planner, options: &NamedOptions) -> Result<Self> {
        let mut text = Self::default();
        let zone = planner.context.options().execution.time_zone.as_ref();
        text.options.session_zone = zone.and_then(|zone| zone.parse().ok());
        for (name, value) in options {
            text.options.set(name, value)?;
        }
        Ok(text)
    }

    pub fn add(&mut self, file: TextFile, bytes: u64) {
        let (offset, position) = (self.bytes, self.position.clone());
        self.bytes += bytes;
        self.files.push(TextFile::new(file.name().to_owned(), move || {
            Ok(Box::new(Tracked { input: file.open()?, offset, position: position.clone() }))
        }));
    }

    pub async fn infer_schema(&self) -> Result<SchemaRef> {
        self.survey(fulmar_formats::infer_schema).await
    }

    /// The columns that the files have beyond `known`.
    pub async fn infer_new_fields(&self, known: Fields) -> Result<Fields> {
        self.survey(move |files, options| fulmar_formats::infer_new_fields(files, &known, options))
            .await
    }

    async fn survey<T: Send + 'static>(
        &self,
        survey: impl FnOnce(&[TextFile], &TextOptions) -> Result<T, TextError> + Send + 'static,
    ) -> Result<T> {
        if self.is_at_hand {
            return Ok(survey(&self.files, &self.options)?);
        }
        let Self { files, options, .. } = self.clone();
        let task = SpawnedTask::spawn_blocking(move || survey(&files, &options));
        Ok(task.join_unwind().await.map_err(|_| StoreError::Closed)??)
    }

    /// The rows, file after file, as `schema`. For a table that exists, whose columns are `table`,
    /// Hive-style folders give what a file lacks. A row that lacks one of the `defaulted`
    /// columns comes without it.
    pub fn read(
        &self,
        schema: SchemaRef,
        table: Fields,
        defaulted: Vec<String>,
    ) -> SendableRecordBatchStream {
        if self.is_at_hand {
            let mut batches = Vec::new();
            let outcome = self.read_into(&schema, &table, &defaulted, |batch| {
                batches.push(Ok(batch));
                true
            });
            batches.extend(outcome.err().map(Err));
            return Box::pin(RecordBatchStreamAdapter::new(schema, futures::stream::iter(batches)));
        }
        let mut stream = RecordBatchReceiverStreamBuilder::new(schema.clone(), READ_AHEAD_BATCHES);
        let (files, sender) = (self.clone(), stream.tx());
        stream.spawn_blocking(move || {
            let send = |batch| sender.blocking_send(Ok(batch)).is_ok();
            files.read_into(&schema, &table, &defaulted, send)
        });
        stream.build()
    }

    /// Blocks until the rows end, or `take` wants no more.
    fn read_into(
        &self,
        schema: &SchemaRef,
        table: &Fields,
        defaulted: &[String],
        mut take: impl FnMut(RecordBatch) -> bool,
    ) -> datafusion::common::Result<()> {
        let Self { files, found, options, .. } = self;
        for (at, file) in files.iter().enumerate() {
            let (mut schema, found) = (schema.clone(), found.get(at));
            if found.is_some_and(|found| found.has_folder_for(table)) {
                let present = fulmar_formats::columns_present(file, &schema, options);
                schema = schema.project(&present.map_err(Error::from)?)?.into();
            }
            let batches = fulmar_formats::read_with_defaults(file, schema, defaulted, options);
            for batch in batches.map_err(Error::from)? {
                let mut batch = batch.map_err(Error::from)?;
                if let Some(found) = found {
                    batch = found.with_folder_values(batch, table)?;
                }
                if !take(batch) {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

struct Tracked {
    input: Box<dyn Read + Send>,
    offset: u64,
    position: Arc<AtomicU64>,
}

impl Read for Tracked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.input.read(buffer)?;
        self.offset += bytes as u64;
        self.position.store(self.offset, Ordering::Relaxed);
        Ok(bytes)
    }
}

#[derive(Debug)]
struct TextPartition {
    files: TextFiles,
    schema: SchemaRef,
}

impl PartitionStream for TextPartition {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        self.files.read(self.schema.clone(), Fields::empty(), Vec::new())
    }
}
