//! One column of a segment, in whichever encoding suits it.

use std::str::FromStr;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::Int32Type;

use crate::coded::Meaning;
use crate::encodings::dictionary::{Dictionary, take};
use crate::encodings::frame::Frame;
use crate::encodings::fsst::Fsst;
use crate::encodings::list::List;
use crate::lanes::{Lanes, bits_for};
use crate::{Coded, Rows, Zone};

/// A way to hold a column in memory. One that cannot hold the values gives way to one that can.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// Whichever suits the values best.
    Adaptive,
    /// The Arrow array as it came.
    Plain,
    Dictionary,
    FrameOfReference,
    Runs,
    BitPacked,
    Fsst,
}

impl Encoding {
    pub const NAMED: [(&str, Self); 7] = [
        ("adaptive", Self::Adaptive),
        ("plain", Self::Plain),
        ("dictionary", Self::Dictionary),
        ("frame_of_reference", Self::FrameOfReference),
        ("runs", Self::Runs),
        ("bit_packed", Self::BitPacked),
        ("fsst", Self::Fsst),
    ];
}

impl FromStr for Encoding {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::NAMED.iter().find(|(known, _)| *known == name);
        found.map(|&(_, encoding)| encoding).ok_or_else(|| {
            let names = Self::NAMED.map(|(name, _)| name).join(", ");
            format!("there is no encoding `{name}`; choose one of {names}")
        })
    }
}

/// One column of a segment.
#[derive(Debug)]
pub enum Column {
    Plain(ArrayRef),
    Coded(Arc<Coded>),
    Fsst(Box<Fsst>),
    List(Box<List>),
}

impl Column {
    /// An Arrow dictionary with `Int32` keys gives a column of the type of its values.
    pub fn encode(array: &ArrayRef, encoding: Encoding) -> Self {
        if let Some(keyed) = array.as_dictionary_opt::<Int32Type>() {
            let usable = encoding == Encoding::Adaptive && !array.is_empty();
            return match usable.then(|| Dictionary::adopt(keyed)).flatten() {
                Some((dictionary, codes)) => Self::Coded(Arc::new(Coded::new(
                    Meaning::Dictionary(dictionary),
                    &codes,
                    encoding,
                ))),
                None => Self::encode(
                    &arrow::compute::take(keyed.values(), keyed.keys(), None)
                        .expect("the keys are valid"),
                    encoding,
                ),
            };
        }
        if encoding == Encoding::Plain || array.is_empty() {
            return Self::Plain(array.clone());
        }
        if let Some(lists) = array.as_list_opt::<i32>() {
            return Self::List(Box::new(List::encode(lists, encoding)));
        }
        let coded = || {
            let (meaning, codes) = choose_codes(array, encoding)?;
            Some(Self::Coded(Arc::new(Coded::new(meaning, &codes, encoding))))
        };
        let compressed = || Fsst::compress(array).map(|fsst| Self::Fsst(Box::new(fsst)));
        let smaller = |column: &Self| column.memory_bytes() < array.get_array_memory_size();
        let encoded = match encoding {
            Encoding::Fsst => compressed().or_else(coded),
            _ => coded().or_else(|| compressed().filter(smaller)),
        };
        encoded.unwrap_or_else(|| Self::Plain(array.clone()))
    }

    pub fn rows(&self) -> usize {
        match self {
            Self::Plain(array) => array.len(),
            Self::Coded(coded) => coded.rows,
            Self::Fsst(fsst) => fsst.rows(),
            Self::List(list) => list.rows(),
        }
    }

    pub fn memory_bytes(&self) -> usize {
        match self {
            Self::Plain(array) => array.get_array_memory_size(),
            Self::Coded(coded) => coded.memory_bytes(),
            Self::Fsst(fsst) => fsst.memory_bytes(),
            Self::List(list) => list.memory_bytes(),
        }
    }

    /// Names the encoding that was chosen.
    pub fn describe(&self) -> String {
        match self {
            Self::Plain(_) => "plain".into(),
            Self::Coded(coded) => coded.describe(),
            Self::Fsst(_) => "fsst".into(),
            Self::List(_) => "list".into(),
        }
    }

    pub fn coded(&self) -> Option<&Arc<Coded>> {
        if let Self::Coded(coded) = self { Some(coded) } else { None }
    }

    /// What it may hold, as far as that can be told without decoding it.
    pub fn zone(&self) -> Zone {
        match self {
            Self::Plain(array) => Zone::of(array),
            Self::Coded(coded) => {
                // The lowest value comes after the null, if there is one.
                let last = coded.code_count - 1;
                Zone::of(&coded.values(&Lanes::U64(vec![0, last.min(1), last].into())))
            }
            Self::Fsst(_) | Self::List(_) => Zone::UNKNOWN,
        }
    }

    /// The values of these rows.
    pub fn take(&self, rows: &Rows) -> ArrayRef {
        match (self, rows) {
            (Self::Plain(array), Rows::Range(range)) => array.slice(range.start, range.len()),
            (Self::Plain(array), Rows::Listed(rows)) => take(array, rows.clone()),
            (Self::Plain(array), Rows::Marked(selection, _)) if selection.is_nearly_whole() => {
                let rows = selection.span().end - selection.start;
                let mask = selection.clone().into_mask(rows);
                arrow::compute::filter(&array.slice(selection.start, rows), &mask)
                    .expect("the mask is as long as the slice")
            }
            (Self::Plain(_), Rows::Marked(selection, _)) => self.take(&selection.rows()),
            (Self::Coded(coded), _) => coded.values(&coded.codes.read(rows)),
            (Self::Fsst(fsst), _) => fsst.take(rows),
            (Self::List(list), _) => list.take(rows),
        }
    }

    pub fn decode(&self) -> ArrayRef {
        self.take(&Rows::Range(0..self.rows()))
    }
}

/// A frame needs no look-up to decode or add up, so numbers get a dictionary only where a frame
/// would be wide and they are few.
fn choose_codes(array: &dyn Array, encoding: Encoding) -> Option<(Meaning, Vec<u64>)> {
    let frame = Frame::fit(array);
    let entries_max = match (encoding, &frame) {
        (Encoding::Adaptive, Some(frame)) => match bits_for(frame.code_count) {
            ..=32 => 0,
            _ => (array.len() / 8).min(1 << 16),
        },
        (Encoding::Adaptive, None) => (array.len() / 2).max(3),
        (Encoding::Dictionary, _) | (_, None) => usize::MAX,
        (_, Some(_)) => 0,
    };
    if let Some((dictionary, codes)) = Dictionary::build(array, entries_max) {
        return Some((Meaning::Dictionary(dictionary), codes));
    }
    frame.map(|frame| {
        let codes = frame.encode(array);
        (Meaning::Frame(frame), codes)
    })
}
