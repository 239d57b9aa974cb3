//! Makes the numbers that are bound for decimals into strings. As numbers they would be read as
//! floats, and lose all but 17 digits.

use arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::ArrayElemTypeDef::{AngleBracket, SquareBracket};
use datafusion::sql::sqlparser::ast::{
    self, CastKind, Expr, Query, SelectItem, SetExpr, UnaryOperator, Value, ValueWithSpan,
};

use super::expressions::{call, for_each_part, take};
use super::numerals::{mark, marked};
use super::repeats::name_repeats;

/// For a value that is to fill a column.
pub(crate) fn keep_digits(value: &mut Expr, wanted: &DataType) {
    match (value, wanted) {
        (value @ (Expr::BinaryOp { .. } | Expr::Case { .. } | Expr::Function(_)), _)
            if wanted.is_decimal() && marked(value).is_none() =>
        {
            bind_for_decimal(value);
        }
        (value, _) if holds_decimals(wanted) => quote_numbers(value),
        (Expr::Array(list), DataType::List(item)) => {
            list.elem.iter_mut().for_each(|value| keep_digits(value, item.data_type()));
        }
        (Expr::Dictionary(members), DataType::Struct(fields)) => {
            for member in members {
                let name = &member.key.value;
                if let Some(field) = fields.iter().find(|it| it.name().eq_ignore_ascii_case(name)) {
                    keep_digits(&mut member.value, field.data_type());
                }
            }
        }
        (Expr::Map(map), DataType::Map(entries, _)) => {
            if let DataType::Struct(pair) = entries.data_type()
                && holds_decimals(pair[1].data_type())
            {
                map.entries.iter_mut().for_each(|entry| make_text(&mut entry.value));
            }
        }
        _ => {}
    }
}

/// For the items of a `SELECT` that are to fill columns of these types.
pub(crate) fn keep_selected_digits<'a>(
    query: &mut Query,
    wanted: impl Iterator<Item = &'a DataType>,
) {
    let SetExpr::Select(select) = query.body.as_mut() else { return };
    for (item, wanted) in select.projection.iter_mut().zip(wanted) {
        // After a `*`, an item's place is not its column's.
        let (SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }) = item else {
            break;
        };
        keep_digits(expr, wanted);
    }
    name_repeats(select, false);
}

/// For the operand of a cast.
pub(super) fn keep_cast_digits(operand: &mut Expr, wanted: &ast::DataType) {
    match wanted {
        ast::DataType::Decimal(_) | ast::DataType::Numeric(_) => quote_numbers(operand),
        ast::DataType::Array(AngleBracket(item) | SquareBracket(item, _)) => {
            keep_cast_digits(operand, item);
        }
        _ => {}
    }
}

/// Has the long numbers within an expression meet a decimal.
fn bind_for_decimal(value: &mut Expr) {
    let mut has_numeral = false;
    for_each_part(value, &mut |part| {
        mark(part);
        has_numeral |= marked(part).is_some();
    });
    if has_numeral {
        let decimal = ast::DataType::Decimal(ast::ExactNumberInfo::None);
        *value = call("respell", vec![take(value), cast(Expr::value(Value::Null), decimal)]);
    }
}

fn cast(value: Expr, data_type: ast::DataType) -> Expr {
    let (kind, expr) = (CastKind::Cast, Box::new(value));
    Expr::Cast { kind, expr, data_type, array: false, format: None }
}

fn holds_decimals(data_type: &DataType) -> bool {
    match data_type {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            holds_decimals(item.data_type())
        }
        other => other.is_decimal(),
    }
}

fn quote_numbers(value: &mut Expr) {
    if has_number(value) {
        make_text(value);
    }
}

fn has_number(value: &Expr) -> bool {
    match value {
        Expr::Array(list) => list.elem.iter().any(has_number),
        other => number(other).is_some(),
    }
}

/// The items of a list must all have one type, so those that are not numbers become text too.
fn make_text(value: &mut Expr) {
    *value = match (number(value), &mut *value) {
        (Some(digits), _) => Expr::value(literal(digits)),
        (None, Expr::Array(list)) => return list.elem.iter_mut().for_each(make_text),
        (None, Expr::Value(null)) if null.value == Value::Null => return,
        (None, other) => cast(take(other), ast::DataType::Text),
    };
}

fn number(value: &Expr) -> Option<String> {
    let (sign, unsigned) = match value {
        Expr::Nested(inner) => return number(inner),
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => ("-", expr.as_ref()),
        other => ("", other),
    };
    let digits = match (unsigned, marked(unsigned).map(|text| &text.value)) {
        (Expr::Value(ValueWithSpan { value: Value::Number(digits, _), .. }), _) => digits,
        (_, Some(Value::SingleQuotedString(digits))) => digits,
        _ => return None,
    };
    Some(format!("{sign}{}", digits.replace('_', "")))
}

/// It has no place in the statement's text, so the plan cache keeps it as it was written.
fn literal(digits: String) -> Value {
    let exponent = digits.split_once(['e', 'E']).map_or("0", |(_, exponent)| exponent);
    match exponent.parse::<i8>() {
        Ok(-60..=60) => Value::SingleQuotedString(digits),
        // It has too many digits to be read as text, but may round to a decimal.
        _ => Value::Number(digits, false),
    }
}
