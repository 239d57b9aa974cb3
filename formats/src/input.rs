//! Turns a file's bytes into UTF-8.

use std::io::{self, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use crate::error::{Result, TextError};
use crate::{TextFile, TextOptions};

const GZIP: &[u8] = b"\x1f\x8b";

/// What gets loaded by mistake, known by its first bytes.
const NOT_TEXT: [(&[u8], &str); 6] = [
    (b"PK\x03\x04", "a ZIP archive or an Excel workbook; unpack it, or save it as CSV"),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook; save it as CSV"),
    (b"PAR1\x15", "a Parquet file; give it the extension .parquet"),
    (b"\x28\xb5\x2f\xfd", "compressed with Zstandard; decompress it, or use gzip"),
    (b"\xfd7zXZ", "compressed with xz; decompress it, or use gzip"),
    (b"BZh91AY", "compressed with bzip2; decompress it, or use gzip"),
];

pub(crate) fn open(file: &TextFile, options: &TextOptions) -> Result<Box<dyn Read + Send>> {
    let failed = |cause: io::Error| TextError::Io { file: file.name().to_owned(), cause };
    let mut rest = file.open().map_err(failed)?;
    let mut start = Vec::new();
    rest.by_ref().take(8).read_to_end(&mut start).map_err(failed)?;
    if let Some((_, what)) = NOT_TEXT.iter().find(|(magic, _)| start.starts_with(magic)) {
        let problem = format!("it is {what}");
        return Err(TextError::File { file: file.name().to_owned(), problem });
    }
    let is_gzip = start.starts_with(GZIP);
    let mut bytes: Box<dyn Read + Send> = Box::new(Cursor::new(start).chain(rest));
    if is_gzip {
        bytes = Box::new(MultiGzDecoder::new(bytes));
    }
    // UTF-8 passes through untouched, so that a bad byte is reported instead of replaced.
    let text = DecodeReaderBytesBuilder::new()
        .encoding(options.encoding.filter(|encoding| *encoding != encoding_rs::UTF_8))
        .utf8_passthru(true)
        .bom_override(true)
        .strip_bom(true)
        .build(bytes);
    Ok(Box::new(text))
}
