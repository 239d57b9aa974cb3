//! Finds the literals of a query that may become parameters, and makes them so.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, CastKind, DataType, Expr, FunctionArg, FunctionArgExpr,
    FunctionArguments, GroupByExpr, JoinConstraint, JoinOperator, Select, SelectItem, SetExpr,
    UnaryOperator, Value, ValueWithSpan, VisitorMut,
};

use super::lifts::Lift;
use super::page::Page;
use super::shape::Shape;
use crate::Error;
use crate::syntax::{Query, is_aggregate_or_window, marked, walk_mut};

/// Functions whose result has the same type whatever their arguments' values.
const PLAIN_FUNCTIONS: &str = "abs array_has array_has_all array_has_any as_json btrim char_length \
    coalesce concat concat_ws contains date date_bin ends_with greatest ifnull least left length \
    lower lpad ltrim make_date md5 named_cast nullif nvl replace right rpad rtrim sha256 split_part \
    starts_with strpos to_date to_timestamp to_timestamp_micros to_timestamp_millis \
    to_timestamp_nanos to_timestamp_seconds to_unixtime upper";

/// Functions of which that holds for the argument at one place. The others name a unit, a zone, a
/// pattern or a number of digits.
const PLAIN_ARGUMENTS: [(&str, usize); 2] =
    [("from_unixtime round to_char trunc", 0), ("date_part date_trunc timezone", 1)];

type Visit<'a> = &'a mut dyn FnMut(&mut Expr, Lift);

/// What may become of each of the shape's literals.
pub(super) fn liftable(query: &mut Query, shape: &Shape) -> Vec<Lift> {
    let mut lifts = vec![Lift::Never; shape.literals.len()];
    for_each_place(query, &mut |operand, lift| {
        if let Some(index) = index_of(operand, shape)
            && !shape.literals[index].value.data_type().is_null()
            && lifts[index] != Lift::IntoScans
        {
            lifts[index] = lift;
        }
    });
    for index in Page::of(query, shape).into_iter().flat_map(Page::literals) {
        lifts[index] = Lift::PageIfItVaries;
    }
    lifts
}

/// Names the lifted literals `$n`, after the statement's `own` parameters.
pub(super) fn lift(query: &mut Query, shape: &Shape, lifts: &[Lift], own: usize) {
    let mut numbers = vec![None; lifts.len()];
    for (index, number) in shape.lifted(lifts).zip(own + 1..) {
        numbers[index] = Some(number);
    }
    for_each_place(query, &mut |operand, _| {
        let Some(number) = index_of(operand, shape).and_then(|index| numbers[index]) else {
            return;
        };
        let parameter = Expr::value(Value::Placeholder(format!("${number}")));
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

pub(super) fn index_of(operand: &Expr, shape: &Shape) -> Option<usize> {
    let ValueWithSpan { span, .. } = match operand {
        Expr::Value(value) => value,
        Expr::TypedString(typed)
            if matches!(typed.data_type, DataType::Date | DataType::Timestamp(..)) =>
        {
            &typed.value
        }
        other => marked(other)?,
    };
    shape.literals.binary_search_by_key(&span.start, |literal| literal.location).ok()
}

fn for_each_place(query: &mut Query, visit: Visit) {
    if let ast::Query { body, pipe_operators, .. } = &mut *query.syntax
        && let SetExpr::Select(select) = &mut **body
        && pipe_operators.is_empty()
        && !has_grouping_sets(select)
    {
        for item in &mut select.projection {
            if let SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } = item {
                operands(expr, visit);
            }
        }
    }
    let _ = walk_mut(&mut query.syntax, &mut Places { visit, in_where: false });
}

struct Places<'a> {
    visit: Visit<'a>,
    in_where: bool,
}

impl VisitorMut for Places<'_> {
    type Break = Error;

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        if self.in_where {
            return ControlFlow::Continue(());
        }
        let joins = select.from.iter_mut().flat_map(|from| &mut from.joins);
        let conditions = joins.filter_map(|join| condition(&mut join.join_operator));
        conditions.chain(&mut select.selection).for_each(|expr| operands(expr, self.visit));
        if !has_grouping_sets(select) {
            let exprs = select.having.iter_mut().chain(&mut select.qualify);
            exprs
                .chain(select.projection.iter_mut().filter_map(named_formula))
                .for_each(|expr| operands(expr, self.visit));
        }
        walk_mut(&mut select.selection, &mut Places { visit: self.visit, in_where: true })
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        if self.in_where {
            compared(expr).into_iter().for_each(|operand| bare(operand, self.visit));
        }
        ControlFlow::Continue(())
    }
}

/// An item that may have parameters even in an inner select. Its name holds none of them, and it is
/// no constant, which the optimizer would write into the functions above it.
fn named_formula(item: &mut SelectItem) -> Option<&mut Expr> {
    let SelectItem::ExprWithAlias { expr, .. } = item else { return None };
    reads_rows(expr).then_some(expr)
}

