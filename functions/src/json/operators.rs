//! `->`, `->>`, `#>` and `#>>`.

use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, lit};
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast::BinaryOperator::{Arrow, HashArrow, HashLongArrow, LongArrow};

use super::{JsonAccess, JsonConversion};
use crate::array_items;

#[derive(Debug)]
pub struct JsonOperators;

impl ExprPlanner for JsonOperators {
    fn plan_binary_op(
        &self,
        expr: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let access = match expr.op {
            Arrow | HashArrow => JsonAccess::Json,
            LongArrow | HashLongArrow => JsonAccess::Text,
            _ => return Ok(PlannerResult::Original(expr)),
        };
        let mut arguments = match expr.left {
            // That is what the objects and arrays of a loaded file have become.
            nested if nested.get_type(schema).is_ok_and(|of| of.is_nested()) => {
                vec![JsonConversion::Write.function().call(vec![nested])]
            }
            document => vec![document],
        };
        match expr.op {
            Arrow | LongArrow => arguments.push(expr.right),
            _ => arguments.extend(steps(&expr.right)?),
        }
        Ok(PlannerResult::Planned(access.function().call(arguments)))
    }
}

fn steps(path: &Expr) -> Result<Vec<Expr>> {
    match path.as_literal().and_then(|path| array_items(path.try_as_str()??)) {
        Some(steps) => Ok(steps.into_iter().map(|step| lit(ScalarValue::Utf8(step))).collect()),
        None => plan_err!("write the path after #> or #>> as '{{a,0,b}}', or use -> for each step"),
    }
}
