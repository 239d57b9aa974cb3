//! Results as text, which tests compare.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};

pub type TextRows = Vec<Vec<String>>;

/// A null is `NULL`, and an empty string `(empty)`.
pub fn rows_as_text(batches: &[RecordBatch]) -> TextRows {
    let options = FormatOptions::new().with_null("NULL");
    let mut rows = Vec::new();
    for batch in batches {
        let columns = batch.columns().iter().map(|array| ArrayFormatter::try_new(array, &options));
        let columns: Vec<_> = columns.map(Result::unwrap).collect();
        for row in 0..batch.num_rows() {
            let cells = columns.iter().map(|column| column.value(row).to_string());
            rows.push(
                cells.map(|cell| if cell.is_empty() { "(empty)".into() } else { cell }).collect(),
            );
        }
    }
    rows
}

pub fn sorted(mut rows: TextRows) -> TextRows {
    rows.sort();
    rows
}
