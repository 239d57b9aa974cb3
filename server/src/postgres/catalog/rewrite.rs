//! Turns a query of the catalog into one that DataFusion can plan, with the same answer.

use std::collections::{BTreeSet, HashMap, HashSet};

use datafusion::sql::sqlparser::ast::*;
use fulmar_database::ScalarValue;
use pgwire::api::Type;

use super::emptiness::Emptiness;
use super::expressions::{self, literal};
use super::syntax::{self, Steps, as_string, column_name, folded, item_expr, path, placeholder};
use super::tables::{BUILTIN, EMPTY, OURS, Snapshot};
use super::{functions, relations, too_much};
use crate::postgres::fault::{Fault, Result};
use crate::postgres::statement::Fact;

/// Ends the name that a column is shown by, where more must follow to tell it from another.
pub const NAME_END: char = '\u{1}';
/// The most tables and expressions in a query, with its views and `WITH` queries written out.
const SIZE_MAX: usize = 20_000;
const TABLE_SIZE: usize = 50;

#[derive(Default)]
pub struct Findings {
    /// The tables that the query now reads.
    pub tables: BTreeSet<String>,
    /// The types that parameters are cast to.
    pub parameter_types: HashMap<String, Type>,
    /// What `set_config` is to set: the name, the value, and whether that is local.
    pub settings: Vec<(String, String, bool)>,
}

pub fn rewrite(
    query: &mut Query,
    snapshot: &Snapshot,
    values: Option<&[ScalarValue]>,
) -> Result<Findings> {
    if let Some(values) = values {
        syntax::each_expr(query, |expr| {
            let number = placeholder(expr).and_then(|name| name[1..].parse::<usize>().ok());
            if let Some(value) = number.and_then(|number| values.get(number.wrapping_sub(1))) {
                *expr = literal(value)?;
            }
            Ok(())
        })?;
    }
    let is_unconditional = matches!(query.body.as_ref(),
        SetExpr::Select(select) if select.from.is_empty() && select.selection.is_none());
    let mut rewriter = Rewriter {
        snapshot,
        may_set: values.map(|_| is_unconditional),
        findings: Findings::default(),
        emptiness: Emptiness::default(),
        withs: Vec::new(),
        with_sizes: HashMap::new(),
        size: 0,
    };
    syntax::walk(query, &mut rewriter)?;
    Ok(rewriter.findings)
}

struct Rewriter<'a> {
    snapshot: &'a Snapshot,
    /// Whether `set_config` would be called just once. `None` if the query is not to be run.
    may_set: Option<bool>,
    findings: Findings,
    emptiness: Emptiness,
    /// The `WITH` clauses of the queries that the walk is in, which have been rewritten.
    withs: Vec<Option<With>>,
    with_sizes: HashMap<String, usize>,
    size: usize,
}

impl Rewriter<'_> {
    fn grow(&mut self, size: usize) -> Result<()> {
        self.size += size;
        match self.size > SIZE_MAX {
            true => Err(too_much(format_args!("{SIZE_MAX} terms, with its views written out"))),
            false => Ok(()),
        }
    }

    fn fact(&self, name: &str) -> Result<Option<Expr>> {
        let name = if name == "user" { "current_user" } else { name };
        let fact = self.snapshot.facts.iter().find(|(known, _)| *known == name);
        fact.map(|(_, value)| literal(value)).transpose()
    }

    fn call(&mut self, call: &mut Function) -> Result<Option<Expr>> {
        let name = path(&call.name);
        call.name = ObjectName::from(vec![Ident::new(&name)]);
        let (Some(body), FunctionArguments::List(list)) = (functions::expansion(&name), &call.args)
        else {
            return self.fact(&name);
        };
        let arguments = syntax::arguments(&list.args);
        if name == functions::SET_CONFIG && self.may_set.is_some() {
            let text = |index: usize| arguments.get(index).and_then(as_string).map(str::to_owned);
            let is_local = arguments.get(2).and_then(syntax::value);
            let (Some(true), Some(name), Some(value), Some(&Value::Boolean(is_local))) =
                (self.may_set, text(0), text(1), is_local)
            else {
                return Err(Fault::unsupported(
                    "set_config takes constants, and no table; use SET",
                ));
            };
            self.findings.settings.push((name, value, is_local));
        }
        syntax::build(body, &arguments).map(Some)
    }
}

