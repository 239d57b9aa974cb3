//! Small changes to parsed expressions, and facts about them.

use datafusion::sql::sqlparser::ast::{
    Array, BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList,
    FunctionArguments, Ident, Value,
};

/// A chain of up to this many operators is left as it is. A balanced one is never this deep.
const SHORT_CHAIN: usize = 16;

/// Regroups a long `a OR b OR c OR d` as `(a OR b) OR (c OR d)`, so that its depth is small.
pub(super) fn balance(chain: &mut Expr) {
    let Expr::BinaryOp { op: operator, .. } = chain else { return };
    let operator = operator.clone();
    let links = std::iter::successors(Some(&*chain), |link| match link {
        Expr::BinaryOp { left, op, .. } if *op == operator => Some(left),
        _ => None,
    });
    if links.count() <= SHORT_CHAIN {
        return;
    }
    let (mut rest, mut operands) = (take(chain), Vec::new());
    loop {
        match rest {
            Expr::BinaryOp { left, op, right } if op == operator => {
                operands.push(*right);
                rest = *left;
            }
            first => break operands.push(first),
        }
    }
    operands.reverse();
    *chain = join(operands, &operator);
}

fn join(mut operands: Vec<Expr>, operator: &BinaryOperator) -> Expr {
    if operands.len() == 1 {
        return operands.remove(0);
    }
    let right = Box::new(join(operands.split_off(operands.len() / 2), operator));
    Expr::BinaryOp { left: Box::new(join(operands, operator)), op: operator.clone(), right }
}

/// How many of its first operands DataFusion will write out twice: `coalesce(a, b)` becomes
/// `CASE WHEN a IS NOT NULL THEN a ELSE b END`.
pub(super) fn doubled_operands(expression: &Expr, operands: usize) -> usize {
    match expression {
        Expr::Between { .. } => 1,
        Expr::Function(call) => {
            let name = call.name.0.last().and_then(|part| part.as_ident());
            let is_named =
                |wanted: &&str| name.is_some_and(|it| it.value.eq_ignore_ascii_case(wanted));
            let is_coalesce = ["coalesce", "nvl", "ifnull"].iter().any(is_named);
            if is_coalesce { operands.saturating_sub(1) } else { 0 }
        }
        _ => 0,
    }
}

/// Makes `t AT TIME ZONE zone` into `timezone(zone, t)`, which DataFusion does not take for a cast.
pub(super) fn call_timezone(expression: &mut Expr) {
    let Expr::AtTimeZone { timestamp, time_zone } = expression else { return };
    let argument = |operand: &mut Expr| FunctionArg::Unnamed(FunctionArgExpr::Expr(take(operand)));
    let args = vec![argument(time_zone), argument(timestamp)];
    let args = FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() };
    *expression = Expr::Function(Function {
        name: vec![Ident::new("timezone")].into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(args),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    });
}

/// Reads the `'{}'` in `x = ANY('{}')`, which is how psycopg2 writes an empty list.
pub(super) fn read_empty_array(operand: &mut Expr) {
    if matches!(operand, Expr::Value(text)
        if matches!(&text.value, Value::SingleQuotedString(text) if text == "{}"))
    {
        *operand = Expr::Array(Array { elem: Vec::new(), named: true });
    }
}

pub(super) fn take(expression: &mut Expr) -> Expr {
    std::mem::replace(expression, Expr::value(Value::Null))
}
