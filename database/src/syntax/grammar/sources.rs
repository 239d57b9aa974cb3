//! `CREATE`, `ALTER` and `DROP SOURCE`.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::Grammar;
use crate::Result;
use crate::syntax::{Drop, NamedOptions, SourceAction, SourceStatement, Statement};

impl Grammar<'_> {
    pub(super) fn create_source(&mut self) -> Result<Statement> {
        let (if_not_exists, name) = (self.words("IF NOT EXISTS"), self.name()?);
        self.expect_words("INTO")?;
        let table = self.table_name()?;
        self.expect_words("WITH")?;
        let options = self.source_options()?;
        Ok(Statement::Sources(SourceStatement::Create { name, if_not_exists, table, options }))
    }

    pub(super) fn alter_source(&mut self) -> Result<Statement> {
        let (if_exists, name) = (self.words("IF EXISTS"), self.name()?);
        let action = if self.words("PAUSE") {
            SourceAction::Pause
        } else if self.words("RESUME") {
            SourceAction::Resume
        } else if self.words("SET") {
            SourceAction::Set(self.source_options()?)
        } else if self.words("RESET") {
            if !self.words("TO") {
                return self.expected("TO and EARLIEST, LATEST, TIMESTAMP '…' or OFFSETS '…'");
            }
            // The text itself says which it is.
            let is_named = self.words("TIMESTAMP") || self.words("OFFSETS");
            SourceAction::Reset(if is_named { self.string()? } else { self.value()? })
        } else {
            return self.expected("PAUSE, RESUME, RESET or SET");
        };
        Ok(Statement::Sources(SourceStatement::Alter { name, if_exists, action }))
    }

    pub(super) fn drop_sources(&mut self) -> Result<Statement> {
        let (if_exists, names) = (self.words("IF EXISTS"), self.list(Self::name)?);
        Ok(Statement::Sources(SourceStatement::Drop(Drop { names, if_exists })))
    }

    fn source_options(&mut self) -> Result<NamedOptions> {
        match self.peek() {
            Token::LParen => self.options(),
            _ => self.expected("options in brackets"),
        }
    }
}
