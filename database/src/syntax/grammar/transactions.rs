//! `BEGIN`, `COMMIT`, `ROLLBACK`, savepoints, and the settings of transactions.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::Grammar;
use crate::syntax::{Control, Isolation, Modes, Statement};
use crate::{Error, Result};

pub(crate) const SETTINGS: [&str; 4] = [
    "transaction_isolation",
    "transaction_read_only",
    "default_transaction_isolation",
    "default_transaction_read_only",
];

const LEVELS: [(&str, Isolation); 5] = [
    ("READ UNCOMMITTED", Isolation::ReadCommitted),
    ("READ COMMITTED", Isolation::ReadCommitted),
    ("REPEATABLE READ", Isolation::RepeatableRead),
    ("SNAPSHOT", Isolation::RepeatableRead),
    ("SERIALIZABLE", Isolation::Serializable),
];

impl Grammar<'_> {
    pub(super) fn begin(&mut self) -> Result<Statement> {
        let _ = self.words("TRANSACTION") || self.words("WORK");
        Ok(Statement::Transaction(Control::Begin(self.modes()?)))
    }

    pub(super) fn commit(&mut self) -> Result<Statement> {
        self.ending().map(|()| Statement::Transaction(Control::Commit))
    }

    pub(super) fn rollback(&mut self) -> Result<Statement> {
        self.ending()?;
        Ok(Statement::Transaction(match self.words("TO") {
            true => Control::RollbackTo(self.savepoint_name()?),
            false => Control::Rollback,
        }))
    }

    pub(super) fn savepoint(&mut self) -> Result<Statement> {
        Ok(Statement::Transaction(Control::Savepoint(self.name()?)))
    }

    pub(super) fn release(&mut self) -> Result<Statement> {
        Ok(Statement::Transaction(Control::Release(self.savepoint_name()?)))
    }

    fn ending(&mut self) -> Result<()> {
        let _ = self.words("TRANSACTION") || self.words("WORK");
        self.words("AND NO CHAIN");
        self.refuse(&["AND CHAIN", "PREPARED"], "end the transaction, and BEGIN another")
    }

    fn savepoint_name(&mut self) -> Result<String> {
        self.words("SAVEPOINT");
        self.name()
    }

    pub(super) fn modes(&mut self) -> Result<Modes> {
        let mut modes = Modes::default();
        while !self.is_at_end() {
            if self.words("ISOLATION LEVEL") {
                let level = LEVELS.iter().find(|(phrase, _)| self.words(phrase));
                let Some((_, level)) = level else { return self.expected("an isolation level") };
                modes.isolation = Some(*level);
            } else if self.words("READ ONLY") {
                modes.is_read_only = Some(true);
            } else if self.words("READ WRITE") {
                modes.is_read_only = Some(false);
            } else if !(self.words("DEFERRABLE") || self.words("NOT DEFERRABLE")) {
                return self.expected("ISOLATION LEVEL, READ ONLY or READ WRITE");
            }
            self.symbol(Token::Comma);
        }
        Ok(modes)
    }
}

/// What `SET name = value` means for one of the [`SETTINGS`]. Without a value, it is reset.
pub(crate) fn setting(name: &str, value: Option<&str>) -> Result<Control> {
    let value = value.map(str::to_ascii_uppercase);
    let mut modes = Modes::default();
    match (name.ends_with("isolation"), value.as_deref()) {
        (true, None) => modes.isolation = Some(Isolation::RepeatableRead),
        (true, Some(value)) => {
            modes.isolation = LEVELS.iter().find(|(phrase, _)| *phrase == value).map(|it| it.1);
        }
        (false, Some("ON" | "TRUE" | "1")) => modes.is_read_only = Some(true),
        (false, Some("OFF" | "FALSE" | "0") | None) => modes.is_read_only = Some(false),
        (false, Some(_)) => {}
    }
    if modes.isolation.is_none() && modes.is_read_only.is_none() {
        return Err(Error::invalid(format!(
            "`{name}` cannot have that value; use SET TRANSACTION"
        )));
    }
    Ok(match name.starts_with("default_") {
        true => Control::SetDefaults(modes),
        false => Control::Set(modes),
    })
}
