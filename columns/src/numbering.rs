//! One numbering of a column's values across many segments, each of which has codes of its own.
//!
//! A segment with `[10, 30]` and one with `[25, 30]` both have the codes `[0, 1]`. Together they
//! have the origin `10` and the step `5`, and so the numbers `[0, 4]` and `[3, 4]`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::concat;

use crate::coded::Meaning;
use crate::encodings::dictionary::Dictionary;
use crate::encodings::frame::Frame;
use crate::lanes::{Lane, Lanes, map, vectorized, with_lanes};
use crate::{Coded, Rows};

/// Merging more entries of dictionaries than this takes as long as hashing the rows would.
const ENTRIES_MAX: u64 = 1 << 20;

/// Numbers sort like their values, and a null is zero.
#[derive(Debug)]
pub struct Numbering {
    meaning: Meaning,
    segments: Vec<(Arc<Coded>, Translation)>,
}

#[derive(Debug)]
enum Translation {
    /// The code `first` has the number `start`, and each later one is `factor` further on.
    Linear {
        first: u64,
        start: u64,
        factor: u64,
    },
    Table(Vec<u64>),
}

impl Numbering {
    /// Whether the columns of this many segments like this one could be numbered.
    pub fn suits(column: &Coded, segments: usize) -> bool {
        entries(column) * segments as u64 <= ENTRIES_MAX
    }

    /// `None` if the dictionaries are too large, or the values too far apart.
    pub fn new(columns: Vec<Arc<Coded>>) -> Option<Self> {
        if columns.iter().map(|column| entries(column)).sum::<u64>() > ENTRIES_MAX {
            return None;
        }
        let samples: Vec<_> = columns.iter().map(|column| sample(column)).collect();
        let all = concat(&samples.iter().map(AsRef::as_ref).collect::<Vec<_>>()).ok()?;
        let (numbers, meaning) = if columns.iter().any(|column| entries(column) == 0) {
            let frame = Frame::fit(&all)?;
            (frame.encode(&all), Meaning::Frame(frame))
        } else {
            let (dictionary, codes) = Dictionary::build(&all, usize::MAX)?;
            (codes, Meaning::Dictionary(dictionary))
        };
        let mut numbers = numbers.into_iter();
        let segments = columns.into_iter().zip(samples).map(|(column, sample)| {
            let own: Vec<_> = numbers.by_ref().take(sample.len()).collect();
            let translation = match column.meaning {
                Meaning::Dictionary(_) => Translation::Table(own),
                Meaning::Frame(_) => Translation::Linear {
                    first: column.has_nulls().into(),
                    start: own[1],
                    factor: own[2] - own[1],
                },
            };
            (column, translation)
        });
        Some(Self { meaning, segments: segments.collect() })
    }

    /// Every number is below this.
    pub fn count(&self) -> u64 {
        self.meaning.code_count()
    }

    pub fn has_nulls(&self) -> bool {
        self.meaning.has_nulls()
    }

    /// The numbers of some rows of one of the segments.
    pub fn numbers(&self, segment: usize, rows: &Rows) -> Vec<u64> {
        let (column, translation) = &self.segments[segment];
        with_lanes!(&column.codes.read(rows), codes => match *translation {
            Translation::Table(ref table) => map(codes, |code| table[code.code() as usize]),
            Translation::Linear { first, start, factor } => vectorized!(map(codes, |code| {
                let number = code.code().wrapping_sub(first).wrapping_mul(factor).wrapping_add(start);
                if code.code() < first { 0 } else { number }
            })),
        })
    }

    pub fn values(&self, numbers: Vec<u64>) -> ArrayRef {
        self.meaning.values(&Lanes::U64(numbers.into()))
    }
}

/// Zero for a frame.
fn entries(column: &Coded) -> u64 {
    if matches!(column.meaning, Meaning::Dictionary(_)) { column.code_count } else { 0 }
}

/// Values that fix all the others: a whole dictionary, or a frame's null, first two and last.
fn sample(column: &Coded) -> ArrayRef {
    let (first, last) = (u64::from(column.has_nulls()), column.code_count - 1);
    match &column.meaning {
        Meaning::Dictionary(dictionary) => dictionary.entries.clone(),
        Meaning::Frame(frame) => {
            frame.values(&Lanes::U64(vec![0, first, last.min(first + 1), last].into()))
        }
    }
}
