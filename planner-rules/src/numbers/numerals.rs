//! Makes a decimal of a long number that meets one, and leaves any other a float.
//!
//! They meet in a comparison, a sum or a product, a `CASE`, a cast, or a column of a `UNION` or of
//! `VALUES`. All that meets there is converted, or none of it: one true float makes the rest floats.
//! A column of a subquery is followed to the expressions that fill it.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, DFSchemaRef, Result, ScalarValue};
use datafusion::logical_expr::binary::comparison_coercion;
use datafusion::logical_expr::expr::{InSubquery, SetComparison};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    BinaryExpr, Case, Cast, Distinct, Expr, LogicalPlan, Operator, Subquery, TryCast, Values, cast,
    lit,
};
use fulmar_functions::{exact_decimal, numeral_text};

use super::comparisons::side;
use super::{Scope, coerced, given_type};
use crate::rewrite_expressions;

/// Functions that give one of their arguments, or nearly. `respell` is how a value is bound for a
/// column of the type of its second.
const CHOOSING: [&str; 7] = ["abs", "coalesce", "greatest", "least", "nullif", "nvl", "respell"];

pub(super) fn keep(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let mut is_changed = false;
    plan.transform_up_with_subqueries(|node| {
        let node = if is_changed { node.recompute_schema()? } else { node };
        let node = keep_in_columns(node).transform_data(keep_in_expressions)?;
        is_changed |= node.transformed;
        Ok(node)
    })
}

fn keep_in_columns(mut node: LogicalPlan) -> Transformed<LogicalPlan> {
    let mut is_changed = false;
    if matches!(node, LogicalPlan::Union(_) | LogicalPlan::Values(_)) {
        for at in 0..node.schema().fields().len() {
            let (mut converted, mut met) = (node.clone(), Met::default());
            if met.column(&mut converted, at).is_some() && met.both() {
                (node, is_changed) = (converted, true);
            }
        }
    }
    Transformed::new_transformed(node, is_changed)
}

fn keep_in_expressions(mut node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let (mut scope, mut is_changed) = (Scope::of(&node), false);
    if let LogicalPlan::Join(join) = &mut node {
        for (left, right) in &mut join.on {
            // Only the columns' types change.
            is_changed |= keep_in(left.clone().eq(right.clone()), &mut scope)?.transformed;
        }
    }
    let node = rewrite_expressions(node, |expr| keep_in(expr, &mut scope))?;
    match is_changed || node.transformed {
        true => with_inputs(node.data, scope.inputs).map(Transformed::yes),
        false => Ok(node),
    }
}

pub(super) fn keep_in(expr: Expr, scope: &mut Scope) -> Result<Transformed<Expr>> {
    expr.transform_down(|mut part| {
        if !is_meeting(&mut part, scope) {
            return Ok(Transformed::no(part));
        }
        let (mut converted, mut met, inputs) = (part.clone(), Met::default(), scope.inputs.clone());
        if met.operands(&mut converted, scope).is_some() && met.both() {
            return Ok(Transformed::yes(converted));
        }
        scope.inputs = inputs;
        Ok(Transformed::no(part))
    })
}

/// A decimal that is compared with nothing but literals is left to `comparisons`.
fn is_meeting(expr: &mut Expr, scope: &Scope) -> bool {
    let is_simple = |subject: &Expr, values: &[&mut Expr]| {
        values.iter().all(|value| given_type(value).is_some())
            && scope.type_of(subject).is_some_and(|of| of.is_decimal())
    };
    let is_binary = matches!(expr, Expr::BinaryExpr(_));
    if let [first, rest @ ..] = &mut compared(expr)[..] {
        let is_reversed = is_binary && is_simple(rest[0], std::slice::from_ref(first));
        return !is_simple(first, rest) && !is_reversed;
    }
    match expr {
        Expr::Cast(Cast { field, .. }) | Expr::TryCast(TryCast { field, .. }) => {
            field.data_type().is_decimal()
        }
        Expr::InSubquery(_) | Expr::SetComparison(_) => true,
        other => !terms(other).is_empty(),
    }
}

/// The operands of a comparison, with its subject first.
fn compared(expr: &mut Expr) -> Vec<&mut Expr> {
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if side(*op).is_some() => {
            vec![left, right]
        }
        Expr::Between(range) => vec![&mut range.expr, &mut range.low, &mut range.high],
        Expr::InList(list) => [list.expr.as_mut()].into_iter().chain(&mut list.list).collect(),
        _ => Vec::new(),
    }
}

/// The operands of an expression that is exact if they are.
fn terms(expr: &mut Expr) -> Vec<&mut Expr> {
    use Operator::{Minus, Modulo, Multiply, Plus};
    match expr {
        Expr::Alias(alias) => vec![&mut alias.expr],
        Expr::Negative(inner) => vec![inner],
        Expr::BinaryExpr(BinaryExpr { left, op: Plus | Minus | Multiply | Modulo, right }) => {
            vec![left, right]
        }
        Expr::Case(Case { when_then_expr, else_expr, .. }) => {
            let results = when_then_expr.iter_mut().map(|(_, then)| then.as_mut());
            results.chain(else_expr.as_deref_mut()).collect()
        }
        Expr::ScalarFunction(call) => match CHOOSING.contains(&call.name()) {
            true => call.args.iter_mut().collect(),
            false => Vec::new(),
        },
        _ => Vec::new(),
    }
}

/// What a conversion has come across. Each method gives `None` at a true float.
#[derive(Default)]
struct Met {
    numeral: bool,
    decimal: bool,
}

