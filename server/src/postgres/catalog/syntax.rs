//! Small tools for syntax trees.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::*;
use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use crate::postgres::fault::{Fault, Result};

pub fn parse(text: &str) -> Result<Box<Query>> {
    let mut parser = Parser::new(&PostgreSqlDialect {}).try_with_sql(text)?;
    let query = parser.parse_query()?;
    while parser.consume_token(&Token::SemiColon) {}
    parser.expect_token(&Token::EOF)?;
    Ok(query)
}

/// The expression `template`, with `arguments` for `$1`, `$2`, … and the last of them for `$last`.
pub fn build(template: &str, arguments: &[Expr]) -> Result<Expr> {
    let mut expr = Parser::new(&PostgreSqlDialect {}).try_with_sql(template)?.parse_expr()?;
    each_expr(&mut expr, |expr| {
        if let Some(name) = placeholder(expr) {
            let index = name[1..].parse().unwrap_or(arguments.len()).wrapping_sub(1);
            *expr = Expr::Nested(Box::new(arguments.get(index).cloned().unwrap_or_else(null)));
        }
        Ok(())
    })?;
    Ok(expr)
}

pub fn null() -> Expr {
    Expr::value(Value::Null)
}

pub fn boolean(value: bool) -> Expr {
    Expr::value(Value::Boolean(value))
}

pub fn string(text: impl Into<String>) -> Expr {
    Expr::value(Value::SingleQuotedString(text.into()))
}

/// What is within any brackets.
pub fn bare(expr: &Expr) -> &Expr {
    match expr {
        Expr::Nested(inner) => bare(inner),
        _ => expr,
    }
}

pub fn value(expr: &Expr) -> Option<&Value> {
    if let Expr::Value(value) = bare(expr) { Some(&value.value) } else { None }
}

pub fn as_string(expr: &Expr) -> Option<&str> {
    if let Value::SingleQuotedString(text) = value(expr)? { Some(text) } else { None }
}

pub fn placeholder(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Value(ValueWithSpan { value: Value::Placeholder(name), .. }) => Some(name),
        _ => None,
    }
}

pub fn folded(name: &Ident) -> String {
    if name.quote_style.is_some() { name.value.clone() } else { name.value.to_lowercase() }
}

/// The name with dots, and without the qualifiers that change nothing.
pub fn path(name: &ObjectName) -> String {
    let parts: Vec<_> = name.0.iter().filter_map(ObjectNamePart::as_ident).map(folded).collect();
    let is_implied = |part: &&String| *part == "pg_catalog" || *part == super::DATABASE;
    let implied = parts.iter().take_while(is_implied).count().min(parts.len().saturating_sub(1));
    parts[implied..].join(".")
}

/// The name of a column, if the expression is one.
pub fn column_name(expr: &Expr) -> Option<String> {
    match bare(expr) {
        Expr::Identifier(name) => Some(folded(name)),
        Expr::CompoundIdentifier(parts) => parts.last().map(folded),
        _ => None,
    }
}

pub fn arguments(list: &[FunctionArg]) -> Vec<Expr> {
    let exprs = list.iter().filter_map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr.clone()),
        _ => None,
    });
    exprs.collect()
}

/// The tests that `AND` joins.
pub fn conjuncts(test: &Expr) -> Vec<&Expr> {
    let (mut pending, mut tests) = (vec![test], Vec::new());
    while let Some(test) = pending.pop() {
        match bare(test) {
            Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
                pending.extend([&**right, &**left])
            }
            test => tests.push(test),
        }
    }
    tests
}

pub fn item_expr(item: &mut SelectItem) -> Option<&mut Expr> {
    match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    }
}

pub fn factors(from: &TableWithJoins) -> impl Iterator<Item = &TableFactor> {
    [&from.relation].into_iter().chain(from.joins.iter().map(|join| &join.relation))
}

/// What a walk does at each kind of node, before and after its parts.
pub trait Steps {
    fn enter_query(&mut self, _: &mut Query) -> Result<()> {
        Ok(())
    }
    fn leave_query(&mut self, _: &mut Query) -> Result<()> {
        Ok(())
    }
    fn enter_select(&mut self, _: &mut Select) -> Result<()> {
        Ok(())
    }
    fn enter_table(&mut self, _: &mut TableFactor) -> Result<()> {
        Ok(())
    }
    fn enter_expr(&mut self, _: &mut Expr) -> Result<()> {
        Ok(())
    }
    fn leave_expr(&mut self, _: &mut Expr) -> Result<()> {
        Ok(())
    }
    fn leave_select(&mut self, _: &mut Select) -> Result<()> {
        Ok(())
    }
}

pub fn walk(node: &mut impl VisitMut, steps: &mut dyn Steps) -> Result<()> {
    node.visit(&mut Walker(steps)).break_value().map_or(Ok(()), Err)
}

/// Visits every expression after its parts.
pub fn each_expr(
    node: &mut impl VisitMut,
    step: impl FnMut(&mut Expr) -> Result<()>,
) -> Result<()> {
    struct Each<F>(F);
    impl<F: FnMut(&mut Expr) -> Result<()>> Steps for Each<F> {
        fn leave_expr(&mut self, expr: &mut Expr) -> Result<()> {
            (self.0)(expr)
        }
    }
    walk(node, &mut Each(step))
}

/// One type for every walk, because each visitor of the syntax tree is slow to compile.
struct Walker<'a>(&'a mut dyn Steps);

macro_rules! forward {
    ($($visit:ident => $step:ident($node:ty),)*) => {$(
        fn $visit(&mut self, node: &mut $node) -> ControlFlow<Fault> {
            self.0.$step(node).map_or_else(ControlFlow::Break, ControlFlow::Continue)
        }
    )*};
}

impl VisitorMut for Walker<'_> {
    type Break = Fault;

    forward! {
        pre_visit_query => enter_query(Query),
        post_visit_query => leave_query(Query),
        pre_visit_select => enter_select(Select),
        post_visit_select => leave_select(Select),
        pre_visit_table_factor => enter_table(TableFactor),
        pre_visit_expr => enter_expr(Expr),
        post_visit_expr => leave_expr(Expr),
    }
}
