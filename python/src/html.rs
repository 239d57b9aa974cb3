//! Tables for a notebook. They take their text's colour from the page, so they suit any theme.

use std::fmt::{self, Write};

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use fulmar::TableInfo;

const COLUMNS_MAX: usize = 50;
const TABLES_MAX: usize = 100;
const CELL_CHARACTERS_MAX: usize = 200;

const CELL: &str = "padding:2px 10px;border-bottom:1px solid #8884;vertical-align:top;\
                    white-space:pre-wrap";
const FAINT: &str = "opacity:0.65;font-weight:normal";

/// The first rows of a result that has `rows` in all.
pub(crate) fn result(
    schema: &Schema,
    shown: &[RecordBatch],
    rows: usize,
) -> fulmar::Result<String> {
    if schema.fields().is_empty() && rows == 0 {
        return Ok(faint("Done"));
    }
    let fields = &schema.fields()[..schema.fields().len().min(COLUMNS_MAX)];
    let head = fields.iter().map(|field| {
        let name = format!("{}<br>{}", text(field.name()), faint(field.data_type()));
        cell("th", field.data_type().is_numeric(), &name)
    });
    let (mut body, options) = (Vec::new(), FormatOptions::new());
    for batch in shown {
        let first = body.len();
        body.resize(first + batch.num_rows(), String::new());
        for column in &batch.columns()[..fields.len()] {
            let (values, nulls) =
                (ArrayFormatter::try_new(column, &options)?, column.logical_nulls());
            for (row, cells) in body[first..].iter_mut().enumerate() {
                let is_null = nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
                let value = if is_null { faint("NULL") } else { text(values.value(row)) };
                *cells += &cell("td", column.data_type().is_numeric(), &value);
            }
        }
    }
    let rows = so_many(body.len(), rows, "row");
    let columns = so_many(fields.len(), schema.fields().len(), "column");
    Ok(table(&head.collect::<String>(), &body, &format!("{rows}, {columns}")))
}

/// A database's tables and views.
pub(crate) fn tables(location: &str, tables: &[TableInfo]) -> String {
    let head = ["name", "kind", "rows", "columns"].map(|name| cell("th", name == "rows", name));
    let row = |table: &TableInfo| {
        let (kind, rows) = match table.view {
            None => ("table", table.rows.to_string()),
            Some(_) if table.is_materialized => ("materialized view", String::new()),
            Some(_) => ("view", String::new()),
        };
        let columns = text(crate::result::column_names(&table.schema).join(", "));
        let name = cell("td", false, &text(&table.name));
        [name, cell("td", false, kind), cell("td", true, &rows), cell("td", false, &columns)]
            .concat()
    };
    let body: Vec<_> = tables.iter().take(TABLES_MAX).map(row).collect();
    let note = format!("{} in {location}", so_many(body.len(), tables.len(), "table"));
    table(&head.concat(), &body, &note)
}

fn table(head: &str, body: &[String], note: &str) -> String {
    let body: String = body.iter().map(|cells| format!("<tr>{cells}</tr>")).collect();
    // Those classes keep a notebook from reading what lies between two `$` as a formula.
    format!(
        "<div class=\"tex2jax_ignore mathjax_ignore\" style=\"overflow-x:auto\">\
         <table style=\"border-collapse:collapse;color:inherit\"><thead><tr>{head}</tr></thead>\
         <tbody>{body}</tbody></table>{}</div>",
        faint(note)
    )
}

fn cell(tag: &str, is_number: bool, html: &str) -> String {
    let side = if is_number { "right" } else { "left" };
    format!("<{tag} style=\"{CELL};text-align:{side}\">{html}</{tag}>")
}

pub(crate) fn faint(value: impl fmt::Display) -> String {
    format!("<span style=\"{FAINT}\">{}</span>", text(value))
}

fn so_many(shown: usize, all: usize, thing: &str) -> String {
    let part = if shown < all { format!("{shown} of ") } else { String::new() };
    format!("{part}{all} {thing}{}", if all == 1 { "" } else { "s" })
}

/// The start of a value, escaped. The rest is never formatted.
fn text(value: impl fmt::Display) -> String {
    let mut escaped = Escaped { html: String::new(), room: CELL_CHARACTERS_MAX };
    if write!(escaped, "{value}").is_err() {
        escaped.html.push('…');
    }
    escaped.html
}

struct Escaped {
    html: String,
    room: usize,
}

impl Write for Escaped {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for character in text.chars() {
            self.room = self.room.checked_sub(1).ok_or(fmt::Error)?;
            match character {
                '&' => self.html += "&amp;",
                '<' => self.html += "&lt;",
                '>' => self.html += "&gt;",
                '\n' | '\t' => self.html.push(character),
                _ if character.is_control() => self.html.push('\u{fffd}'),
                _ => self.html.push(character),
            }
        }
        Ok(())
    }
}
