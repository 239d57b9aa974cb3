//! Recognises the conditions that an inverted index answers: `array_has`, which `= ANY` becomes,
//! `array_has_any` and `array_has_all`.

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::TreeNode;
use datafusion::functions_nested::array_has::{ArrayHas, ArrayHasAll, ArrayHasAny};
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use fulmar_columns::{Value, inverted};

use super::{Connective, column_under, is_wider_integer, literal};

/// Whether a row's list holds any, or all, of some elements. It is null for a null list.
#[derive(Debug)]
pub(crate) struct Membership {
    /// Of the column, in the table.
    pub(crate) position: usize,
    /// At least one, and none null.
    pub(crate) elements: Vec<Value>,
    pub(crate) connective: Connective,
    pub(crate) negated: bool,
}

/// Whether an inverted index might answer part of a predicate, once its parameters have values.
pub fn tests_membership(predicate: &PhysicalExprRef, schema: &Schema) -> bool {
    let tests = |node: &PhysicalExprRef| {
        let is_indexed = |argument| indexed_column(argument, schema).is_some();
        Ok(Kind::of(node).is_some_and(|(_, arguments)| arguments.iter().any(is_indexed)))
    };
    predicate.exists(tests).unwrap_or(false)
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    One,
    Any,
    All,
}

impl Kind {
    fn of(expr: &PhysicalExprRef) -> Option<(Self, &[PhysicalExprRef])> {
        let call = expr.downcast_ref::<ScalarFunctionExpr>()?;
        let function = call.fun().inner();
        let kind = (function.downcast_ref::<ArrayHas>().map(|_| Self::One))
            .or(function.downcast_ref::<ArrayHasAny>().map(|_| Self::Any))
            .or(function.downcast_ref::<ArrayHasAll>().map(|_| Self::All));
        Some((kind?, call.args()))
    }
}

/// The column's position, the type of its elements, and the type that they are compared in.
fn indexed_column<'a>(
    expr: &'a PhysicalExprRef,
    schema: &'a Schema,
) -> Option<(usize, &'a DataType, &'a DataType)> {
    let (position, cast) = column_under(expr)?;
    let stored =
        Some(schema.fields().get(position)?.data_type()).filter(|&of| inverted::covers(of))?;
    Some((position, item_type(stored)?, item_type(cast.unwrap_or(stored))?))
}

impl Membership {
    pub(super) fn of(expr: &PhysicalExprRef, negated: bool, schema: &Schema) -> Option<Self> {
        let (kind, [first, second]) = Kind::of(expr)? else { return None };
        let (one, any) = (kind == Kind::One, kind == Kind::Any);
        let (lists, wanted) =
            if any && literal(first).is_some() { (second, first) } else { (first, second) };
        let (position, stored, compared) = indexed_column(lists, schema)?;

        let wanted = literal(wanted)?.to_array().ok().filter(|array| array.is_valid(0))?;
        let elements = match wanted.data_type() {
            DataType::List(_) if !one => wanted.as_list::<i32>().value(0),
            DataType::LargeList(_) if !one => wanted.as_list::<i64>().value(0),
            _ => one.then_some(wanted)?,
        };
        let comparable = |from: &DataType| {
            from == compared
                || is_wider_integer(from, compared)
                || from.is_string() && compared.is_string()
        };
        (comparable(stored) && comparable(elements.data_type()) && !elements.is_empty())
            .then_some(())?;
        let elements =
            (0..elements.len()).map(|at| Value::at(&elements, at)).collect::<Option<_>>()?;
        let connective = if any { Connective::Or } else { Connective::And };
        Some(Self { position, elements, connective, negated })
    }
}

fn item_type(list: &DataType) -> Option<&DataType> {
    let (DataType::List(item) | DataType::LargeList(item)) = list else { return None };
    Some(item.data_type())
}
