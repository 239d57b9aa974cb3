//! JSON values as a statement's parameters. No digit of a number is lost.

use std::collections::HashMap;

use arrow::datatypes::DataType;
use bigdecimal::{BigDecimal, ToPrimitive};
use datafusion::logical_expr::binary::type_union_resolution;
use fulmar_database::{Error, ParamValues, Result, ScalarValue};
use itertools::Itertools;
use serde::Deserialize;
use serde_json::value::RawValue;

const LIST_DEPTH_MAX: usize = 8;
const DECIMAL_DIGITS_MAX: i64 = 38;
/// No number that can be held is longer, and longer ones are slow to parse.
const NUMBER_BYTES_MAX: usize = 400;

/// An array is for `$1` or `?`, and an object for `$name`.
pub(super) fn parse(json: Option<&RawValue>) -> Result<ParamValues> {
    let Some(json) = json else { return Ok(ParamValues::List(Vec::new())) };
    match json.get().as_bytes() {
        [b'[', ..] => {
            let values = read::<Vec<&RawValue>>(json)?.into_iter().map(parameter);
            Ok(values.collect::<Result<Vec<_>>>()?.into())
        }
        [b'{', ..] => {
            let named = read::<HashMap<String, &RawValue>>(json)?.into_iter();
            let named = named.map(|(name, json)| Ok((name, parameter(json)?)));
            Ok(named.collect::<Result<HashMap<_, _>>>()?.into())
        }
        _ => Err(Error::invalid("`params` must be an array, or an object for named parameters")),
    }
}

fn read<'a, T: Deserialize<'a>>(json: &'a RawValue) -> Result<T> {
    serde_json::from_str(json.get())
        .map_err(|cause| Error::invalid(format!("in `params`: {cause}")))
}

/// All the numbers in one parameter get one type.
fn parameter(json: &RawValue) -> Result<ScalarValue> {
    let mut numbers = Vec::new();
    find_numbers(json, 0, &mut numbers)?;
    let numeric = type_of(&numbers).ok_or_else(|| inexact(json))?;
    value(json, &numeric)
}

fn inexact(json: &RawValue) -> Error {
    Error::invalid(format!("no type holds the parameter {:.50} exactly; round it", json.get()))
}

fn find_numbers<'a>(json: &'a RawValue, depth: usize, numbers: &mut Vec<&'a str>) -> Result<()> {
    match json.get().as_bytes() {
        [b'-' | b'0'..=b'9', ..] => numbers.push(json.get()),
        [b'[', ..] if depth < LIST_DEPTH_MAX => {
            for item in read::<Vec<&RawValue>>(json)? {
                find_numbers(item, depth + 1, numbers)?;
            }
        }
        [b'[', ..] => {
            return Err(Error::invalid(format!(
                "a parameter has more than {LIST_DEPTH_MAX} levels of arrays; flatten it"
            )));
        }
        _ => {}
    }
    Ok(())
}

fn value(json: &RawValue, numeric: &DataType) -> Result<ScalarValue> {
    match json.get().as_bytes() {
        b"null" => Ok(ScalarValue::Null),
        b"true" | b"false" => Ok(read::<bool>(json)?.into()),
        [b'"', ..] => Ok(read::<String>(json)?.into()),
        [b'[', ..] => {
            let items = read::<Vec<&RawValue>>(json)?.into_iter().map(|it| value(it, numeric));
            list(items.collect::<Result<_>>()?)
        }
        [b'{', ..] => Err(Error::invalid("a parameter cannot be an object; send its fields apart")),
        _ => number(json.get(), numeric).ok_or_else(|| inexact(json)),
    }
}

/// The first of BIGINT, its unsigned twin, DOUBLE and DECIMAL that prints back as the same numbers.
fn type_of(numbers: &[&str]) -> Option<DataType> {
    if numbers.iter().all(|text| text.parse::<i64>().is_ok()) {
        return Some(DataType::Int64);
    }
    if numbers.iter().all(|text| text.parse::<u64>().is_ok()) {
        return Some(DataType::UInt64);
    }
    let (mut whole_digits, mut places, mut are_floats) = (0, 0, true);
    for text in numbers {
        let exact: BigDecimal = (text.len() <= NUMBER_BYTES_MAX).then(|| text.parse().ok())??;
        let float = text.parse::<f64>().ok().filter(|float| float.is_finite())?;
        let shortest: BigDecimal = format!("{float:e}").parse().ok()?;
        let scale = exact.fractional_digit_count();
        whole_digits = (exact.digits() as i64).saturating_sub(scale).max(whole_digits);
        places = scale.max(places);
        are_floats &= shortest.normalized() == exact.normalized();
    }
    let precision = whole_digits.saturating_add(places);
    let fits_decimal = precision <= DECIMAL_DIGITS_MAX;
    if are_floats && (!fits_decimal || numbers.iter().any(|it| it.contains(['.', 'e', 'E']))) {
        return Some(DataType::Float64);
    }
    fits_decimal.then_some(DataType::Decimal128(precision as u8, places as i8))
}

fn number(text: &str, numeric: &DataType) -> Option<ScalarValue> {
    Some(match *numeric {
        DataType::Int64 => text.parse::<i64>().ok()?.into(),
        DataType::UInt64 => text.parse::<u64>().ok()?.into(),
        DataType::Decimal128(precision, scale) => {
            let exact = text.parse::<BigDecimal>().ok()?.with_scale(scale.into());
            let digits = exact.into_bigint_and_exponent().0.to_i128()?;
            ScalarValue::Decimal128(Some(digits), precision, scale)
        }
        _ => text.parse::<f64>().ok()?.into(),
    })
}

fn list(items: Vec<ScalarValue>) -> Result<ScalarValue> {
    let types: Vec<_> = items.iter().map(ScalarValue::data_type).unique().collect();
    let is_mixed = types.contains(&DataType::Utf8) && types.iter().any(DataType::is_numeric);
    let common = match &types[..] {
        [] => Some(DataType::Null),
        [only] => Some(only.clone()),
        _ => type_union_resolution(&types).filter(|_| !is_mixed),
    };
    let common = common
        .ok_or_else(|| Error::invalid("the items of an array parameter must be of one type"))?;
    let items = items.iter().map(|item| item.cast_to(&common)).collect::<Result<Vec<_>, _>>()?;
    Ok(ScalarValue::List(ScalarValue::new_list_nullable(&items, &common)))
}
