//! What a cell's text means: NULL, a number, a date or a time.

mod moment;
mod number;

use std::borrow::Cow;

use arrow::array::timezone::Tz;

pub(crate) use self::moment::{Calendar, DateFault, DayOrder, Moment};
pub(crate) use self::number::{Dress, Marks, Numeral, float};
use crate::error::{BadCell, Result, TextError};
use crate::source::{Cell, Syntax};
use crate::{TextFormat, TextOptions, json};

/// How one file writes its values.
pub(crate) struct Spelling {
    nulls: Vec<String>,
    pub marks: Marks,
    pub calendar: Calendar,
    pub time_zone: Option<Tz>,
    /// The file comes from where `1.234` is often a thousand and more.
    pub points_may_group: bool,
}

impl Spelling {
    pub fn new(options: &TextOptions, format: TextFormat) -> Result<Self> {
        let decimal = if options.decimal_comma == Some(true) { ',' } else { '.' };
        if options.thousands == Some(decimal) {
            return Err(TextError::Option(format!(
                "{decimal:?} cannot mark both thousands and decimals; check `decimal_comma`"
            )));
        }
        Ok(Self {
            nulls: options.null.clone(),
            marks: match format {
                TextFormat::Csv => Marks { decimal, thousands: options.thousands },
                TextFormat::JsonLines => Marks::PLAIN,
            },
            calendar: Calendar::new(options.date_format.as_deref()),
            time_zone: options.time_zone.or(options.session_zone),
            points_may_group: false,
        })
    }

    /// A cell's text, or `None` for NULL, in a column that is not text: there a blank is NULL.
    #[inline]
    pub fn value<'a>(
        &self,
        cell: Cell<'a>,
        syntax: Syntax,
    ) -> Result<Option<Cow<'a, str>>, BadCell> {
        let value = self.text(cell, syntax)?.map(|text| match text {
            Cow::Borrowed(text) => Cow::Borrowed(trim(text)),
            Cow::Owned(text) => Cow::Owned(text.trim().to_owned()),
        });
        Ok(value.filter(|text| !text.is_empty() && !self.is_null_word(text)))
    }

    /// A cell's text, or `None` for NULL, in a text column.
    #[inline]
    pub fn text<'a>(
        &self,
        cell: Cell<'a>,
        syntax: Syntax,
    ) -> Result<Option<Cow<'a, str>>, BadCell> {
        let text = match syntax {
            Syntax::Plain if cell.is_empty_text => return Ok(Some(Cow::Borrowed(""))),
            Syntax::Plain if cell.text.is_empty() && self.nulls.is_empty() => return Ok(None),
            Syntax::Plain => Cow::Borrowed(cell.text),
            Syntax::Json if cell.text == "null" => return Ok(None),
            Syntax::Json => json::unquote(cell)?,
        };
        Ok((!self.is_null_word(&text)).then_some(text))
    }

    #[inline]
    fn is_null_word(&self, text: &str) -> bool {
        self.nulls.iter().any(|word| word == text)
    }

    /// Whether the text is a number or a date, and so unlikely to be a column's name.
    pub fn is_figure(&self, text: &str) -> bool {
        Numeral::parse(text).is_some()
            || Dress::of(text).is_some()
            || self.calendar.parse_in_either_order(text).is_ok()
    }
}

/// `str::trim`, without decoding characters in the usual case.
#[inline]
fn trim(text: &str) -> &str {
    match text.as_bytes() {
        [b'!'..=b'~', .., b'!'..=b'~'] | [b'!'..=b'~'] => text,
        _ => text.trim(),
    }
}

/// The texts that often stand for a missing value, or for a spreadsheet's error.
pub(crate) fn is_missing_marker(text: &str) -> bool {
    const WORDS: [&str; 12] =
        ["na", "n/a", "n.a.", "null", "none", "nil", "nat", "\\n", "-", "--", "?", "."];
    WORDS.iter().any(|word| text.eq_ignore_ascii_case(word))
        || (text.starts_with('#') && (text.ends_with(['!', '?']) || text == "#N/A"))
}

pub(crate) fn boolean(text: &str) -> Option<bool> {
    let is_among = |words: [&str; 5]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    match is_among(["true", "t", "yes", "y", "1"]) {
        true => Some(true),
        false => is_among(["false", "f", "no", "n", "0"]).then_some(false),
    }
}
