//! `CREATE`, `DROP` and `ALTER`.

use datafusion::sql::sqlparser::dialect::{Dialect, Precedence};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::Grammar;
use crate::syntax::tokens::DIALECT;
use crate::syntax::{Column, CreateTable, CreateView, Drop, IfTaken, Statement, quote};
use crate::{Error, Result};

const CONSTRAINTS: [&str; 4] = ["FOREIGN KEY", "CHECK", "CONSTRAINT", "REFERENCES"];
const KEY_REMEDY: &str =
    "for one row for each key, which later rows replace, write WITH (key = 'a, b')";
const CONSTRAINT_REMEDY: &str = "a column takes only NOT NULL, DEFAULT and MERGE";
const ROLE_REMEDY: &str = "write USER, and grant rights to each user";

impl Grammar<'_> {
    pub(super) fn create(&mut self) -> Result<Statement> {
        let or_replace = self.words("OR REPLACE");
        if self.words("TABLE") {
            return self.create_table(or_replace);
        }
        if self.words("VIEW") {
            return self.create_view(or_replace, false);
        }
        if self.words("MATERIALIZED VIEW") {
            return self.create_view(or_replace, true);
        }
        if !or_replace && self.words("SOURCE") {
            return self.create_source();
        }
        if !or_replace && self.words("USER") {
            return self.create_user();
        }
        if !or_replace && self.words("TOKEN") {
            return self.create_token();
        }
        self.refuse(&["ROLE"], ROLE_REMEDY)?;
        self.refuse(&["EXTERNAL TABLE"], "use ALTER TABLE … ADD FILES, or SELECT … FROM 'path'")?;
        self.refuse(&["INDEX", "UNIQUE INDEX"], "none is needed, though `sort_by` helps look-ups")?;
        self.refuse_next("CREATE", "only tables, views, sources, users and tokens can be created")
    }

    fn if_taken(&mut self, or_replace: bool) -> Result<IfTaken> {
        match (or_replace, self.words("IF NOT EXISTS")) {
            (false, false) => Ok(IfTaken::Fail),
            (false, true) => Ok(IfTaken::Keep),
            (true, false) => Ok(IfTaken::Replace),
            (true, true) => Err(Error::invalid("give OR REPLACE or IF NOT EXISTS, not both")),
        }
    }

    fn create_table(&mut self, or_replace: bool) -> Result<Statement> {
        let (if_taken, name) = (self.if_taken(or_replace)?, self.table_name()?);
        let columns = self.bracketed(Self::column)?;
        let options = if self.words("WITH") { self.options()? } else { Vec::new() };
        self.refuse(&["ORDER BY", "CLUSTER BY"], "write WITH (sort_by = 'a, b')")?;
        self.refuse(&["PARTITION BY", "PARTITIONED BY"], "write WITH (partition_by = 'day(t)')")?;
        let query = if self.words("AS") { Some(self.query()?) } else { None };
        if columns.is_empty() && query.is_none() {
            return self.expected("columns in brackets, or AS SELECT");
        }
        Ok(Statement::CreateTable(CreateTable { name, if_taken, columns, options, query }))
    }

    pub(super) fn column(&mut self) -> Result<Column> {
        self.refuse_constraint()?;
        let (name, data_type) = (self.name()?, self.sql().parse_data_type()?);
        let mut column = Column { name, data_type, is_nullable: true, default: None, merge: None };
        loop {
            if self.words("NOT NULL") {
                column.is_nullable = false;
            } else if column.default.is_none() && self.words("DEFAULT") {
                // This precedence stops before a NOT NULL, which could also be an operator.
                let precedence = DIALECT.prec_value(Precedence::Is);
                let text =
                    self.text_of(|grammar| Ok(grammar.sql().parse_subexpr(precedence)?))?;
                column.default = Some(text.to_owned());
            } else if column.merge.is_none() && self.words("MERGE") {
                column.merge = Some(self.merge_function()?);
            } else if !(column.is_nullable && self.words("NULL")) {
                self.refuse_constraint()?;
                return match self.peek() {
                    Token::Word(_) => self.refuse_next("the column option", CONSTRAINT_REMEDY),
                    _ => Ok(column),
                };
            }
        }
    }

    fn refuse_constraint(&self) -> Result<()> {
        self.refuse(&["PRIMARY KEY", "UNIQUE"], KEY_REMEDY)?;
        self.refuse(&CONSTRAINTS, CONSTRAINT_REMEDY)
    }

    fn create_view(&mut self, or_replace: bool, is_materialized: bool) -> Result<Statement> {
        let (if_taken, name) = (self.if_taken(or_replace)?, self.table_name()?);
        let columns = self.bracketed(|grammar| Ok(quote(&grammar.name()?)))?;
        let options =
            if is_materialized && self.words("WITH") { self.options()? } else { Vec::new() };
        self.expect_words("AS")?;
        let mut query = self.text_of(Self::query)?.to_owned();
        if !columns.is_empty() {
            query = format!("SELECT * FROM ({query}) AS {} ({})", quote(&name), columns.join(", "));
        }
        let create = CreateView { name, if_taken, query };
        if !is_materialized {
            return Ok(Statement::CreateView(create));
        }
        self.refuse(&["WITH NO DATA"], "leave it out, as the view fills in the background")?;
        self.words("WITH DATA");
        Ok(Statement::CreateMaterializedView(create, options))
    }

    pub(super) fn refresh(&mut self) -> Result<Statement> {
        self.expect_words("MATERIALIZED VIEW")?;
        // It never holds up a reader.
        self.words("CONCURRENTLY");
        Ok(Statement::Refresh(self.table_name()?))
    }

    /// Takes `CASCADE` or `RESTRICT`, if either comes next.
    pub(super) fn cascades(&mut self) -> bool {
        !self.words("RESTRICT") && self.words("CASCADE")
    }

    fn dropped(&mut self) -> Result<Drop> {
        Ok(Drop { if_exists: self.words("IF EXISTS"), names: self.list(Self::table_name)? })
    }

    pub(super) fn drop(&mut self) -> Result<Statement> {
        let statement = if self.words("TABLE") {
            return Ok(Statement::DropTables { drop: self.dropped()?, cascades: self.cascades() });
        } else if self.words("MATERIALIZED VIEW") {
            Statement::DropMaterializedViews
        } else if self.words("VIEW") {
            Statement::DropViews
        } else if self.words("SOURCE") {
            return self.drop_sources();
        } else if self.words("USER") {
            return self.drop_users();
        } else if self.words("TOKEN") {
            return self.drop_token();
        } else {
            return self
                .refuse_next("DROP", "there are only tables, views, sources, users and tokens");
        };
        let drop = self.dropped()?;
        self.refuse(&["CASCADE", "RESTRICT"], "drop the views that use it by name")?;
        Ok(statement(drop))
    }

    pub(super) fn alter(&mut self) -> Result<Statement> {
        if self.words("USER") {
            return self.alter_user();
        }
        if self.words("DATABASE") {
            return self.alter_database();
        }
        if self.words("SOURCE") {
            return self.alter_source();
        }
        self.refuse(&["ROLE"], ROLE_REMEDY)?;
        if !self.words("TABLE") {
            return self.refuse_next("ALTER", "use CREATE OR REPLACE");
        }
        let table = self.table_name()?;
        if self.words("ADD FILES") {
            Ok(Statement::AddFiles { table, patterns: self.list(Self::string)? })
        } else if self.words("DROP FILES") {
            Ok(Statement::DropFiles { table, patterns: self.list(Self::string)? })
        } else if self.words("SET") {
            self.set_options(table, true)
        } else if self.words("RESET") {
            self.set_options(table, false)
        } else if self.words("RENAME TO") {
            Ok(Statement::RenameTable { table, name: self.table_name()? })
        } else if self.sees_column_change() {
            self.alter_columns(table)
        } else {
            let remedy = "ALTER TABLE takes ADD, DROP, RENAME and ALTER COLUMN, RENAME TO, ADD and \
                          DROP FILES, SET and RESET";
            self.refuse_next("this form of ALTER TABLE …", remedy)
        }
    }
}
