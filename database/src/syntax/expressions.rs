//! Small changes to parsed expressions, and facts about them.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, CastKind, Expr, Function, FunctionArg, FunctionArgExpr,
    FunctionArgumentList, FunctionArguments, Ident, Subscript, Value, ValueWithSpan, VisitorMut,
};
use fulmar_functions::{JsonConversion, array_items};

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
    *expression = call("timezone", vec![take(time_zone), take(timestamp)]);
}

/// Makes `f(x).field` and `(s).field` into `…['field']`, which is all that DataFusion takes there.
pub(super) fn subscript_fields(root: &Expr, accesses: &mut [AccessExpr]) {
    // A name's own dots part a table from its column.
    let is_name = matches!(root, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
    let is_dot = |access: &&mut AccessExpr| matches!(access, AccessExpr::Dot(_));
    for access in accesses.iter_mut().skip_while(|access| is_name && is_dot(access)) {
        if let AccessExpr::Dot(Expr::Identifier(field)) = access {
            let name = match field.quote_style {
                Some(_) => field.value.clone(),
                None => field.value.to_ascii_lowercase(),
            };
            let index = Expr::value(Value::SingleQuotedString(name));
            *access = AccessExpr::Subscript(Subscript::Index { index });
        }
    }
}

/// Makes a cast to `JSON` into a call, since the type is only text and would check nothing.
pub(super) fn call_as_json(expression: &mut Expr) {
    let Expr::Cast { kind, expr, .. } = expression else { return };
    let conversion = match kind {
        CastKind::TryCast | CastKind::SafeCast => JsonConversion::TryCast,
        CastKind::Cast | CastKind::DoubleColon => JsonConversion::Cast,
    };
    *expression = call(conversion.name(), vec![take(expr)]);
}

pub(super) fn call(name: &str, arguments: Vec<Expr>) -> Expr {
    let args = arguments.into_iter().map(|one| FunctionArg::Unnamed(FunctionArgExpr::Expr(one)));
    let args =
        FunctionArgumentList { duplicate_treatment: None, args: args.collect(), clauses: vec![] };
    Expr::Function(Function {
        name: vec![Ident::new(name)].into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(args),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

/// The argument, if the expression is a call of this function with just one.
pub(super) fn only_argument<'a>(expression: &'a Expr, function: &str) -> Option<&'a Expr> {
    let Expr::Function(Function { name, args: FunctionArguments::List(list), .. }) = expression
    else {
        return None;
    };
    match (&name.0[..], &list.args[..]) {
        ([name], [FunctionArg::Unnamed(FunctionArgExpr::Expr(only))]) => {
            (name.as_ident()?.value == function).then_some(only)
        }
        _ => None,
    }
}

/// Makes `x = ANY(list)` and `x <> ALL(list)` into `IN` and `NOT IN`, if the list is written out as
/// `ARRAY[1, 2]` or `'{1,2}'`. Its items then take their type from `x`, even if there are none.
pub(super) fn spell_out_list(expression: &mut Expr) {
    let negated = matches!(expression, Expr::AllOp { .. });
    let (Expr::AnyOp { left, compare_op, right, .. } | Expr::AllOp { left, compare_op, right }) =
        expression
    else {
        return;
    };
    let is_membership =
        *compare_op == if negated { BinaryOperator::NotEq } else { BinaryOperator::Eq };
    let suits = |items: usize| is_membership || items == 0;
    let list = match right.as_mut() {
        Expr::Array(array) if suits(array.elem.len()) => std::mem::take(&mut array.elem),
        Expr::Value(ValueWithSpan { value: Value::SingleQuotedString(text), .. }) => {
            let Some(items) = array_items(text).filter(|items| suits(items.len())) else { return };
            let value = |item: Option<String>| item.map_or(Value::Null, Value::SingleQuotedString);
            items.into_iter().map(|item| Expr::value(value(item))).collect()
        }
        _ => return,
    };
    *expression = Expr::InList { expr: Box::new(take(left)), list, negated };
}

/// Visits every part of an expression, the innermost first.
pub(super) fn for_each_part(expression: &mut Expr, visit: &mut dyn FnMut(&mut Expr)) {
    struct Parts<'a>(&'a mut dyn FnMut(&mut Expr));
    impl VisitorMut for Parts<'_> {
        type Break = crate::Error;

        fn post_visit_expr(&mut self, part: &mut Expr) -> ControlFlow<Self::Break> {
            self.0(part);
            ControlFlow::Continue(())
        }
    }
    let _ = super::walk_mut(expression, &mut Parts(visit));
}

pub(super) fn take(expression: &mut Expr) -> Expr {
    std::mem::replace(expression, Expr::value(Value::Null))
}
