//! Chooses a column's type from its tally, or refuses to.
//!
//! The hard case is a mixture. `12, 15, n/a, 9` is a column of numbers with a bad cell, and making
//! it text would hide that. `113803, A/5 21171, PC 17599` is text, some of which looks numeric.

use arrow::datatypes::{DataType, TimeUnit};

use super::tally::{DECIMAL_DIGITS, Example, Kind, STRAY_WORDS_MAX, Tally};
use crate::TextOptions;
use crate::error::{option, quoted};
use crate::values::{Calendar, DateFault, Dress};

/// The value at fault, and what is wrong with it.
type Refusal<'a> = (&'a Example, String);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Family {
    Booleans,
    Numbers,
    Dates,
    Times,
}

fn family(kind: Kind) -> Option<Family> {
    match kind {
        Kind::Boolean => Some(Family::Booleans),
        Kind::Date | Kind::Timestamp | Kind::Zoned | Kind::FaultyDate => Some(Family::Dates),
        Kind::Time => Some(Family::Times),
        Kind::Marker | Kind::Word => None,
        _ => Some(Family::Numbers),
    }
}

pub(super) fn data_type<'a>(
    tally: &'a Tally,
    column: &str,
    options: &TextOptions,
) -> Result<DataType, Refusal<'a>> {
    let kinds = || tally.examples.iter().map(|(kind, _)| *kind);
    let count = |wanted| -> u64 {
        kinds().filter(|&kind| family(kind) == Some(wanted)).map(|kind| tally.count(kind)).sum()
    };
    // Of equal families, the one seen first wins.
    let Some(usual) = kinds().filter_map(family).rev().max_by_key(|&family| count(family)) else {
        return Ok(DataType::Utf8);
    };
    if usual == Family::Numbers && tally.count(Kind::Code) > 0 {
        return Ok(DataType::Utf8);
    }
    if let Some((_, odd)) = tally.examples.iter().find(|(kind, _)| family(*kind) != Some(usual)) {
        let typed = count(usual);
        let others = kinds().map(|kind| tally.count(kind)).sum::<u64>() - typed;
        let are_few =
            others * 9 <= typed || (others <= typed && tally.words.len() <= STRAY_WORDS_MAX);
        if !are_few && others > tally.count(Kind::Marker) {
            return Ok(DataType::Utf8);
        }
        let expected = match usual {
            Family::Booleans => "true or false",
            Family::Numbers => "a number",
            Family::Dates => "a date",
            Family::Times => "a time of day",
        };
        let (shown, remedy) = (quoted(&odd.text), remedy(&odd.text, column));
        return Err((
            odd,
            format!(
                "{shown} is not {expected}, unlike {typed} of the values in its column. {remedy}"
            ),
        ));
    }
    match usual {
        Family::Booleans => Ok(DataType::Boolean),
        Family::Numbers => number_type(tally, column),
        Family::Dates => date_type(tally, column, options),
        Family::Times => Ok(DataType::Time64(TimeUnit::Nanosecond)),
    }
}

pub(super) fn remedy(text: &str, column: &str) -> String {
    format!(
        "Correct it, read it as NULL with {}, or {}",
        option("null", text),
        keep_as_text(column)
    )
}

fn keep_as_text(column: &str) -> String {
    format!("keep the column as text with {}", option("types", format!("{column}=text")))
}

fn number_type<'a>(tally: &'a Tally, column: &str) -> Result<DataType, Refusal<'a>> {
    let has = |kind| tally.count(kind) > 0;
    let refuse = |example: &'a Example, problem: &str| {
        Err((example, format!("{} {problem}, or {}", quoted(&example.text), keep_as_text(column))))
    };
    // One value like 1.5 shows that the column's points are decimal.
    let unsure = tally.example(Kind::FractionOrGroup).filter(|_| !has(Kind::Fraction));
    if let Some(example) = tally.example(Kind::Dressed).or(unsure) {
        let dress = Dress::of(&example.text).unwrap_or(Dress::Decorated);
        return refuse(example, &format!("is not a plain number. {}", dress.remedy()));
    }
    let is_whole = tally.fraction_digits_max == 0 && !has(Kind::Fraction) && !has(Kind::Scientific);
    if is_whole && !has(Kind::HugeInteger) && !has(Kind::LongFraction) {
        return Ok(DataType::Int64);
    }
    let long_integer = tally.example(Kind::BigInteger).or(tally.example(Kind::HugeInteger));
    let fits_decimal = !has(Kind::Scientific)
        && tally.whole_digits_max + tally.fraction_digits_max <= DECIMAL_DIGITS;
    match long_integer {
        _ if fits_decimal && (long_integer.is_some() || has(Kind::LongFraction)) => {
            Ok(DataType::Decimal128(DECIMAL_DIGITS as u8, tally.fraction_digits_max as i8))
        }
        Some(example) => {
            let double = option("types", format!("{column}=double"));
            let problem = "would lose digits in the double that other values need";
            refuse(example, &format!("{problem}. Accept that with {double}"))
        }
        None => Ok(DataType::Float64),
    }
}

fn date_type<'a>(
    tally: &'a Tally,
    column: &str,
    options: &TextOptions,
) -> Result<DataType, Refusal<'a>> {
    if let Some(example) = tally.example(Kind::FaultyDate) {
        let parsed =
            Calendar::new(options.date_format.as_deref()).parse_in_either_order(&example.text);
        let problem = parsed.err().unwrap_or(DateFault::NotADate).describe(&example.text);
        return Err((example, format!("{problem}, or {}", keep_as_text(column))));
    }
    let unit = if tally.has_nanoseconds { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
    let local = tally.example(Kind::Timestamp).or(tally.example(Kind::Date));
    match (tally.count(Kind::Zoned), tally.count(Kind::Timestamp), local) {
        (0, 0, _) => Ok(DataType::Date32),
        (0, ..) if options.time_zone.is_none() => Ok(DataType::Timestamp(unit, None)),
        (1.., _, Some(example)) if options.time_zone.is_none() => {
            let problem = format!(
                "{} has no offset from UTC, unlike others in its column. Name its zone with {}",
                quoted(&example.text),
                option("time_zone", "UTC")
            );
            Err((example, problem))
        }
        _ => Ok(DataType::Timestamp(unit, Some("UTC".into()))),
    }
}
