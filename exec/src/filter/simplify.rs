//! Brings a predicate into the form in which its comparisons are recognised: a bare column on one
//! side, and literals of its type on the other.

use std::cmp::Ordering;
use std::sync::{Arc, LazyLock};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Column, InListExpr, lit};
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use fulmar_columns::{Value, ValueSet};
use fulmar_functions::{as_written, keeps_instant};

use super::literal;
use crate::batch::batch_of;
use crate::files;

/// Fails if a part that depends on no row fails. Columns beyond `schema` stand for `parameters`.
pub(crate) fn simplify(
    predicate: &PhysicalExprRef,
    schema: &Schema,
    parameters: &[ScalarValue],
) -> Result<PhysicalExprRef> {
    let binary = predicate.downcast_ref::<BinaryExpr>().filter(|_| !parameters.is_empty());
    let Some(binary) = binary.filter(|it| matches!(it.op(), Operator::And | Operator::Or)) else {
        return rewrite(predicate, schema, parameters, !parameters.is_empty());
    };
    // Parameters may decide a term, and then the rest need not be bound.
    let left = simplify(binary.left(), schema, parameters)?;
    let right = || simplify(binary.right(), schema, parameters);
    match literal(&left) {
        Some(&ScalarValue::Boolean(Some(value))) if value == (binary.op() == &Operator::Or) => {
            Ok(left)
        }
        Some(ScalarValue::Boolean(Some(_))) => right(),
        _ => Ok(Arc::new(BinaryExpr::new(left, *binary.op(), right()?))),
    }
}

/// The same for a query that is running, whose subqueries have their values.
pub(super) fn simplify_now(
    predicate: &PhysicalExprRef,
    schema: &Schema,
) -> Result<PhysicalExprRef> {
    rewrite(predicate, schema, &[], true)
}

fn rewrite(
    predicate: &PhysicalExprRef,
    schema: &Schema,
    parameters: &[ScalarValue],
    folds: bool,
) -> Result<PhysicalExprRef> {
    let simplified = predicate.clone().transform_up(|node| {
        let simpler = if let Some(column) = node.downcast_ref::<Column>() {
            let parameter = column.index().checked_sub(schema.fields().len());
            parameter.and_then(|index| parameters.get(index)).cloned().map(lit)
        } else if let Some(list) = node.downcast_ref::<InListExpr>() {
            in_list(list, schema, folds)?
        } else if folds && is_foldable(&node) {
            Some(lit(fold(&node)?))
        } else if let Some(call) = node.downcast_ref::<ScalarFunctionExpr>() {
            // It was there only to keep DataFusion's simplifier away.
            (call.name() == as_written().name()).then(|| call.args()[0].clone())
        } else {
            node.downcast_ref::<BinaryExpr>().and_then(|binary| comparison(binary, schema))
        };
        Ok(simpler.map_or(Transformed::no(node), Transformed::yes))
    });
    Ok(simplified?.data)
}

fn is_foldable(node: &PhysicalExprRef) -> bool {
    let children = node.children();
    let is_value = node.downcast_ref::<ScalarSubqueryExpr>().is_some()
        || node.downcast_ref::<ScalarFunctionExpr>().is_some();
    (is_value || !children.is_empty())
        && children.into_iter().all(|one| literal(one).is_some())
        && !is_volatile(node)
}

fn fold(node: &PhysicalExprRef) -> Result<ScalarValue> {
    static ONE_ROW: LazyLock<RecordBatch> = LazyLock::new(|| {
        batch_of(Arc::new(Schema::empty()), Vec::new(), 1).expect("a batch may have no columns")
    });
    ScalarValue::try_from_array(&node.evaluate(&ONE_ROW)?.into_array(1)?, 0)
}

/// What `expr` casts, and its type, if the cast keeps values apart and in order.
fn widened<'a>(
    expr: &'a PhysicalExprRef,
    schema: &Schema,
) -> Option<(&'a PhysicalExprRef, DataType)> {
    use DataType::{Date32, Timestamp};
    let cast = expr.downcast_ref::<CastExpr>()?;
    let (from, to) = (cast.expr().data_type(schema).ok()?, cast.cast_type());
    let alike = match (&from, to) {
        (Timestamp(_, from), Timestamp(_, to)) => keeps_instant(from.as_deref(), to.as_deref()),
        (Date32, Timestamp(_, zone)) => keeps_instant(None, zone.as_deref()),
        _ => from.is_numeric() && to.is_numeric() || from.is_string() && to.is_string(),
    };
    (alike && files::widens(&from, to)).then_some((cast.expr(), from))
}

/// A value of a narrower type with no other between it and `value`, and on which side it lies.
fn narrow(value: &ScalarValue, to: &DataType) -> Option<(ScalarValue, Ordering)> {
    let wide = value.to_array().ok()?;
    let (equals, narrowed) =
        (ValueSet::equals_of(&wide, 0)?, arrow::compute::cast(&wide, to).ok()?);
    let back = Value::at(&arrow::compute::cast(&narrowed, wide.data_type()).ok()?, 0)?;
    let side = if equals.contains(&back) { Ordering::Equal } else { back.cmp(&equals.start) };
    Some((ScalarValue::try_from_array(&narrowed, 0).ok()?, side))
}

/// `CAST(x AS DOUBLE) >= 1.5` as `x > 1`.
fn comparison(binary: &BinaryExpr, schema: &Schema) -> Option<PhysicalExprRef> {
    use Operator::*;
    let (cast, operator, value) = match literal(binary.right()) {
        Some(value) => (binary.left(), *binary.op(), value),
        None => (binary.right(), binary.op().swap()?, literal(binary.left())?),
    };
    let (operand, data_type) = widened(cast, schema)?;
    let (narrowed, side) = narrow(value, &data_type)?;
    let operator = match (operator, side) {
        (
            Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom,
            Ordering::Equal,
        ) => operator,
        (Gt | GtEq, Ordering::Less) => Gt,
        (Gt | GtEq, Ordering::Greater) => GtEq,
        (Lt | LtEq, Ordering::Less) => LtEq,
        (Lt | LtEq, Ordering::Greater) => Lt,
        _ => return None,
    };
    Some(Arc::new(BinaryExpr::new(operand.clone(), operator, lit(narrowed))))
}

/// A list whose items have only now become literals is made anew, which gives it a hash table.
fn in_list(list: &InListExpr, schema: &Schema, renew: bool) -> Result<Option<PhysicalExprRef>> {
    let narrowed = widened(list.expr(), schema).filter(|(_, of)| !of.is_floating());
    let narrowed = narrowed.and_then(|(operand, data_type)| {
        let exact = |item| narrow(literal(item)?, &data_type).filter(|(_, side)| side.is_eq());
        let items = list.list().iter().map(|item| exact(item).map(|(value, _)| lit(value)));
        Some((operand.clone(), items.collect::<Option<_>>()?))
    });
    let parts = narrowed.or_else(|| renew.then(|| (list.expr().clone(), list.list().to_vec())));
    let Some((operand, items)) = parts else { return Ok(None) };
    Ok(Some(Arc::new(InListExpr::try_new(operand, items, list.negated(), schema)?)))
}
