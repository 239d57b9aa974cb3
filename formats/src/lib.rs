//! Reads CSV and JSON lines as people save them, streaming, into Arrow.
//!
//! A value is read exactly or refused, with its file, line and column. Nothing is rounded,
//! guessed, or turned into text to make a file load.
//!
//! ```text
//! bytes ─input─► text ─csv, json─► cells ─┬─infer──► schema
//!                                         └─arrays─► record batches
//! ```

#![allow(dead_code)]

mod error;
mod file;
mod infer;
mod options;
mod reader;

pub use error::TextError;
pub use file::TextFile;
pub use infer::infer_schema;
pub use options::{TextFormat, TextOptions};
pub use reader::{TextReader, read};

/// The longest row, in bytes of text.
pub const ROW_BYTES_MAX: usize = 64 << 20;
/// The most columns of a file, or distinct keys of a nested object.
pub const COLUMNS_MAX: usize = 10_000;
/// The deepest nesting of JSON arrays and objects whose type is inferred.
pub const DEPTH_MAX: usize = 24;
