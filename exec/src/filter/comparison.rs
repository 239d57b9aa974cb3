//! Recognises the comparisons of arithmetic on integers and decimals, such as `price * count > 9`.

use arrow::datatypes::Schema;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::BinaryExpr;
use fulmar_columns::{Arithmetic, CodeSet, Intervals};

use crate::formula::Operand;
use crate::piece::Piece;

/// The left side less the right, and the differences for which the test is true.
#[derive(Debug)]
pub(super) struct Comparison {
    difference: Operand,
    accepted: Intervals<i128>,
}

impl Comparison {
    /// `expr` refers to `schema`, which is the table's.
    pub(super) fn of(expr: &PhysicalExprRef, negated: bool, schema: &Schema) -> Option<Self> {
        let binary = expr.downcast_ref::<BinaryExpr>()?;
        let equal = || Intervals::at_least(0).intersection(&Intervals::at_least(1).complement());
        let accepted = match binary.op() {
            Operator::Eq => equal(),
            Operator::NotEq => equal().complement(),
            Operator::GtEq => Intervals::at_least(0),
            Operator::Lt => Intervals::at_least(0).complement(),
            Operator::Gt => Intervals::at_least(1),
            Operator::LtEq => Intervals::at_least(1).complement(),
            _ => return None,
        };
        let left = Operand::of(binary.left(), schema)?;
        let difference = left.less(Operand::of(binary.right(), schema)?)?;
        Some(Self { difference, accepted: if negated { accepted.complement() } else { accepted } })
    }

    /// `None` if the piece's encodings do not allow it, or a row might overflow.
    pub(super) fn bind(&self, piece: &Piece) -> Option<(Arithmetic, CodeSet)> {
        let arithmetic = self.difference.bind(piece)?;
        let set = arithmetic.codes_of(&self.accepted);
        Some((arithmetic, set))
    }
}
