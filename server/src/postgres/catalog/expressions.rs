//! Postgres's operators, casts and subqueries, in forms that DataFusion has.

use std::collections::HashSet;

use arrow::array::Array as _;
use datafusion::sql::sqlparser::ast::*;
use fulmar_database::ScalarValue;
use fulmar_functions::array_items;

use super::SCHEMA;
use super::emptiness::{Emptiness, has_aggregate};
use super::functions::{OBJECT_TYPES, type_name};
use super::syntax::{self, as_string, bare, boolean, build, folded, item_expr, null, path, string};
use crate::postgres::fault::Result;

pub fn literal(value: &ScalarValue) -> Result<Expr> {
    Ok(match value {
        _ if value.is_null() => null(),
        ScalarValue::Boolean(Some(value)) => boolean(*value),
        ScalarValue::List(lists) => {
            let items = lists.value(0);
            let items =
                (0..items.len()).map(|at| literal(&ScalarValue::try_from_array(&items, at)?));
            Expr::Array(Array { elem: items.collect::<Result<_>>()?, named: true })
        }
        _ if value.data_type().is_numeric() => Expr::value(Value::Number(value.to_string(), false)),
        _ => string(value.to_string()),
    })
}

/// Changes an expression whose parts are still as they were written, or gives another for it.
pub fn translate(expr: &mut Expr) -> Result<Option<Expr>> {
    match expr {
        Expr::Cast { expr: operand, data_type, .. } => return cast(operand, &type_name(data_type)),
        // Text always compares by its bytes.
        Expr::Collate { expr, .. } => return Ok(Some(expr.as_ref().clone())),
        Expr::CompoundIdentifier(parts) if parts.len() > 2 => drop(parts.drain(..parts.len() - 2)),
        Expr::AnyOp { right, .. } | Expr::AllOp { right, .. } => spell_out_array(right),
        Expr::BinaryOp { op, .. } => {
            if let BinaryOperator::PGCustomBinaryOperator(parts) = op {
                *op = match parts.last().map(String::as_str) {
                    Some("~") => BinaryOperator::PGRegexMatch,
                    Some("~*") => BinaryOperator::PGRegexIMatch,
                    Some("!~") => BinaryOperator::PGRegexNotMatch,
                    Some("=") => BinaryOperator::Eq,
                    Some("<>") => BinaryOperator::NotEq,
                    _ => return Ok(None),
                };
            }
        }
        // DataFusion's only escape is the backslash.
        Expr::Like { pattern, escape_char, .. } | Expr::ILike { pattern, escape_char, .. } => {
            if let Some(escape) = escape_char.take_if(|escape| is_slash(&escape.value)) {
                let template = r"regexp_replace(replace($1, '\', '\\'), $2 || '(.)', '\${1}', 'g')";
                **pattern = build(template, &[*pattern.clone(), Expr::Value(escape)])?;
            }
        }
        // Grafana lists the schemas of the search path with a join that DataFusion cannot plan.
        Expr::InSubquery { expr, subquery, negated } => {
            let lists_path = "string_to_array(current_setting('search_path'), ',') s";
            if subquery.to_string().contains(lists_path) {
                let (expr, list) = (expr.clone(), vec![string(SCHEMA)]);
                return Ok(Some(Expr::InList { expr, list, negated: *negated }));
            }
        }
        _ => {}
    }
    Ok(None)
}

/// SQLAlchemy escapes patterns with this.
fn is_slash(escape: &Value) -> bool {
    matches!(escape, Value::SingleQuotedString(text) if text == "/")
}

/// Writes `'{a,b}'` as `ARRAY['a', 'b']`.
fn spell_out_array(expr: &mut Expr) {
    if let Some(items) = as_string(expr).and_then(array_items) {
        let elem = items.into_iter().map(|item| item.map_or_else(null, string)).collect();
        *expr = Expr::Array(Array { elem, named: true });
    }
}

