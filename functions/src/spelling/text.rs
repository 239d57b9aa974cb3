//! The forms of text that Postgres reads and Arrow does not.

use std::borrow::Cow;

/// The items of an array of one dimension, such as `{1,NULL,"a b"}`.
pub fn array_items(text: &str) -> Option<Vec<Option<String>>> {
    let inner = text.trim().strip_prefix('{')?.strip_suffix('}')?.trim_start();
    let (mut letters, mut items) = (inner.chars().peekable(), Vec::new());
    let mut has_more = !inner.is_empty();
    while has_more {
        while letters.next_if(char::is_ascii_whitespace).is_some() {}
        // `kept` is the length without trailing white space that is neither quoted nor escaped.
        let (mut item, mut kept, mut in_quotes, mut is_plain) = (String::new(), 0, false, true);
        has_more = false;
        while let Some(letter) = letters.next() {
            match letter {
                '"' => (in_quotes, is_plain) = (!in_quotes, false),
                '\\' => {
                    item.push(letters.next()?);
                    is_plain = false;
                }
                ',' if !in_quotes => {
                    has_more = true;
                    break;
                }
                '{' | '}' if !in_quotes => return None,
                _ => item.push(letter),
            }
            if in_quotes || !letter.is_ascii_whitespace() {
                kept = item.len();
            }
        }
        item.truncate(kept);
        if in_quotes || (is_plain && item.is_empty()) {
            return None;
        }
        items.push((!is_plain || !item.eq_ignore_ascii_case("null")).then_some(item));
    }
    Some(items)
}

/// Reads `\x6162`, or the older `a\142`.
pub fn bytea(text: &str) -> Option<Vec<u8>> {
    if let Some(digits) = text.strip_prefix("\\x") {
        return hex::decode(digits).ok();
    }
    let (mut rest, mut bytes) = (text.as_bytes(), Vec::with_capacity(text.len()));
    loop {
        let (byte, length) = match *rest {
            [] => return Some(bytes),
            [b'\\', b'\\', ..] => (b'\\', 2),
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', ..] => {
                ((high - b'0') << 6 | (middle - b'0') << 3 | (low - b'0'), 4)
            }
            [b'\\', ..] => return None,
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}

/// Makes `2024-01-01 9:30+01` into `2024-01-01 09:30:00+01`. Any other text stays as it is.
pub fn with_seconds(text: &str) -> Cow<'_, str> {
    let completed = || {
        let (date, time) = text.split_at_checked("2024-01-01 ".len())?;
        let end = time.find(|mark| !matches!(mark, '0'..=':' | '.')).unwrap_or(time.len());
        let (zero, seconds) = match time.as_bytes()[..end] {
            [_, _, b':', _, _] => ("", ":00"),
            [_, b':', _, _] => ("0", ":00"),
            [_, b':', _, _, b':', ..] => ("0", ""),
            _ => return None,
        };
        Some(format!("{date}{zero}{}{seconds}{}", &time[..end], &time[end..]))
    };
    completed().map_or(text.into(), Cow::Owned)
}

/// Makes `-1.5E-3` into `-0.0015`. Any other text stays as it is.
pub(super) fn without_exponent(text: &str) -> Cow<'_, str> {
    let plain = || {
        let (number, exponent) = text.trim().split_once(['e', 'E'])?;
        // No decimal has as many digits as a larger one would make.
        let exponent: i8 = exponent.parse().ok()?;
        let unsigned = number.strip_prefix(['-', '+']).unwrap_or(number);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let digits = [whole, fraction].concat();
        if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let zeros = "0".repeat(exponent.unsigned_abs().into());
        let (digits, point) = match usize::try_from(exponent) {
            Ok(exponent) => (digits + &zeros, whole.len() + exponent),
            Err(_) => (zeros + &digits, whole.len()),
        };
        let sign = if number.starts_with('-') { "-" } else { "" };
        let (whole, fraction) = digits.split_at(point);
        Some(format!("{sign}0{whole}.{}", fraction.trim_end_matches('0')))
    };
    plain().map_or(text.into(), Cow::Owned)
}
