//! Dates, times and intervals. Postgres counts microseconds, and from the year 2000.

use std::fmt::Write;

use arrow::array::timezone::Tz;
use arrow::compute::kernels::cast_utils::{parse_interval_month_day_nano, string_to_datetime};
use arrow::datatypes::{IntervalMonthDayNano, TimeUnit};
use bytes::{BufMut, BytesMut};
use chrono::{DateTime, Datelike, NaiveDate, Offset, TimeZone, Utc};

use super::Format;
use crate::postgres::fault::{Fault, Result, code};

pub const EPOCH_DAYS: i32 = 10_957;
pub const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * DAY_MICROS;
const SECOND_MICROS: i64 = 1_000_000;
const DAY_MICROS: i64 = 86_400 * SECOND_MICROS;

pub fn out_of_range() -> Fault {
    Fault::new(code::DATETIME_FIELD_OVERFLOW, "a date or time is out of range")
}

/// How many nanoseconds the unit has.
pub fn nanos_in(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

/// Rounds down, so that a time stays in its second and its day.
pub fn to_micros(value: i64, unit: TimeUnit) -> Result<i64> {
    match unit {
        TimeUnit::Nanosecond => Ok(value.div_euclid(1_000)),
        _ => value.checked_mul(nanos_in(unit) / 1_000).ok_or_else(out_of_range),
    }
}

pub fn write_date(days: i32, format: Format, out: &mut BytesMut) -> Result<()> {
    match format {
        Format::Binary => out.put_i32(days.checked_sub(EPOCH_DAYS).ok_or_else(out_of_range)?),
        Format::Text => {
            let era = write_day(days, out)?;
            out.extend_from_slice(era);
        }
    }
    Ok(())
}

/// Returns the era, which comes last.
fn write_day(days: i32, out: &mut BytesMut) -> Result<&'static [u8]> {
    let date = NaiveDate::from_epoch_days(days).ok_or_else(out_of_range)?;
    let (is_common_era, year) = date.year_ce();
    write_two_or_more(u64::from(year / 100), out);
    let [year, month, day] = [year % 100, date.month(), date.day()].map(|n| two_digits(n.into()));
    out.extend_from_slice(&[year[0], year[1], b'-', month[0], month[1], b'-', day[0], day[1]]);
    Ok(if is_common_era { b"" } else { b" BC" })
}

pub fn write_clock(micros: u64, out: &mut BytesMut) {
    let (seconds, fraction) = (micros / 1_000_000, micros % 1_000_000);
    write_two_or_more(seconds / 3600, out);
    let (minute, second) = (two_digits(seconds / 60 % 60), two_digits(seconds % 60));
    out.extend_from_slice(&[b':', minute[0], minute[1], b':', second[0], second[1]]);
    if fraction != 0 {
        let mut buffer = itoa::Buffer::new();
        out.put_u8(b'.');
        out.put_slice(buffer.format(1_000_000 + fraction)[1..].trim_end_matches('0').as_bytes());
    }
}

/// With a zone, writes the time there, and its offset.
pub fn write_timestamp(
    micros: i64,
    zone: Option<&Tz>,
    format: Format,
    out: &mut BytesMut,
) -> Result<()> {
    if format == Format::Binary {
        out.put_i64(micros.checked_sub(EPOCH_MICROS).ok_or_else(out_of_range)?);
        return Ok(());
    }
    let utc = DateTime::from_timestamp_micros(micros).ok_or_else(out_of_range)?.naive_utc();
    let offset = zone.map(|zone| zone.offset_from_utc_datetime(&utc).fix().local_minus_utc());
    let local = micros + i64::from(offset.unwrap_or(0)) * SECOND_MICROS;
    let era = write_day(local.div_euclid(DAY_MICROS) as i32, out)?;
    out.put_u8(b' ');
    write_clock(local.rem_euclid(DAY_MICROS) as u64, out);
    if let Some(offset) = offset {
        let seconds = u64::from(offset.unsigned_abs());
        out.put_u8(if offset < 0 { b'-' } else { b'+' });
        write_two_or_more(seconds / 3600, out);
        for (rest, part) in [(seconds % 3600, seconds / 60 % 60), (seconds % 60, seconds % 60)] {
            if rest != 0 {
                out.put_u8(b':');
                write_two_or_more(part, out);
            }
        }
    }
    out.extend_from_slice(era);
    Ok(())
}