fn reads_rows(expr: &mut Expr) -> bool {
    matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_))
        || matches!(expr, Expr::Function(call) if is_aggregate_or_window(call))
        || parts(expr).into_iter().any(reads_rows)
}

/// With those, it matters whether an expression is written just as one that is grouped by.
fn has_grouping_sets(select: &Select) -> bool {
    let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) = &select.group_by;
    let is_set =
        |key: &Expr| matches!(key, Expr::Rollup(_) | Expr::Cube(_) | Expr::GroupingSets(_));
    !modifiers.is_empty()
        || matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.iter().any(is_set))
}

fn condition(join: &mut JoinOperator) -> Option<&mut Expr> {
    use JoinOperator::*;
    let (Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on)
    | FullOuter(on)) = join
    else {
        return None;
    };
    if let JoinConstraint::On(condition) = on { Some(condition) } else { None }
}

/// Visits the parts of an expression whose values cannot decide its type.
fn operands(expr: &mut Expr, visit: Visit) {
    if matches!(expr, Expr::Value(_) | Expr::TypedString(_)) || marked(expr).is_some() {
        return visit(expr, Lift::IfItVaries);
    }
    parts(expr).into_iter().for_each(|part| operands(part, visit));
}

fn parts(expr: &mut Expr) -> Vec<&mut Expr> {
    use BinaryOperator::*;
    let is_plain_call = is_call(expr, PLAIN_FUNCTIONS);
    let plain_argument = PLAIN_ARGUMENTS.iter().find(|(names, _)| is_call(expr, names));
    match expr {
        Expr::Nested(inner)
        | Expr::UnaryOp { op: UnaryOperator::Not | UnaryOperator::Minus, expr: inner }
        | Expr::Cast { expr: inner, .. }
        | Expr::Extract { expr: inner, .. }
        | Expr::Ceil { expr: inner, .. }
        | Expr::Floor { expr: inner, .. }
        | Expr::Trim { expr: inner, .. }
        | Expr::IsNull(inner)
        | Expr::IsNotNull(inner) => vec![inner],
        Expr::Substring { expr, substring_from, substring_for, .. } => {
            let ends = substring_from.iter_mut().chain(substring_for);
            ends.chain([expr]).map(Box::as_mut).collect()
        }
        Expr::BinaryOp {
            left,
            op:
                Plus | Minus | Multiply | Divide | Modulo | StringConcat | And | Or | Eq | NotEq | Lt
                | LtEq | Gt | GtEq,
            right,
        }
        | Expr::Position { expr: left, r#in: right }
        | Expr::IsDistinctFrom(left, right)
        | Expr::IsNotDistinctFrom(left, right)
        | Expr::Like { expr: left, pattern: right, .. }
        | Expr::ILike { expr: left, pattern: right, .. } => vec![left, right],
        Expr::Between { expr, low, high, .. } => vec![expr, low, high],
        Expr::InList { expr, list, .. } => list.iter_mut().chain([&mut **expr]).collect(),
        Expr::Case { operand, conditions, else_result, .. } => {
            let branches = conditions.iter_mut().flat_map(|it| [&mut it.condition, &mut it.result]);
            branches.chain(operand.as_deref_mut()).chain(else_result.as_deref_mut()).collect()
        }
        Expr::Function(call) => match plain_argument {
            Some(&(_, at)) => Vec::from_iter(arguments(call).into_iter().nth(at)),
            None if is_plain_call => arguments(call),
            None => Vec::new(),
        },
        _ => Vec::new(),
    }
}

fn arguments(call: &mut ast::Function) -> Vec<&mut Expr> {
    let FunctionArguments::List(list) = &mut call.args else { return Vec::new() };
    let arguments = list.args.iter_mut().filter_map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)) => Some(argument),
        _ => None,
    });
    arguments.collect()
}

/// The operands of a test.
fn compared(expr: &mut Expr) -> Vec<&mut Expr> {
    use BinaryOperator::*;
    // The planner turns a test of a year into a range of times that zone maps can use.
    let is_part = |expr: &Expr| matches!(expr, Expr::Extract { .. }) || is_call(expr, "date_part");
    let tests_lists = is_call(expr, "array_has array_has_any array_has_all");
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
        Expr::Function(call) if tests_lists => arguments(call),
        _ => Vec::new(),
    }
}

/// `names` are parted by spaces.
fn is_call(expr: &Expr, names: &str) -> bool {
    let Expr::Function(call) = expr else { return false };
    let name = call.name.to_string();
    names.split(' ').any(|known| known.eq_ignore_ascii_case(&name))
}

/// Visits what is under an operand's signs, casts and brackets.
fn bare(operand: &mut Expr, visit: Visit) {
    match operand {
        Expr::Nested(inner)
        | Expr::UnaryOp { op: UnaryOperator::Minus, expr: inner }
        | Expr::Cast { expr: inner, .. } => bare(inner, visit),
        Expr::Array(array) => array.elem.iter_mut().for_each(|item| bare(item, visit)),
        other => visit(other, Lift::IntoScans),
    }
}
