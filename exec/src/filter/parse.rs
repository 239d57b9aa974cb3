//! Turns a predicate into a tree whose tests each use as few columns as they can.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{BinaryExpr, CaseExpr, Literal, NotExpr};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use fulmar_columns::ValueSet;

use super::{
    Comparison, Connective, Filter, Leaf, Membership, Needle, Test, Tree, literal, values,
};
use crate::formula::Formulas;

/// A `CASE` with more branches than this is cheaper to evaluate whole.
const CASE_BRANCHES_MAX: usize = 8;

/// `predicate` refers to `schema`, which is the table's.
pub(crate) fn parse(predicate: &PhysicalExprRef, schema: &Schema) -> Result<Filter> {
    Parser { schema }.node(predicate, false)
}

struct Parser<'a> {
    schema: &'a Schema,
}

impl Parser<'_> {
    fn node(&self, expr: &PhysicalExprRef, negated: bool) -> Result<Filter> {
        if let Some(not) = expr.downcast_ref::<NotExpr>() {
            return self.node(not.arg(), !negated);
        }
        if let Some(ScalarValue::Boolean(value)) = literal(expr) {
            return Ok(if *value == Some(!negated) { Tree::EVERYTHING } else { Tree::NOTHING });
        }
        match expr.downcast_ref::<BinaryExpr>().map(|binary| *binary.op()) {
            Some(operator @ (Operator::And | Operator::Or)) => self.chain(expr, operator, negated),
            _ => match self.split_case(expr, negated)? {
                Some(split) => Ok(split),
                None => self.test(expr, negated),
            },
        }
    }

    fn test(&self, expr: &PhysicalExprRef, negated: bool) -> Result<Filter> {
        let values = values::of(expr, self.schema);
        let test = match negated {
            false => self.plain(expr.clone(), values)?,
            true => {
                let values = values.map(|(position, set)| (position, set.negate()));
                self.plain(Arc::new(NotExpr::new(expr.clone())), values)?
            }
        };
        let comparison = test.values.is_none().then(|| Comparison::of(expr, negated, self.schema));
        Ok(Filter::from(Test {
            membership: Membership::of(expr, negated, self.schema),
            comparison: comparison.flatten(),
            needle: Needle::of(expr, negated),
            ..test
        }))
    }

    fn plain(&self, expr: PhysicalExprRef, values: Option<(usize, ValueSet)>) -> Result<Test> {
        let formula = Formulas::new(std::slice::from_ref(&expr), self.schema, |position| position)?;
        Ok(Test::plain(expr, formula, values))
    }

    /// Comparisons of one column with literals merge into a single test.
    fn chain(&self, expr: &PhysicalExprRef, operator: Operator, negated: bool) -> Result<Filter> {
        let and = (operator == Operator::And) != negated;
        let (mut children, mut comparisons) = (Vec::new(), Vec::new());
        for operand in operands(expr, operator) {
            match self.node(operand, negated)? {
                Tree::Leaf(Leaf::Test(test)) if test.values.is_some() => comparisons.push(test),
                other => children.push(other),
            }
        }
        let position = |test: &Arc<Test>| test.values.as_ref().map(|(position, _)| *position);
        comparisons.sort_by_key(position);
        for same_column in comparisons.chunk_by(|a, b| position(a) == position(b)) {
            children.push(match same_column {
                [only] => Tree::Leaf(Leaf::Test(only.clone())),
                several => {
                    let (expr, values) = merge(several, and);
                    self.plain(expr, values)?.into()
                }
            });
        }
        Ok(Tree::join(if and { Connective::And } else { Connective::Or }, children))
    }

    /// `f(CASE WHEN c THEN a ELSE b END)` as `f(a)` where `c` holds and `f(b)` elsewhere.
    fn split_case(&self, expr: &PhysicalExprRef, negated: bool) -> Result<Option<Filter>> {
        let mut path = Vec::new();
        let mut node = expr;
        let case = loop {
            if let Some(case) = node.downcast_ref::<CaseExpr>() {
                break case;
            }
            let children = node.children();
            let mut varying = (0..children.len()).filter(|&at| literal(children[at]).is_none());
            let (Some(at), None) = (varying.next(), varying.next()) else { return Ok(None) };
            path.push((node, at));
            node = children[at];
        };
        let data_type = node.data_type(self.schema)?;
        let otherwise = match case.else_expr() {
            Some(otherwise) => otherwise.clone(),
            None => Arc::new(Literal::new(ScalarValue::try_from(&data_type)?)),
        };
        let branches = case.when_then_expr();
        let mut results = branches.iter().map(|(_, then)| then).chain([&otherwise]);
        // `CASE true WHEN …` is how a guard is kept from the simplifier.
        if case.expr().is_some_and(|base| literal(base) != Some(&ScalarValue::from(true)))
            || branches.len() > CASE_BRANCHES_MAX
            || !path.is_empty() && collect_columns(expr).len() < 2
            || is_volatile(expr)
            || results.any(|result| result.data_type(self.schema).ok().as_ref() != Some(&data_type))
        {
            return Ok(None);
        }
        let applied = |result: &PhysicalExprRef| {
            let applied = path.iter().rev().try_fold(result.clone(), |inner, &(outer, at)| {
                let mut children: Vec<_> = outer.children().into_iter().cloned().collect();
                children[at] = inner;
                outer.clone().with_new_children(children)
            });
            self.node(&applied?, negated)
        };
        let split = branches.iter().rev().try_fold(applied(&otherwise)?, |rest, (when, then)| {
            Ok(Tree::If(Box::new([self.node(when, false)?, applied(then)?, rest])))
        });
        split.map(Some)
    }
}

/// Halves the tests at each step, which keeps a long chain shallow and quick to merge.
fn merge(tests: &[Arc<Test>], and: bool) -> (PhysicalExprRef, Option<(usize, ValueSet)>) {
    if let [only] = tests {
        return (only.expr.clone(), only.values.clone());
    }
    let (left, right) = tests.split_at(tests.len() / 2);
    let ((left, ours), (right, theirs)) = (merge(left, and), merge(right, and));
    let values = ours.zip(theirs).map(|((position, ours), (_, theirs))| {
        (position, if and { ours.and(&theirs) } else { ours.or(&theirs) })
    });
    let operator = if and { Operator::And } else { Operator::Or };
    (Arc::new(BinaryExpr::new(left, operator, right)), values)
}

/// The terms of a chain of one operator, from left to right.
fn operands(expr: &PhysicalExprRef, operator: Operator) -> Vec<&PhysicalExprRef> {
    let (mut pending, mut terms) = (vec![expr], Vec::new());
    while let Some(expr) = pending.pop() {
        match expr.downcast_ref::<BinaryExpr>().filter(|binary| *binary.op() == operator) {
            Some(binary) => pending.extend([binary.right(), binary.left()]),
            None => terms.push(expr),
        }
    }
    terms
}
