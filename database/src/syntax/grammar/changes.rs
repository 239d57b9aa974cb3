//! `DELETE` and `UPDATE`, each read as the query that finds its rows.

use datafusion::sql::sqlparser::ast::{self, Ident, SelectItem, SetExpr};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::{Grammar, parse_query};
use crate::syntax::{Columns, Insert, Query, Statement, Tokens, quote};
use crate::{Error, Result};

/// A column, and its new value.
type Assignment = (String, ast::Expr);

/// The table that a `DELETE` or an `UPDATE` names, without reading the rest of it.
pub(crate) fn changed_table(text: &str, tokens: &Tokens) -> Option<String> {
    /// As in `DELETE FROM fulmar.public.t`.
    const TOKENS_MAX: usize = 7;
    let start = tokens.list.iter().filter(|one| !matches!(one.token, Token::Whitespace(_)));
    let mut grammar = Grammar::over(text, start.take(TOKENS_MAX).cloned().collect()).ok()?;
    let is_change = grammar.words("UPDATE") || grammar.words("DELETE FROM");
    grammar.table_name().ok().filter(|_| is_change)
}

impl Grammar<'_> {
    pub(super) fn delete(&mut self) -> Result<Statement> {
        self.expect_words("FROM")?;
        let (table, alias) = (self.table_name()?, self.alias()?);
        self.change(table, alias, Vec::new(), "USING")
    }

    pub(super) fn update(&mut self) -> Result<Statement> {
        let (table, alias) = (self.table_name()?, self.alias()?);
        self.expect_words("SET")?;
        let assignments = self.list(Self::assignments)?.concat();
        self.change(table, alias, assignments, "FROM")
    }

    fn alias(&mut self) -> Result<Option<String>> {
        self.refuse(&["JOIN", "INNER JOIN", "LEFT JOIN"], "use DELETE … USING or UPDATE … FROM")?;
        let clauses = ["SET", "USING", "WHERE", "RETURNING", "ORDER BY", "LIMIT"];
        let is_next = self.words("AS")
            || matches!(self.peek(), Token::Word(_)) && !clauses.iter().any(|word| self.sees(word));
        is_next.then(|| self.name()).transpose()
    }

    /// `a = 1`, or `(a, b) = (1, 2)`.
    fn assignments(&mut self) -> Result<Vec<Assignment>> {
        let names = self.bracketed(Self::name)?;
        if names.is_empty() {
            let name = self.name()?;
            self.expect_symbol(Token::Eq)?;
            return Ok(vec![(name, self.sql().parse_expr()?)]);
        }
        self.expect_symbol(Token::Eq)?;
        if self.sees_query() {
            return Err(Error::unsupported("SET (…) = (SELECT …)", "use UPDATE … FROM"));
        }
        let values = self.bracketed(|grammar| Ok(grammar.sql().parse_expr()?))?;
        if values.len() != names.len() {
            let (names, values) = (names.len(), values.len());
            return Err(Error::invalid(format!("SET lists {names} columns, but {values} values")));
        }
        Ok(names.into_iter().zip(values).collect())
    }

    /// Reads the rest, in which other tables come after the word `joining`.
    fn change(
        &mut self,
        table: String,
        alias: Option<String>,
        assignments: Vec<Assignment>,
        joining: &str,
    ) -> Result<Statement> {
        let alias = alias.map(|alias| format!("AS {}", quote(&alias))).unwrap_or_default();
        let mut syntax = parse_query(&format!("SELECT 1 FROM {} {alias}", quote(&table)))?.syntax;
        let SetExpr::Select(select) = syntax.body.as_mut() else { unreachable!("it is a SELECT") };
        if self.words(joining) {
            select.from.extend(self.list(|grammar| Ok(grammar.sql().parse_table_and_joins()?))?);
        }
        if self.words("WHERE") {
            self.refuse(&["CURRENT OF"], "say which rows with a condition")?;
            select.selection = Some(self.sql().parse_expr()?);
        }
        self.refuse(&["RETURNING"], "the statement returns the number of rows")?;
        self.refuse(&["ORDER BY", "LIMIT"], "choose the rows with WHERE … IN (SELECT …)")?;
        let names: Vec<_> = assignments.iter().map(|(name, _)| name.clone()).collect();
        if !assignments.is_empty() {
            let item = |(name, expr): Assignment| SelectItem::ExprWithAlias {
                expr,
                alias: Ident::with_quote('"', name),
            };
            select.projection = assignments.into_iter().map(item).collect();
        }
        let (columns, query) = (Columns::Listed(names), Query::survey(syntax)?);
        Ok(Statement::Change(Insert { table, columns, query, key: None }))
    }
}
