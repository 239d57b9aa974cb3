//! `EXPLAIN`, `SHOW`, `DESCRIBE`, `KILL`, and settings.

use datafusion::sql::parser::Statement as Parsed;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::{Grammar, transactions};
use crate::syntax::{Control, Explain, Query, Show, Statement};
use crate::{Error, Result};

impl Grammar<'_> {
    pub(super) fn explain(&mut self) -> Result<Statement> {
        if let Parsed::Explain(explain) = self.parser.parse_explain()?
            && let Parsed::Statement(statement) = *explain.statement
            && let ast::Statement::Query(query) = *statement
        {
            let query = Query::survey(query)?;
            return Ok(Statement::Explain(Explain { options: explain.options, query }));
        }
        Err(Error::unsupported("EXPLAIN of this statement", "explain a query"))
    }

    pub(super) fn show(&mut self) -> Result<Statement> {
        Ok(Statement::Show(if self.words("TABLES") {
            Show::Tables
        } else if self.words("SOURCES") {
            Show::Sources
        } else if self.words("FUNCTIONS") {
            Show::Functions
        } else if self.words("COLUMNS FROM") || self.words("COLUMNS IN") {
            Show::Columns(self.whole_relation()?)
        } else if self.words("CREATE TABLE")
            || self.words("CREATE VIEW")
            || self.words("CREATE MATERIALIZED VIEW")
        {
            Show::Create(self.table_name()?)
        } else if self.words("ALL") {
            Show::Settings
        } else if let Some(listing) = self.user_listing()? {
            Show::Users(listing)
        } else {
            let name = self.setting_name()?;
            let of_transactions = transactions::SETTINGS.into_iter().find(|it| *it == name);
            of_transactions.map_or(Show::Setting(name), Show::Transaction)
        }))
    }

    pub(super) fn describe(&mut self) -> Result<Statement> {
        let query = if self.sees_query() {
            self.query()?
        } else {
            self.words("TABLE");
            self.whole_relation()?
        };
        Ok(Statement::Show(Show::Columns(query)))
    }

    pub(super) fn set(&mut self) -> Result<Statement> {
        if self.words("SESSION CHARACTERISTICS AS TRANSACTION") {
            return Ok(Statement::Transaction(Control::SetDefaults(self.modes()?)));
        }
        if self.words("TRANSACTION") {
            return Ok(Statement::Transaction(Control::Set(self.modes()?)));
        }
        self.refuse(&["LOCAL", "GLOBAL"], "a setting lasts for its session")?;
        self.words("SESSION");
        let name = self.setting_name()?;
        if !(self.symbol(Token::Eq) || self.words("TO") || name == "timezone") {
            return self.expected("= or TO");
        }
        let value = if self.words("DEFAULT") { None } else { Some(self.value()?) };
        assignment(name, value)
    }

    pub(super) fn reset(&mut self) -> Result<Statement> {
        assignment(self.setting_name()?, None)
    }

    pub(super) fn kill(&mut self) -> Result<Statement> {
        self.expect_words("QUERY")?;
        Ok(Statement::KillQuery(self.sql().parse_literal_uint()?))
    }

    fn setting_name(&mut self) -> Result<String> {
        if self.words("TIME ZONE") {
            return Ok("timezone".to_owned());
        }
        if self.words("TRANSACTION ISOLATION LEVEL") {
            return Ok("transaction_isolation".to_owned());
        }
        Ok(self.dotted_name()?.join("."))
    }
}

fn assignment(name: String, value: Option<String>) -> Result<Statement> {
    match transactions::SETTINGS.contains(&name.as_str()) {
        true => transactions::setting(&name, value.as_deref()).map(Statement::Transaction),
        false => Ok(Statement::Set { name, value }),
    }
}