impl Steps for Rewriter<'_> {
    fn enter_query(&mut self, query: &mut Query) -> Result<()> {
        let mut with = query.with.take();
        for Cte { alias, query, .. } in with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            let (name, before) = (folded(&alias.name), self.size);
            syntax::walk(query, self)?;
            match self.emptiness.of(&query.body) {
                true => self.emptiness.names.insert(name.clone()),
                false => self.emptiness.names.remove(&name),
            };
            self.with_sizes.insert(name, self.size - before);
        }
        self.withs.push(with);
        Ok(())
    }

    fn leave_query(&mut self, query: &mut Query) -> Result<()> {
        query.with = self.withs.pop().flatten();
        if self.emptiness.of(&query.body) {
            query.order_by = None;
        }
        Ok(())
    }

    fn enter_select(&mut self, select: &mut Select) -> Result<()> {
        name_columns(&mut select.projection);
        Ok(())
    }

    fn leave_select(&mut self, select: &mut Select) -> Result<()> {
        self.emptiness.prune(select)
    }

    fn enter_table(&mut self, table: &mut TableFactor) -> Result<()> {
        let TableFactor::Table { name, alias, args, .. } = table else { return Ok(()) };
        let (full_name, with_size) = (path(name), self.with_sizes.get(&path(name)).copied());
        self.grow(with_size.unwrap_or(TABLE_SIZE))?;
        let last = Ident::with_quote('"', full_name.rsplit('.').next().unwrap_or_default());
        let alias = alias.get_or_insert(TableAlias {
            explicit: true,
            name: last.clone(),
            columns: Vec::new(),
            at: None,
        });
        if with_size.is_some() {
            return Ok(());
        }
        if let Some(subquery) = relations::view(&full_name) {
            let alias = Some(alias.clone());
            *table = TableFactor::Derived { lateral: false, subquery, alias, sample: None };
        } else if args.is_some() {
            *name = ObjectName::from(vec![Ident::new(last.value)]);
            if alias.columns.is_empty() {
                // A function's one column goes by the function's alias.
                alias
                    .columns
                    .push(TableAliasColumnDef { name: alias.name.clone(), data_type: None });
            }
        } else if relations::is_relation(&full_name) {
            *name = ObjectName::from(vec![Ident::new(format!("{EMPTY}{full_name}"))]);
            self.findings.tables.insert(path(name));
        } else if full_name.starts_with(OURS) || full_name.starts_with(BUILTIN) {
            self.findings.tables.insert(full_name);
        }
        Ok(())
    }

    fn enter_expr(&mut self, expr: &mut Expr) -> Result<()> {
        if let Expr::Cast { expr: operand, data_type, .. } = expr
            && let Some(name) = placeholder(operand)
            && let Some(sent) = functions::type_named(&functions::type_name(data_type))
        {
            self.findings.parameter_types.insert(name.to_owned(), sent);
        }
        // What takes an expression's place may need rewriting in turn.
        loop {
            self.grow(1)?;
            let replacement = match expr {
                Expr::Function(call) => self.call(call)?,
                Expr::Identifier(Ident { value, quote_style: None, .. })
                    if Fact::is_keyword(value) =>
                {
                    self.fact(&value.to_ascii_lowercase())?
                }
                _ => expressions::translate(expr)?,
            };
            let Some(replacement) = replacement else { return Ok(()) };
            *expr = replacement;
        }
    }

    fn leave_expr(&mut self, expr: &mut Expr) -> Result<()> {
        if let Some(replacement) = expressions::simplify_subquery(expr, &self.emptiness)? {
            *expr = replacement;
        }
        Ok(())
    }
}

/// Names the columns as Postgres does. DataFusion wants no two alike, even counting those of a star.
fn name_columns(items: &mut [SelectItem]) {
    let has_star = items.iter_mut().any(|item| item_expr(item).is_none());
    let aliases = items.iter().filter_map(|item| match item {
        SelectItem::ExprWithAlias { alias, .. } => Some(folded(alias)),
        _ => None,
    });
    let (aliases, mut taken): (HashSet<_>, _) = (aliases.collect(), HashSet::new());
    for (index, item) in items.iter_mut().enumerate() {
        let (name, is_free, is_named) = match item {
            SelectItem::ExprWithAlias { alias, .. } => (folded(alias), true, true),
            SelectItem::UnnamedExpr(expr) => {
                let name = usual_name(expr);
                let is_free = !has_star && !aliases.contains(&name);
                let is_fact = Fact::is_keyword(&name);
                (name, is_free, column_name(expr).is_some() && !is_fact)
            }
            _ => continue,
        };
        let name = match is_free && taken.insert(name.clone()) {
            true if is_named => continue,
            true => name,
            false => format!("{name}{NAME_END}{index}"),
        };
        let expr = item_expr(item).map_or_else(syntax::null, |expr| expr.clone());
        *item = SelectItem::ExprWithAlias { expr, alias: Ident::with_quote('"', name) };
    }
}

fn usual_name(expr: &Expr) -> String {
    match syntax::bare(expr) {
        Expr::Function(call) => path(&call.name),
        Expr::Cast { expr, .. } | Expr::Collate { expr, .. } => usual_name(expr),
        Expr::Case { .. } => "case".to_owned(),
        other => column_name(other).unwrap_or_else(|| "?column?".to_owned()),
    }
}
