//! Recognises the expressions that are arithmetic on integers and decimals.

use arrow::datatypes::{DataType, Schema};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Column};
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use fulmar_columns::{Arithmetic, Operation, Value};
use fulmar_functions::Checked;

use crate::filter::literal;
use crate::piece::Piece;

/// An exact number, computed from a row.
#[derive(Debug)]
pub(crate) struct Operand {
    node: Node,
    /// Digits after the point.
    scale: u32,
    /// What its type can hold. DataFusion fails beyond that, and so is left to evaluate it.
    limits: [i128; 2],
}

#[derive(Debug)]
enum Node {
    Constant(i128),
    /// By position in the table.
    Column(usize),
    Apply(Operation, Box<[Operand; 2]>),
}

impl Operand {
    pub(crate) const ONE: Self = Self::constant(1);

    const fn constant(value: i128) -> Self {
        Self { node: Node::Constant(value), scale: 0, limits: [i128::MIN, i128::MAX] }
    }

    /// `expr` refers to `schema`, which is the table's.
    pub(crate) fn of(expr: &PhysicalExprRef, schema: &Schema) -> Option<Self> {
        let (scale, limits) = exact_type(&expr.data_type(schema).ok()?)?;
        let node = if let Some(column) = expr.downcast_ref::<Column>() {
            Node::Column(column.index())
        } else if let Some(value) = literal(expr) {
            let Value::Ordinal(value) = Value::at(&value.to_array().ok()?, 0)? else { return None };
            Node::Constant(value)
        } else if let Some(cast) = expr.downcast_ref::<CastExpr>() {
            Node::Apply(
                Operation::Add,
                Box::new([Self::of(cast.expr(), schema)?.rescaled(scale)?, Self::constant(0)]),
            )
        } else {
            let (operation, [left, right]) = (operation(expr)?, &expr.children()[..]) else {
                return None;
            };
            let (left, right) = (Self::of(left, schema)?, Self::of(right, schema)?);
            let operands = match operation {
                Operation::Multiply => {
                    (left.scale + right.scale == scale).then_some([left, right])?
                }
                _ => [left.rescaled(scale)?, right.rescaled(scale)?],
            };
            Node::Apply(operation, Box::new(operands))
        };
        Some(Self { node, scale, limits })
    }

    /// Its ordinal, if it is a literal.
    pub(crate) fn as_constant(&self) -> Option<i64> {
        let Node::Constant(value) = self.node else { return None };
        value.try_into().ok()
    }

    /// The difference of two numbers of one scale.
    pub(crate) fn less(self, other: Self) -> Option<Self> {
        let scale = Some(self.scale).filter(|&scale| scale == other.scale)?;
        Some(Self {
            node: Node::Apply(Operation::Subtract, Box::new([self, other])),
            scale,
            ..Self::ONE
        })
    }

    /// `None` if digits would be lost.
    fn rescaled(self, scale: u32) -> Option<Self> {
        let factor = Self::constant(10i128.checked_pow(scale.checked_sub(self.scale)?)?);
        Some(Self {
            node: Node::Apply(Operation::Multiply, Box::new([self, factor])),
            scale,
            ..Self::ONE
        })
    }

    /// `None` if a column has no suitable codes in this piece, or a row might overflow.
    pub(crate) fn bind(&self, piece: &Piece) -> Option<Arithmetic> {
        let bound = match &self.node {
            Node::Constant(value) => Arithmetic::constant(*value)?,
            Node::Column(position) => return Arithmetic::column(piece.coded(*position)?),
            Node::Apply(operation, operands) => match (operation, &operands[1].node) {
                (Operation::Add, Node::Constant(0)) | (Operation::Multiply, Node::Constant(1)) => {
                    operands[0].bind(piece)?
                }
                _ => Arithmetic::apply(
                    *operation,
                    operands[0].bind(piece)?,
                    operands[1].bind(piece)?,
                )?,
            },
        };
        let [min, max] = self.limits;
        (min <= (*bound.bounds().start()).into() && max >= (*bound.bounds().end()).into())
            .then_some(bound)
    }
}

fn operation(expr: &PhysicalExprRef) -> Option<Operation> {
    let operator = match expr.downcast_ref::<ScalarFunctionExpr>() {
        Some(call) => call.fun().inner().downcast_ref::<Checked>()?.operator()?,
        None => *expr.downcast_ref::<BinaryExpr>()?.op(),
    };
    match operator {
        Operator::Plus => Some(Operation::Add),
        Operator::Minus => Some(Operation::Subtract),
        Operator::Multiply => Some(Operation::Multiply),
        _ => None,
    }
}

/// The scale of an integer or decimal type, and its least and greatest ordinal.
fn exact_type(data_type: &DataType) -> Option<(u32, [i128; 2])> {
    if let DataType::Decimal128(precision, scale) = *data_type {
        let max = 10i128.pow(precision.into()) - 1;
        return Some((scale.try_into().ok()?, [-max, max]));
    }
    let values = 1i128 << (8 * data_type.is_integer().then(|| data_type.primitive_width())??);
    let min = if data_type.is_signed_integer() { -values / 2 } else { 0 };
    Some((0, [min, min + values - 1]))
}
