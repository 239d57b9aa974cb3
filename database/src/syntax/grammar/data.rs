//! Statements that move rows.

use datafusion::sql::sqlparser::ast::Value;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::merges::UPSERT_REMEDY;
use super::{Grammar, parse_query};
use crate::Result;
use crate::syntax::{
    Columns, CopyFrom, CopyTo, IDEMPOTENCY_KEY, Insert, NamedOptions, Statement, quote,
};

impl Grammar<'_> {
    pub(super) fn insert(&mut self) -> Result<Statement> {
        let remedy = "INSERT only adds rows; to replace them, use CREATE OR REPLACE TABLE";
        self.refuse(&["OVERWRITE"], remedy)?;
        self.refuse(&["OR REPLACE", "OR IGNORE", "IGNORE"], UPSERT_REMEDY)?;
        self.expect_words("INTO")?;
        let table = self.table_name()?;
        let columns = if self.words("BY NAME") { Columns::ByName } else { self.columns()? };
        let (key, query) = (self.idempotency_key()?, self.query()?);
        self.refuse(&["ON CONFLICT", "ON DUPLICATE KEY"], UPSERT_REMEDY)?;
        self.refuse(&["RETURNING"], "INSERT returns the number of rows")?;
        Ok(Statement::Insert(Insert { table, columns, key, query }))
    }

    /// `WITH (idempotency_key = …)`. No query begins with `WITH` and a bracket.
    fn idempotency_key(&mut self) -> Result<Option<Value>> {
        if !self.sees("WITH") || self.sql().peek_nth_token_ref(1).token != Token::LParen {
            return Ok(None);
        }
        self.expect_words("WITH")?;
        self.expect_symbol(Token::LParen)?;
        self.expect_words(IDEMPOTENCY_KEY)?;
        self.symbol(Token::Eq);
        let key = match self.peek() {
            Token::Placeholder(_) => self.sql().parse_value()?.value,
            _ => Value::SingleQuotedString(self.string()?),
        };
        self.expect_symbol(Token::RParen)?;
        Ok(Some(key))
    }

    fn columns(&mut self) -> Result<Columns> {
        if *self.peek() != Token::LParen || self.sees_query() {
            return Ok(Columns::All);
        }
        Ok(Columns::Listed(self.bracketed(Self::name)?))
    }

    pub(super) fn copy(&mut self) -> Result<Statement> {
        let query = if self.symbol(Token::LParen) {
            let query = self.query()?;
            self.expect_symbol(Token::RParen)?;
            query
        } else if self.sees_as_of() {
            let table = self.text_of(|grammar| {
                grammar.table_name()?;
                grammar.bracketed(|grammar| Ok(grammar.sql().parse_function_args()?))
            })?;
            parse_query(&format!("SELECT * FROM {table}"))?
        } else {
            let (table, columns) = (self.table_name()?, self.columns()?);
            if self.words("FROM") {
                if self.words("STDIN") {
                    let (patterns, options) = (Vec::new(), self.transfer_options()?);
                    return Ok(Statement::CopyIn(CopyFrom { table, columns, patterns, options }));
                }
                self.refuse(&["PROGRAM"], "name a file")?;
                let (patterns, options) = (self.list(Self::string)?, self.copy_options()?);
                return Ok(Statement::CopyFrom(CopyFrom { table, columns, patterns, options }));
            }
            let columns = match columns {
                Columns::Listed(names) => names.iter().map(|name| quote(name)).collect(),
                _ => vec!["*".to_owned()],
            };
            parse_query(&format!("SELECT {} FROM {}", columns.join(", "), quote(&table)))?
        };
        self.expect_words("TO")?;
        if self.words("STDOUT") {
            let (target, options) = (String::new(), self.transfer_options()?);
            return Ok(Statement::CopyOut(CopyTo { query, target, options }));
        }
        self.refuse(&["PROGRAM"], "name a file")?;
        Ok(Statement::CopyTo(CopyTo {
            query,
            target: self.string()?,
            options: self.copy_options()?,
        }))
    }

    /// PostgreSQL's `WITH (format csv)`, or DataFusion's `STORED AS csv OPTIONS (…)`.
    fn copy_options(&mut self) -> Result<NamedOptions> {
        let mut options = Vec::new();
        if self.words("STORED AS") {
            options.push(("format".to_owned(), self.value()?));
        }
        self.refuse(&["PARTITIONED BY"], "copy each part with a query of its own")?;
        let _ = self.words("WITH") || self.words("OPTIONS");
        for (name, value) in self.options()? {
            let name = match name.trim_start_matches("format.") {
                "has_header" => "header",
                other => other,
            };
            options.push((name.to_owned(), value));
        }
        // PostgreSQL's older form, which its tools still send: `CSV HEADER DELIMITER AS ';'`.
        loop {
            let mut next = |words: &[&'static str]| words.iter().copied().find(|it| self.words(it));
            if let Some(format) = next(&["csv", "binary"]) {
                options.push(("format".to_owned(), format.to_owned()));
            } else if let Some(flag) = next(&["header", "freeze"]) {
                options.push((flag.to_owned(), "true".to_owned()));
            } else if let Some(name) = next(&["delimiter", "null", "quote", "escape", "encoding"]) {
                self.words("AS");
                options.push((name.to_owned(), self.string()?));
            } else {
                return Ok(options);
            }
        }
    }

    /// As in PostgreSQL, rows go to and from a client in its text format unless another is named.
    fn transfer_options(&mut self) -> Result<NamedOptions> {
        let mut options = self.copy_options()?;
        match options.iter_mut().rfind(|(name, _)| name == "format") {
            Some((_, format)) => format.make_ascii_lowercase(),
            None => options.push(("format".to_owned(), "text".to_owned())),
        }
        Ok(options)
    }

    pub(super) fn truncate(&mut self) -> Result<Statement> {
        self.words("TABLE");
        Ok(Statement::Truncate(self.list(Self::table_name)?))
    }

    pub(super) fn optimize(&mut self) -> Result<Statement> {
        self.expect_words("TABLE")?;
        Ok(Statement::Optimize(self.table_name()?))
    }
}
