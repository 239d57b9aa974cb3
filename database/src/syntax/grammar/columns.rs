//! `ALTER TABLE … ADD | DROP | RENAME COLUMN`.

use super::Grammar;
use crate::Result;
use crate::syntax::{ColumnChange, Statement};

impl Grammar<'_> {
    pub(super) fn sees_column_change(&self) -> bool {
        self.sees("ADD") || self.sees("DROP") || self.sees("RENAME") && !self.sees("RENAME TO")
    }

    pub(super) fn alter_columns(&mut self, table: String) -> Result<Statement> {
        Ok(Statement::AlterColumns { table, changes: self.list(Self::column_change)? })
    }

    fn column_change(&mut self) -> Result<ColumnChange> {
        if self.words("ADD") {
            self.words("COLUMN");
            let if_missing = self.words("IF NOT EXISTS");
            return Ok(ColumnChange::Add { if_missing, column: self.column()? });
        }
        if self.words("DROP") {
            self.refuse(&["CONSTRAINT", "PRIMARY KEY"], "tables have none")?;
            self.words("COLUMN");
            let (if_exists, name) = (self.words("IF EXISTS"), self.name()?);
            self.refuse(&["CASCADE", "RESTRICT"], "drop the views that use it by name")?;
            return Ok(ColumnChange::Drop { name, if_exists });
        }
        if !self.words("RENAME") {
            return self.expected("ADD, DROP or RENAME");
        }
        self.words("COLUMN");
        let from = self.name()?;
        self.expect_words("TO")?;
        Ok(ColumnChange::Rename { from, to: self.name()? })
    }
}
