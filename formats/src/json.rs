//! JSON: splitting objects into columns of cells, one level at a time.
//!
//! A cell keeps its value's JSON text, so numbers lose no digits before their type is known.

use std::borrow::Cow;
use std::fmt;

use foldhash::HashMap;
use memchr::{memchr2, memrchr2};
use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::COLUMNS_MAX;
use crate::chunks::{Chunk, first_lines, line_ends};
use crate::error::{BadCell, Fault, Result, quoted, too_many_columns};
use crate::source::Cell;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Layout {
    /// An object on each line.
    Lines,
    /// Objects that span lines, as `jq` prints them.
    Spread,
    /// One array of objects.
    Array,
}

impl Layout {
    /// The layout, and the bytes before the first row.
    pub fn find(head: &[u8]) -> (Self, usize) {
        let start = head.len() - head.trim_ascii_start().len();
        if head.get(start) == Some(&b'[') {
            return (Self::Array, start + 1);
        }
        let mut values = serde_json::Deserializer::from_slice(&head[start..]).into_iter();
        let is_spread = match values.next() {
            Some(Ok(IgnoredAny)) => {
                line_ends(&head[start..start + values.byte_offset()]).next().is_some()
            }
            Some(Err(error)) => error.is_eof(),
            None => false,
        };
        (if is_spread { Self::Spread } else { Self::Lines }, 0)
    }

    /// Where some whole rows of `text` end, if any do: at most `rows_max` of them.
    pub fn cut(self, text: &[u8], rows_max: usize) -> Option<usize> {
        if self == Self::Lines {
            return memrchr2(b'\n', b'\r', first_lines(text, rows_max)).map(|at| at + 1);
        }
        // Half a number or half a character would look like a fault.
        let text = &text[..=text.iter().rposition(|byte| b",} \n".contains(byte))?];
        let mut end = 0;
        for _ in 0..rows_max {
            let start = skip_separators(text, end);
            let mut values = serde_json::Deserializer::from_slice(&text[start..]).into_iter();
            match values.next() {
                Some(Ok(IgnoredAny)) => end = start + values.byte_offset(),
                // A fault is handed over too, for `parse` to report.
                Some(Err(error)) if !error.is_eof() && end == 0 => return Some(text.len()),
                None => return Some(text.len()),
                _ => break,
            }
        }
        (end > 0).then_some(end)
    }

    /// Each row's offset, and its members.
    pub fn parse(self, chunk: &Chunk) -> Result<(Vec<usize>, Members<'_>), Fault> {
        let mut text = chunk.text()?;
        let mut is_cut_short = false;
        if self == Self::Array && chunk.is_last {
            let rows = text.trim_end().strip_suffix(']');
            is_cut_short = rows.is_none();
            text = rows.unwrap_or(text);
        }
        let (mut starts, mut members) = (Vec::new(), Members::default());
        let (mut start, mut end) = (skip_separators(text.as_bytes(), 0), 0);
        while start < text.len() {
            if start >= end {
                let line = memchr2(b'\n', b'\r', &text.as_bytes()[start..]);
                end = line.filter(|_| self == Self::Lines).map_or(text.len(), |line| start + line);
            }
            let row = &text[start..end];
            if !row.starts_with('{') {
                return Err(Fault::new(start, not_an_object(row)));
            }
            let mut objects = serde_json::Deserializer::from_str(row).into_iter();
            let object =
                objects.next().transpose().map_err(|error| malformed(text, start, &error))?;
            (members.add(starts.len(), object.unwrap_or_default()))
                .map_err(|bad| Fault::new(start, bad.problem))?;
            starts.push(start);
            start = skip_separators(text.as_bytes(), start + objects.byte_offset());
        }
        if is_cut_short {
            let problem = "the array has no closing bracket, so the file may have been cut short";
            return Err(Fault::new(text.trim_end().len(), problem));
        }
        Ok((starts, members))
    }
}

fn skip_separators(text: &[u8], at: usize) -> usize {
    at + text[at..].iter().take_while(|&&byte| byte == b',' || byte.is_ascii_whitespace()).count()
}

fn not_an_object(row: &str) -> String {
    format!(
        "expected a JSON object, but found {}. Each row must be one, like {{\"id\": 1}}",
        quoted(row.lines().next().unwrap_or(row))
    )
}

