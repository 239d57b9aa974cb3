//! Sends a statement's rows.
//!
//! The start of a result is held back, so that a small one goes out whole with its length, and an
//! early error gets its own status. The rest is computed only as fast as the client reads it.

use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::writer::StreamWriter;
use axum::body::Body;
use axum::http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderValue, Version};
use axum::response::Response;
use fulmar_database::{Error, Result, Rows, Session, compact_batch};
use fulmar_formats::{CsvStyle, TextStyle, TextWriter};
use futures::future::Either;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, timeout_at};

use super::marks::marked;
use crate::metrics::Stopwatch;

const HELD_BYTES_MAX: usize = 256 << 10;
/// How long rows that are ready wait for the rest.
const HELD_TIME_MAX: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
pub(super) enum Format {
    Json,
    JsonLines,
    Csv,
    Arrow,
}

impl Format {
    pub fn named(name: &str) -> Result<Self> {
        match name {
            "json" => Ok(Self::Json),
            "jsonl" | "ndjson" => Ok(Self::JsonLines),
            "csv" => Ok(Self::Csv),
            "arrow" => Ok(Self::Arrow),
            _ => {
                Err(Error::invalid(format!("`format` is json, jsonl, csv or arrow, not `{name}`")))
            }
        }
    }

    fn content_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::JsonLines => "application/x-ndjson",
            Self::Csv => "text/csv; charset=utf-8",
            Self::Arrow => "application/vnd.apache.arrow.stream",
        }
    }

    /// An ending that gives the error, and that is not valid in the format. A proxy or an HTTP/1.0
    /// client may not notice that the connection broke, but a parser notices this.
    fn broken_ending(self, error: &Error) -> Vec<u8> {
        let line = format!("error: {}\n", error.to_string().replace(['\n', '\r', '"'], " "));
        let start = match self {
            Self::Json => b"\n".to_vec(),
            Self::JsonLines => Vec::new(),
            Self::Csv => b"\"".to_vec(),
            // A message that is longer than what follows.
            Self::Arrow => [u32::MAX, line.len() as u32 + 8].map(u32::to_le_bytes).concat(),
        };
        [start, line.into_bytes()].concat()
    }
}

pub(super) struct Answer {
    pub format: Format,
    pub escapes_formulas: bool,
    pub has_tokens: bool,
    pub has_types: bool,
    version: Version,
    _stopwatch: Stopwatch,
}

impl Answer {
    pub fn new(version: Version, stopwatch: Stopwatch) -> Self {
        let (format, escapes_formulas, has_tokens, has_types) = (Format::Json, false, false, false);
        Self { format, escapes_formulas, has_tokens, has_types, version, _stopwatch: stopwatch }
    }

    pub async fn send(self, rows: Rows, session: Session) -> super::Result<Response> {
        let content_type = HeaderValue::from_static(self.format.content_type());
        let (schema, rows) = match self.has_tokens {
            true => marked(rows).map(|(schema, rows)| (schema, rows.left_stream()))?,
            false => (rows.schema(), rows.right_stream()),
        };
        let encoder = Some(self.encoder(schema)?);
        let mut pieces = Pieces { rows, encoder, answer: self, _session: session };
        let mut start = pieces.next().await?;
        let deadline = Instant::now() + HELD_TIME_MAX;
        while !pieces.is_over()
            && start.len() < HELD_BYTES_MAX
            && let Ok(piece) = timeout_at(deadline, pieces.next()).await
        {
            start.extend(piece?);
        }
        let body = if pieces.is_over() { start.into() } else { pieces.into_body(start) };
        let mut response = Response::new(body);
        response.headers_mut().insert(CONTENT_TYPE, content_type);
        response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        Ok(response)
    }

    fn encoder(&self, schema: SchemaRef) -> Result<Encoder> {
        let style = match self.format {
            Format::Json if self.has_types => TextStyle::TypedJsonTable,
            Format::Json => TextStyle::JsonTable,
            Format::JsonLines => TextStyle::JsonLines,
            Format::Csv => TextStyle::Csv(CsvStyle {
                spreadsheet: self.escapes_formulas,
                ..CsvStyle::default()
            }),
            Format::Arrow => {
                let writer = StreamWriter::try_new(Vec::new(), &schema)?;
                return Ok(Encoder::Arrow(Box::new(writer)));
            }
        };
        Ok(Encoder::Text(TextWriter::new(schema, style)))
    }
}

enum Encoder {
    Text(TextWriter),
    Arrow(Box<StreamWriter<Vec<u8>>>),
}

impl Encoder {
    fn write(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        match self {
            Self::Text(writer) => Ok(writer.write(batch)?.into()),
            Self::Arrow(writer) => {
                // A sort's batches share their strings, and each would be sent with all of them.
                writer.write(&compact_batch(batch)?)?;
                Ok(std::mem::take(writer.get_mut()))
            }
        }
    }

    fn finish(self) -> Result<Vec<u8>> {
        match self {
            Self::Text(writer) => Ok(writer.finish()?.into()),
            Self::Arrow(writer) => Ok(writer.into_inner()?),
        }
    }
}

/// The encoded rows. Dropping it, as a client's leaving does, cancels the query.
struct Pieces {
    rows: Either<BoxStream<'static, Result<RecordBatch>>, Rows>,
    /// `None` after the last piece.
    encoder: Option<Encoder>,
    answer: Answer,
    _session: Session,
}

impl Pieces {
    fn is_over(&self) -> bool {
        self.encoder.is_none()
    }

    async fn next(&mut self) -> Result<Vec<u8>> {
        match (self.rows.try_next().await?, &mut self.encoder) {
            (Some(batch), Some(encoder)) => encoder.write(&batch),
            _ => self.encoder.take().map_or(Ok(Vec::new()), Encoder::finish),
        }
    }

    fn into_body(self, start: Vec<u8>) -> Body {
        let rest = stream::try_unfold(Step::Rows(Box::new(self)), Step::take);
        Body::from_stream(stream::iter([Ok(start)]).chain(rest))
    }
}

enum Step {
    Rows(Box<Pieces>),
    Break(Error),
    End,
}

impl Step {
    async fn take(self) -> Result<Option<(Vec<u8>, Self)>> {
        match self {
            Self::Rows(mut pieces) if !pieces.is_over() => Ok(Some(match pieces.next().await {
                Ok(piece) => (piece, Self::Rows(pieces)),
                Err(error) => {
                    let Answer { format, version, .. } = pieces.answer;
                    let ending = format.broken_ending(&error);
                    // In HTTP/1.0 a break looks like the end, and might lose the ending.
                    (
                        ending,
                        if version == Version::HTTP_10 { Self::End } else { Self::Break(error) },
                    )
                }
            })),
            Self::Break(error) => {
                // What has not been sent when the connection breaks is lost.
                tokio::time::sleep(Duration::from_millis(100)).await;
                Err(error)
            }
            _ => Ok(None),
        }
    }
}
