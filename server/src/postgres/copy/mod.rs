//! `COPY … FROM STDIN` and `COPY … TO STDOUT`, in Postgres's text, CSV and binary formats.
//!
//! These are not the formats of files: nothing is guessed, and values are spelt as on the wire.

mod batches;
mod rows;
mod style;

use arrow::array::timezone::Tz;
use arrow::datatypes::SchemaRef;
use bytes::{BufMut, Bytes, BytesMut};
use fulmar_database::{Destination, Ingest, Session, Written};
use futures::channel::mpsc;
use futures::{SinkExt, TryFutureExt};
use pgwire::messages::copy::{CopyDone, CopyInResponse, CopyOutResponse};

use super::cursor::{self, Cursor, Formats, column_count};
use super::fault::{Fault, Result, code};
use super::values::{Column, Format};
use super::wire::{MESSAGE_BYTES_MAX, Reader, Wire};
use batches::Batches;
use rows::Splitter;
use style::Style;

/// A signature, no flags and no extension.
const BINARY_HEADER: &[u8; 19] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";

fn malformed(message: impl Into<String>) -> Fault {
    Fault::new(code::BAD_COPY_FILE_FORMAT, message)
}

pub(super) async fn send(
    wire: &mut Wire,
    mut rows: Cursor,
    options: &[(String, String)],
    zone: Tz,
) -> Result<usize> {
    let (style, count) = (Style::new(options)?, column_count(&rows.schema)?);
    let (format, formats) = (style.format(), Formats::all(style.format()));
    wire.send(CopyOutResponse::new(format as i8, count, vec![format as i16; count as usize]))?;
    if style.has_header {
        wire.send_with(b'd', |out| {
            for (index, field) in rows.schema.fields().iter().enumerate() {
                out.put_bytes(style.delimiter, (index > 0).into());
                let start = out.len();
                out.put_slice(field.name().as_bytes());
                style.protect(out, start);
            }
            out.put_u8(b'\n');
            Ok(())
        })?;
    }
    // Clients expect the binary header in the same message as the first row.
    let mut header: &[u8] = if format == Format::Binary { BINARY_HEADER } else { b"" };
    let write = |columns: &[Column], row, out: &mut BytesMut| match format {
        Format::Text => style.write_row(columns, row, out),
        Format::Binary => {
            out.extend_from_slice(std::mem::take(&mut header));
            cursor::write_row(columns, row, out)
        }
    };
    let count = rows.send(wire, (&formats, zone), usize::MAX, b'd', write).await?;
    if format == Format::Binary {
        wire.send_with(b'd', |out| {
            out.put_slice(header);
            out.put_i16(-1);
            Ok(())
        })?;
    }
    wire.send(CopyDone::new())?;
    Ok(count)
}

/// Adds all the rows that the client sends, or none.
pub(super) async fn receive(
    wire: &mut Wire,
    session: &Session,
    ingest: Ingest,
    schema: SchemaRef,
    zone: Tz,
) -> Result<Written> {
    let (style, count) = (Style::new(&ingest.options)?, column_count(&schema)?);
    let format = style.format();
    wire.send(CopyInResponse::new(format as i8, count, vec![format as i16; count as usize]))?;
    wire.flush().await?;

    let (mut sender, receiver) = mpsc::channel(1);
    let (mut splitter, mut batches) = (Splitter::new(style), Batches::new(&schema, format, zone));
    // The sender outlives a failure here, so that only CopyDone can end the rows and commit them.
    let read = async {
        let mut is_last = false;
        while !is_last {
            let data = next_data(wire).await?;
            is_last = data.is_none();
            splitter.push(&data.unwrap_or_default());
            let mut has_more = true;
            while has_more {
                has_more = splitter.read_row(is_last, &mut batches)?;
                if let Some(batch) = batches.take(is_last && !has_more)? {
                    // If the insert has failed, its own error is the one to report.
                    sender.send(Ok(batch)).await.ok();
                }
            }
        }
        sender.close_channel();
        Ok::<_, Fault>(())
    };
    let to = Destination { table: ingest.table, key: ingest.key, ..Destination::default() };
    Ok(tokio::try_join!(read, session.write(to, receiver).err_into())?.1)
}

/// The next piece of the data, which may end anywhere.
async fn next_data(wire: &mut Wire) -> Result<Option<Bytes>> {
    loop {
        return match wire.receive(MESSAGE_BYTES_MAX).await? {
            (b'd', data) => Ok(Some(data)),
            (b'c', _) => Ok(None),
            // A client sends these before it knows that its statement is a COPY.
            (b'H' | b'S', _) => continue,
            (b'f', cause) => {
                let message = format!("COPY from stdin failed: {}", Reader(&cause).string()?);
                Err(Fault::new(code::QUERY_CANCELED, message))
            }
            _ => Err(Fault::protocol("another message came in the middle of a COPY").fatal()),
        };
    }
}
