//! Recognises the conditions that an inverted index answers: `array_has`, which `= ANY` becomes,
//! `array_has_any` and `array_has_all`.

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::TreeNode;
use datafusion::functions_nested::array_has::{ArrayHas, ArrayHasAll, ArrayHasAny};
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use fulmar_columns::{Value, inverted};

use super::{Connective, column_under, literal, widens};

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

/// Whether an inverted index could answer any part of a predicate over a table's whole schema.
pub fn tests_membership(predicate: &PhysicalExprRef, schema: &Schema) -> bool {
    predicate.exists(|node| Ok(Membership::of(node, false, schema).is_some())).unwrap_or(false)
}

impl Membership {
    pub(super) fn of(expr: &PhysicalExprRef, negated: bool, schema: &Schema) -> Option<Self> {
        let call = expr.downcast_ref::<ScalarFunctionExpr>()?;
        let function = call.fun().inner();
        let one = function.downcast_ref::<ArrayHas>().is_some();
        let any = function.downcast_ref::<ArrayHasAny>().is_some();
        let (lists, wanted) = match call.args() {
            [wanted, lists] if any && literal(wanted).is_some() => (lists, wanted),
            [lists, wanted] if one || any || function.downcast_ref::<ArrayHasAll>().is_some() => {
                (lists, wanted)
            }
            _ => return None,
        };
        let (position, cast) = column_under(lists)?;
        let stored = Some(schema.field(position).data_type()).filter(|&of| inverted::covers(of))?;
        let (stored, compared) = (item_type(stored)?, item_type(cast.unwrap_or(stored))?);

        let wanted = literal(wanted)?.to_array().ok().filter(|array| array.is_valid(0))?;
        let elements = match wanted.data_type() {
            DataType::List(_) if !one => wanted.as_list::<i32>().value(0),
            DataType::LargeList(_) if !one => wanted.as_list::<i64>().value(0),
            _ => one.then_some(wanted)?,
        };
        let comparable = |from: &DataType| {
            from == compared || widens(from, compared) || from.is_string() && compared.is_string()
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