/// A `regclass` is shown as a name and compared as a number. Here one that is made from a column is
/// a name, which is how tools show them, and any other is a number, which is how they find them.
fn cast(operand: &mut Expr, to: &str) -> Result<Option<Expr>> {
    let name_of = |kind: &str| format!("{kind}_name({kind}_oid($1))");
    if let Expr::Cast { expr: inner, data_type, .. } = bare(operand)
        && let Some(kind) = OBJECT_TYPES.into_iter().find(|kind| *kind == type_name(data_type))
    {
        let is_text = matches!(to, "text" | "name" | "varchar");
        let template = if is_text { name_of(kind) } else { format!("to_{kind}($1)") };
        return build(&template, &[inner.as_ref().clone()]).map(Some);
    }
    let (item, brackets) = to.strip_suffix("[]").map_or((to, ""), |item| (item, "[]"));
    if !brackets.is_empty() {
        spell_out_array(operand);
    }
    let template = match item {
        _ if OBJECT_TYPES.contains(&to) => match syntax::column_name(operand) {
            Some(_) => name_of(to),
            None => format!("to_{to}($1)"),
        },
        "regproc" => "replace($1, 'pg_catalog.', '')".to_owned(),
        "oid" | "xid" => format!("CAST($1 AS BIGINT{brackets})"),
        "name" | "char" | "bpchar" | "character varying" | "json" | "jsonb" => {
            format!("CAST($1 AS TEXT{brackets})")
        }
        _ => return Ok(None),
    };
    build(&template, std::slice::from_ref(operand)).map(Some)
}

/// Gives another expression for a subquery whose parts have been rewritten.
pub fn simplify_subquery(expr: &mut Expr, emptiness: &Emptiness) -> Result<Option<Expr>> {
    let is_empty = |query: &Query| emptiness.of(&query.body);
    Ok(match expr {
        Expr::Exists { subquery, negated } | Expr::InSubquery { subquery, negated, .. } => {
            is_empty(subquery).then(|| boolean(*negated))
        }
        Expr::Subquery(query) if is_empty(query) => Some(null()),
        Expr::Subquery(query) => aggregate_correlated(query)?,
        Expr::Function(Function { name, args: FunctionArguments::Subquery(query), .. })
            if path(name) == "array" =>
        {
            let none = build("CAST(ARRAY[] AS TEXT[])", &[])?;
            if is_empty(query) {
                return Ok(Some(none));
            }
            let mut items = syntax::parse("SELECT array_agg(item) FROM (SELECT 1) AS items(item)")?;
            if let SetExpr::Select(select) = items.body.as_mut()
                && let TableFactor::Derived { subquery, .. } = &mut select.from[0].relation
            {
                std::mem::swap(subquery, query);
            }
            Some(Expr::Subquery(items))
        }
        // The planner knows `pg_catalog.text` only as `text`.
        Expr::Cast { expr, data_type, .. } if data_type.to_string().contains("pg_catalog.") => {
            Some(build(&format!("CAST($1 AS {})", type_name(data_type)), &[*expr.clone()])?)
        }
        _ => None,
    })
}

/// DataFusion plans a correlated subquery only if it is an aggregate, and is tied to the outer row
/// by equalities. One that gives a single row has its `max` as its value, and a test of the outer
/// row alone can be made outside.
fn aggregate_correlated(query: &mut Box<Query>) -> Result<Option<Expr>> {
    let SetExpr::Select(select) = query.body.as_mut() else { return Ok(None) };
    let own = select.from.iter().flat_map(syntax::factors).filter_map(|table| match table {
        TableFactor::Table { alias, .. } | TableFactor::Derived { alias, .. } => alias.as_ref(),
        _ => None,
    });
    let own: HashSet<_> = own.map(|alias| folded(&alias.name)).collect();
    let (mut kept, mut outside, mut is_correlated) = (boolean(true), boolean(true), false);
    for mut test in select.selection.iter().flat_map(syntax::conjuncts).cloned() {
        let (mut reads_inner, mut reads_outer) = (false, false);
        syntax::each_expr(&mut test, |expr| {
            match expr {
                Expr::CompoundIdentifier(parts) if !own.contains(&folded(&parts[0])) => {
                    reads_outer = true;
                }
                Expr::CompoundIdentifier(_) | Expr::Identifier(_) => reads_inner = true,
                _ => {}
            }
            Ok(())
        })?;
        is_correlated |= reads_outer;
        let all = if reads_outer && !reads_inner { &mut outside } else { &mut kept };
        let (left, right) =
            (Box::new(std::mem::replace(all, null())), Box::new(Expr::Nested(Box::new(test))));
        *all = Expr::BinaryOp { left, op: BinaryOperator::And, right };
    }
    if !is_correlated || query.order_by.is_some() || has_aggregate(&mut select.projection) {
        return Ok(None);
    }
    let Some(value) = select.projection.first_mut().and_then(item_expr) else { return Ok(None) };
    *value = build("max($1)", std::slice::from_ref(value))?;
    (select.selection, query.limit_clause) = (Some(kept), None);
    build("CASE WHEN $1 THEN $2 END", &[outside, Expr::Subquery(query.clone())]).map(Some)
}
