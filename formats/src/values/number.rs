//! Numbers, read exactly.

use std::borrow::Cow;
use std::net::Ipv4Addr;
use std::str::FromStr;

use arrow::datatypes::i256;

use crate::error::option;

/// A number in plain or scientific notation, such as `-12.50e3`.
pub(crate) struct Numeral<'a> {
    is_negative: bool,
    pub whole: &'a str,
    /// The digits after the point, if there is a point.
    pub fraction: Option<&'a str>,
    pub exponent: Option<i16>,
}

impl<'a> Numeral<'a> {
    #[inline]
    pub fn parse(text: &'a str) -> Option<Self> {
        let digits = |text: &'a str| {
            text.split_at(
                text.bytes().position(|byte| !byte.is_ascii_digit()).unwrap_or(text.len()),
            )
        };
        let (whole, mut rest) = digits(text.strip_prefix(['-', '+']).unwrap_or(text));
        let mut fraction = None;
        if let Some(after_point) = rest.strip_prefix('.') {
            let (found, after) = digits(after_point);
            (fraction, rest) = (Some(found), after);
        }
        let exponent = match rest {
            "" => None,
            _ => Some(rest.strip_prefix(['e', 'E'])?.parse().ok()?),
        };
        let has_digits = !whole.is_empty() || fraction.is_some_and(|digits| !digits.is_empty());
        has_digits.then_some(Self { is_negative: text.starts_with('-'), whole, fraction, exponent })
    }

    /// The number times `10^scale`, if that is a whole number of at most 76 digits.
    pub fn scaled(&self, scale: i8) -> Option<i256> {
        let fraction = self.fraction.unwrap_or_default();
        let shift = isize::from(scale) + isize::from(self.exponent.unwrap_or(0));
        let kept = self.whole.len().saturating_add_signed(shift);
        let mut digits = self.whole.bytes().chain(fraction.bytes()).map(|digit| digit - b'0');
        let (ten, mut value) = (i256::from(10), i256::ZERO);
        for _ in 0..kept {
            let digit = match digits.next() {
                None if value == i256::ZERO => break,
                digit => i256::from(i32::from(digit.unwrap_or(0))),
            };
            value = value.checked_mul(ten)?.checked_add(digit)?;
        }
        digits.all(|digit| digit == 0).then(|| if self.is_negative { -value } else { value })
    }
}

/// A float. Digits that overflow are refused; the words for infinity and NaN are read.
#[inline]
pub(crate) fn float<F: FromStr + Into<f64> + Copy>(text: &str) -> Option<F> {
    let value: F = text.parse().ok()?;
    (!value.into().is_infinite() || !text.bytes().any(|byte| byte.is_ascii_digit()))
        .then_some(value)
}

/// The characters between a number's digits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Marks {
    pub decimal: char,
    pub thousands: Option<char>,
}

impl Marks {
    pub const PLAIN: Self = Self { decimal: '.', thousands: None };

    /// The text as a program would write it: `1.234,5` becomes `1234.5`. `None` if a mark is
    /// out of place.
    #[inline]
    pub fn plain(self, text: &str) -> Option<Cow<'_, str>> {
        if self == Self::PLAIN {
            Some(Cow::Borrowed(text))
        } else {
            self.rewrite(text).map(Cow::Owned)
        }
    }

    fn rewrite(self, text: &str) -> Option<String> {
        let (whole, fraction) = match text.split_once(self.decimal) {
            Some((whole, fraction)) => (whole, Some(fraction)),
            None => (text, None),
        };
        let is_mark = |mark: char| {
            self.thousands
                .is_some_and(|ours| mark == ours || mark.is_whitespace() && ours.is_whitespace())
        };
        let mut groups = whole.split(is_mark);
        let mut plain = groups.next()?.to_owned();
        let leading = plain.trim_start_matches(['-', '+']);
        let may_lead = (1..=3).contains(&leading.len()) && !leading.starts_with('0');
        for group in groups {
            if !may_lead || group.len() != 3 {
                return None;
            }
            plain.push_str(group);
        }
        if plain.contains('.') {
            return None;
        }
        plain.extend(fraction.into_iter().flat_map(|digits| [".", digits]));
        Some(plain)
    }

    fn reads(self, text: &str) -> bool {
        self.plain(text).is_some_and(|plain| Numeral::parse(&plain).is_some())
    }
}

/// Why a text that a person would read as a number is not one as it stands.
#[derive(Clone, Copy)]
pub(crate) enum Dress {
    /// It is a number with other marks.
    Marks(Marks),
    /// `1,234` or `1.234`.
    Ambiguous,
    /// `$12`, `12 kg`, `(12)`, `12-`, or a typographer's minus or digits.
    Decorated,
}

impl Dress {
    pub fn of(text: &str) -> Option<Self> {
        if text.len() > 48
            || !text.chars().any(char::is_numeric)
            || text.parse::<Ipv4Addr>().is_ok()
        {
            return None;
        }
        let mut marks = Self::marks_that_read(text);
        match (marks.next(), marks.find(|other| other.thousands.is_some())) {
            (Some(first), Some(_)) if first.thousands.is_none() && Self::is_one_group(text) => {
                Some(Self::Ambiguous)
            }
            (Some(first), _) => Some(Self::Marks(first)),
            (None, _) => Self::marks_that_read(&undecorated(text)).next().map(|_| Self::Decorated),
        }
    }

    /// Whether the text ends in one mark and three digits, after at most three.
    pub fn is_one_group(text: &str) -> bool {
        text.trim_start_matches('-').split_once(['.', ',']).is_some_and(|(whole, rest)| {
            (1..=3).contains(&whole.len()) && !whole.starts_with('0') && rest.len() == 3
        })
    }

    fn marks_that_read(text: &str) -> impl Iterator<Item = Marks> {
        [None, Some(','), Some('.'), Some(' '), Some('\'')]
            .into_iter()
            .flat_map(|thousands| ['.', ','].map(|decimal| Marks { decimal, thousands }))
            .filter(|marks| marks.thousands != Some(marks.decimal) && marks.reads(text))
    }

    pub fn remedy(self) -> String {
        let comma = |is_on| option("decimal_comma", is_on);
        match self {
            Self::Marks(Marks { decimal, thousands: None }) => {
                format!("Read it with {}", comma(decimal == ','))
            }
            Self::Marks(Marks { decimal: ',', thousands: Some(mark) }) => {
                format!("Read it with {} and {}", comma(true), option("thousands", mark))
            }
            Self::Marks(Marks { thousands: Some(mark), .. }) => {
                format!("Read it with {}", option("thousands", mark))
            }
            Self::Ambiguous => format!(
                "Its mark could part thousands or decimals: say which with {} or `false`, and {}",
                comma(true),
                option("thousands", "MARK")
            ),
            Self::Decorated => {
                "Write it with ASCII digits and a leading minus, and without unit or brackets"
                    .into()
            }
        }
    }
}

fn undecorated(text: &str) -> String {
    let text = match text.rsplit_once(char::is_whitespace) {
        Some((number, unit)) if unit.len() <= 3 && unit.chars().all(char::is_alphabetic) => number,
        _ => text,
    };
    let is_decoration = |mark: char| "$€£¥₹%()-−".contains(mark) || mark.is_whitespace();
    let ascii = |character| match character {
        '０'..='９' => '1',
        '．' => '.',
        _ => character,
    };
    text.trim_matches(is_decoration).chars().map(ascii).collect()
}
