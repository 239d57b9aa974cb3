//! Expressions that refer to no column: defaults, `VALUES`, and the arguments of table functions.

use std::sync::Arc;

use arrow::datatypes::Schema;
use chrono::{DateTime, Utc};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_datafusion_err};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, lit};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::sql::planner::{PlannerContext, SqlToRel};
use datafusion::sql::sqlparser::ast;
use fulmar_exec::batch_of;
use fulmar_functions::numeral_text;
use fulmar_planner_rules::{before_coercion, correct};

use super::Planner;
use super::names::Names;
use crate::Error;
use crate::settings::Context;
use crate::syntax::parse_expression;

pub(crate) fn plan_constant(context: &Arc<Context>, text: &str) -> Result<Expr> {
    let names = Names::without_tables(context);
    let (expression, mut scope) = (parse_expression(text)?, PlannerContext::new());
    let planned = SqlToRel::new(&names).sql_to_expr(expression, &DFSchema::empty(), &mut scope)?;
    // As text it keeps its digits until its column reads them.
    Ok(numeral_text(&planned).map_or(planned, lit))
}

impl Planner<'_> {
    /// The same, with this as the value of `now()`.
    pub fn started_at(self, started: DateTime<Utc>) -> Self {
        Self { started, ..self }
    }

    pub fn evaluate(&self, expression: Expr) -> Result<ScalarValue> {
        self.compute(|| self.names(Default::default()).evaluate(expression))
    }

    /// A function that computes one expression after another.
    pub fn evaluator(&self) -> impl FnMut(ast::Expr) -> Result<ScalarValue> {
        let (names, no_columns) = (self.names(Default::default()), DFSchema::empty());
        let mut scope = names.scope();
        move |expression| match SqlToRel::new(&names).sql_to_expr(
            expression,
            &no_columns,
            &mut scope,
        )? {
            Expr::Literal(value, _) => Ok(value),
            other => self.compute(|| names.evaluate(other)),
        }
    }
}

impl Names<'_> {
    pub(super) fn evaluate(&self, expression: Expr) -> Result<ScalarValue> {
        let expression = match expression.transform_up(|expr| self.bind(expr))?.data {
            Expr::Literal(value, _) => return Ok(value),
            other => other,
        };
        let context = SimplifyContext::builder()
            .with_config_options(self.context.options().clone())
            .with_query_execution_start_time(Some(self.now));
        let (simplifier, no_columns) = (ExprSimplifier::new(context.build()), DFSchema::empty());
        let expression = simplifier.coerce(before_coercion(expression)?, &no_columns)?;
        match simplifier.simplify(correct(expression, &no_columns)?)? {
            Expr::Literal(value, _) => Ok(value),
            // It is volatile, or it fails.
            unfolded => {
                let row = batch_of(Schema::empty().into(), Vec::new(), 1)?;
                let value = self
                    .context
                    .state
                    .create_physical_expr(unfolded, &no_columns)?
                    .evaluate(&row)?;
                ScalarValue::try_from_array(&value.into_array(1)?, 0)
            }
        }
    }

    fn bind(&self, expression: Expr) -> Result<Transformed<Expr>> {
        let placeholder = match &expression {
            Expr::Placeholder(placeholder) => placeholder,
            Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_) => {
                let remedy = "to insert its result, use INSERT INTO … SELECT";
                return Err(Error::unsupported("a subquery here", remedy).into());
            }
            _ => return Ok(Transformed::no(expression)),
        };
        let position =
            placeholder.id[1..].parse().ok().and_then(|number: usize| number.checked_sub(1));
        let value = position.and_then(|position| self.parameters.get(position));
        let value = value.ok_or_else(|| plan_datafusion_err!("{} has no value", placeholder.id))?;
        Ok(Transformed::yes(lit(value.clone())))
    }
}