/// The fault in the row at `start`. The error's own position counts from there.
fn malformed(text: &str, start: usize, error: &serde_json::Error) -> Fault {
    let lines = text[start..].split_inclusive('\n').take(error.line().saturating_sub(1));
    let at = start + lines.map(str::len).sum::<usize>() + error.column().saturating_sub(1);
    let at = text.floor_char_boundary(at);
    let line_start = text[..at].rfind(['\n', '\r']).map_or(0, |end| end + 1);
    let message = error.to_string();
    let cause = match &text[at..] {
        _ if error.is_eof() => "the object is never closed",
        rest if rest.starts_with("NaN") || rest.starts_with("Infinity") => {
            "JSON has no NaN or Infinity; write null, or put the word in quotes"
        }
        _ => message.split(" at line ").next().unwrap_or_default(),
    };
    let character = text[line_start..at].chars().count() + 1;
    Fault::new(at, format!("malformed JSON at character {character}: {cause}"))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shape {
    Boolean,
    Number,
    String,
    Array,
    Object,
}

impl Shape {
    /// Of a well-formed value other than `null`.
    pub fn of(json: &str) -> Self {
        match json.as_bytes().first() {
            Some(b't' | b'f') => Self::Boolean,
            Some(b'"') => Self::String,
            Some(b'[') => Self::Array,
            Some(b'{') => Self::Object,
            _ => Self::Number,
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Boolean => "a boolean",
            Self::Number => "a number",
            Self::String => "a string",
            Self::Array => "an array",
            Self::Object => "an object",
        })
    }
}

/// A string's contents, or any other value's JSON text.
#[inline]
pub(crate) fn unquote(cell: Cell<'_>) -> Result<Cow<'_, str>, BadCell> {
    match cell.text.strip_prefix('"') {
        None => Ok(Cow::Borrowed(cell.text)),
        Some(rest) if !rest.contains('\\') => Ok(Cow::Borrowed(&rest[..rest.len() - 1])),
        Some(_) => parse(cell, "a string of whole Unicode characters").map(Cow::Owned),
    }
}

fn parse<'a, T: Deserialize<'a>>(cell: Cell<'a>, expected: &str) -> Result<T, BadCell> {
    serde_json::from_str(cell.text)
        .map_err(|_| BadCell::new(cell.row, format!("{} is not {expected}", quoted(cell.text))))
}

/// The elements of arrays, each with its array's row.
pub(crate) fn elements<'a>(arrays: &[Cell<'a>]) -> Result<Vec<Cell<'a>>, BadCell> {
    let mut elements = Vec::new();
    for &array in arrays {
        let values: Vec<&RawValue> = parse(array, "a JSON array")?;
        elements.extend(values.iter().map(|value| Cell::new(array.row, value.get())));
    }
    Ok(elements)
}

/// An object's keys and values, in the order written.
#[derive(Default)]
pub(crate) struct Object<'a>(pub Vec<(Key<'a>, &'a RawValue)>);

#[derive(serde::Deserialize)]
pub(crate) struct Key<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl<'a> Object<'a> {
    pub fn parse(cell: Cell<'a>) -> Result<Self, BadCell> {
        parse(cell, "a JSON object")
    }
}

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Object(Vec::with_capacity(16)))
    }
}

impl<'de> Visitor<'de> for Object<'de> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

/// The values of some objects, by key.
#[derive(Default)]
pub(crate) struct Members<'a> {
    pub names: Vec<String>,
    pub columns: Vec<Vec<Cell<'a>>>,
    index: HashMap<String, usize>,
    /// The last object that had each key, counted from 1.
    last_seen: Vec<usize>,
    objects: usize,
}

impl<'a> Members<'a> {
    pub fn of(objects: &[Cell<'a>]) -> Result<Self, BadCell> {
        let mut members = Self::default();
        for &object in objects {
            members.add(object.row, Object::parse(object)?)?;
        }
        Ok(members)
    }

    fn add(&mut self, row: usize, object: Object<'a>) -> Result<(), BadCell> {
        self.objects += 1;
        let mut expected = 0;
        for (Key(key), value) in object.0 {
            // Keys mostly come in the same order in every row, which spares the hash.
            let column = match self.names.get(expected) {
                Some(name) if *name == key => expected,
                _ => self.column(&key).ok_or_else(|| BadCell::new(row, too_many_columns()))?,
            };
            if std::mem::replace(&mut self.last_seen[column], self.objects) == self.objects {
                return Err(BadCell::new(row, repeated_key(&key)));
            }
            self.columns[column].push(Cell::new(row, value.get()));
            expected = column + 1;
        }
        Ok(())
    }

    fn column(&mut self, key: &str) -> Option<usize> {
        if !self.index.contains_key(key) && self.names.len() < COLUMNS_MAX {
            self.index.insert(key.to_owned(), self.names.len());
            self.names.push(key.to_owned());
            self.columns.push(Vec::new());
            self.last_seen.push(0);
        }
        self.index.get(key).copied()
    }
}

pub(crate) fn repeated_key(key: &str) -> String {
    format!("the key {} comes twice in one object; remove one", quoted(key))
}
