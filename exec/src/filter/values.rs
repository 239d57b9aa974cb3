//! Recognises the conditions that compare one column with literals.

use std::ops::Range;

use arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CastExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr, Literal,
};
use fulmar_columns::{Intervals, Value, ValueSet};

pub(crate) fn literal(expr: &PhysicalExprRef) -> Option<&ScalarValue> {
    expr.downcast_ref::<Literal>().map(Literal::value)
}

/// The column that `expr` is, and the type that it is cast to, if any.
pub(crate) fn column_under(expr: &PhysicalExprRef) -> Option<(usize, Option<&DataType>)> {
    let cast = expr.downcast_ref::<CastExpr>();
    let column = cast.map_or(expr, CastExpr::expr).downcast_ref::<Column>()?;
    Some((column.index(), cast.map(CastExpr::cast_type)))
}

/// Whether both types are integers, and the second holds every value of the first.
pub(crate) fn is_wider_integer(from: &DataType, to: &DataType) -> bool {
    from.is_integer() && to.is_integer() && crate::files::widens(from, to)
}

/// The column that `expr` tests, and exactly the values for which it holds.
pub(super) fn of(expr: &PhysicalExprRef, schema: &Schema) -> Option<(usize, ValueSet)> {
    let column = |expr: &PhysicalExprRef| {
        let position = expr.downcast_ref::<Column>()?.index();
        Some((position, schema.fields().get(position)?.data_type()))
    };
    let is_null = ValueSet { values: Intervals::EMPTY, for_null: Some(true) };
    let negate_if = |negated: bool, set: ValueSet| if negated { set.negate() } else { set };

    if let Some((position, DataType::Boolean)) = column(expr) {
        Some((position, ValueSet::of(Intervals::at_least(Value::Ordinal(1)))))
    } else if let Some(test) = expr.downcast_ref::<IsNullExpr>() {
        Some((column(test.arg())?.0, is_null))
    } else if let Some(test) = expr.downcast_ref::<IsNotNullExpr>() {
        Some((column(test.arg())?.0, is_null.negate()))
    } else if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
        let ((position, data_type), operator, other) = match column(binary.left()) {
            Some(left) => (left, *binary.op(), binary.right()),
            None => (column(binary.right())?, binary.op().swap()?, binary.left()),
        };
        Some((position, comparison(operator, equals(other, data_type)?)?))
    } else if let Some(list) = expr.downcast_ref::<InListExpr>() {
        // DataFusion's lists tell the two zeros apart, unlike its comparisons.
        let (position, data_type) = column(list.expr()).filter(|(_, of)| !of.is_floating())?;
        let items = list.list().iter().map(|item| equals(item, data_type));
        let mut items: Vec<_> = items.collect::<Option<_>>().filter(|_| !list.is_empty())?;
        items.sort_unstable_by(|a, b| a.start.cmp(&b.start));
        Some((position, negate_if(list.negated(), ValueSet::of(Intervals::of_sorted(items)))))
    } else {
        let like = expr.downcast_ref::<LikeExpr>().filter(|like| !like.case_insensitive())?;
        let (position, _) = column(like.expr()).filter(|(_, data_type)| data_type.is_string())?;
        let matching = starting_with(literal(like.pattern())?.try_as_str()??)?;
        Some((position, negate_if(like.negated(), ValueSet::of(Intervals::of_sorted([matching])))))
    }
}

/// The values equal to a literal that is not null and has exactly this type.
fn equals(expr: &PhysicalExprRef, data_type: &DataType) -> Option<Range<Value>> {
    let array = literal(expr)?.to_array().ok()?;
    (array.data_type() == data_type).then(|| ValueSet::equals_of(&array, 0)).flatten()
}

fn comparison(operator: Operator, equals: Range<Value>) -> Option<ValueSet> {
    Some(match operator {
        Operator::Eq => ValueSet::of(Intervals::of_sorted([equals])),
        Operator::GtEq => ValueSet::of(Intervals::at_least(equals.start)),
        Operator::Gt => ValueSet::of(Intervals::at_least(equals.end)),
        Operator::IsNotDistinctFrom => {
            ValueSet { values: Intervals::of_sorted([equals]), for_null: Some(false) }
        }
        Operator::NotEq | Operator::Lt | Operator::LtEq | Operator::IsDistinctFrom => {
            comparison(operator.negate()?, equals)?.negate()
        }
        _ => return None,
    })
}

/// The strings that a pattern matches, if it is plain text and then `%`.
fn starting_with(pattern: &str) -> Option<Range<Value>> {
    let prefix = pattern.strip_suffix('%').filter(|prefix| !prefix.contains(['%', '_', '\\']))?;
    // UTF-8 never uses this byte, so it sorts after anything that can follow the prefix.
    let beyond = [prefix.as_bytes(), &[u8::MAX]].concat();
    Some(Value::Bytes(prefix.as_bytes().to_vec().into())..Value::Bytes(beyond.into()))
}
