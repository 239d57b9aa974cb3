//! What kind of statement some tokens are, judging by their words alone.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use itertools::Itertools;

/// A kind of statement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Command {
    Select,
    Explain,
    /// `SHOW` or `DESCRIBE`.
    Show,
    Insert,
    Update,
    Delete,
    Copy,
    CreateTable,
    CreateView,
    CreateMaterializedView,
    DropMaterializedView,
    Refresh,
    CreateUser,
    CreateToken,
    CreateSource,
    AlterSource,
    DropSource,
    DropTable,
    DropView,
    DropUser,
    DropToken,
    AlterTable,
    /// `ALTER TABLE … ADD FILES` or `DROP FILES`.
    AlterFiles,
    AlterUser,
    AlterDatabase,
    Truncate,
    Grant,
    Revoke,
    Begin,
    Commit,
    Rollback,
    Savepoint,
    Release,
    Set,
    Reset,
    Checkpoint,
    Optimize,
    Vacuum,
    Kill,
    /// It will be refused when it is run.
    Unknown,
}

impl Command {
    /// Its name, as in PostgreSQL's command tags.
    pub fn tag(self) -> &'static str {
        match self {
            Self::Select => "SELECT",
            Self::Explain => "EXPLAIN",
            Self::Show => "SHOW",
            Self::Insert => "INSERT",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
            Self::Copy => "COPY",
            Self::CreateTable => "CREATE TABLE",
            Self::CreateView => "CREATE VIEW",
            Self::CreateMaterializedView => "CREATE MATERIALIZED VIEW",
            Self::DropMaterializedView => "DROP MATERIALIZED VIEW",
            Self::Refresh => "REFRESH MATERIALIZED VIEW",
            Self::CreateUser => "CREATE ROLE",
            Self::CreateToken => "CREATE TOKEN",
            Self::CreateSource => "CREATE SOURCE",
            Self::AlterSource => "ALTER SOURCE",
            Self::DropSource => "DROP SOURCE",
            Self::DropTable => "DROP TABLE",
            Self::DropView => "DROP VIEW",
            Self::DropUser => "DROP ROLE",
            Self::DropToken => "DROP TOKEN",
            Self::AlterTable | Self::AlterFiles => "ALTER TABLE",
            Self::AlterUser => "ALTER ROLE",
            Self::AlterDatabase => "ALTER DATABASE",
            Self::Truncate => "TRUNCATE TABLE",
            Self::Grant => "GRANT",
            Self::Revoke => "REVOKE",
            Self::Begin => "BEGIN",
            Self::Commit => "COMMIT",
            Self::Rollback => "ROLLBACK",
            Self::Savepoint => "SAVEPOINT",
            Self::Release => "RELEASE",
            Self::Set => "SET",
            Self::Reset => "RESET",
            Self::Checkpoint => "CHECKPOINT",
            Self::Optimize => "OPTIMIZE",
            Self::Vacuum => "VACUUM",
            Self::Kill => "KILL",
            Self::Unknown => "UNKNOWN",
        }
    }

    /// Whether its [`Outcome`](crate::Outcome) is rows. `COPY … TO STDOUT` does not count.
    pub fn returns_rows(self) -> bool {
        matches!(self, Self::Select | Self::Explain | Self::Show | Self::Vacuum)
            || self.reported().is_some()
    }

    /// Whether it needs no snapshot, and may come in a transaction that has failed.
    pub(crate) fn controls_transaction(self) -> bool {
        matches!(
            self,
            Self::Begin | Self::Commit | Self::Rollback | Self::Savepoint | Self::Release
        )
    }

    /// The name of the one column with which a statement that changes something answers.
    pub(crate) fn reported(self) -> Option<&'static str> {
        match self {
            Self::AlterFiles => Some("files"),
            Self::Checkpoint => Some("version"),
            Self::CreateToken => Some("token"),
            _ => None,
        }
    }

    pub(crate) fn of(tokens: &[TokenWithSpan]) -> Self {
        let mut words = tokens.iter().filter_map(|one| match &one.token {
            Token::Whitespace(_) => None,
            Token::Word(word) if word.quote_style.is_none() => Some(word.value.as_str()),
            Token::LParen => Some("("),
            _ => Some(""),
        });
        let first = words.next().unwrap_or_default();
        if first.eq_ignore_ascii_case("SELECT") {
            return Self::Select;
        }
        let mut words = words.map(str::to_ascii_uppercase);
        let first = first.to_ascii_uppercase();
        let object = words.find(|word| word != "OR" && word != "REPLACE").unwrap_or_default();
        match (first.as_str(), object.as_str()) {
            ("(" | "WITH" | "VALUES" | "FROM", _) => Self::Select,
            ("EXPLAIN", _) => Self::Explain,
            ("SHOW" | "DESCRIBE" | "DESC", _) => Self::Show,
            ("INSERT", _) => Self::Insert,
            ("UPDATE", _) => Self::Update,
            ("DELETE", _) => Self::Delete,
            ("COPY", _) => Self::Copy,
            ("CREATE", "TABLE") => Self::CreateTable,
            ("CREATE", "VIEW") => Self::CreateView,
            ("CREATE", "MATERIALIZED") => Self::CreateMaterializedView,
            ("DROP", "MATERIALIZED") => Self::DropMaterializedView,
            ("REFRESH", _) => Self::Refresh,
            ("CREATE", "USER" | "ROLE") => Self::CreateUser,
            ("CREATE", "TOKEN") => Self::CreateToken,
            ("CREATE", "SOURCE") => Self::CreateSource,
            ("ALTER", "SOURCE") => Self::AlterSource,
            ("DROP", "SOURCE") => Self::DropSource,
            ("DROP", "TABLE") => Self::DropTable,
            ("DROP", "VIEW") => Self::DropView,
            ("DROP", "USER" | "ROLE") => Self::DropUser,
            ("DROP", "TOKEN") => Self::DropToken,
            ("ALTER", "TABLE") if alters_files(words) => Self::AlterFiles,
            ("ALTER", "TABLE") => Self::AlterTable,
            ("ALTER", "USER" | "ROLE") => Self::AlterUser,
            ("ALTER", "DATABASE") => Self::AlterDatabase,
            ("TRUNCATE", _) => Self::Truncate,
            ("GRANT", _) => Self::Grant,
            ("REVOKE", _) => Self::Revoke,
            ("BEGIN" | "START", _) => Self::Begin,
            ("COMMIT" | "END", _) => Self::Commit,
            ("ROLLBACK" | "ABORT", _) => Self::Rollback,
            ("SAVEPOINT", _) => Self::Savepoint,
            ("RELEASE", _) => Self::Release,
            ("SET", _) => Self::Set,
            ("RESET", _) => Self::Reset,
            ("CHECKPOINT", _) => Self::Checkpoint,
            ("OPTIMIZE", _) => Self::Optimize,
            ("VACUUM", _) => Self::Vacuum,
            ("KILL", _) => Self::Kill,
            _ => Self::Unknown,
        }
    }
}

