//! `LIKE`, `~` and their kin as functions, so that a costly pattern can be paced like one.
//!
//! A pattern that is plainly quick keeps its operator, for which there are many shortcuts.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::utils::take_function_args;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Operator::{self, *};
use datafusion::logical_expr::binary::BinaryTypeCoercer;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, Like, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility, binary_expr,
};
use datafusion::physical_expr::expressions::{self as physical, Column};
use datafusion::physical_expr::{PhysicalExpr, PhysicalExprRef};

use super::effort::{self, Effort};
use crate::Identity;

/// Each at the place that [`place`] gives it.
const OPERATORS: [Operator; 8] = [
    RegexMatch,
    RegexIMatch,
    RegexNotMatch,
    RegexNotIMatch,
    LikeMatch,
    ILikeMatch,
    NotLikeMatch,
    NotILikeMatch,
];

const QUICK_PATTERN_BYTES: usize = 256;

/// Each `_` after a `%` can double the states that a search goes through.
const QUICK_BLANKS: usize = 12;

fn place(is_like: bool, like: &Like) -> usize {
    4 * usize::from(is_like) + 2 * usize::from(like.negated) + usize::from(like.case_insensitive)
}

pub(super) fn functions() -> &'static [Arc<ScalarUDF>; 8] {
    static FUNCTIONS: LazyLock<[Arc<ScalarUDF>; 8]> = LazyLock::new(|| {
        std::array::from_fn(|place| {
            let signature = Signature::user_defined(Volatility::Immutable);
            Arc::new(Matches { place, name: OPERATORS[place].to_string(), signature }.into())
        })
    });
    &FUNCTIONS
}

pub(crate) fn is_quick_like(pattern: &str) -> bool {
    pattern.len() <= QUICK_PATTERN_BYTES && pattern.matches('_').count() <= QUICK_BLANKS
}

/// A quick regular expression is plain text, or one choice among some.
fn is_quick(pattern: &Expr, place: usize) -> bool {
    let pattern = match pattern {
        Expr::Cast(cast) if cast.field.data_type().is_string() => {
            return is_quick(&cast.expr, place);
        }
        Expr::Literal(value, _) => value.try_as_str().flatten().unwrap_or_default(),
        _ => return false,
    };
    match place {
        4.. => is_quick_like(pattern),
        _ => {
            pattern.len() <= QUICK_PATTERN_BYTES
                && !pattern.contains(['*', '+', '?', '{', '[', '\\', '.'])
                && pattern.matches('(').count() <= 1
        }
    }
}

/// Replaces an operator that matches a pattern, unless that is quick.
pub(super) fn bound(mut expr: Expr) -> Transformed<Expr> {
    let (text, pattern, place) = match &mut expr {
        Expr::Like(like) if matches!(like.escape_char, None | Some('\\')) => {
            let place = place(true, like);
            (&mut like.expr, &mut like.pattern, place)
        }
        Expr::SimilarTo(like) if like.escape_char.is_none() => {
            let place = place(false, like);
            (&mut like.expr, &mut like.pattern, place)
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            match OPERATORS.iter().position(|known| known == op) {
                Some(place) => (left, right, place),
                None => return Transformed::no(expr),
            }
        }
        _ => return Transformed::no(expr),
    };
    if is_quick(pattern, place) {
        return Transformed::no(expr);
    }
    let is_parameter = |part: &Expr| Ok(matches!(part, Expr::Placeholder(_)));
    if place >= 4 && is_constant(pattern) && pattern.exists(is_parameter).unwrap_or(false) {
        **pattern = Identity::QuickPattern.of(std::mem::take(pattern.as_mut()));
        return Transformed::yes(expr);
    }
    let arguments = [text, pattern].map(|operand| std::mem::take(operand.as_mut()));
    Transformed::yes(functions()[place].call(arguments.into()))
}

/// Whether it will be computed before any row is read.
fn is_constant(expr: &Expr) -> bool {
    let varies = |part: &Expr| {
        use Expr::{BinaryExpr, Cast, Literal, Placeholder, ScalarFunction};
        Ok(part.is_volatile_node()
            || !matches!(
                part,
                BinaryExpr(_) | Cast(_) | Literal(..) | Placeholder(_) | ScalarFunction(_)
            ))
    };
    !expr.exists(varies).unwrap_or(true)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Matches {
    place: usize,
    name: String,
    signature: Signature,
}

impl Matches {
    fn apply(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        let mut operand = |value: ColumnarValue| -> PhysicalExprRef {
            match value {
                ColumnarValue::Scalar(value) => physical::lit::<ScalarValue>(value),
                ColumnarValue::Array(values) => {
                    fields.push(Field::new("", values.data_type().clone(), true));
                    columns.push(values);
                    Arc::new(Column::new("", columns.len() - 1))
                }
            }
        };
        let is_constant = args.args.iter().all(|one| matches!(one, ColumnarValue::Scalar(_)));
        let [text, pattern] = take_function_args(self.name(), args.args)?;
        let (text, pattern) = (operand(text), operand(pattern));
        let rows = if is_constant { 1 } else { args.number_rows };
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch =
            RecordBatch::try_new_with_options(Schema::new(fields).into(), columns, &options);
        match physical::BinaryExpr::new(text, OPERATORS[self.place], pattern).evaluate(&batch?)? {
            ColumnarValue::Array(one) if is_constant => {
                Ok(ScalarValue::try_from_array(&one, 0)?.into())
            }
            matched => Ok(matched),
        }
    }
}

impl ScalarUDFImpl for Matches {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let [text, pattern] = take_function_args(self.name(), types)?;
        let coercer = BinaryTypeCoercer::new(text, &OPERATORS[self.place], pattern);
        coercer.get_input_types().map(|(text, pattern)| vec![text, pattern])
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let is_nullable = args.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Field::new(self.name(), DataType::Boolean, is_nullable).into())
    }

    fn is_strict(&self) -> bool {
        true
    }

    /// Its pattern may have become a literal.
    fn simplify(&self, args: Vec<Expr>, _: &SimplifyContext) -> Result<ExprSimplifyResult> {
        if !is_quick(&args[1], self.place) {
            return Ok(ExprSimplifyResult::Original(args));
        }
        let [text, pattern] = take_function_args(self.name(), args)?;
        let (negated, case_insensitive) = (self.place & 2 != 0, self.place & 1 != 0);
        Ok(ExprSimplifyResult::Simplified(match self.place {
            4.. => {
                Expr::Like(Like::new(negated, text.into(), pattern.into(), None, case_insensitive))
            }
            _ => binary_expr(text, OPERATORS[self.place], pattern),
        }))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let effort: Effort = match self.place {
            4.. => effort::like,
            _ => |call| effort::searched(call, usize::MAX),
        };
        effort::pace(args, effort, |_| Ok(()), |args| self.apply(args))
    }
}
