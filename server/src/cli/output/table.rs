//! Rows in a grid, for people.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use unicode_width::UnicodeWidthStr;

use super::{Printer, Style};
use crate::cli::Result;
use crate::cli::terminal::harmless;

/// Columns are sized to the first rows, so that the rest can stream.
const SIZING_ROWS: usize = 1000;
/// One long value must not pad every other row to its length; it sticks out instead.
const PADDED_WIDTH_MAX: usize = 200;

pub(super) struct Table {
    names: Vec<String>,
    is_numeric: Vec<bool>,
    null: String,
    /// How many more rows may be shown.
    room: u64,
    waiting: Vec<Vec<String>>,
    /// Set once the heading is printed.
    widths: Option<Vec<usize>>,
}

impl Table {
    pub fn new(schema: &SchemaRef, style: &Style) -> Self {
        let fields = schema.fields();
        Self {
            names: fields.iter().map(|field| printable(field.name())).collect(),
            is_numeric: fields.iter().map(|field| field.data_type().is_numeric()).collect(),
            null: style.null.clone().unwrap_or_else(|| "NULL".to_owned()),
            room: if style.rows_max == 0 { u64::MAX } else { style.rows_max },
            waiting: Vec::new(),
            widths: None,
        }
    }

    fn print_waiting(&mut self, text: &mut String) -> &[usize] {
        let widths = self.widths.take().unwrap_or_else(|| {
            let width = |column: usize| {
                let rows = self.waiting.iter().chain([&self.names]);
                let widest = rows.flat_map(|row| row[column].lines()).map(str::width).max();
                widest.unwrap_or(0).min(PADDED_WIDTH_MAX)
            };
            let widths: Vec<_> = (0..self.names.len()).map(width).collect();
            print_rule(["┌", "┬", "┐"], &widths, text);
            self.print_row(&self.names, &widths, text);
            print_rule(["├", "┼", "┤"], &widths, text);
            widths
        });
        for row in std::mem::take(&mut self.waiting) {
            self.print_row(&row, &widths, text);
        }
        self.widths.insert(widths)
    }

    /// A value with line breaks, such as a query plan, takes several lines.
    fn print_row(&self, row: &[String], widths: &[usize], text: &mut String) {
        let height = row.iter().map(|value| value.lines().count()).max().unwrap_or(0).max(1);
        let mut values: Vec<_> = row.iter().map(|value| value.lines()).collect();
        for _ in 0..height {
            for ((lines, width), is_numeric) in values.iter_mut().zip(widths).zip(&self.is_numeric)
            {
                let line = lines.next().unwrap_or_default();
                let padding = " ".repeat(width.saturating_sub(line.width()));
                let [left, right] = if *is_numeric { [&padding, line] } else { [line, &padding] };
                text.extend(["│ ", left, right, " "]);
            }
            text.push_str("│\n");
        }
    }
}

impl Printer for Table {
    fn batch(&mut self, batch: &RecordBatch, text: &mut String) -> Result<()> {
        let rows = self.room.min(batch.num_rows() as u64);
        self.room -= rows;
        let options = FormatOptions::new().with_null(&self.null);
        let columns = batch.columns().iter().map(|array| ArrayFormatter::try_new(array, &options));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        for row in 0..rows as usize {
            let value =
                |column: &ArrayFormatter| Ok(printable(&column.value(row).try_to_string()?));
            self.waiting.push(columns.iter().map(value).collect::<Result<_>>()?);
        }
        drop(columns);
        if self.widths.is_some() || self.waiting.len() >= SIZING_ROWS {
            self.print_waiting(text);
        }
        Ok(())
    }

    fn finish(&mut self, text: &mut String) -> Result<()> {
        let widths = self.print_waiting(text);
        print_rule(["└", "┴", "┘"], widths, text);
        Ok(())
    }
}

fn printable(value: &str) -> String {
    harmless(value).replace('\t', "\\t")
}

fn print_rule([left, middle, right]: [&str; 3], widths: &[usize], text: &mut String) {
    let lines: Vec<_> = widths.iter().map(|width| "─".repeat(width + 2)).collect();
    text.extend([left, &lines.join(middle), right, "\n"]);
}
