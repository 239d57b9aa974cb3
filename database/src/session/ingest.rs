//! Adds rows that arrive as the bytes of a file.
//!
//! The bytes are put by first, in memory or else in a temporary file. So they are read just as any
//! file is, which may take two passes, and a slow sender holds no thread.

use std::io::{self, Cursor, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;

use arrow::datatypes::Schema;
use bytes::Bytes;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use fulmar_catalog::Table;
use fulmar_formats::TextFile;
use fulmar_provider::{Batches, Matching, WriteKey, Written};
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use tempfile::NamedTempFile;
use tokio::io::AsyncWriteExt;

use super::Session;
use super::run::without_panics;
use crate::activity::Ticket;
use crate::admission::HeldTurn;
use crate::database::Call;
use crate::files::{Contents, Files, TextFiles};
use crate::load::no_rows;
use crate::planning::Planner;
use crate::syntax::Columns;
use crate::{Error, ErrorKind, Result, load};

/// What messages call the bytes.
const NAME: &str = "the data";

/// More than this goes to a temporary file.
const HELD_BYTES_MAX: usize = 2 << 20;

/// Text up to this size is read on the caller's thread, in a few hundred microseconds.
const AT_HAND_BYTES_MAX: usize = 64 << 10;

const GZIP: &[u8] = b"\x1f\x8b";

/// Where rows go, and how they are written.
#[derive(Clone, Debug, Default)]
pub struct Ingest {
    pub table: String,
    /// The columns that text has. Without any, all of the table's.
    pub columns: Vec<String>,
    /// Those of `COPY … FROM`. The `format` is `csv`, `json`, `jsonl`, `parquet`, or `arrow` for
    /// an Arrow IPC stream.
    pub options: Vec<(String, String)>,
    /// With an idempotency key, a retry adds nothing and is answered as the first call was.
    pub key: Option<String>,
}

#[derive(Clone)]
enum Spool {
    Memory(Bytes),
    File(Arc<NamedTempFile>),
}

impl Session {
    /// Adds the rows of a file that arrives in pieces, all or none, in bounded memory. Returns once
    /// they are durable.
    pub async fn ingest(
        &self,
        ingest: Ingest,
        bytes: impl Stream<Item = Result<Bytes>> + Send,
    ) -> Result<Written> {
        self.start_ingest(ingest, bytes.boxed()).await
    }

    #[inline(never)]
    fn start_ingest<'a>(
        &'a self,
        ingest: Ingest,
        bytes: BoxStream<'a, Result<Bytes>>,
    ) -> Call<'a, Written> {
        Box::pin(async move {
            let running = self.begin_write(&ingest.table);
            let outcome = without_panics(self.add_bytes(ingest, bytes, &running)).await;
            self.end_write(running, outcome)
        })
    }

    async fn add_bytes(
        &self,
        mut ingest: Ingest,
        bytes: BoxStream<'_, Result<Bytes>>,
        ticket: &Arc<Ticket>,
    ) -> Result<Written> {
        self.spend()?;
        let planner = self.planner().await?;
        let table = planner.writable(&planner.stored_name(&ingest.table))?;
        let format = ingest.options.iter().rfind(|(name, _)| name == "format");
        let format = format.map(|(_, format)| format.to_ascii_lowercase()).unwrap_or_default();
        let is_text = format != "arrow" && format != "parquet";
        if !is_text && (ingest.options.len() > 1 || !ingest.columns.is_empty()) {
            return Err(Error::invalid(format!(
                "{format} takes no options and no list of columns"
            )));
        }
        let held_bytes_max = if format == "parquet" { 0 } else { HELD_BYTES_MAX };
        let (key, mut checksum) = (ingest.key.take(), crc32fast::Hasher::new());
        if key.is_some() {
            let mut options = Vec::from_iter(ingest.options.iter().filter(|it| it.0 != "format"));
            options.sort();
            checksum.update(format!("{:?} {options:?}", ingest.columns).as_bytes());
        }
        let bytes = bytes.inspect_ok(|piece| checksum.update(piece)).boxed();
        let spool = ticket.unless_stopped(pin!(Spool::fill(bytes, held_bytes_max))).await?;
        let key =
            key.map(|key| WriteKey::of_source(key, &format, checksum.finalize())).transpose()?;
        let tables = planner.tables_for(table);
        if let Some(key) = &key
            && let Some(repeat) = tables.repeat_of(table.id, key, no_rows).await?
        {
            return Ok(repeat);
        }
        let batches = match &spool {
            _ if is_text => text(&planner, table, ingest, spool.clone()).await?,
            Spool::File(file) if format == "parquet" => parquet(&planner, table, file).await?,
            _ if format == "parquet" => return Err(Error::invalid("the Parquet file is empty")),
            _ => arrow_stream(spool.clone()),
        };
        let turn = HeldTurn::default();
        let batches = self.in_turn(ticket, &turn, batches);
        Ok(tables.insert_once(table, batches, Matching::ByName, key.as_ref()).await?)
    }
}

