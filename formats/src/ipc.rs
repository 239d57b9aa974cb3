//! Reads an Arrow IPC stream that a stranger may have written.
//!
//! Arrow's reader sets aside as much memory as a message claims to need, so the claim is checked
//! first.

use std::io::Read;

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::{Message, root_as_message};

/// The largest batch, also once it has been decompressed.
const BATCH_MIB_MAX: usize = 256;

/// It stands before the length of each message, but in old streams.
const CONTINUATION: [u8; 4] = [0xff; 4];

/// The batches of a stream. It blocks.
pub fn read_arrow(mut input: impl Read) -> impl Iterator<Item = Result<RecordBatch, ArrowError>> {
    let (mut decoder, mut unread) = (StreamDecoder::new(), Buffer::default());
    let mut is_over = false;
    let mut next_batch = move || loop {
        if let Some(batch) = decoder.decode(&mut unread)? {
            return Ok(Some(batch));
        }
        if is_over {
            return Ok(None);
        }
        // The decoder keeps back a message that has no body until something follows it.
        let message = next_message(&mut input)?;
        is_over = message.is_none();
        unread = message.unwrap_or(vec![0; 4]).into();
    };
    std::iter::from_fn(move || next_batch().transpose())
}

fn next_message(input: &mut impl Read) -> Result<Option<Vec<u8>>, ArrowError> {
    let mut message = Vec::new();
    if input.take(4).read_to_end(&mut message)? == 0 {
        return Ok(None);
    }
    if message == CONTINUATION {
        take(input, 4, &mut message)?;
    }
    let length = u32::from_le_bytes(*message.last_chunk().ok_or_else(cut_short)?);
    if length == 0 {
        return match input.take(1).read_to_end(&mut message)? {
            0 => Ok(None),
            _ => Err(damaged("more follows its end")),
        };
    }
    let header_start = message.len();
    take(input, length.into(), &mut message)?;
    let body_start = message.len();
    let body_bytes = parse(&message[header_start..])?.bodyLength();
    take(input, body_bytes as u64, &mut message)?;
    check_size(unpacked_bytes(&message[header_start..body_start], &message[body_start..]))?;
    Ok(Some(message))
}

fn take(input: &mut impl Read, bytes: u64, message: &mut Vec<u8>) -> Result<(), ArrowError> {
    check_size(bytes)?;
    if (input.take(bytes).read_to_end(message)? as u64) < bytes { Err(cut_short()) } else { Ok(()) }
}

/// What a message takes once it has been read. A value that takes no room counts as a byte.
pub fn unpacked_bytes(header: &[u8], body: &[u8]) -> u64 {
    let batch = parse(header).ok().and_then(|message| {
        message.header_as_record_batch().or_else(|| message.header_as_dictionary_batch()?.data())
    });
    let Some(batch) = batch else { return body.len() as u64 };
    // A compressed buffer starts with its full length, or with -1 if it is stored as it is.
    let buffers = batch.compression().and(batch.buffers()).into_iter().flatten();
    let claims = buffers.filter(|buffer| buffer.length() > 0).filter_map(|buffer| {
        Some(i64::from_le_bytes(*body.get(buffer.offset() as usize..)?.first_chunk()?))
    });
    let values = batch.nodes().into_iter().flatten().map(|node| node.length());
    total(claims).max(total(values)).max(batch.length() as u64).max(body.len() as u64)
}

fn total(sizes: impl Iterator<Item = i64>) -> u64 {
    sizes.map(|size| size.max(0) as u64).fold(0, u64::saturating_add)
}

fn parse(header: &[u8]) -> Result<Message<'_>, ArrowError> {
    root_as_message(header).map_err(|_| damaged("a message cannot be read"))
}

fn check_size(bytes: u64) -> Result<(), ArrowError> {
    if bytes <= (BATCH_MIB_MAX << 20) as u64 {
        return Ok(());
    }
    Err(ArrowError::InvalidArgumentError(format!(
        "this is not an Arrow IPC stream, or it has a batch of more than {BATCH_MIB_MAX} MiB; send \
         a stream of smaller batches"
    )))
}

fn cut_short() -> ArrowError {
    damaged("it ends in the middle of a message")
}

fn damaged(problem: &str) -> ArrowError {
    ArrowError::InvalidArgumentError(format!("the Arrow IPC stream is damaged: {problem}"))
}
