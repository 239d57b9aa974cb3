//! DataFusion turns `IN (SELECT …)` and `EXISTS` into joins, which get two things wrong.
//!
//! A join says only whether there is a match. So `x IN (SELECT y …)` is false where a null should
//! make it unknown, and its negation keeps rows that it should not. And a correlated aggregate
//! without `GROUP BY` has a row even if nothing matches, which their joins do not find.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, Subquery,
    binary_expr, lit, when,
};

use super::{as_written, rewrite_expressions};

/// A subquery is written out three times, and so is each that is within it.
const STEPS_MAX: usize = 2048;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    /// A whole term of a filter.
    Term,
    /// Under nothing but `AND` and `OR` in a filter, where false is as good as unknown.
    Alternative,
    Elsewhere,
}

pub(super) fn correct(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let is_test = |part: &Expr| Ok(subquery_of(part).is_some());
    let search = node.apply_expressions(|expr| {
        Ok(if expr.exists(is_test)? {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Continue
        })
    });
    if search? != TreeNodeRecursion::Stop {
        return Ok(Transformed::no(node));
    }
    let schema = merge_schema(&node.inputs());
    let place = if matches!(node, LogicalPlan::Filter(_)) { Place::Term } else { Place::Elsewhere };
    rewrite_expressions(node, |expr| rewrite(expr, place, &schema))
}

fn rewrite(expr: Expr, place: Place, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let within = match &expr {
        _ if place == Place::Elsewhere => place,
        Expr::BinaryExpr(BinaryExpr { op: Operator::And, .. }) => place,
        Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. }) => Place::Alternative,
        _ => Place::Elsewhere,
    };
    expr.map_children(|part| rewrite(part, within, schema))?.transform_data(|expr| {
        let total = subquery_of(&expr).map(|it| Total::of(it, schema)).transpose()?.flatten();
        Ok(Transformed::yes(match (expr, total) {
            (Expr::Exists(Exists { negated, .. }), Some(total)) => {
                total.test(|_| lit(!negated), lit(negated))?
            }
            (Expr::InSubquery(InSubquery { expr, negated, .. }), Some(total)) => {
                let operator = if negated { Operator::NotEq } else { Operator::Eq };
                total.test(|value| binary_expr(*expr, operator, value), lit(negated))?
            }
            (Expr::SetComparison(SetComparison { expr, op, quantifier, .. }), Some(total)) => {
                let without_row = lit(matches!(quantifier, SetQuantifier::All));
                total.test(|value| binary_expr(*expr, op, value), without_row)?
            }
            (value @ Expr::ScalarSubquery(_), Some(total)) if total.having.is_some() => {
                total.test(|value| value, lit(ScalarValue::try_from(value.get_type(schema)?)?))?
            }
            (Expr::InSubquery(test), _) if is_at_risk(&test, place, schema) => with_nulls(test)?,
            (other, _) => return Ok(Transformed::no(other)),
        }))
    })
}

fn subquery_of(expr: &Expr) -> Option<&Subquery> {
    match expr {
        Expr::Exists(Exists { subquery, .. })
        | Expr::InSubquery(InSubquery { subquery, .. })
        | Expr::SetComparison(SetComparison { subquery, .. })
        | Expr::ScalarSubquery(subquery) => Some(subquery),
        _ => None,
    }
}

/// A correlated aggregate without `GROUP BY`, as scalar subqueries without `HAVING`, which
/// DataFusion gets right.
struct Total {
    value: Expr,
    having: Option<Expr>,
}

impl Total {
    fn of(subquery: &Subquery, outer: &DFSchema) -> Result<Option<Self>> {
        let LogicalPlan::Projection(values) = subquery.subquery.as_ref() else { return Ok(None) };
        let (having, input) = match values.input.as_ref() {
            LogicalPlan::Filter(having) => (Some(&having.predicate), &having.input),
            _ => (None, &values.input),
        };
        if subquery.outer_ref_columns.is_empty()
            || !matches!(input.as_ref(), LogicalPlan::Aggregate(all) if all.group_expr.is_empty())
        {
            return Ok(None);
        }
        // DataFusion cannot run a scalar subquery whose value refers to the outer query, so those
        // parts of a value stay outside.
        let split = |part: Expr| {
            let part = match part {
                Expr::OuterReferenceColumn(_, column) if outer.has_column(&column) => column.into(),
                part if part.contains_outer() || part.as_literal().is_some() => {
                    return Ok(Transformed::no(part));
                }
                part => {
                    let plan = LogicalPlanBuilder::from(input.clone()).project([part])?.build()?;
                    let outer_ref_columns = plan.all_out_ref_exprs();
                    let spans = subquery.spans.clone();
                    Expr::ScalarSubquery(Subquery {
                        subquery: plan.into(),
                        outer_ref_columns,
                        spans,
                    })
                }
            };
            Ok(Transformed::new(part, true, TreeNodeRecursion::Jump))
        };
        let scalar = |value: &Expr| value.clone().unalias().transform_down(split).data();
        let Some(value) = values.expr.first() else { return Ok(None) };
        Ok(Some(Self { value: scalar(value)?, having: having.map(scalar).transpose()? }))
    }

    /// What `with_row` makes of its value, unless `HAVING` leaves it no row.
    fn test(self, with_row: impl FnOnce(Expr) -> Expr, without_row: Expr) -> Result<Expr> {
        match self.having {
            Some(having) => when(having, with_row(self.value)).otherwise(without_row),
            None => Ok(with_row(self.value)),
        }
    }
}

fn is_at_risk(test: &InSubquery, place: Place, schema: &DFSchema) -> bool {
    let is_correlated = !test.subquery.outer_ref_columns.is_empty();
    let may_be_null = test.expr.nullable(schema).unwrap_or(true)
        || test.subquery.subquery.schema().fields().iter().any(|field| field.is_nullable());
    match (place, test.negated) {
        (Place::Term | Place::Alternative, false) => false,
        // This is the one join that knows of nulls, but it takes a correlation for a second key.
        (Place::Term, true) => is_correlated,
        _ => may_be_null || is_correlated,
    }
}

/// The same test, in terms of whether there are matches.
fn with_nulls(InSubquery { expr, subquery, negated }: InSubquery) -> Result<Expr> {
    let mut steps = 0;
    subquery.subquery.apply_with_subqueries(|_| {
        steps += 1;
        Ok(TreeNodeRecursion::Continue)
    })?;
    if steps > STEPS_MAX {
        return plan_err!("subqueries of NOT IN are nested too deeply; use NOT EXISTS");
    }
    let is_null = Expr::from(subquery.subquery.schema().qualified_field(0)).is_null();
    let nulls = LogicalPlanBuilder::from(subquery.subquery.clone()).filter(is_null)?.build()?;
    let exists = |subquery| Expr::Exists(Exists { subquery, negated: false });
    let is_unknown = exists(subquery.with_plan(Arc::new(nulls))).or(expr
        .as_ref()
        .clone()
        .is_null()
        .and(exists(subquery.clone())));
    // The wrapper keeps the simplifier from making it a `NOT IN` again.
    let is_found = as_written(Expr::InSubquery(InSubquery { expr, subquery, negated: false }));
    when(is_found, lit(!negated))
        .when(is_unknown, lit(ScalarValue::Boolean(None)))
        .otherwise(lit(negated))
}
