//! `VACUUM`, and `ALTER TABLE … SET` and `RESET`.

use std::time::Duration;

use datafusion::sql::sqlparser::tokenizer::Token;

use super::Grammar;
use crate::syntax::{Statement, Vacuum};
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

    /// What follows `SET`, or without values `RESET`.
    pub(super) fn set_options(&mut self, table: String, has_values: bool) -> Result<Statement> {
        if *self.peek() != Token::LParen {
            return self.expected("options in brackets");
        }
        let changes = match has_values {
            true => self.options()?.into_iter().map(|(name, text)| (name, Some(text))).collect(),
            false => self.bracketed(|grammar| Ok((grammar.value()?.to_ascii_lowercase(), None)))?,
        };
        Ok(Statement::SetOptions { table, changes })
    }
}
