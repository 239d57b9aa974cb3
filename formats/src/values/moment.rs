//! Dates and timestamps, in ISO 8601 or as people write them.

use arrow::array::timezone::Tz;
use arrow::compute::kernels::cast_utils::{string_to_datetime, string_to_time_nanoseconds};
use arrow::datatypes::TimeUnit;
use chrono::format::{Item, Numeric, Parsed, StrftimeItems};
use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, TimeZone, Utc};

use super::Numeral;
use crate::error::{option, quoted};
use crate::options::epoch_unit;

/// `%B` also reads short names.
const NAMED_MONTHS: [&str; 6] =
    ["%d %B %Y", "%d-%B-%Y", "%d/%B/%Y", "%B %d, %Y", "%B %d %Y", "%A, %d %B %Y"];
/// Arrow's parsers drop the digits beyond nanoseconds.
const FRACTION_DIGITS_MAX: usize = 9;

pub(crate) struct Moment {
    /// In UTC if `is_zoned`; otherwise as written.
    pub at: NaiveDateTime,
    pub has_time: bool,
    pub is_zoned: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DayOrder {
    DayFirst,
    MonthFirst,
}

impl DayOrder {
    /// The order of a date that can be read only one way, such as 13/02/2024.
    pub fn shown_by(text: &str) -> Option<Self> {
        match date_numbers(split_time(text.trim()).0)?.map(|(value, _)| value) {
            [13..=31, 1..=12, 1000..=9999] => Some(Self::DayFirst),
            [1..=12, 13..=31, 1000..=9999] => Some(Self::MonthFirst),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DateFault {
    NotADate,
    /// Written like a date, but there is no such day.
    Impossible,
    /// A date, then something like a time that is none.
    BadTime,
    Ambiguous,
    ShortYear,
}

impl DateFault {
    pub fn describe(self, text: &str) -> String {
        let pattern = |pattern| option("date_format", pattern);
        let problem = match self {
            Self::NotADate if Numeral::parse(text).is_some() => format!(
                "is a number, not a date. If it counts from 1970, name its unit with {} or \
                 epoch_ms; if it is a spreadsheet's serial number, save the column as dates",
                pattern("epoch_s")
            ),
            Self::NotADate => format!(
                "is not a date or timestamp. Correct it, or give its pattern, such as {}",
                pattern("%d/%m/%Y %H:%M")
            ),
            Self::Impossible => "is not a day in the calendar, with day and month in the order \
                                 that the column uses. Correct it"
                .to_owned(),
            Self::BadTime => format!(
                "has a time or zone that is not understood, or is finer than nanoseconds. \
                 Correct it, or give its pattern, such as {}",
                pattern("%Y-%m-%d %H:%M")
            ),
            Self::Ambiguous => format!(
                "could have the day or the month first. Say which with {} or '%m/%d/%Y'",
                pattern("%d/%m/%Y")
            ),
            Self::ShortYear => {
                format!("has a two-digit year. Give its pattern, such as {}", pattern("%d/%m/%y"))
            }
        };
        format!("{} {problem}", quoted(text))
    }
}

/// What the option `date_format` says. Dates that it does not describe are read as usual.
pub(crate) struct Calendar {
    pattern: Vec<Item<'static>>,
    epoch: Option<TimeUnit>,
    order: Option<DayOrder>,
}

impl Calendar {
    pub fn new(date_format: Option<&str>) -> Self {
        let epoch = date_format.and_then(epoch_unit);
        let pattern = date_format.filter(|_| epoch.is_none()).unwrap_or_default();
        let pattern = StrftimeItems::new(pattern).parse_to_owned().unwrap_or_default();
        let first_number = pattern.iter().find(|item| matches!(item, Item::Numeric(..)));
        let order = match first_number {
            Some(Item::Numeric(Numeric::Day, _)) if pattern.iter().any(is_month_number) => {
                Some(DayOrder::DayFirst)
            }
            Some(Item::Numeric(Numeric::Month, _)) => Some(DayOrder::MonthFirst),
            _ => None,
        };
        Self { pattern, epoch, order }
    }

    /// `order` is asked only about a date like 01/02/2024.
    #[inline]
    pub fn parse(
        &self,
        text: &str,
        order: &dyn Fn() -> Option<DayOrder>,
    ) -> Result<Moment, DateFault> {
        match self.by_pattern(text).or_else(|| self.by_epoch(text)).or_else(|| iso(text)) {
            Some(moment) => Ok(moment),
            None => informal(text, &|| self.order.or_else(order)),
        }
    }

    /// For telling what a text is, when which day it names does not matter.
    pub fn parse_in_either_order(&self, text: &str) -> Result<Moment, DateFault> {
        self.parse(text, &|| DayOrder::shown_by(text).or(Some(DayOrder::DayFirst)))
    }

    fn by_pattern(&self, text: &str) -> Option<Moment> {
        if self.pattern.is_empty() {
            return None;
        }
        let mut parsed = Parsed::new();
        chrono::format::parse(&mut parsed, text, self.pattern.iter()).ok()?;
        // `%Y` would take the 24 of 01/02/24 for the first century.
        let date = parsed.to_naive_date().ok().filter(|date| date.year() >= 1000)?;
        let has_time = parsed.hour_mod_12().is_some();
        let at =
            date.and_time(if has_time { parsed.to_naive_time().ok()? } else { NaiveTime::MIN });
        let offset = TimeDelta::seconds(parsed.offset().unwrap_or(0).into());
        let is_zoned = parsed.offset().is_some();
        Some(Moment { at: at.checked_sub_signed(offset)?, has_time, is_zoned })
    }

    fn by_epoch(&self, text: &str) -> Option<Moment> {
        let scale = match self.epoch? {
            TimeUnit::Second => 9,
            TimeUnit::Millisecond => 6,
            TimeUnit::Microsecond => 3,
            TimeUnit::Nanosecond => 0,
        };
        let nanoseconds = Numeral::parse(text)?.scaled(scale)?.to_i128()?;
        let seconds = nanoseconds.div_euclid(1_000_000_000).try_into().ok()?;
        let at = DateTime::from_timestamp(seconds, nanoseconds.rem_euclid(1_000_000_000) as u32)?;
        Some(Moment { at: at.naive_utc(), has_time: true, is_zoned: true })
    }
}

fn is_month_number(item: &Item<'_>) -> bool {
    matches!(item, Item::Numeric(Numeric::Month, _))
}

#[inline]
fn iso(text: &str) -> Option<Moment> {
    let [_, _, _, _, b'-', _, _, b'-', _, _, time @ ..] = text.as_bytes() else { return None };
    let at = string_to_datetime(&Utc, text)
        .ok()
        .filter(|_| time.len() < 20 || !is_too_fine(text))?
        .naive_utc();
    let is_zoned = time.iter().skip(1).any(|byte| !matches!(byte, b'0'..=b':' | b'.'));
    Some(Moment { at, has_time: !time.is_empty(), is_zoned })
}

#[inline]
fn is_too_fine(time: &str) -> bool {
    time.split_once('.').is_some_and(|(_, fraction)| {
        let digits = fraction.bytes().take_while(u8::is_ascii_digit);
        digits.skip(FRACTION_DIGITS_MAX).any(|digit| digit != b'0')
    })
}

fn informal(text: &str, order: &dyn Fn() -> Option<DayOrder>) -> Result<Moment, DateFault> {
    if text.len() > 80 {
        return Err(DateFault::NotADate);
    }
    let (date, time) = split_time(text);
    let Some(time) = time else {
        let at = informal_date(date, order)?.into();
        return Ok(Moment { at, has_time: false, is_zoned: false });
    };
    let Some((time, zone)) = informal_time(time).filter(|_| !is_too_fine(time)) else {
        // A line of a log starts with a timestamp, but is text.
        let is_timestamp = time.split(' ').count() <= 2 && informal_date(date, order).is_ok();
        let has_word =
            time.split(|letter: char| !letter.is_alphabetic()).any(|word| word.len() > 4);
        return Err(if is_timestamp && !has_word {
            DateFault::BadTime
        } else {
            DateFault::NotADate
        });
    };
    let mut at = informal_date(date, order)?.and_time(time);
    if let Some(zone) = zone {
        at = zone.from_local_datetime(&at).single().ok_or(DateFault::BadTime)?.naive_utc();
    }
    Ok(Moment { at, has_time: true, is_zoned: zone.is_some() })
}

/// Parts `1/2/2024 9:30 PM` before the hour.
fn split_time(text: &str) -> (&str, Option<&str>) {
    let Some(colon) = text.find(':') else { return (text, None) };
    let hour = text[..colon].trim_end_matches(|digit: char| digit.is_ascii_digit()).len();
    (text[..hour].trim_end_matches([' ', 'T', ',']), Some(&text[hour..]))
}

/// The three numbers of a date such as 31.1.2024, each with its count of digits.
fn date_numbers(text: &str) -> Option<[(u32, usize); 3]> {
    let mark =
        text.chars().find(|mark| !mark.is_ascii_digit()).filter(|mark| "/.-".contains(*mark))?;
    let mut parts = text.split(mark).map(|part| Some((part.parse().ok()?, part.len())));
    let numbers = [parts.next()??, parts.next()??, parts.next()??];
    parts.next().is_none().then_some(numbers)
}

fn informal_date(text: &str, order: &dyn Fn() -> Option<DayOrder>) -> Result<NaiveDate, DateFault> {
    let (year, month, day) = match date_numbers(text) {
        Some([(year, 4), (month, 1..=2), (day, 1..=2)]) => (year, month, day),
        Some([(first, 1..=2), (second, 1..=2), (year, 4)]) => match order() {
            Some(DayOrder::DayFirst) => (year, second, first),
            Some(DayOrder::MonthFirst) => (year, first, second),
            None if first == second || first.max(second) > 12 => (year, first, second),
            None => return Err(DateFault::Ambiguous),
        },
        // With points, this is more often a version number.
        Some([(1..=31, 1..=2), (1..=31, 1..=2), (_, 2)]) if !text.contains('.') => {
            return Err(DateFault::ShortYear);
        }
        Some(_) => return Err(DateFault::NotADate),
        None => {
            let is_compact = text.len() == 8 && text.bytes().all(|byte| byte.is_ascii_digit());
            let patterns: &[&str] = if is_compact { &["%Y%m%d"] } else { &NAMED_MONTHS };
            let has_letters = text.bytes().any(|byte| byte.is_ascii_alphabetic());
            let date =
                patterns.iter().find_map(|pattern| NaiveDate::parse_from_str(text, pattern).ok());
            return match date {
                Some(date) if date.year() >= 1000 => Ok(date),
                // chrono reads "May 2024" as the 20th of May in the year 24.
                Some(_) if has_letters && text.split([' ', '-', '/']).count() == 3 => {
                    Err(DateFault::ShortYear)
                }
                _ => Err(DateFault::NotADate),
            };
        }
    };
    NaiveDate::from_ymd_opt(year as i32, month, day).ok_or(DateFault::Impossible)
}

/// Reads `9:30`, `09:30:15.5 PM` or `09:30+01:00`.
fn informal_time(text: &str) -> Option<(NaiveTime, Option<Tz>)> {
    let end = text.find(|mark| !matches!(mark, '0'..=':' | '.')).unwrap_or(text.len());
    let (clock, rest) = (&text[..end], text[end..].trim_start());
    let is_half = |half: &str| ["am", "pm"].iter().any(|known| half.eq_ignore_ascii_case(known));
    let (nanoseconds, zone) = match rest.split_once(' ').unwrap_or((rest, "")) {
        (half, zone) if is_half(half) => {
            (string_to_time_nanoseconds(&format!("{clock} {half}")), zone)
        }
        _ => (string_to_time_nanoseconds(clock), rest),
    };
    let since_midnight = TimeDelta::nanoseconds(nanoseconds.ok()?);
    let (time, 0) = NaiveTime::MIN.overflowing_add_signed(since_midnight) else { return None };
    let zone = match zone {
        "" => None,
        "Z" => Some("+00:00".parse().ok()?),
        zone => Some(zone.parse().ok()?),
    };
    Some((time, zone))
}
