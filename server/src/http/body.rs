//! A request's body: decompressed, bounded, and never mistaken for whole when it was cut short.

use std::io;
use std::time::Duration;

use async_compression::tokio::bufread::GzipDecoder;
use axum::body::HttpBody;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::CONTENT_ENCODING;
use bytes::Bytes;
use bytesize::ByteSize;
use fulmar_database::{Cause, Error};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt, future};
use tokio::time::timeout;
use tokio_util::io::{ReaderStream, StreamReader};

use super::{Problem, Result};

/// How long a client may leave its body unfinished without sending more.
const SILENCE_MAX: Duration = Duration::from_secs(60);
const CHUNK_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
pub(super) struct Limit {
    pub bytes: usize,
    pub remedy: &'static str,
}

impl Limit {
    fn check(self, bytes: u64) -> Result<(), Error> {
        if bytes <= self.bytes as u64 {
            return Ok(());
        }
        let (most, remedy) = (ByteSize(self.bytes as u64), self.remedy);
        let message = format!("the body holds more than {most}; {remedy}");
        Err(Error::invalid(message).because(Cause::TooLarge))
    }

    fn on(
        self,
        chunks: impl Stream<Item = Result<Bytes, Error>>,
    ) -> impl Stream<Item = Result<Bytes, Error>> {
        let mut bytes = 0;
        chunks.and_then(move |chunk| {
            bytes += chunk.len() as u64;
            future::ready(self.check(bytes).map(|()| chunk))
        })
    }
}

pub(super) fn chunks(
    request: Request,
    limit: Limit,
) -> Result<BoxStream<'static, Result<Bytes, Error>>> {
    let (request, body) = request.into_parts();
    limit.check(body.size_hint().lower())?;
    let sent = limit.on(stream::try_unfold(body.into_data_stream(), async |mut body| {
        // Waiting to be told so would set a timer for every request.
        if body.is_end_stream() {
            return Ok(None);
        }
        let chunk = timeout(SILENCE_MAX, body.try_next()).await.map_err(unreadable)?;
        Ok(chunk.map_err(unreadable)?.map(|chunk| (chunk, body)))
    }));
    let encoding = request.headers.get(CONTENT_ENCODING);
    match encoding.map(|name| name.as_bytes().to_ascii_lowercase()).as_deref() {
        None | Some(b"identity") => Ok(sent.boxed()),
        Some(b"gzip" | b"x-gzip") => {
            let mut decoder = GzipDecoder::new(StreamReader::new(sent.map_err(io::Error::other)));
            decoder.multiple_members(true);
            let chunks = ReaderStream::with_capacity(decoder, CHUNK_BYTES).map_err(|cause| {
                cause.downcast().unwrap_or_else(|cause| {
                    Error::invalid(format!("the body is not whole gzip, as it claims: {cause}"))
                })
            });
            Ok(limit.on(chunks).boxed())
        }
        Some(_) => {
            let message = "this Content-Encoding is not supported; use gzip, or none";
            Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message))
        }
    }
}

pub(super) async fn text(request: Request, limit: Limit) -> Result<String> {
    let (mut chunks, mut bytes) = (chunks(request, limit)?, Vec::new());
    while let Some(chunk) = chunks.try_next().await? {
        bytes.extend_from_slice(&chunk);
    }
    let text = String::from_utf8(bytes);
    Ok(text.map_err(|cause| Error::invalid(format!("the body must be UTF-8: {cause}")))?)
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the body did not arrive whole: {cause}; send it again"))
}