/// The text is as in `1 year 2 mons -3 days +04:05:06.7`.
pub fn write_interval(months: i32, days: i32, micros: i64, format: Format, out: &mut BytesMut) {
    if format == Format::Binary {
        out.put_i64(micros);
        out.put_i32(days);
        return out.put_i32(months);
    }
    let (start, mut follows_negative) = (out.len(), false);
    for (count, unit) in [(months / 12, "year"), (months % 12, "mon"), (days, "day")] {
        if count != 0 {
            let sign = if follows_negative && count > 0 { "+" } else { "" };
            let plural = if count == 1 { "" } else { "s" };
            write!(out, "{sign}{count} {unit}{plural} ").expect("it grows");
            follows_negative = count < 0;
        }
    }
    if micros == 0 && out.len() > start {
        return out.truncate(out.len() - 1);
    }
    if micros < 0 || follows_negative {
        out.put_u8(if micros < 0 { b'-' } else { b'+' });
    }
    write_clock(micros.unsigned_abs(), out);
}

fn two_digits(number: u64) -> [u8; 2] {
    [b'0' + (number / 10) as u8, b'0' + (number % 10) as u8]
}

fn write_two_or_more(number: u64, out: &mut BytesMut) {
    match number {
        0..100 => out.extend_from_slice(&two_digits(number)),
        _ => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
    }
}

/// Drops the offset from a date or time. Postgres ignores it in types that have no zone, and JDBC
/// always sends one.
pub fn without_offset(text: &str) -> &str {
    split_offset(text).0
}

/// The local time, and the seconds of an offset such as `+01`, `-0930` or `+00:19:32`.
fn split_offset(text: &str) -> (&str, Option<i32>) {
    let split = || {
        let start = text.find([' ', ':'])?;
        let (local, offset) = text.split_at(start + text[start..].find(['+', '-', 'Z'])?);
        let digits = offset[1..].replace(':', "");
        let is_offset =
            matches!((offset.starts_with('Z'), digits.len()), (true, 0) | (false, 1 | 2 | 4 | 6));
        let parts = digits.as_bytes().chunks(2).zip([3600, 60, 1]).map(|(part, unit)| {
            let count =
                str::from_utf8(part).ok()?.parse::<u8>().ok().filter(|&count| count < 60)?;
            Some(i32::from(count) * unit)
        });
        let seconds = parts.sum::<Option<i32>>().filter(|_| is_offset)?;
        Some((local.trim_end(), Some(if offset.starts_with('-') { -seconds } else { seconds })))
    };
    split().unwrap_or((text, None))
}

/// Nanoseconds since 1970. With a zone, that is the zone of a text that names none.
pub fn parse_timestamp(text: &str, zone: Option<&Tz>) -> Option<i128> {
    let (local, offset) = split_offset(text);
    let time = match (zone, offset) {
        (Some(zone), None) => string_to_datetime(zone, local).ok()?.to_utc(),
        _ => string_to_datetime(&Utc, local).ok()?,
    };
    let seconds = time.timestamp() - i64::from(zone.and(offset).unwrap_or(0));
    Some(i128::from(seconds) * 1_000_000_000 + i128::from(time.timestamp_subsec_nanos()))
}

/// Reads what Arrow does, and also a clock at the end, as in `1 day -04:05:06`.
pub fn parse_interval(text: &str) -> Option<IntervalMonthDayNano> {
    let (units, clock) = text.rsplit_once(' ').unwrap_or(("", text));
    if !clock.contains(':') {
        return parse_interval_month_day_nano(text).ok();
    }
    let sign = if clock.starts_with('-') { "-" } else { "" };
    let mut text = units.replace(['+', ','], "");
    let mut units = ["hours", "minutes", "seconds"].into_iter();
    for count in clock.trim_start_matches(['-', '+']).split(':') {
        write!(text, " {sign}{count} {}", units.next()?).expect("it grows");
    }
    parse_interval_month_day_nano(text.trim_start()).ok()
}
