//! Reads CSV and JSON lines as people save them, streaming, into Arrow, and writes them.
//!
//! A value is read exactly or refused, with its file, line and column. Nothing is rounded,
//! guessed, or turned into text to make a file load.
//!
//! ```text
//! bytes ─input─► text ─chunks─► whole rows ─csv, json─► cells ─┬─infer──► schema
//!                                                              └─arrays─► record batches
//! ```
//!
//! One thread cuts the text into chunks; everything after that runs on all cores.

mod arrays;
mod chunks;
mod csv;
mod error;
mod file;
mod infer;
mod input;
mod ipc;
mod json;
mod messages;
mod mixed;
mod options;
mod parallel;
mod reader;
mod source;
mod sparse;
mod values;
mod writer;

pub use arrays::unread_type;
pub use error::TextError;
pub use file::TextFile;
pub use infer::{infer_new_fields, infer_schema};
pub use ipc::{read_arrow, unpacked_bytes};
pub use messages::{BadMessage, JsonMessages};
pub use mixed::{absent_rows, mixed};
pub use options::{TextFormat, TextOptions};
pub use reader::{TextReader, columns_present, read, read_with_defaults};
pub use writer::{CsvStyle, TextStyle, TextWriter, exact_instants};

/// The longest row, in bytes of text.
pub const ROW_BYTES_MAX: usize = 16 << 20;
/// The most columns of a file, counting the keys of nested objects.
pub const COLUMNS_MAX: usize = 10_000;
/// The deepest nesting of JSON arrays and objects whose type is inferred.
pub const DEPTH_MAX: usize = 24;
