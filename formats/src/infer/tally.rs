//! Sorts a column's values into kinds, and counts them.

use chrono::{NaiveTime, Timelike};

use crate::error::TextError;
use crate::values::{DateFault, Dress, Numeral, Spelling, float, is_missing_marker};

/// After this many words and nothing else, the rest of a chunk is taken for words unread.
/// Text holds any value, so that loses nothing.
const WORDS_TO_SETTLE: u64 = 200;
/// More different words than this are not just a few ways to say "unknown".
pub(super) const STRAY_WORDS_MAX: usize = 3;
/// Every whole number up to here is exact in a double.
const DOUBLE_EXACT_MAX: u64 = 1 << 53;
/// A double prints as at most this many significant digits.
const DOUBLE_DIGITS: usize = 17;
pub(super) const DECIMAL_DIGITS: usize = 38;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Boolean,
    Integer,
    /// Fits 64 bits, but not a double.
    BigInteger,
    /// Needs a decimal.
    HugeInteger,
    /// Digits that no number type gives back as written: `007`, `+4722334455`.
    Code,
    Fraction,
    /// More digits than a double keeps.
    LongFraction,
    /// `1.234`, in a file where that may be a thousand and more.
    FractionOrGroup,
    /// With an exponent, or NaN or infinity.
    Scientific,
    /// See [`Dress`].
    Dressed,
    Date,
    Timestamp,
    Zoned,
    /// Written like a date, but not readable as one.
    FaultyDate,
    Time,
    /// `n/a` and its like.
    Marker,
    Word,
}

/// A value, and where it is.
pub(super) struct Example {
    pub file: String,
    pub line: u64,
    pub text: String,
}

impl Example {
    pub fn error(&self, column: &str, problem: String) -> TextError {
        let (file, column) = (self.file.clone(), Some(column.to_owned()));
        TextError::Row { file, line: self.line, row: None, column, problem }
    }
}

#[derive(Default)]
pub(super) struct Tally {
    counts: [u64; Kind::Word as usize + 1],
    /// The first value of each kind, in order of appearance.
    pub examples: Vec<(Kind, Example)>,
    /// The first few different words.
    pub words: Vec<String>,
    pub whole_digits_max: usize,
    pub fraction_digits_max: usize,
    pub has_nanoseconds: bool,
}

impl Tally {
    pub fn count(&self, kind: Kind) -> u64 {
        self.counts[kind as usize]
    }

    pub fn example(&self, kind: Kind) -> Option<&Example> {
        self.examples.iter().find(|(seen, _)| *seen == kind).map(|(_, example)| example)
    }

    #[inline]
    pub fn observe(&mut self, example: impl Fn() -> Example, classify: impl Fn(&mut Self) -> Kind) {
        let is_settled = self.count(Kind::Word) >= WORDS_TO_SETTLE && self.examples.len() == 1;
        let kind = if is_settled { Kind::Word } else { classify(self) };
        if self.count(kind) == 0 {
            self.examples.push((kind, example()));
        }
        self.counts[kind as usize] += 1;
    }

    pub fn merge(&mut self, later: Self) {
        let unseen =
            later.examples.into_iter().filter(|(kind, _)| self.counts[*kind as usize] == 0);
        self.examples.extend(unseen);
        self.counts.iter_mut().zip(later.counts).for_each(|(count, more)| *count += more);
        later.words.iter().for_each(|word| self.note_word(word));
        self.whole_digits_max = self.whole_digits_max.max(later.whole_digits_max);
        self.fraction_digits_max = self.fraction_digits_max.max(later.fraction_digits_max);
        self.has_nanoseconds |= later.has_nanoseconds;
    }

    /// The kind of a CSV field or a JSON number.
    #[inline]
    pub fn classify(&mut self, text: &str, spelling: &Spelling) -> Kind {
        if let Some(plain) = spelling.marks.plain(text)
            && let Some(numeral) = Numeral::parse(&plain)
        {
            return self.classify_number(&plain, &numeral, spelling);
        }
        if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") {
            return Kind::Boolean;
        }
        match self.classify_string(text, spelling) {
            // No program writes NaN as `Nan`, which is a name.
            Kind::Word
                if text != "Nan" && float::<f64>(text).is_some_and(|value| !value.is_finite()) =>
            {
                Kind::Scientific
            }
            Kind::Word if Dress::of(text).is_some() => Kind::Dressed,
            kind => kind,
        }
    }

    /// The kind of a JSON string, which is no number whatever it holds.
    pub fn classify_string(&mut self, text: &str, spelling: &Spelling) -> Kind {
        let is_digits = || text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        match spelling.calendar.parse_in_either_order(text) {
            // Compact dates and counts from 1970 look like any other number.
            Ok(_) if is_digits() && Numeral::parse(text).is_some() => {}
            Ok(moment) => {
                self.has_nanoseconds |= moment.at.nanosecond() % 1000 != 0;
                return match (moment.has_time, moment.is_zoned) {
                    (_, true) => Kind::Zoned,
                    (true, false) => Kind::Timestamp,
                    (false, false) => Kind::Date,
                };
            }
            Err(DateFault::NotADate) => {}
            Err(_) => return Kind::FaultyDate,
        }
        if let [_, _, b':', _, _, b':', _, _, ..] = text.as_bytes()
            && NaiveTime::parse_from_str(text, "%H:%M:%S%.f").is_ok()
        {
            return Kind::Time;
        }
        if is_missing_marker(text) {
            return Kind::Marker;
        }
        self.note_word(text);
        Kind::Word
    }

    #[inline]
    fn classify_number(&mut self, text: &str, numeral: &Numeral, spelling: &Spelling) -> Kind {
        let (whole, fraction) = (numeral.whole, numeral.fraction.unwrap_or_default());
        self.whole_digits_max = self.whole_digits_max.max(whole.len());
        self.fraction_digits_max = self.fraction_digits_max.max(fraction.len());
        if numeral.exponent.is_some() {
            return if float::<f64>(text).is_some() { Kind::Scientific } else { Kind::Word };
        }
        if whole.len() > 1 && whole.starts_with('0') {
            return Kind::Code;
        }
        if numeral.fraction.is_some() {
            let significant = || match whole {
                "" | "0" => fraction.trim_matches('0').len(),
                _ => whole.len() + fraction.trim_end_matches('0').len(),
            };
            // Whole numbers that passed through a float column are written like `12.0`.
            let is_inexact = || whole.parse().is_ok_and(|whole: u64| whole > DOUBLE_EXACT_MAX);
            return match whole.len() + fraction.len() {
                16.. if significant() > DOUBLE_DIGITS || is_inexact() => Kind::LongFraction,
                _ if spelling.points_may_group && Dress::is_one_group(text) => {
                    Kind::FractionOrGroup
                }
                _ => Kind::Fraction,
            };
        }
        match whole.len() {
            8.. if text.starts_with('+') => Kind::Code,
            ..=15 => Kind::Integer,
            digits => match text.parse::<i64>() {
                Ok(value) if value.unsigned_abs() <= DOUBLE_EXACT_MAX => Kind::Integer,
                Ok(_) => Kind::BigInteger,
                Err(_) if digits <= DECIMAL_DIGITS => Kind::HugeInteger,
                Err(_) => Kind::Code,
            },
        }
    }

    fn note_word(&mut self, word: &str) {
        let word = &word[..word.floor_char_boundary(64)];
        if self.words.len() <= STRAY_WORDS_MAX && self.words.iter().all(|seen| seen != word) {
            self.words.push(word.to_owned());
        }
    }
}
