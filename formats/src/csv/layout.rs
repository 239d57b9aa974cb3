//! Works out a CSV file's separator and header from its first rows.
//!
//! ```text
//! Sales by shop          ← a title: passed over
//!
//! shop;day;amount;       ← the header; its empty last field names no column
//! Oslo;2024-01-31;12;    ← data
//! ```

use std::collections::HashSet;

use arrow::datatypes::Fields;
use csv_nose::Sniffer;

use super::dialect::Dialect;
use super::records::{Record, Records};
use crate::arrays::match_names;
use crate::chunks::{Chunk, count_lines, first_lines, not_utf8, utf8};
use crate::error::{Fault, Result, option, quoted, too_many_columns};
use crate::values::Spelling;
use crate::{COLUMNS_MAX, TextOptions};

const DELIMITERS: [u8; 4] = *b",;\t|";
const SAMPLE_ROWS: usize = 100;

pub(crate) struct Layout {
    pub dialect: Dialect,
    pub names: Vec<String>,
    /// The field that each name stands over, ascending.
    pub(super) positions: Vec<usize>,
    /// The fields in a row, named or not.
    pub(super) width: usize,
    pub(super) trim: bool,
}

impl Layout {
    /// The layout, and the lines before the first row of data. `fields` are the columns that are
    /// expected, if any are. Tidies `head`, which a fault's offset then refers to.
    pub fn find(
        head: &mut Chunk,
        options: &TextOptions,
        spelling: &Spelling,
        fields: Option<&Fields>,
    ) -> Result<(Self, usize), Fault> {
        let declared = take_separator_line(head);
        let quote = options.quote.unwrap_or(Some(b'"'));
        let escape = options.escape.filter(|&escape| Some(escape) != quote);
        let dialect_of = |delimiter| Dialect { delimiter, quote, escape };
        let delimiter = options.delimiter.or(declared);
        let dialect = dialect_of(delimiter.unwrap_or_else(|| find_delimiter(head, dialect_of)));
        let quoting = dialect.tidy_quotes(&mut head.bytes);
        let sample = Sample::new(&head.bytes, &dialect);
        let trim = options.trim.unwrap_or(false);
        let mut layout = Self { dialect, names: vec![], positions: vec![], width: 0, trim };
        let Some(first) = sample.rows.first() else { return Ok((layout, 0)) };

        if options.header == Some(false) {
            layout.names = match fields {
                Some(fields) => fields.iter().map(|field| field.name().clone()).collect(),
                None if first.width > COLUMNS_MAX => {
                    return Err(Fault::new(first.start, too_many_columns()));
                }
                None => (0..first.width).map(made_up_name).collect(),
            };
            layout.width = layout.names.len();
            layout.positions = (0..layout.width).collect();
            return Ok((layout, 0));
        }
        let header = match options.skip {
            None => sample.header_below_title(&head.bytes, spelling).unwrap_or(first),
            Some(_) => first,
        };
        if let Err(fault) = quoting
            && fault.offset < header.end
        {
            return Err(fault);
        }
        layout.read_header(head, header, options, spelling, fields)?;
        Ok((layout, count_lines(&head.bytes[..header.end - 1]) as usize + 1))
    }

    fn read_header(
        &mut self,
        head: &Chunk,
        header: &Record,
        options: &TextOptions,
        spelling: &Spelling,
        fields: Option<&Fields>,
    ) -> Result<(), Fault> {
        let fault = |problem| Fault::new(header.start, problem);
        if header.width > COLUMNS_MAX {
            return Err(fault(too_many_columns()));
        }
        if header.end == head.bytes.len() && !head.is_last {
            return Err(fault("the header is longer than the limit of 1 MiB".to_owned()));
        }
        let text = utf8(&head.bytes[header.start..header.end]).ok();
        // UTF-16 without a byte-order mark is valid UTF-8, with a NUL beside each letter.
        let text = text.filter(|text| !text.contains('\0')).ok_or_else(|| fault(not_utf8()))?;
        let records = Records::split(text.as_bytes(), &self.dialect, 1);
        let cells: Vec<_> = records.rows.iter().flat_map(|row| records.fields(row)).collect();
        let is_padded = cells.len() > 1 && cells[1..].iter().all(|name| name.starts_with(' '));
        self.trim = options.trim.unwrap_or(is_padded);
        self.width = cells.len();
        let mut taken = HashSet::new();
        for (position, name) in cells.iter().map(|name| name.trim()).enumerate() {
            let name = match name {
                // pandas and R write row labels under an empty first name.
                "" if position == 0 => made_up_name(position),
                "" => continue,
                _ => name.to_owned(),
            };
            if !taken.insert(name.clone()) {
                return Err(fault(repeated_name(&name)));
            }
            self.names.push(name);
            self.positions.push(position);
        }
        let doubt = match fields {
            Some(fields) if match_names(&self.names, fields).iter().all(Option::is_none) => {
                Some("none of its fields names a column of the table".to_owned())
            }
            None if options.header.is_none() => (self.names.iter())
                .find(|name| spelling.is_figure(name))
                .map(|name| format!("{} looks like data", quoted(name))),
            _ => None,
        };
        doubt.map_or(Ok(()), |doubt| Err(fault(doubtful_header(&doubt))))
    }
}

