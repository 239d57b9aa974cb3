//! Decides who answers a statement.

mod commands;
mod facts;
mod headings;
mod words;

use fulmar_database::{Command as Verb, Prepared};

use super::catalog;
use super::fault::Result;
pub(super) use commands::Command;
pub(super) use facts::{Fact, Template};
pub(super) use headings::with_postgres_names;
use words::Words;

pub(super) enum Statement {
    Empty,
    /// The session runs it as it was written.
    Plain(Prepared),
    /// The session runs it, once `current_user` and the like have their values.
    Template(Template),
    /// It reads only Postgres's catalog.
    Catalog(catalog::Query),
    /// It concerns the connection.
    Command(Command),
}

impl Statement {
    pub fn parse(text: &str) -> Result<Self> {
        // This also refuses a statement that is too long or too deep to look into.
        let prepared = Prepared::new(text)?;
        match prepared.command() {
            Verb::Select
            | Verb::Insert
            | Verb::Update
            | Verb::Delete
            | Verb::Explain
            | Verb::Copy
                if may_use_postgres(text) =>
            {
                if let Some(query) = catalog::Query::recognise(text, prepared.parameter_count()) {
                    return Ok(Self::Catalog(query));
                }
                let template = Template::find(Words::new(text)?, &prepared);
                Ok(template.map_or(Self::Plain(prepared), Self::Template))
            }
            Verb::Set | Verb::Reset | Verb::Show | Verb::Unknown => match Words::new(text)? {
                words if words.start() == text.len() => Ok(Self::Empty),
                words => Ok(Command::parse(words)?.map_or(Self::Plain(prepared), Self::Command)),
            },
            // Among these are views and defaults, which would keep the value that a fact has now.
            _ => Ok(Self::Plain(prepared)),
        }
    }

    /// Whether it is a query, and so changes nothing.
    pub fn is_query(&self) -> bool {
        self.verb() == Some(Verb::Select)
    }

    /// Whether it must be undone if a later statement of its batch fails.
    pub fn may_write(&self) -> bool {
        use Verb::*;
        match self {
            Self::Command(Command::Execute { .. }) => true,
            _ => self.verb().is_some_and(|verb| {
                !matches!(verb, Select | Show | Explain | Begin | Commit | Rollback | Savepoint)
            }),
        }
    }

    pub fn parameter_count(&self) -> usize {
        match self {
            Self::Plain(prepared) => prepared.parameter_count(),
            Self::Template(template) => template.written.parameter_count(),
            Self::Catalog(query) => query.parameter_count,
            Self::Command(Command::Declare { query, .. }) => query.parameter_count(),
            Self::Empty | Self::Command(_) => 0,
        }
    }

    fn verb(&self) -> Option<Verb> {
        match self {
            Self::Plain(prepared) => Some(prepared.command()),
            Self::Template(template) => Some(template.written.command()),
            Self::Catalog(_) => Some(Verb::Select),
            Self::Empty | Self::Command(_) => None,
        }
    }
}

/// Whether the text has a word of the catalog's, or a [`Fact`]. Every query passes through here, so
/// it neither tokenises nor allocates; a word within a string only costs a closer look.
fn may_use_postgres(text: &str) -> bool {
    let is_letter = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_' || *byte >= 0x80;
    let (bytes, mut end) = (text.as_bytes(), 0);
    while let Some(gap) = bytes[end..].iter().position(is_letter) {
        let start = end + gap;
        end = bytes[start..].iter().position(|b| !is_letter(b)).map_or(bytes.len(), |n| start + n);
        let word = &text[start..end];
        let is_special = match bytes[end..].trim_ascii_start() {
            // No such word is shorter than `pg_am`.
            _ if word.len() < 5 => false,
            [b'(', ..] => Fact::is_function(word) || catalog::is_function(word),
            _ => Fact::is_keyword(word) || catalog::is_name(word),
        };
        if is_special {
            return true;
        }
    }
    false
}
