//! An opened file, and its rows as named columns of cells, whatever its format.

use std::borrow::Cow;
use std::cell::OnceCell;

use arrow::datatypes::Fields;

use crate::chunks::{Chunk, Chunks, count_lines};
use crate::error::{BadCell, Fault, Result, TextError};
use crate::json::Members;
use crate::values::Spelling;
use crate::{TextFile, TextFormat, TextOptions, csv, input, json};

/// One value's text, and the position of the row that it belongs to.
#[derive(Clone, Copy)]
pub(crate) struct Cell<'a> {
    pub row: usize,
    pub text: &'a str,
    /// Whether it is a CSV field of two quotes, which is text where an empty field is NULL.
    pub is_empty_text: bool,
}

impl<'a> Cell<'a> {
    pub fn new(row: usize, text: &'a str) -> Self {
        Self { row, text, is_empty_text: false }
    }
}

/// How a cell's text is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Syntax {
    /// The value itself.
    Plain,
    /// A JSON value, known to be well formed.
    Json,
}

enum Layout {
    Csv(csv::Layout),
    Json(json::Layout),
}

pub(crate) struct Source {
    pub file: TextFile,
    pub options: TextOptions,
    pub spelling: Spelling,
    layout: Layout,
}

impl Source {
    /// Works out the file's layout, and leaves the chunks at its first row of data.
    pub fn open(
        file: &TextFile,
        options: &TextOptions,
        fields: Option<&Fields>,
    ) -> Result<(Self, Chunks)> {
        let mut chunks = Chunks::new(file.name(), input::open(file, options)?);
        chunks.skip_lines(options.skip.unwrap_or(0))?;
        let mut head = chunks.peek()?;
        let format = options.format.or_else(|| TextFormat::from_file_name(file.name()));
        let format = format.unwrap_or_else(|| format_by_content(&head.bytes));
        let mut spelling = Spelling::new(options, format)?;
        let layout = match format {
            TextFormat::Csv => {
                let found = csv::Layout::find(&mut head, options, &spelling, fields);
                let (layout, lines) = found.map_err(|fault| fault.locate(file, &head))?;
                chunks.skip_lines(lines)?;
                spelling.points_may_group =
                    layout.dialect.delimiter == b';' && options.decimal_comma.is_none();
                Layout::Csv(layout)
            }
            TextFormat::JsonLines => {
                if let Some(name) = options.first_for_csv_only() {
                    return Err(TextError::Option(format!(
                        "{} is JSON, and the option `{name}` is for CSV; leave it out",
                        file.name()
                    )));
                }
                let (layout, bytes) = json::Layout::find(&head.bytes);
                chunks.skip_bytes(bytes);
                Layout::Json(layout)
            }
        };
        Ok((Self { file: file.clone(), options: options.clone(), spelling, layout }, chunks))
    }

    /// The columns' names, if they are known before the rows are read.
    pub fn header(&self) -> Option<&[String]> {
        match &self.layout {
            Layout::Csv(layout) => Some(&layout.names),
            Layout::Json(_) => None,
        }
    }

    /// Whether many rows may share a line.
    pub fn is_array(&self) -> bool {
        matches!(self.layout, Layout::Json(json::Layout::Array))
    }

    /// Where some whole rows of `text` end, if any do: at most `rows_max` of them.
    pub fn cut(&self, text: &[u8], rows_max: usize) -> Option<usize> {
        match &self.layout {
            Layout::Csv(layout) => layout.dialect.cut(text, rows_max),
            Layout::Json(layout) => layout.cut(text, rows_max),
        }
    }

    pub fn rows<'a>(&'a self, chunk: &'a mut Chunk) -> Result<Rows<'a>> {
        let quoting = match &self.layout {
            Layout::Csv(layout) => layout.check_quotes(chunk),
            Layout::Json(_) => Ok(()),
        };
        let chunk = &*chunk;
        let parsed = quoting.and_then(|()| match &self.layout {
            Layout::Csv(layout) => {
                let table = layout.parse(chunk, &self.options)?;
                Ok((table.starts(), Columns::Csv(table)))
            }
            Layout::Json(layout) => {
                let (starts, members) = layout.parse(chunk)?;
                Ok((starts, Columns::Json(members)))
            }
        });
        let (starts, columns) = parsed.map_err(|fault| fault.locate(&self.file, chunk))?;
        Ok(Rows { file: &self.file, chunk, starts, lines: OnceCell::new(), columns })
    }
}

fn format_by_content(head: &[u8]) -> TextFormat {
    let head = head.trim_ascii_start();
    match head.strip_prefix(b"[").unwrap_or(head).trim_ascii_start().first() {
        Some(b'{') => TextFormat::JsonLines,
        _ => TextFormat::Csv,
    }
}

impl Fault {
    fn locate(self, file: &TextFile, chunk: &Chunk) -> TextError {
        let (file, line) = (file.name().to_owned(), chunk.line_at(self.offset));
        TextError::Row { file, line, row: None, column: self.column, problem: self.problem }
    }
}

enum Columns<'a> {
    Csv(csv::Table<'a>),
    Json(Members<'a>),
}

/// The rows of one chunk.
pub(crate) struct Rows<'a> {
    file: &'a TextFile,
    chunk: &'a Chunk,
    /// Each row's offset in the chunk.
    starts: Vec<usize>,
    lines: OnceCell<Vec<u64>>,
    columns: Columns<'a>,
}

impl Rows<'_> {
    pub fn count(&self) -> usize {
        self.starts.len()
    }

    pub fn names(&self) -> &[String] {
        match &self.columns {
            Columns::Csv(table) => table.names(),
            Columns::Json(members) => &members.names,
        }
    }

    pub fn syntax(&self) -> Syntax {
        match self.columns {
            Columns::Csv(_) => Syntax::Plain,
            Columns::Json(_) => Syntax::Json,
        }
    }

    /// In row order. A row that lacks the column has no cell.
    pub fn cells(&self, column: usize) -> Cow<'_, [Cell<'_>]> {
        match &self.columns {
            Columns::Csv(table) => Cow::Owned(table.cells(column)),
            Columns::Json(members) => Cow::Borrowed(&members.columns[column]),
        }
    }

    pub fn line(&self, row: usize) -> u64 {
        let lines = self.lines.get_or_init(|| {
            let (mut line, mut counted) = (self.chunk.first_line, 0);
            let line_of = |&start: &usize| {
                line += count_lines(&self.chunk.bytes[counted..start]);
                counted = start;
                line
            };
            self.starts.iter().map(line_of).collect()
        });
        lines.get(row).copied().unwrap_or(self.chunk.first_line)
    }

    pub fn error(&self, column: &str, bad: BadCell) -> TextError {
        TextError::Row {
            file: self.file.name().to_owned(),
            line: self.line(bad.row),
            row: None,
            column: Some(format!("{column}{}", bad.path)),
            problem: bad.problem,
        }
    }
}
