//! Gives a type to an operand that was written without one, where DataFusion finds none that fits.

use datafusion::arrow::datatypes::{DataType, Field, IntervalUnit};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, cast};
use datafusion::sql::sqlparser::ast::BinaryOperator::{self, Eq, NotEq, Plus};

#[derive(Debug)]
pub(crate) struct UntypedOperands;

impl ExprPlanner for UntypedOperands {
    fn plan_binary_op(
        &self,
        mut expr: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        settle(&mut expr.right, &expr.op, &expr.left, schema);
        settle(&mut expr.left, &expr.op, &expr.right, schema);
        Ok(PlannerResult::Original(expr))
    }
}

fn settle(operand: &mut Expr, operator: &BinaryOperator, other: &Expr, schema: &DFSchema) {
    use DataType::{Date32, Date64, Interval, Time32, Time64, Timestamp};
    match (&mut *operand, operator) {
        // `event_time + $1`
        (Expr::Placeholder(parameter), Plus) if parameter.field.is_none() => {
            if let Ok(Timestamp(..) | Date32 | Date64 | Time32(_) | Time64(_)) =
                other.get_type(schema)
            {
                let interval = Field::new("", Interval(IntervalUnit::MonthDayNano), true);
                parameter.field = Some(interval.into());
            }
        }
        // `tags = '{}'`
        (Expr::Literal(..) | Expr::Placeholder(_), Eq | NotEq) => {
            if operand.get_type(schema).is_ok_and(|own| own.is_string())
                && let Some(list) = other.get_type(schema).ok().filter(DataType::is_list)
            {
                *operand = cast(std::mem::take(operand), list);
            }
        }
        _ => {}
    }
}
