//! Names the columns of a `SELECT` that DataFusion would refuse for having the name of another.
//!
//! It names a cast after its operand, so that takes no more than `SELECT t, t::DATE`. Here the
//! second is named as it was written, and a third that is the same `t::DATE:2`.

use std::collections::{HashMap, HashSet};

use datafusion::sql::planner::IdentNormalizer;
use datafusion::sql::sqlparser::ast::{Expr, Ident, Select, SelectItem, SetExpr, SetQuantifier};
use datafusion::sql::sqlparser::tokenizer::Span;

/// Returns whether a name might not have been needed if the query's literals had other values.
///
/// After `UNION` and the like, DataFusion itself names all but columns, after the first `SELECT`'s.
pub(super) fn name_repeats(select: &mut Select, follows_union: bool) -> bool {
    if select.projection.len() < 2 {
        return false;
    }
    let is_one_table = matches!(&select.from[..], [only] if only.joins.is_empty());
    let mut taken = Taken::default();
    for item in &select.projection {
        match item {
            SelectItem::ExprWithAlias { alias, .. } => drop(taken.aliases.insert(normal(alias))),
            SelectItem::Wildcard(options) => {
                taken.has_wildcard = true;
                taken.has_every_column |= is_one_table && *options == Default::default();
            }
            SelectItem::QualifiedWildcard(..) => taken.has_wildcard = true,
            _ => {}
        }
    }
    let mut depends_on_values = false;
    // A column keeps its name even if its cast comes first.
    for takes_columns in [true, false] {
        for item in &mut select.projection {
            let SelectItem::UnnamedExpr(expr) = item else { continue };
            let is_column = path(unbracketed(expr)).is_some();
            if is_column == takes_columns && (is_column || !follows_union) && taken.clashes(expr) {
                let may_be_literal = |mark: char| mark.is_ascii_digit() || mark == '\'';
                depends_on_values |=
                    path(uncast(expr)).is_none() && expr.to_string().contains(may_be_literal);
                let alias = Ident::with_quote('"', taken.new_name(expr));
                *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias };
            }
        }
    }
    depends_on_values
}

/// Where each `SELECT` starts that follows `UNION` or the like, unless that is `BY NAME`.
pub(super) fn union_followers(mut body: &SetExpr) -> Vec<Span> {
    use SetQuantifier::{AllByName, ByName, DistinctByName};
    let mut starts = Vec::new();
    while let SetExpr::SetOperation { left, set_quantifier, right, .. } = body {
        if let SetExpr::Select(select) = right.as_ref()
            && !matches!(set_quantifier, ByName | AllByName | DistinctByName)
        {
            starts.push(select.select_token.0.span);
        }
        body = left;
    }
    starts
}

/// Whether [`name_repeats`] gave this alias.
pub(super) fn is_made_up(alias: &Ident) -> bool {
    alias.quote_style == Some('"') && alias.span == Span::empty()
}

#[derive(Default)]
struct Taken {
    aliases: HashSet<String>,
    /// By a column's name, the tables that it was qualified with.
    columns: HashMap<String, HashSet<Option<String>>>,
    expressions: HashSet<String>,
    /// How often each text has been made a name.
    uses: HashMap<String, usize>,
    has_wildcard: bool,
    has_every_column: bool,
}

impl Taken {
    /// Takes the name that DataFusion would give, and says whether it may have been taken before.
    fn clashes(&mut self, expr: &Expr) -> bool {
        let Some((name, qualifiers)) = path(uncast(expr)).and_then(<[_]>::split_last) else {
            return !self.expressions.insert(spelling(uncast(expr)));
        };
        let (name, table) = (normal(name), qualifiers.last().map(normal));
        let tables = self.columns.entry(name).or_default();
        let is_repeat = match table {
            Some(_) => tables.contains(&None) || tables.contains(&table),
            None => !tables.is_empty(),
        };
        tables.insert(table);
        let is_cast = path(unbracketed(expr)).is_none();
        is_repeat || self.has_every_column && qualifiers.is_empty() || self.has_wildcard && is_cast
    }

    fn new_name(&mut self, expr: &Expr) -> String {
        let column = path(unbracketed(expr)).and_then(<[_]>::last);
        let text = column.map_or_else(|| expr.to_string(), normal);
        // The plain text is the first one's name, unless that has lost a cast.
        let is_cast = !std::ptr::eq(uncast(expr), unbracketed(expr));
        let uses = self.uses.entry(text.clone()).or_insert(usize::from(!is_cast));
        loop {
            *uses += 1;
            let name = if *uses == 1 { text.clone() } else { format!("{text}:{uses}") };
            if self.aliases.insert(name.clone()) {
                return name;
            }
        }
    }
}

/// The same for two expressions that differ only in the case of what is outside quotes.
fn spelling(expr: &Expr) -> String {
    let text = match expr {
        Expr::TypedString(typed) => typed.value.to_string(),
        other => other.to_string(),
    };
    if text.contains(['\'', '"']) { text } else { text.to_ascii_lowercase() }
}

pub(super) fn normal(name: &Ident) -> String {
    IdentNormalizer::default().normalize(name.clone())
}

fn path(expr: &Expr) -> Option<&[Ident]> {
    match expr {
        Expr::Identifier(name) => Some(std::slice::from_ref(name)),
        Expr::CompoundIdentifier(names) => Some(names),
        _ => None,
    }
}

fn unbracketed(expr: &Expr) -> &Expr {
    if let Expr::Nested(inner) = expr { unbracketed(inner) } else { expr }
}

fn uncast(expr: &Expr) -> &Expr {
    match unbracketed(expr) {
        Expr::Cast { expr, .. } => uncast(expr),
        other => other,
    }
}