impl Spool {
    async fn fill(mut bytes: BoxStream<'_, Result<Bytes>>, held_bytes_max: usize) -> Result<Self> {
        let mut held = Vec::new();
        while held.len() <= held_bytes_max {
            let Some(piece) = bytes.try_next().await? else { return Ok(Self::Memory(held.into())) };
            held.extend_from_slice(&piece);
        }
        let no_room = |cause: io::Error| {
            let message = format!("cannot keep {NAME} in a temporary file: {cause}");
            Error::new(ErrorKind::Exhausted, message)
        };
        let file = NamedTempFile::with_prefix("fulmar-").map_err(no_room)?;
        let mut writer = tokio::fs::File::from_std(file.reopen().map_err(no_room)?);
        let mut next = Some(Bytes::from(held));
        while let Some(piece) = next {
            writer.write_all(&piece).await.map_err(no_room)?;
            next = bytes.try_next().await?;
        }
        writer.flush().await.map_err(no_room)?;
        Ok(Self::File(Arc::new(file)))
    }

    fn open(&self) -> io::Result<Box<dyn Read + Send>> {
        Ok(match self {
            Self::Memory(bytes) => Box::new(Cursor::new(bytes.clone())),
            Self::File(file) => Box::new(file.reopen()?),
        })
    }
}

async fn text(
    planner: &Planner<'_>,
    table: &Table,
    ingest: Ingest,
    spool: Spool,
) -> Result<Batches> {
    let mut start = Vec::new();
    let peeked = spool.open().and_then(|bytes| bytes.take(2).read_to_end(&mut start));
    peeked.map_err(|cause| Error::invalid(format!("cannot read {NAME}: {cause}")))?;
    // The reader of files would unpack it, past any limit on its size.
    if start == GZIP {
        return Err(Error::invalid(format!(
            "{NAME} is compressed with gzip; decompress it, or say so with Content-Encoding"
        )));
    }
    let mut text = TextFiles::new(planner, &ingest.options)?;
    text.options.keeps_empty_rows_by_default = true;
    text.is_at_hand = matches!(&spool, Spool::Memory(bytes) if bytes.len() <= AT_HAND_BYTES_MAX);
    text.add(TextFile::new(NAME, move || spool.open()), 0);
    let columns = match ingest.columns.is_empty() {
        true => Columns::All,
        false => Columns::Listed(ingest.columns),
    };
    load::rows_for(table, &columns, &Files { bytes: 0, contents: Contents::Text(text) }, None).await
}

async fn parquet(planner: &Planner<'_>, table: &Table, file: &NamedTempFile) -> Result<Batches> {
    // It is our own file, wherever the client may read.
    let (tables, path) = (&planner.database.tables, file.path().display().to_string());
    let opened =
        async { tables.parquet_files(tables.find_files(std::slice::from_ref(&path)).await?).await };
    let opened = opened.await;
    let unreadable =
        move |cause| Error::invalid(Error::from(cause).to_string().replace(&path, NAME));
    let files = Files { bytes: 0, contents: Contents::Parquet(opened.map_err(&unreadable)?) };
    let batches = load::rows_for(table, &Columns::All, &files, None).await?;
    Ok(batches.map_err(move |cause| unreadable(cause).into()).boxed())
}

fn arrow_stream(spool: Spool) -> Batches {
    let mut batches = RecordBatchReceiverStreamBuilder::new(Arc::new(Schema::empty()), 1);
    let sender = batches.tx();
    batches.spawn_blocking(move || {
        let mut read = fulmar_formats::read_arrow(io::BufReader::new(spool.open()?));
        // Arrow panics at some damage, such as a buffer that lies outside its message.
        let damaged = || Error::invalid("the Arrow IPC stream is damaged");
        while let Some(batch) =
            catch_unwind(AssertUnwindSafe(|| read.next())).map_err(|_| damaged())?
            && sender.blocking_send(Ok(batch?)).is_ok()
        {}
        Ok(())
    });
    batches.build().boxed()
}
