//! Short headings for a result's columns, where DataFusion spells out each whole expression.

use std::hash::{BuildHasher, Hash, Hasher};
use std::mem::discriminant;
use std::sync::{Arc, LazyLock};

use datafusion::sql::sqlparser::ast::{AccessExpr, Expr, Ident, Query, SelectItem, SetExpr};
use datafusion::sql::sqlparser::tokenizer::Token;
use foldhash::quality::RandomState;
use fulmar_functions::Identity;
use quick_cache::sync::Cache;

use super::expressions::only_argument;
use super::numerals::marked;
use super::repeats::{is_made_up, normal};
use super::tokens::significant;
use super::{CopyTo, Statement, Tokens, parse_tokens};

/// The headings of this many shapes of query are kept, if their text is no longer than this.
const SHAPES_MAX: usize = 1024;
const TEXT_BYTES_MAX: usize = 16 << 10;

/// What a column without an alias is best called.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Heading {
    /// The name of a function or of a column.
    Word(String),
    /// The name of its type, as it is a cast of something nameless.
    Type,
    Nameless,
}

/// The items of a query's select list. `None` stands for an item with an alias.
#[derive(Debug, Default)]
pub(crate) struct Headings {
    /// Up to the first `*`.
    first: Vec<Option<Heading>>,
    /// After the last `*`, if there is one.
    last: Option<Vec<Option<Heading>>>,
}

impl Headings {
    /// It parses only the first of the statements that differ in nothing but their values.
    pub fn of(text: &str, tokens: &Tokens) -> Arc<Self> {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);
        static KNOWN: LazyLock<Cache<u64, Arc<Headings>>> =
            LazyLock::new(|| Cache::new(SHAPES_MAX));
        let mut hasher = HASHER.build_hasher();
        for one in significant(&tokens.list) {
            discriminant(&one.token).hash(&mut hasher);
            if let Token::Word(word) = &one.token {
                (&word.value, word.quote_style).hash(&mut hasher);
            }
        }
        KNOWN.get(&hasher.finish()).unwrap_or_else(|| {
            let headings = match parse_tokens(text, tokens.clone()) {
                Ok(Statement::Query(query) | Statement::CopyOut(CopyTo { query, .. })) => {
                    Arc::new(Self::of_items(items(&query.syntax)))
                }
                _ => return Arc::default(),
            };
            if text.len() <= TEXT_BYTES_MAX {
                KNOWN.insert(hasher.finish(), headings.clone());
            }
            headings
        })
    }

    fn of_items(items: &[SelectItem]) -> Self {
        let is_wildcard = |item: &SelectItem| {
            matches!(item, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..))
        };
        let mut runs =
            items.split(is_wildcard).map(|run| run.iter().map(of_item).collect::<Vec<_>>());
        Self { first: runs.next().unwrap_or_default(), last: runs.next_back() }
    }

    /// For one of a result's `columns`.
    pub fn get(&self, at: usize, columns: usize) -> Option<&Heading> {
        let (first, last) = (&self.first, self.last.as_deref().unwrap_or_default());
        // An item can make several columns, as `unnest` of a struct does.
        let unlisted = columns.checked_sub(first.len() + last.len())?;
        if unlisted > 0 && self.last.is_none() {
            return None;
        }
        first.get(at).or_else(|| last.get(at.checked_sub(first.len() + unlisted)?))?.as_ref()
    }
}

/// The select list that names the query's columns.
fn items(query: &Query) -> &[SelectItem] {
    let mut body = query.body.as_ref();
    while let SetExpr::SetOperation { left, .. } = body {
        body = left;
    }
    match body {
        _ if !query.pipe_operators.is_empty() => &[],
        SetExpr::Select(select) => &select.projection,
        SetExpr::Query(inner) => items(inner),
        _ => &[],
    }
}

fn of_item(item: &SelectItem) -> Option<Heading> {
    match item {
        SelectItem::UnnamedExpr(expr) => Some(of_expression(expr)),
        SelectItem::ExprWithAlias { expr, alias } if is_made_up(alias) => Some(of_expression(expr)),
        _ => None,
    }
}

fn of_expression(expr: &Expr) -> Heading {
    let word = |word: &str| Heading::Word(word.to_owned());
    let named = |name: Option<&Ident>| name.map(normal).map_or(Heading::Nameless, Heading::Word);
    if let Some(cast) = only_argument(expr, Identity::NamedCast.name()) {
        return of_expression(cast);
    }
    match expr {
        _ if marked(expr).is_some() => Heading::Nameless,
        Expr::Identifier(name) => named(Some(name)),
        Expr::CompoundIdentifier(names) => named(names.last()),
        Expr::Function(call) => named(call.name.0.last().and_then(|part| part.as_ident())),
        Expr::Nested(inner) => of_expression(inner),
        Expr::Cast { expr, .. } => match of_expression(expr) {
            Heading::Nameless => Heading::Type,
            named => named,
        },
        Expr::TypedString(_) | Expr::Interval(_) => Heading::Type,
        Expr::CompoundFieldAccess { root, access_chain } => {
            let field = access_chain.iter().rev().find_map(|access| match access {
                AccessExpr::Dot(field) => Some(field),
                AccessExpr::Subscript(_) => None,
            });
            of_expression(field.unwrap_or(root))
        }
        Expr::Subquery(query) => match items(query) {
            [SelectItem::UnnamedExpr(only)] => of_expression(only),
            // One in single quotes is no part of the statement's shape.
            [SelectItem::ExprWithAlias { alias, .. }] => {
                named(Some(alias).filter(|alias| alias.quote_style != Some('\'')))
            }
            _ => Heading::Nameless,
        },
        Expr::Array(_) => word("array"),
        Expr::Case { .. } => word("case"),
        Expr::Ceil { .. } => word("ceil"),
        Expr::Exists { negated: false, .. } => word("exists"),
        Expr::Extract { .. } => word("extract"),
        Expr::Floor { .. } => word("floor"),
        Expr::Position { .. } => word("position"),
        Expr::Substring { shorthand, .. } => word(if *shorthand { "substr" } else { "substring" }),
        Expr::Trim { .. } => word("trim"),
        _ => Heading::Nameless,
    }
}
