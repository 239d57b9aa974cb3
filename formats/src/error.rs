use std::fmt::Display;

use crate::COLUMNS_MAX;

pub(crate) type Result<T, E = TextError> = std::result::Result<T, E>;

/// Why text could not be read. Each message gives the cause and, where there is one, the remedy.
#[derive(Debug, thiserror::Error)]
pub enum TextError {
    /// Correct the option.
    #[error("{0}")]
    Option(String),
    /// The bytes could not be fetched or decompressed.
    #[error("cannot read {file}: {cause}")]
    Io { file: String, cause: std::io::Error },
    /// The file as a whole is not what it should be.
    #[error("{file}: {problem}")]
    File { file: String, problem: String },
    /// Correct the row, or say how to read it.
    #[error("{file}, line {line}{}{}: {problem}", row_clause(row), column_clause(column))]
    Row {
        file: String,
        line: u64,
        /// Counted from 1, where a line does not tell the row.
        row: Option<u64>,
        column: Option<String>,
        problem: String,
    },
}

fn row_clause(row: &Option<u64>) -> String {
    row.map(|row| format!(", row {row}")).unwrap_or_default()
}

fn column_clause(column: &Option<String>) -> String {
    column.as_deref().map(|name| format!(", column {}", quoted(name))).unwrap_or_default()
}

/// A file's text as a message shows it: in quotes, escaped, and cut short.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// An option as it is typed on the command line and in SQL.
pub(crate) fn option(name: &str, value: impl Display) -> String {
    let value = value.to_string().replace(char::is_control, " ");
    let (in_shell, in_sql) = (value.replace('\'', r"'\''"), value.replace('\'', "''"));
    format!("--{}='{in_shell}' (in SQL: {name} '{in_sql}')", name.replace('_', "-"))
}

pub(crate) fn too_many_columns() -> String {
    format!(
        "there are more than {COLUMNS_MAX} columns, counting the keys of nested objects. If the \
         keys are data, keep their object as JSON text with {}",
        option("types", "COLUMN=text")
    )
}

/// A value that cannot be read, before its file and line are known.
#[derive(Debug)]
pub(crate) struct BadCell {
    /// The position among the cells that were being read.
    pub row: usize,
    /// The way from the column down to a nested value, such as `.tags[]`.
    pub path: String,
    pub problem: String,
}

impl BadCell {
    pub fn new(row: usize, problem: impl Into<String>) -> Self {
        Self { row, path: String::new(), problem: problem.into() }
    }

    /// The same fault, seen from the value in `row` that encloses it.
    pub fn within(self, row: usize, step: &str) -> Self {
        Self { row, path: format!("{step}{}", self.path), problem: self.problem }
    }
}

/// Text that cannot be split into rows and cells, before its file and line are known.
#[derive(Debug)]
pub(crate) struct Fault {
    /// The position in the chunk, in bytes.
    pub offset: usize,
    pub column: Option<String>,
    pub problem: String,
}

impl Fault {
    pub fn new(offset: usize, problem: impl Into<String>) -> Self {
        Self { offset, column: None, problem: problem.into() }
    }

    pub fn in_column(self, name: Option<&String>) -> Self {
        Self { column: name.cloned(), ..self }
    }
}