/// The first rows that are not blank.
struct Sample {
    records: Records,
    rows: Vec<Record>,
}

impl Sample {
    fn new(text: &[u8], dialect: &Dialect) -> Self {
        let records = Records::split(text, dialect, usize::MAX);
        let rows = records.rows.iter().filter(|row| !records.is_blank(row));
        Self { rows: rows.take(SAMPLE_ROWS).copied().collect(), records }
    }

    /// How many rows have the commonest width, and that width. The wider wins a tie.
    fn usual_width(&self) -> (usize, usize) {
        let count = |width| self.rows.iter().filter(|row| row.width == width).count();
        self.rows.iter().map(|row| (count(row.width), row.width)).max().unwrap_or_default()
    }

    /// The header, if what is above it is clearly not part of the table.
    fn header_below_title(&self, text: &[u8], spelling: &Spelling) -> Option<&Record> {
        let (_, width) = self.usual_width();
        let filled = |row| self.records.values(row).count();
        let has_figures = |row| self.records.values(row).any(|text| spelling.is_figure(text));
        let is_comment = |row: &Record| text[row.start] == b'#' && row.width != width;
        let index = self.rows.iter().position(|row| {
            let is_row_labels = width == 2 && self.records.field(row, 0).is_empty();
            row.width >= width && (filled(row) * 2 > width || is_row_labels) && !is_comment(row)
        })?;
        let (above, header) = (&self.rows[..index], &self.rows[index]);
        let is_set_apart = count_lines(&text[above.last()?.end - 1..header.start]) > 1;
        let is_title = above.iter().all(|row| filled(row) == 1);
        // A spreadsheet pads a title with separators. Without them, it may be the header of one
        // column whose values hold the separator, as in `Smith, John`.
        let is_padded = above.iter().all(|row| row.width >= width);
        let is_prose = self.records.fields(header).skip(1).any(|text| text.starts_with(' '));
        let heads_figures = || self.heads_figures(index, spelling);
        let is_clear = above.iter().all(is_comment)
            || match (is_title, is_set_apart) {
                (true, _) if is_prose && !is_padded => false,
                (true, true) => true,
                (true, false) => (is_padded || width > 2) && heads_figures(),
                (false, _) => is_set_apart && heads_figures(),
            };
        let is_fullest = above.iter().all(|row| is_comment(row) || filled(row) < filled(header));
        (is_clear && is_fullest && !has_figures(header)).then_some(header)
    }

    /// Whether some column beneath a row is mostly numbers or dates.
    fn heads_figures(&self, row: usize, spelling: &Spelling) -> bool {
        (0..self.rows[row].width).any(|position| {
            let beneath = self.rows[row + 1..].iter().filter(|row| position < row.width);
            let texts = beneath.map(|row| self.records.field(row, position).trim());
            let (figures, words): (Vec<_>, Vec<_>) =
                texts.filter(|text| !text.is_empty()).partition(|text| spelling.is_figure(text));
            figures.len() > words.len()
        })
    }
}

/// Blanks out Excel's `sep=;` line, and returns the separator that it names.
fn take_separator_line(head: &mut Chunk) -> Option<u8> {
    let &[b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n'] = head.bytes.get(..6)? else {
        return None;
    };
    head.bytes.drain(..5);
    Some(delimiter)
}

/// The usual separator that splits the most rows alike.
fn find_delimiter(head: &Chunk, dialect_of: impl Fn(u8) -> Dialect) -> u8 {
    let text = first_lines(&head.bytes, SAMPLE_ROWS);
    let fit = |delimiter| {
        let (mut text, dialect) = (text.to_vec(), dialect_of(delimiter));
        // Broken quoting is reported when the rows are read.
        let _ = dialect.tidy_quotes(&mut text);
        let sample = Sample::new(&text, &dialect);
        let splits_first = sample.rows.first().is_some_and(|row| row.width > 1);
        match sample.usual_width() {
            (rows, width) if width > 1 => (rows, splits_first),
            _ => (0, splits_first),
        }
    };
    let fits = DELIMITERS.map(fit);
    let best = fits.into_iter().max().unwrap_or_default();
    let tied: Vec<_> =
        (0..fits.len()).filter(|&i| fits[i] == best).map(|i| DELIMITERS[i]).collect();
    if tied.len() == 1 || best.0 == 0 {
        return tied[0];
    }
    let sniffed = Sniffer::new().sniff_bytes(text).ok().map(|found| found.dialect.delimiter);
    sniffed.filter(|delimiter| tied.contains(delimiter)).unwrap_or(tied[0])
}

fn made_up_name(position: usize) -> String {
    format!("column{}", position + 1)
}

fn repeated_name(name: &str) -> String {
    format!(
        "the header names {} twice. Rename one, or, if this row is not the header, use {} or {}",
        quoted(name),
        option("skip", "LINES"),
        option("header", "false")
    )
}

fn doubtful_header(doubt: &str) -> String {
    format!(
        "this row should be the header, but {doubt}. Say whether the file has a header with {} \
         or `true`, or pass over lines above it with {}",
        option("header", "false"),
        option("skip", "LINES")
    )
}
