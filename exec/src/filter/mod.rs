//! A scan's predicate as a tree of `AND`, `OR` and tests.
//!
//! `NOT` is pushed down to the tests, so a node has only to find the rows for which it is true.
//! Comparisons of one column with literals merge into a single test of a [`ValueSet`].

mod branch;
mod values;

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::Result;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{BinaryExpr, NotExpr};
use fulmar_columns::ValueSet;

pub(crate) use self::branch::Branch;
pub(crate) use self::values::literal;
use crate::formula::Formulas;

#[derive(Debug)]
pub(crate) enum Filter {
    Join(Connective, Vec<Filter>),
    Test(Test),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Connective {
    And,
    Or,
}

#[derive(Debug)]
pub(crate) struct Test {
    expr: PhysicalExprRef,
    pub(crate) formula: Arc<Formulas>,
    /// The same test, where it is one of a column's value: its position, and what it accepts.
    pub(crate) values: Option<(usize, ValueSet)>,
}

impl Filter {
    pub(crate) const EVERYTHING: Self = Self::Join(Connective::And, Vec::new());

    /// `predicate` refers to `schema`, which is the table's.
    pub(crate) fn new(predicate: &PhysicalExprRef, schema: &Schema) -> Result<Self> {
        Self::of(predicate, false, schema)
    }

    fn of(expr: &PhysicalExprRef, negated: bool, schema: &Schema) -> Result<Self> {
        if let Some(not) = expr.downcast_ref::<NotExpr>() {
            return Self::of(not.arg(), !negated, schema);
        }
        let binary = expr.downcast_ref::<BinaryExpr>();
        let Some(operator @ (Operator::And | Operator::Or)) = binary.map(|binary| *binary.op())
        else {
            let mut values = values::of(expr, schema);
            let mut expr = expr.clone();
            if negated {
                values = values.map(|(position, set)| (position, set.negate()));
                expr = Arc::new(NotExpr::new(expr));
            }
            return Test::new(expr, values, schema).map(Self::Test);
        };
        let and = (operator == Operator::And) != negated;
        let connective = if and { Connective::And } else { Connective::Or };
        let mut children = Vec::new();
        for operand in operands(expr, operator) {
            Self::of(operand, negated, schema)?.join(connective, &mut children, schema)?;
        }
        Ok(match <[Self; 1]>::try_from(children) {
            Ok([only]) => only,
            Err(children) => Self::Join(connective, children),
        })
    }

    /// Adds this to `siblings`, merged with one that tests the same column's value if there is one.
    fn join(self, connective: Connective, siblings: &mut Vec<Self>, schema: &Schema) -> Result<()> {
        if let Self::Test(Test { expr, values: Some((position, set)), .. }) = &self {
            for sibling in siblings.iter_mut() {
                if let Self::Test(test) = sibling
                    && let Some((_, known)) = test.values.as_ref().filter(|(at, _)| at == position)
                {
                    let (operator, set) = match connective {
                        Connective::And => (Operator::And, known.and(set)),
                        Connective::Or => (Operator::Or, known.or(set)),
                    };
                    let both = Arc::new(BinaryExpr::new(test.expr.clone(), operator, expr.clone()));
                    *test = Test::new(both, Some((*position, set)), schema)?;
                    return Ok(());
                }
            }
        }
        siblings.push(self);
        Ok(())
    }

    /// Where its columns stand in the table, with repeats.
    pub(crate) fn positions(&self) -> Vec<usize> {
        match self {
            Self::Join(_, children) => children.iter().flat_map(Self::positions).collect(),
            Self::Test(test) => test.formula.positions().collect(),
        }
    }

    /// A set that holds the column's value in every row that is kept.
    pub(crate) fn values_of(&self, position: usize) -> Option<&ValueSet> {
        match self {
            Self::Join(Connective::And, all) => all.iter().find_map(|one| one.values_of(position)),
            Self::Test(Test { values: Some((at, set)), .. }) if *at == position => Some(set),
            _ => None,
        }
    }
}

impl Test {
    fn new(
        expr: PhysicalExprRef,
        values: Option<(usize, ValueSet)>,
        schema: &Schema,
    ) -> Result<Self> {
        let formula = Formulas::new(std::slice::from_ref(&expr), schema, |position| position)?;
        Ok(Self { expr, formula: Arc::new(formula), values })
    }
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
