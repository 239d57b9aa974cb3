//! `VACUUM`, and the `SET` and `RESET` of `ALTER TABLE` and `ALTER DATABASE`.

use std::time::Duration;

use datafusion::sql::sqlparser::tokenizer::Token;

use super::Grammar;
use crate::catalog::CATALOG;
use crate::syntax::{OptionChanges, Statement, Vacuum};
use crate::{Error, Result};

impl Grammar<'_> {
    pub(super) fn vacuum(&mut self) -> Result<Statement> {
        self.refuse(&["FULL"], "use VACUUM, or OPTIMIZE TABLE")?;
        self.refuse(&["ANALYZE"], "statistics are always up to date")?;
        let is_named = self.words("TABLE") || !(self.is_at_end() || self.sees("RETAIN"));
        let table = is_named.then(|| self.table_name()).transpose()?;
        let retain = self.words("RETAIN").then(|| self.hours()).transpose()?;
        Ok(Statement::Vacuum(Vacuum { table, retain }))
    }

    fn hours(&mut self) -> Result<Duration> {
        let hours = self.value()?.parse::<f64>().ok();
        let duration = hours.and_then(|hours| Duration::try_from_secs_f64(hours * 3600.0).ok());
        let duration = duration.ok_or_else(|| {
            Error::invalid("RETAIN takes a number of hours, as in RETAIN 0 HOURS")
        })?;
        if self.words("HOURS") || self.words("HOUR") {
            Ok(duration)
        } else {
            self.expected("HOURS")
        }
    }

    pub(super) fn alter_database(&mut self) -> Result<Statement> {
        self.words(CATALOG);
        let has_values = self.words("SET");
        if !has_values && !self.words("RESET") {
            return self.expected("SET or RESET");
        }
        Ok(Statement::AlterDatabase(self.option_changes(has_values)?))
    }

    pub(super) fn set_options(&mut self, table: String, has_values: bool) -> Result<Statement> {
        Ok(Statement::SetOptions { table, changes: self.option_changes(has_values)? })
    }

    /// What follows `SET`, or without values `RESET`.
    fn option_changes(&mut self, has_values: bool) -> Result<OptionChanges> {
        if *self.peek() != Token::LParen {
            return self.expected("options in brackets");
        }
        Ok(match has_values {
            true => self.options()?.into_iter().map(|(name, text)| (name, Some(text))).collect(),
            false => self.bracketed(|grammar| Ok((grammar.value()?.to_ascii_lowercase(), None)))?,
        })
    }
}
