//! Cuts a stream of text into chunks of whole rows, which can then be parsed side by side.

use std::io::Read;

use memchr::{memchr_iter, memchr2_iter};

use crate::ROW_BYTES_MAX;
use crate::error::{Fault, Result, TextError, option};

/// About 10,000 ordinary rows: a full batch, whose text and cells still fit a core's cache.
const CHUNK_BYTES: usize = 1 << 20;
/// Held back from each cut, so that the file's last row is in its last chunk.
const TAIL_BYTES: usize = 4 << 10;

pub(crate) struct Chunk {
    pub bytes: Vec<u8>,
    pub first_line: u64,
    pub is_last: bool,
}

impl Chunk {
    pub fn text(&self) -> Result<&str, Fault> {
        utf8(&self.bytes)
    }

    pub fn line_at(&self, offset: usize) -> u64 {
        self.first_line + count_lines(&self.bytes[..offset])
    }
}

pub(crate) fn utf8(bytes: &[u8]) -> Result<&str, Fault> {
    str::from_utf8(bytes).map_err(|error| Fault::new(error.valid_up_to(), not_utf8()))
}

pub(crate) fn not_utf8() -> String {
    format!(
        "the text is not UTF-8. Save it as UTF-8, or name its encoding, such as {}",
        option("encoding", "windows-1252")
    )
}

/// The offset after each line end: LF, CRLF or CR.
pub(crate) fn line_ends(bytes: &[u8]) -> impl Iterator<Item = usize> {
    memchr2_iter(b'\n', b'\r', bytes)
        .filter(|&at| bytes[at] == b'\n' || bytes.get(at + 1) != Some(&b'\n'))
        .map(|at| at + 1)
}

/// As `line_ends(bytes).count()`, but vectorised.
pub(crate) fn count_lines(bytes: &[u8]) -> u64 {
    let lone_returns = memchr_iter(b'\r', bytes).filter(|at| bytes.get(at + 1) != Some(&b'\n'));
    (memchr_iter(b'\n', bytes).count() + lone_returns.count()) as u64
}

/// The first `lines` lines of `bytes`, or all of it.
pub(crate) fn first_lines(bytes: &[u8], lines: usize) -> &[u8] {
    if count_lines(bytes) < lines as u64 {
        return bytes;
    }
    &bytes[..line_ends(bytes).take(lines).last().unwrap_or(0)]
}

pub(crate) struct Chunks {
    file: String,
    text: Box<dyn Read + Send>,
    /// Read but not yet handed out. It starts at the start of a row.
    pending: Vec<u8>,
    line: u64,
    is_drained: bool,
    is_finished: bool,
}

impl Chunks {
    pub fn new(file: &str, text: Box<dyn Read + Send>) -> Self {
        let (file, pending) = (file.to_owned(), Vec::new());
        Self { file, text, pending, line: 1, is_drained: false, is_finished: false }
    }

    /// A copy of the coming text, which may end in the middle of a row.
    pub fn peek(&mut self) -> Result<Chunk> {
        self.fill(CHUNK_BYTES)?;
        Ok(Chunk { bytes: self.pending.clone(), first_line: self.line, is_last: self.is_drained })
    }

    pub fn skip_lines(&mut self, mut lines: usize) -> Result<()> {
        while lines > 0 {
            self.fill(CHUNK_BYTES)?;
            if self.pending.is_empty() {
                break;
            }
            let usable = self.pending.len() - usize::from(!self.is_drained);
            let end = first_lines(&self.pending[..usable], lines).len();
            lines -= self.take(end).1 as usize;
        }
        Ok(())
    }

    /// Passes over bytes that `peek` has shown.
    pub fn skip_bytes(&mut self, count: usize) {
        self.take(count);
    }

    /// The next chunk. `cut` says where some whole rows end in the text that it is given, if any
    /// do. The last chunk may be empty.
    pub fn next(&mut self, cut: impl Fn(&[u8]) -> Option<usize>) -> Result<Option<Chunk>> {
        if self.is_finished {
            return Ok(None);
        }
        let mut wanted = CHUNK_BYTES;
        let end = loop {
            self.fill(wanted + TAIL_BYTES)?;
            let window = &self.pending[..self.pending.len().saturating_sub(TAIL_BYTES).min(wanted)];
            let is_all = self.is_drained && self.pending.len() <= wanted + TAIL_BYTES;
            match cut(window) {
                // A cut that leaves little more than the tail would only make a tiny chunk.
                Some(end) if !is_all || end < window.len() / 2 => break end,
                _ if is_all => break self.pending.len(),
                _ if wanted >= ROW_BYTES_MAX => return Err(self.row_too_long()),
                _ => wanted *= 2,
            }
        };
        let first_line = self.line;
        let (bytes, _) = self.take(end);
        self.is_finished = self.is_drained && self.pending.is_empty();
        Ok(Some(Chunk { bytes, first_line, is_last: self.is_finished }))
    }

    /// Removes the text before `end`, without parting a CRLF. Returns it and its line count.
    fn take(&mut self, mut end: usize) -> (Vec<u8>, u64) {
        if self.pending[..end].ends_with(b"\r") && self.pending.get(end) == Some(&b'\n') {
            end += 1;
        }
        let rest = self.pending.split_off(end);
        let taken = std::mem::replace(&mut self.pending, rest);
        let lines = count_lines(&taken);
        self.line += lines;
        (taken, lines)
    }

    fn fill(&mut self, bytes: usize) -> Result<()> {
        let missing = bytes.saturating_sub(self.pending.len());
        if missing > 0 && !self.is_drained {
            // A short text is not worth a whole chunk's memory.
            self.pending.reserve(if self.line == 1 { missing.min(TAIL_BYTES) } else { missing });
            let read = self.text.by_ref().take(missing as u64).read_to_end(&mut self.pending);
            let read = read.map_err(|cause| TextError::Io { file: self.file.clone(), cause })?;
            self.is_drained = read < missing;
        }
        Ok(())
    }

    fn row_too_long(&self) -> TextError {
        let problem = format!(
            "the row is longer than the limit of {} MiB; look for a quote or a bracket that is \
             never closed",
            ROW_BYTES_MAX >> 20
        );
        TextError::Row {
            file: self.file.clone(),
            line: self.line,
            row: None,
            column: None,
            problem,
        }
    }
}
