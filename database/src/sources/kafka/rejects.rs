//! The dead letters for some messages.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, TimestampMicrosecondArray, UInt32Array};
use arrow::compute::take;
use chrono::Utc;
use fulmar_catalog::Source;
use fulmar_formats::BadMessage;
use fulmar_realtime::kafka::Messages;

use crate::Result;
use crate::sources::dead_letters;

/// An error may list a table's columns or quote a key, and comes once for every message.
const TEXT_BYTES_MAX: usize = 500;

/// The rejected messages' numbers, and a row for each.
pub(super) fn letters(
    source: &Source,
    messages: &Messages,
    rejects: &[(u32, BadMessage)],
) -> Result<(Vec<u32>, RecordBatch)> {
    let numbers = UInt32Array::from_iter_values(rejects.iter().map(|(number, _)| *number));
    let same = |text: &str| Arc::new(StringArray::new_repeated(text, rejects.len()));
    let each = |of: fn(&BadMessage) -> Option<&String>| {
        let texts = rejects.iter().map(|(_, bad)| of(bad));
        let texts =
            texts.map(|it| it.map(|text| &text[..text.floor_char_boundary(TEXT_BYTES_MAX)]));
        Arc::new(StringArray::from_iter(texts))
    };
    let now = TimestampMicrosecondArray::from_value(Utc::now().timestamp_micros(), rejects.len());
    let arrays: [ArrayRef; 10] = [
        same(&source.name),
        same(source.options.get("topic").unwrap_or_default()),
        take(&messages.partitions, &numbers, None)?,
        take(&messages.offsets, &numbers, None)?,
        take(&messages.times, &numbers, None)?,
        take(&messages.keys, &numbers, None)?,
        take(&messages.payloads, &numbers, None)?,
        each(|bad| bad.field.as_ref()),
        each(|bad| Some(&bad.problem)),
        Arc::new(now.with_timezone("UTC")),
    ];
    let schema = dead_letters::schema();
    let columns = schema.fields().iter().zip(arrays).map(|(it, array)| (it.name(), array, true));
    Ok((numbers.values().to_vec(), RecordBatch::try_from_iter_with_nullable(columns)?))
}
