//! Finds the literals of a query that may become parameters, and makes them so.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CastKind, DataType, Expr, FunctionArg, FunctionArgExpr, FunctionArguments,
    Select, UnaryOperator, Value, ValueWithSpan, VisitMut, VisitorMut,
};

use super::shape::Shape;
use crate::syntax::Query;

/// Which of the shape's literals are compared with something in a `WHERE` clause.
pub(super) fn liftable(query: &mut Query, shape: &Shape) -> Vec<bool> {
    let mut lifts = vec![false; shape.literals.len()];
    for_each_compared(query, &mut |operand| {
        if let Some(index) = index_of(operand, shape) {
            lifts[index] = !shape.literals[index].value.data_type().is_null();
        }
    });
    lifts
}

/// Names the lifted literals `$1`, `$2`, ….
pub(super) fn lift(query: &mut Query, shape: &Shape, lifts: &[bool]) {
    let numbers: Vec<_> = lifts
        .iter()
        .scan(1, |next, &lifted| Some(std::mem::replace(next, *next + usize::from(lifted))))
        .collect();
    for_each_compared(query, &mut |operand| {
        let Some(index) = index_of(operand, shape).filter(|&index| lifts[index]) else { return };
        let parameter = Expr::value(Value::Placeholder(format!("${}", numbers[index])));
        *operand = match operand {
            Expr::TypedString(typed) => Expr::Cast {
                kind: CastKind::Cast,
                expr: Box::new(parameter),
                data_type: typed.data_type.clone(),
                array: false,
                format: None,
            },
            _ => parameter,
        };
    });
}

fn index_of(operand: &Expr, shape: &Shape) -> Option<usize> {
    let ValueWithSpan { span, .. } = match operand {
        Expr::Value(value) => value,
        Expr::TypedString(typed)
            if matches!(typed.data_type, DataType::Date | DataType::Timestamp(..)) =>
        {
            &typed.value
        }
        _ => return None,
    };
    shape.literals.binary_search_by_key(&span.start, |literal| literal.location).ok()
}

fn for_each_compared(query: &mut Query, visit: &mut dyn FnMut(&mut Expr)) {
    let _ = query.syntax.visit(&mut Conditions { visit, in_where: false });
}

/// One type for both walks, because each visitor of the syntax tree is slow to compile.
struct Conditions<'a> {
    visit: &'a mut dyn FnMut(&mut Expr),
    in_where: bool,
}

impl VisitorMut for Conditions<'_> {
    type Break = ();

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        match self.in_where {
            true => ControlFlow::Continue(()),
            false => select.selection.visit(&mut Conditions { visit: self.visit, in_where: true }),
        }
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if self.in_where {
            compared(expr).into_iter().for_each(|operand| bare(operand, self.visit));
        }
        ControlFlow::Continue(())
    }
}

/// The operands of a test.
fn compared(expr: &mut Expr) -> Vec<&mut Expr> {
    use BinaryOperator::*;
    // The planner turns a test of a year into a range of times that zone maps can use.
    let is_part =
        |expr: &Expr| matches!(expr, Expr::Extract { .. }) || is_call(expr, &["date_part"]);
    let tests_lists = is_call(expr, &["array_has", "array_has_any", "array_has_all"]);
    match expr {
        Expr::BinaryOp { left, op, right } => {
            let compares = matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq);
            if compares && !is_part(left) && !is_part(right) {
                vec![left, right]
            } else {
                Vec::new()
            }
        }
        Expr::Between { expr, low, high, .. } if !is_part(expr) => vec![low, high],
        Expr::InList { expr, list, .. } if !is_part(expr) => list.iter_mut().collect(),
        Expr::Like { pattern, .. } | Expr::ILike { pattern, .. } => vec![pattern],
        Expr::AnyOp { left, .. } => vec![left],
        Expr::Function(call) if tests_lists => {
            let FunctionArguments::List(list) = &mut call.args else { return Vec::new() };
            let arguments = list.args.iter_mut().filter_map(|argument| match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)) => Some(argument),
                _ => None,
            });
            arguments.collect()
        }
        _ => Vec::new(),
    }
}

fn is_call(expr: &Expr, names: &[&str]) -> bool {
    let Expr::Function(call) = expr else { return false };
    let name = call.name.to_string();
    names.iter().any(|known| known.eq_ignore_ascii_case(&name))
}

/// Visits what is under an operand's signs, casts and brackets.
fn bare(operand: &mut Expr, visit: &mut dyn FnMut(&mut Expr)) {
    match operand {
        Expr::Nested(inner)
        | Expr::UnaryOp { op: UnaryOperator::Minus, expr: inner }
        | Expr::Cast { expr: inner, .. } => bare(inner, visit),
        Expr::Array(array) => array.elem.iter_mut().for_each(|item| bare(item, visit)),
        other => visit(other),
    }
}
