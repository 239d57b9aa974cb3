//! Decimals and floats.
//!
//! A binary `numeric` is a count of digits, the power of the first, a sign, the places to show, and
//! the digits, in base 10,000: 12345.6 is `3, 1, 0, 1, [1, 2345, 6000]`.

use std::fmt::Write;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, i256};
use bytes::{BufMut, BytesMut};
use fulmar_database::ScalarValue;

use super::Format;
use crate::postgres::fault::{Fault, Result, code};
use crate::postgres::wire::Reader;

const NEGATIVE: u16 = 0x4000;
const DIGITS_MAX: i64 = DECIMAL256_MAX_PRECISION as i64;

/// Writes `integer`, which is in decimal digits, divided by ten to the power of `scale`.
pub fn write_decimal(integer: &str, scale: i8, format: Format, out: &mut BytesMut) {
    let digits = integer.trim_start_matches(['-', '0']).as_bytes();
    let (is_negative, scale) = (integer.starts_with('-'), i32::from(scale));
    // The digit that counts ten to this power.
    let digit = |power: i32| {
        let index = usize::try_from(digits.len() as i32 - 1 - scale - power).ok();
        index.and_then(|index| digits.get(index)).map_or(0, |digit| digit - b'0')
    };
    let highest = if digits.is_empty() { 0 } else { digits.len() as i32 - 1 - scale };
    if format == Format::Text {
        out.put_bytes(b'-', is_negative.into());
        out.extend((0..=highest.max(0)).rev().map(|power| b'0' + digit(power)));
        out.put_bytes(b'.', (scale > 0).into());
        out.extend((-scale..0).rev().map(|power| b'0' + digit(power)));
        return;
    }
    let group = |weight: i32| {
        (0..4).rev().fold(0, |sum, place| sum * 10 + u16::from(digit(weight * 4 + place)))
    };
    let first = highest.div_euclid(4);
    let last = ((-scale).div_euclid(4)..=first).find(|&weight| group(weight) != 0);
    let last = last.unwrap_or(first + 1);
    out.put_i16((first + 1 - last) as i16);
    out.put_i16(first as i16);
    out.put_u16(if is_negative { NEGATIVE } else { 0 });
    out.put_i16(scale.max(0) as i16);
    (last..=first).rev().for_each(|weight| out.put_u16(group(weight)));
}

/// Writes the shortest text that reads back as the same number, in Postgres's style.
pub fn write_float(value: impl ryu::Float, out: &mut BytesMut) {
    let mut buffer = ryu::Buffer::new();
    let text = match buffer.format(value) {
        "inf" => "Infinity",
        "-inf" => "-Infinity",
        text => text.strip_suffix(".0").unwrap_or(text),
    };
    match text.split_once('e').map(|(digits, power)| (digits, power.parse::<i32>())) {
        Some((digits, Ok(power))) => write!(out, "{digits}e{power:+03}").expect("it grows"),
        _ => out.extend_from_slice(text.as_bytes()),
    }
}

/// The text of a binary `numeric`.
pub fn binary_to_text(bytes: &[u8]) -> Result<String> {
    let mut reader = Reader(bytes);
    let (count, weight) = (reader.u16()?, reader.u16()? as i16);
    let (sign, places) = (reader.u16()?, reader.u16()?);
    let mut text = match sign {
        0 => "0".to_owned(),
        NEGATIVE => "-0".to_owned(),
        _ => return Ok("NaN".to_owned()),
    };
    for _ in 0..count {
        let group = reader.u16()?;
        if group > 9999 {
            return Err(Fault::new(code::INVALID_BINARY_REPRESENTATION, "a numeric is malformed"));
        }
        write!(text, "{group:04}").expect("it grows");
    }
    // The digits run to the places that are shown, so that 1.50 stays 1.50.
    let mut power = 4 * (i32::from(weight) + 1 - i32::from(count));
    let wanted = -i32::from(places).min(DIGITS_MAX as i32);
    while power < wanted && text.len() > 2 && text.ends_with('0') {
        text.pop();
        power += 1;
    }
    while power > wanted && power <= 0 {
        text.push('0');
        power -= 1;
    }
    Ok(format!("{text}e{power}"))
}

/// The exact decimal, or `None` if it is not a number. Too many digits are an error.
pub fn parse_decimal(text: &str) -> Result<Option<ScalarValue>> {
    let (number, power) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let unsigned = number.strip_prefix(['-', '+']).unwrap_or(number);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = [whole, fraction].concat();
    let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    let (true, Ok(power)) = (is_number, power.parse::<i32>()) else { return Ok(None) };
    let digits = digits.trim_start_matches('0');
    let scale = fraction.len() as i64 - i64::from(power);
    let zeros = if digits.is_empty() { 0 } else { (-scale).max(0) };
    let precision = (digits.len() as i64 + zeros).max(scale).max(1);
    if precision > DIGITS_MAX {
        let message = format!("a decimal has more than {DIGITS_MAX} digits; send it as a float");
        return Err(Fault::new(code::NUMERIC_VALUE_OUT_OF_RANGE, message));
    }
    let sign = if number.starts_with('-') { "-" } else { "" };
    let integer = format!("{sign}0{digits}{}", "0".repeat(zeros as usize));
    let (precision, scale) = (precision as u8, scale.max(0) as i8);
    // The precision is the widest, so that numbers of any size share a plan.
    Ok(Some(match precision <= DECIMAL128_MAX_PRECISION {
        true => ScalarValue::Decimal128(integer.parse().ok(), DECIMAL128_MAX_PRECISION, scale),
        false => {
            ScalarValue::Decimal256(i256::from_string(&integer), DECIMAL256_MAX_PRECISION, scale)
        }
    }))
}
