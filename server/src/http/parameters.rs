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
        [b'[', ..] => Ok(items(json, 0)?.into()),
        [b'{', ..] => {
            let named = read::<HashMap<String, &RawValue>>(json)?.into_iter();
            let named = named.map(|(name, json)| Ok((name, value(json, 0)?)));
            Ok(named.collect::<Result<HashMap<_, _>>>()?.into())
        }
        _ => Err(Error::invalid("`params` must be an array, or an object for named parameters")),
    }
}

fn read<'a, T: Deserialize<'a>>(json: &'a RawValue) -> Result<T> {
    serde_json::from_str(json.get())
        .map_err(|cause| Error::invalid(format!("in `params`: {cause}")))
}

fn items(json: &RawValue, depth: usize) -> Result<Vec<ScalarValue>> {
    read::<Vec<&RawValue>>(json)?.into_iter().map(|json| value(json, depth)).collect()
}

fn value(json: &RawValue, depth: usize) -> Result<ScalarValue> {
    match json.get().as_bytes() {
        b"null" => Ok(ScalarValue::Null),
        b"true" | b"false" => Ok(read::<bool>(json)?.into()),
        [b'"', ..] => Ok(read::<String>(json)?.into()),
        [b'[', ..] if depth < LIST_DEPTH_MAX => list(items(json, depth + 1)?),
        [b'[', ..] => Err(Error::invalid(format!(
            "a parameter has more than {LIST_DEPTH_MAX} levels of arrays; flatten it"
        ))),
        [b'{', ..] => Err(Error::invalid("a parameter cannot be an object; send its fields apart")),
        _ => number(json.get()).ok_or_else(|| {
            let start = &json.get()[..json.get().len().min(50)];
            Error::invalid(format!("no type holds the parameter {start} exactly; round it"))
        }),
    }
}

/// The first of BIGINT, its unsigned twin, DOUBLE and DECIMAL that prints back as the same number.
fn number(text: &str) -> Option<ScalarValue> {
    if let Ok(integer) = text.parse::<i64>() {
        return Some(integer.into());
    }
    if let Ok(integer) = text.parse::<u64>() {
        return Some(integer.into());
    }
    let exact: BigDecimal = (text.len() <= NUMBER_BYTES_MAX).then(|| text.parse().ok())??;
    let float = text.parse::<f64>().ok().filter(|float| float.is_finite())?;
    let (digits, scale) = exact.into_bigint_and_exponent();
    let precision = (digits.magnitude().to_string().len() as i64).max(scale);
    let fits_decimal = scale >= 0 && precision <= DECIMAL_DIGITS_MAX;
    let shortest: BigDecimal = format!("{float:e}").parse().ok()?;
    let is_float = text.contains(['.', 'e', 'E']) || !fits_decimal;
    if is_float && shortest.normalized() == BigDecimal::new(digits.clone(), scale).normalized() {
        return Some(float.into());
    }
    fits_decimal.then(|| ScalarValue::Decimal128(digits.to_i128(), precision as u8, scale as i8))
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
