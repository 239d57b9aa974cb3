//! `ALTER TABLE … ADD | DROP | RENAME | ALTER COLUMN`.

use super::Grammar;
use crate::Result;
use crate::syntax::{ColumnAction, ColumnChange, Statement};

impl Grammar<'_> {
    pub(super) fn sees_column_change(&self) -> bool {
        ["ADD", "DROP", "RENAME", "ALTER"].iter().any(|word| self.sees(word))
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
            return Ok(ColumnChange::Drop { name, if_exists, cascades: self.cascades() });
        }
        if self.words("ALTER") {
            self.words("COLUMN");
            return Ok(ColumnChange::Alter { name: self.name()?, action: self.column_action()? });
        }
        if !self.words("RENAME") {
            return self.expected("ADD, DROP, RENAME or ALTER");
        }
        self.words("COLUMN");
        let from = self.name()?;
        self.expect_words("TO")?;
        Ok(ColumnChange::Rename { from, to: self.name()? })
    }

    fn column_action(&mut self) -> Result<ColumnAction> {
        Ok(if self.words("TYPE") || self.words("SET DATA TYPE") {
            let data_type = self.sql().parse_data_type()?;
            let using = if self.words("USING") { Some(self.expression_text()?) } else { None };
            ColumnAction::Type { data_type, using }
        } else if self.words("SET DEFAULT") {
            ColumnAction::Default(Some(self.expression_text()?))
        } else if self.words("DROP DEFAULT") {
            ColumnAction::Default(None)
        } else if self.words("SET NOT NULL") {
            ColumnAction::Nullable(false)
        } else if self.words("DROP NOT NULL") {
            ColumnAction::Nullable(true)
        } else {
            return self.expected("TYPE, SET or DROP DEFAULT, or SET or DROP NOT NULL");
        })
    }

    fn expression_text(&mut self) -> Result<String> {
        Ok(self.text_of(|grammar| Ok(grammar.sql().parse_expr()?))?.to_owned())
    }
}
