use std::fmt::Display;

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
    #[error("{file}, line {line}{}: {problem}", column_clause(column))]
    Row { file: String, line: u64, column: Option<String>, problem: String },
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
    let value = value.to_string();
    let value = value.escape_debug();
    format!("--{}='{value}' (in SQL: {name} '{value}')", name.replace('_', "-"))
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

    /// The same fault, seen from the enclosing value in `row`.
    pub fn within(self, row: usize, step: &str) -> Self {
        Self { row, path: format!("{step}{}", self.path), problem: self.problem }
    }

    /// The same fault, seen from the row that holds it. Each child comes with its row.
    pub fn within_child(self, children: &[(usize, &str)], step: &str) -> Self {
        let row = children.get(self.row).map_or(0, |child| child.0);
        self.within(row, step)
    }
}
