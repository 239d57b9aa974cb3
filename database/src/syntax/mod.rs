//! Turns text into a [`Statement`].
//!
//! Queries are parsed by DataFusion's parser. The grammar of every other statement is written out
//! here, because that parser accepts the clauses of a dozen dialects, and none may be ignored.

mod calls;
mod casts;
mod control;
mod dialect;
mod digits;
mod distinctions;
mod expressions;
mod grammar;
mod headings;
mod nesting;
mod numerals;
mod outside;
mod past;
mod repeats;
mod script;
mod sources;
mod survey;
mod tokens;
mod walk;

use datafusion::common::format::ExplainStatementOptions;
use datafusion::sql::sqlparser::ast;

pub(crate) use calls::is_aggregate_or_window;
pub(crate) use control::{
    Control, Expiry, Grant, Isolation, Modes, Password, TokenName, UserListing, UserOptions,
    UserStatement,
};
pub(crate) use digits::{keep_digits, keep_selected_digits};
pub(crate) use grammar::transactions::{
    SETTINGS as TRANSACTION_SETTINGS, setting as transaction_setting,
};
pub(crate) use grammar::{
    changed_table, parse_expression, parse_list, parse_merges, parse_query, parse_tokens, scan,
};
pub use headings::Heading;
pub(crate) use headings::Headings;
pub(crate) use numerals::{is_long, marked};
pub(crate) use outside::knowing;
pub(crate) use past::AsOf;
pub use script::{is_complete, split_statements};
pub(crate) use sources::{SourceAction, SourceStatement};
pub(crate) use survey::{Query, Relation};
pub(crate) use tokens::Tokens;
pub(crate) use walk::{walk, walk_mut};

/// Options by name, in lower case, with their values as text.
pub(crate) type NamedOptions = Vec<(String, String)>;

/// Options by name, each with its new value, or with none if it is reset.
pub(crate) type OptionChanges = Vec<(String, Option<String>)>;

/// Names of tables, views and columns are as the catalog holds them: in lower case unless quoted.
pub(crate) enum Statement {
    Query(Query),
    Explain(Explain),
    Show(Show),
    CreateTable(CreateTable),
    DropTables {
        drop: Drop,
        cascades: bool,
    },
    Truncate(Vec<String>),
    CreateView(CreateView),
    DropViews(Drop),
    CreateMaterializedView(CreateView, NamedOptions),
    DropMaterializedViews(Drop),
    Refresh(String),
    Insert(Insert),
    /// `UPDATE`: the query reads the table first, and gives the new values of the listed columns.
    /// `DELETE` lists none.
    Change(Insert),
    CopyFrom(CopyFrom),
    CopyTo(CopyTo),
    /// `COPY … FROM STDIN`. It has no patterns.
    CopyIn(CopyFrom),
    /// `COPY … TO STDOUT`. It has no target.
    CopyOut(CopyTo),
    KillQuery(u64),
    AddFiles {
        table: String,
        patterns: Vec<String>,
    },
    DropFiles {
        table: String,
        patterns: Vec<String>,
    },
    RenameTable {
        table: String,
        name: String,
    },
    AlterColumns {
        table: String,
        changes: Vec<ColumnChange>,
    },
    Checkpoint,
    Optimize(String),
    Vacuum(Vacuum),
    SetOptions {
        table: String,
        changes: OptionChanges,
    },
    AlterDatabase(OptionChanges),
    Transaction(Control),
    Users(UserStatement),
    Sources(SourceStatement),
    /// Without a value, it resets the setting.
    Set {
        name: String,
        value: Option<String>,
    },
}

#[derive(Clone)]
pub(crate) struct Vacuum {
    pub table: Option<String>,
    pub retain: Option<std::time::Duration>,
}

pub(crate) struct Explain {
    pub options: ExplainStatementOptions,
    pub query: Query,
}

pub(crate) enum Show {
    Tables,
    Functions,
    Columns(Query),
    Create(String),
    Settings,
    Setting(String),
    /// A setting of transactions.
    Transaction(&'static str),
    Users(UserListing),
    Sources,
}

/// What `CREATE` does when the name is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfTaken {
    Fail,
    Keep,
    Replace,
}

pub(crate) struct CreateTable {
    pub name: String,
    pub if_taken: IfTaken,
    pub columns: Vec<Column>,
    pub options: NamedOptions,
    pub query: Option<Query>,
}

pub(crate) struct Column {
    pub name: String,
    pub data_type: ast::DataType,
    pub is_nullable: bool,
    /// As the user wrote it.
    pub default: Option<String>,
    pub merge: Option<fulmar_catalog::Merge>,
}

pub(crate) enum ColumnChange {
    Add { column: Column, if_missing: bool },
    Drop { name: String, if_exists: bool, cascades: bool },
    Rename { from: String, to: String },
    Alter { name: String, action: ColumnAction },
}

/// Expressions are as the user wrote them.
pub(crate) enum ColumnAction {
    Type { data_type: ast::DataType, using: Option<String> },
    Default(Option<String>),
    Nullable(bool),
}

pub(crate) struct CreateView {
    pub name: String,
    pub if_taken: IfTaken,
    /// As the user wrote it.
    pub query: String,
}

pub(crate) struct Drop {
    pub names: Vec<String>,
    pub if_exists: bool,
}

pub(crate) struct Insert {
    pub table: String,
    pub columns: Columns,
    /// The idempotency key: a string or a parameter.
    pub key: Option<ast::Value>,
    pub query: Query,
}

/// The option of `INSERT` and `COPY … FROM` that makes a retry harmless.
pub(crate) const IDEMPOTENCY_KEY: &str = "idempotency_key";

/// Which of a table's columns are given.
pub(crate) enum Columns {
    All,
    Listed(Vec<String>),
    /// Those that the query's columns are named after.
    ByName,
}

pub(crate) struct CopyFrom {
    pub table: String,
    pub columns: Columns,
    pub patterns: Vec<String>,
    pub options: NamedOptions,
}

pub(crate) struct CopyTo {
    pub query: Query,
    pub target: String,
    pub options: NamedOptions,
}

/// The name of the parameter that an expression is, if it is nothing more.
pub(crate) fn parameter(expression: &ast::Expr) -> Option<&str> {
    match expression {
        ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Placeholder(name), .. }) => {
            Some(name)
        }
        _ => None,
    }
}

/// A name as SQL text that stands for exactly that name.
pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