/// A column may be named `files` too.
fn alters_files(words: impl Iterator<Item = String>) -> bool {
    words.tuple_windows().any(|(verb, noun)| (verb == "ADD" || verb == "DROP") && noun == "FILES")
}

/// How much work a statement may turn out to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Weight {
    /// It steers a session or the server, so it is never held back.
    Control,
    /// Little, whatever the tables hold, or it hands the work to upkeep.
    Light,
    /// Any amount, but it changes nothing, so it can be given up and started again.
    Query,
    /// A write that has many rows in its text, or that changes the rows that a plain condition finds.
    Bulk,
    /// Any amount.
    Heavy,
}

/// An `INSERT … VALUES` of this many tokens takes a few milliseconds.
const LIGHT_TOKENS_MAX: usize = 10_000;

impl Weight {
    pub fn of(command: Command, tokens: &[TokenWithSpan]) -> Self {
        use Command::*;
        let has = |keywords: &[Keyword]| {
            tokens.iter().any(
                |one| matches!(&one.token, Token::Word(word) if keywords.contains(&word.keyword)),
            )
        };
        match command {
            Select | Explain | Show => Self::Query,
            Begin | Commit | Rollback | Savepoint | Release | Set | Reset | Kill => Self::Control,
            Copy if has(&[Keyword::STDIN]) && !has(&[Keyword::TO]) => Self::Light,
            Update if has(&[Keyword::SELECT, Keyword::FROM]) => Self::Heavy,
            Delete if has(&[Keyword::SELECT, Keyword::USING]) => Self::Heavy,
            Update | Delete if has(&[Keyword::WHERE]) => Self::Bulk,
            Copy | Update | Delete | AlterFiles => Self::Heavy,
            Insert | CreateTable if has(&[Keyword::SELECT, Keyword::FROM]) => Self::Heavy,
            _ if tokens.len() > LIGHT_TOKENS_MAX => Self::Bulk,
            _ => Self::Light,
        }
    }
}