impl Met {
    fn both(&self) -> bool {
        self.numeral && self.decimal
    }

    fn operands(&mut self, meeting: &mut Expr, scope: &mut Scope) -> Option<()> {
        match meeting {
            Expr::Cast(Cast { expr, .. }) | Expr::TryCast(TryCast { expr, .. }) => {
                self.decimal = true;
                self.value(expr, scope)
            }
            Expr::InSubquery(InSubquery { expr, subquery, .. })
            | Expr::SetComparison(SetComparison { expr, subquery, .. }) => {
                self.value(expr, scope).and(self.subquery(subquery))
            }
            other => match compared(other).is_empty() {
                true => self.value(other, scope),
                false => compared(other).into_iter().try_for_each(|one| self.value(one, scope)),
            },
        }
    }

    fn value(&mut self, expr: &mut Expr, scope: &mut Scope) -> Option<()> {
        if let Some(text) = numeral_text(expr) {
            (*expr, self.numeral) = (lit(exact_decimal(&text)?), true);
            return Some(());
        }
        if !terms(expr).is_empty() {
            return terms(expr).into_iter().try_for_each(|term| self.value(term, scope));
        }
        let data_type = scope.type_of(expr)?;
        match expr {
            _ if !data_type.is_floating() => self.other(&data_type)?,
            Expr::Literal(ScalarValue::Float64(Some(float)), _) => {
                *expr = lit(exact_decimal(&float.to_string())?);
            }
            Expr::Column(column) => self.read(column, &mut scope.inputs)?,
            Expr::ScalarSubquery(subquery) => self.subquery(subquery)?,
            _ => return None,
        }
        Some(())
    }

    fn other(&mut self, data_type: &DataType) -> Option<()> {
        self.decimal |= data_type.is_decimal();
        (data_type.is_decimal() || data_type.is_integer() || data_type.is_null()).then_some(())
    }

    fn subquery(&mut self, subquery: &mut Subquery) -> Option<()> {
        self.column(Arc::make_mut(&mut subquery.subquery), 0)
    }

    fn read(&mut self, column: &Column, inputs: &mut [LogicalPlan]) -> Option<()> {
        let mut places = inputs.iter_mut();
        let (at, input) = places
            .find_map(|input| Some((input.schema().maybe_index_of_column(column)?, input)))?;
        self.column(input, at)
    }

    fn column(&mut self, plan: &mut LogicalPlan, at: usize) -> Option<()> {
        use LogicalPlan::{Aggregate, Filter, Join, Limit, Sort, Window};
        let (mut scope, column) =
            (Scope::of(plan), Column::from(plan.schema().qualified_field(at)));
        match plan {
            LogicalPlan::Values(values) => return self.rows(values, at),
            LogicalPlan::Union(union) => {
                scope.inputs.iter_mut().try_for_each(|input| self.column(input, at))?;
                let first = scope.inputs[0].schema().field(at).data_type().clone();
                union.schema = retyped(&union.schema, at, first)?;
            }
            LogicalPlan::Projection(projection) => {
                let mut expr = projection.expr[at].clone();
                let name = NamePreserver::new_for_projection().save(&expr);
                self.value(&mut expr, &mut scope)?;
                projection.expr[at] = name.restore(expr);
            }
            LogicalPlan::SubqueryAlias(_) => self.column(&mut scope.inputs[0], at)?,
            Aggregate(_)
            | Filter(_)
            | Join(_)
            | Limit(_)
            | Sort(_)
            | Window(_)
            | LogicalPlan::Distinct(Distinct::All(_))
                if scope.inputs.iter().any(|input| input.schema().has_column(&column)) =>
            {
                self.read(&column, &mut scope.inputs)?;
            }
            other => return self.other(coerced(other)?.schema().field(at).data_type()),
        }
        *plan = with_inputs(std::mem::take(plan), scope.inputs).ok()?;
        Some(())
    }

    fn rows(&mut self, values: &mut Values, at: usize) -> Option<()> {
        let (mut scope, mut common) = (Scope::default(), DataType::Null);
        for value in values.values.iter_mut().map(|row| &mut row[at]) {
            // The planner has cast each to the type of the column.
            if let Expr::Cast(Cast { expr, field }) = value
                && field.data_type() == values.schema.field(at).data_type()
                && scope.type_of(expr).is_some_and(|of| of.is_numeric() || of.is_null())
            {
                *value = std::mem::take(expr.as_mut());
            }
            self.value(value, &mut scope)?;
            common = comparison_coercion(&common, &scope.type_of(value)?)?;
        }
        for value in values.values.iter_mut().map(|row| &mut row[at]) {
            *value = cast(std::mem::take(value), common.clone());
        }
        values.schema = retyped(&values.schema, at, common)?;
        Some(())
    }
}

fn with_inputs(node: LogicalPlan, inputs: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    let mut inputs = inputs.into_iter();
    let node = node.map_children(|old| Ok(Transformed::yes(inputs.next().unwrap_or(old))))?;
    node.data.recompute_schema()
}

fn retyped(schema: &DFSchema, at: usize, data_type: DataType) -> Option<DFSchemaRef> {
    let mut fields = Vec::from_iter(schema.iter().map(|(of, it)| (of.cloned(), it.clone())));
    fields[at].1 = fields[at].1.as_ref().clone().with_data_type(data_type).into();
    DFSchema::new_with_metadata(fields, schema.metadata().clone()).ok().map(Arc::new)
}
