//! A column as small integers that sort like its values. A null is the code zero.
//!
//! Since codes keep the order, a condition on values becomes one on codes, once for the whole
//! column. Zone maps, seeks, filters, grouping and extremes then never see a value.

use arrow::array::ArrayRef;
use itertools::Either;

use crate::codes::{Codes, lay_out};
use crate::cracking::Cracks;
use crate::encodings::dictionary::Dictionary;
use crate::encodings::frame::Frame;
use crate::kernels::filter;
use crate::lanes::{Lanes, with_lanes};
use crate::selection::WORD_ROWS;
use crate::skipping::{BLOCK_ROWS, Landmarks};
use crate::{CodeSet, Encoding, Selection, Value, ValueSet, Verdict};

/// What codes stand for.
#[derive(Debug)]
pub(crate) enum Meaning {
    Frame(Frame),
    Dictionary(Dictionary),
}

impl Meaning {
    pub(crate) fn has_nulls(&self) -> bool {
        match self {
            Self::Frame(frame) => frame.has_nulls,
            Self::Dictionary(dictionary) => dictionary.has_nulls(),
        }
    }

    /// Every code is below this.
    pub(crate) fn code_count(&self) -> u64 {
        match self {
            Self::Frame(frame) => frame.code_count,
            Self::Dictionary(dictionary) => dictionary.entries.len() as u64,
        }
    }

    pub(crate) fn values(&self, codes: &Lanes) -> ArrayRef {
        match self {
            Self::Frame(frame) => frame.values(codes),
            Self::Dictionary(dictionary) => dictionary.values(codes),
        }
    }
}

#[derive(Debug)]
pub struct Coded {
    pub(crate) rows: usize,
    pub(crate) codes: Box<dyn Codes>,
    pub(crate) meaning: Meaning,
    /// Every code is below this.
    pub(crate) code_count: u64,
    pub(crate) landmarks: Landmarks,
    pub(crate) cracks: Cracks,
}

impl Coded {
    pub(crate) fn new(meaning: Meaning, codes: &[u64], encoding: Encoding) -> Self {
        let code_count = meaning.code_count();
        Self {
            rows: codes.len(),
            codes: lay_out(codes, code_count, encoding),
            landmarks: Landmarks::new(codes, meaning.has_nulls()),
            meaning,
            code_count,
            cracks: Cracks::default(),
        }
    }

    pub fn has_nulls(&self) -> bool {
        self.meaning.has_nulls()
    }

    /// Every code is below this.
    pub fn code_count(&self) -> u64 {
        self.code_count
    }

    /// About how many bytes a filter reads for each row.
    pub fn bytes_per_row(&self) -> f32 {
        self.codes.filtered_bytes() as f32 / self.rows as f32
    }

    /// Whether the sum of the codes gives the exact sum of the values.
    pub fn sums_on_codes(&self) -> bool {
        self.summable_frame().is_some()
    }

    pub(crate) fn summable_frame(&self) -> Option<&Frame> {
        // Leaves room in 128 bits for 2^32 rows.
        const ORIGIN_MAX: u128 = 1 << 90;
        let Meaning::Frame(frame) = &self.meaning else { return None };
        (!frame.data_type.is_floating() && frame.origin.unsigned_abs() < ORIGIN_MAX)
            .then_some(frame)
    }

    /// The codes of the values in the set.
    pub fn codes_of(&self, set: &ValueSet) -> CodeSet {
        let first = u64::from(self.has_nulls());
        let null = 0..if set.holds_null() { first } else { 0 };
        let bounds = match &self.meaning {
            Meaning::Frame(frame) => {
                let [min, max] =
                    [first, self.code_count - 1].map(|code| Value::Ordinal(frame.ordinal(code)));
                Either::Left(set.values.bounds_near(&min, &max))
            }
            Meaning::Dictionary(_) => Either::Right(set.values.bounds()),
        };
        let ranges = bounds.map(|(start, end)| {
            start.map_or(first, |value| self.first_at_least(value))
                ..end.map_or(self.code_count, |value| self.first_at_least(value))
        });
        CodeSet::new(std::iter::once(null).chain(ranges), self.code_count)
    }

    /// Whether none, some or all of the column's codes are in the set.
    pub fn judge(&self, set: &CodeSet) -> Verdict {
        set.codes.judge(Some(&0), Some(&(self.code_count - 1)))
    }

    /// The same for one block, as far as its zone map tells.
    pub fn judge_block(&self, block: usize, set: &CodeSet) -> Verdict {
        self.landmarks.judge_block(block, set)
    }

    /// Drops the selected rows whose codes are not in the set. With `zone_maps`, blocks that match
    /// wholly or not at all are not read.
    pub fn keep(&self, set: &CodeSet, selection: &mut Selection, zone_maps: bool) {
        if let Some(rows) = &selection.list {
            let lanes = self.codes.read(rows);
            return with_lanes!(&lanes, codes => filter::keep(codes, set, &mut selection.words));
        }
        let (mut row, mut rest) = (selection.start, &mut selection.words[..]);
        while !rest.is_empty() {
            let in_block = (BLOCK_ROWS - row % BLOCK_ROWS) / WORD_ROWS;
            let (words, later) = rest.split_at_mut(in_block.min(rest.len()));
            match zone_maps.then(|| self.landmarks.judge_block(row / BLOCK_ROWS, set)) {
                Some(Verdict::All) => {}
                Some(Verdict::None) => words.fill(0),
                _ if words.iter().all(|&word| word == 0) => {}
                _ => self.codes.keep(set, row, words),
            }
            (row, rest) = (row + words.len() * WORD_ROWS, later);
        }
    }

    pub(crate) fn values(&self, codes: &Lanes) -> ArrayRef {
        self.meaning.values(codes)
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        let entries = match &self.meaning {
            Meaning::Frame(_) => 0,
            Meaning::Dictionary(dictionary) => dictionary.entries.get_array_memory_size(),
        };
        let aids = self.landmarks.memory_bytes() + self.cracks.memory_bytes();
        size_of::<Self>() + entries + self.codes.memory_bytes() + aids
    }

    pub(crate) fn describe(&self) -> String {
        let meaning = match self.meaning {
            Meaning::Frame(_) => "frame of reference",
            Meaning::Dictionary(_) => "dictionary",
        };
        format!("{meaning}, {}", self.codes.name())
    }

    pub(crate) fn first_at_least(&self, value: &Value) -> u64 {
        match (&self.meaning, value) {
            (Meaning::Dictionary(dictionary), _) => dictionary.first_at_least(value),
            (Meaning::Frame(frame), Value::Ordinal(ordinal)) => frame.first_at_least(*ordinal),
            (Meaning::Frame(_), Value::Bytes(_)) => self.code_count,
        }
    }
}
