//! Marks the numbers that have more digits than every float keeps, so that the planner has them all
//! if the number meets a decimal.

use datafusion::sql::sqlparser::ast::{
    Expr, UnaryOperator, Value, ValueWithSpan, WindowFrameUnits, WindowType,
};
use fulmar_functions::NUMERAL;

use super::expressions::{call, only_argument};

/// Whether a number that is no integer of 64 bits needs a mark.
pub(crate) fn is_long(digits: &str) -> bool {
    let mantissa = digits.split(['e', 'E']).next().unwrap_or_default();
    let significant =
        mantissa.bytes().filter(u8::is_ascii_digit).skip_while(|&digit| digit == b'0');
    significant.count() > f64::DIGITS as usize
}

/// Its operands have been marked already.
pub(super) fn mark(expr: &mut Expr) {
    let (number, most) = match expr {
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => {
            (expr.as_mut(), i64::MIN.unsigned_abs())
        }
        other => (other, u64::MAX),
    };
    if let Expr::Value(ValueWithSpan { value: Value::Number(digits, _), span }) = number
        && is_long(digits)
    {
        let digits = digits.replace('_', "");
        if !digits.parse::<u64>().is_ok_and(|whole| whole <= most) {
            let text = Value::SingleQuotedString(digits).with_span(*span);
            *number = call(NUMERAL, vec![Expr::Value(text)]);
        }
    }
}

/// Whether the numbers within it stay as they are. A list may hold thousands, and the planner takes
/// only a plain number for an interval or a window's range.
pub(super) fn takes_plain_numbers(expr: &Expr) -> bool {
    match expr {
        Expr::Array(_) | Expr::Interval(_) => true,
        Expr::Function(call) => matches!(&call.over, Some(WindowType::WindowSpec(window))
            if window.window_frame.as_ref().is_some_and(|it| it.units == WindowFrameUnits::Range)),
        _ => false,
    }
}

/// The digits of a number that has been marked, and its place in the statement.
pub(crate) fn marked(expr: &Expr) -> Option<&ValueWithSpan> {
    if let Expr::Value(digits) = only_argument(expr, NUMERAL)? { Some(digits) } else { None }
}
