//! A scan's predicate as a tree of `AND`, `OR`, `CASE` and tests.
//!
//! It is parsed once for the scan, specialised for each file by that file's zones and indexes, and
//! then bound to the encodings of each piece.

mod bound;
mod branch;
mod comparison;
mod dynamic;
mod membership;
mod memo;
mod needle;
mod parse;
mod sieve;
mod simplify;
mod tree;
mod values;

use std::sync::Arc;

use arrow::array::BooleanArray;
use arrow::datatypes::Schema;
use datafusion::common::Result;
use datafusion::common::cast::as_boolean_array;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{Column, is_not_null};
use fulmar_columns::{Rows, ValueSet};
use roaring::RoaringBitmap;

pub(crate) use self::branch::Branch;
use self::comparison::Comparison;
pub(crate) use self::dynamic::{DynamicFilter, Generation, has_subquery};
pub(crate) use self::membership::Membership;
pub use self::membership::tests_membership;
use self::needle::Needle;
pub(crate) use self::parse::parse;
pub(crate) use self::simplify::simplify;
pub(crate) use self::tree::{Connective, Tree};
pub(crate) use self::values::{column_under, is_wider_integer, literal};
use crate::ScanSpec;
use crate::formula::Formulas;
use crate::piece::Piece;

pub(crate) type Filter = Tree<Leaf>;

#[derive(Clone, Debug)]
pub(crate) enum Leaf {
    Test(Arc<Test>),
    /// What an index has answered for one piece.
    Rows(Arc<RoaringBitmap>),
}

#[derive(Debug)]
pub(crate) struct Test {
    expr: PhysicalExprRef,
    formula: Formulas,
    /// The same test, where it is one of a column's value: its position, and what it accepts.
    values: Option<(usize, ValueSet)>,
    /// The same test, where an inverted index can answer it.
    membership: Option<Membership>,
    /// The same test, where it compares arithmetic.
    comparison: Option<Comparison>,
    needle: Option<Needle>,
    /// Set if `values` must decide, because `expr` keeps more.
    is_by_values: bool,
}

impl Test {
    fn plain(expr: PhysicalExprRef, formula: Formulas, values: Option<(usize, ValueSet)>) -> Self {
        let (membership, comparison, needle) = (None, None, None);
        Self { expr, formula, values, membership, comparison, needle, is_by_values: false }
    }

    /// Whether each row passes.
    fn on_rows(&self, piece: &Piece, rows: &Rows) -> Result<BooleanArray> {
        match self.values.as_ref().filter(|_| self.is_by_values) {
            Some((position, set)) => Ok(set.holds(&piece.take(*position, rows)).into()),
            None => Ok(as_boolean_array(&self.formula.on_rows(piece, rows)?[0])?.clone()),
        }
    }
}

impl From<Test> for Filter {
    fn from(test: Test) -> Self {
        Self::Leaf(Leaf::Test(Arc::new(test)))
    }
}

impl Leaf {
    fn test(&self) -> Option<&Test> {
        if let Self::Test(test) = self { Some(test) } else { None }
    }

    pub(crate) fn values(&self) -> Option<&(usize, ValueSet)> {
        self.test()?.values.as_ref()
    }

    pub(crate) fn membership(&self) -> Option<&Membership> {
        self.test()?.membership.as_ref()
    }
}

impl Filter {
    /// Keeps the rows whose column has one of the values. Where that column is not held as codes,
    /// it keeps others too, but never in an aggregating table, where a key must keep all its deltas
    /// or none.
    pub(crate) fn at_least_keeping(
        spec: &ScanSpec,
        position: usize,
        set: ValueSet,
    ) -> Option<Self> {
        let field = &spec.definition.columns[position].field;
        let expr = is_not_null(Arc::new(Column::new(field.name(), 0))).ok()?;
        let schema = Schema::new([field.clone()]);
        let formula = Formulas::new(std::slice::from_ref(&expr), &schema, |_| position).ok()?;
        let test = Test::plain(expr, formula, Some((position, set)));
        Some(Test { is_by_values: spec.definition.is_aggregating(), ..test }.into())
    }

    /// Where its columns stand in the table, with repeats.
    pub(crate) fn positions(&self) -> impl Iterator<Item = usize> {
        self.leaves().into_iter().filter_map(Leaf::test).flat_map(|test| test.formula.positions())
    }

    /// Whether each test compares a column with literals.
    pub(crate) fn only_compares(&self) -> bool {
        self.leaves().iter().all(|leaf| leaf.values().is_some())
    }

    /// A set that holds the column's value in every row that is kept.
    pub(crate) fn values_of(&self, position: usize) -> Option<&ValueSet> {
        self.conjuncts().iter().find_map(|conjunct| {
            let Self::Leaf(leaf) = conjunct else { return None };
            leaf.values().filter(|(at, _)| *at == position).map(|(_, set)| set)
        })
    }

    /// The rows that indexes alone allow, if they limit them, and what is left to test of those.
    pub(crate) fn split_off_rows(&self) -> (Option<Arc<RoaringBitmap>>, Self) {
        let (mut allowed, mut rest) = (Vec::new(), Vec::new());
        for conjunct in self.conjuncts() {
            match conjunct.rows() {
                Some(rows) => allowed.push(rows),
                None => rest.push(conjunct.clone()),
            }
        }
        (combine(Connective::And, allowed), Self::join(Connective::And, rest))
    }

    /// The rows that it keeps, if indexes have answered all its tests.
    fn rows(&self) -> Option<Arc<RoaringBitmap>> {
        match self {
            Self::Join(connective, children) => {
                combine(*connective, children.iter().map(Self::rows).collect::<Option<_>>()?)
            }
            Self::Leaf(Leaf::Rows(rows)) => Some(rows.clone()),
            Self::If(_) | Self::Leaf(Leaf::Test(_)) => None,
        }
    }
}

fn combine(connective: Connective, sets: Vec<Arc<RoaringBitmap>>) -> Option<Arc<RoaringBitmap>> {
    use roaring::MultiOps;
    if sets.len() < 2 {
        return sets.into_iter().next();
    }
    let sets = sets.iter().map(Arc::as_ref);
    Some(Arc::new(if connective == Connective::And { sets.intersection() } else { sets.union() }))
}
