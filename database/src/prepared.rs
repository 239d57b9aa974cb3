//! A statement that has been read once, to be run many times.

use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock, OnceLock};

use datafusion::common::{ParamValues, ScalarValue, TableReference};
use datafusion::sql::sqlparser::tokenizer::Token;
use foldhash::quality::RandomState;

use crate::command::Weight;
use crate::limits::PARAMETERS;
use crate::syntax::{
    self, CopyTo, CreateTable, Explain, Heading, Headings, Insert, Relation, Show, Statement,
    Tokens,
};
use crate::{Command, Error, Outside, Result, Resume};

/// One statement's tokens. It belongs to no session, and clones share it.
#[derive(Clone)]
pub struct Prepared(
    Arc<Scanned>,
    /// For one run that wants resume tokens.
    Option<Arc<Resume>>,
    Option<Arc<Outside>>,
);

struct Scanned {
    text: Arc<str>,
    tokens: Tokens,
    /// The parameters as they were written. In the tokens, these are `$1`, `$2`, …
    names: Vec<String>,
    highest_number: usize,
    command: Command,
    weight: Weight,
    shape: OnceLock<u64>,
    headings: OnceLock<Arc<Headings>>,
}

impl Prepared {
    /// Faults of grammar, and names that stand for nothing, are found when it is described or run.
    pub fn new(text: &str) -> Result<Self> {
        let (tokens, names) = syntax::scan(text)?;
        let highest_number = names.iter().filter_map(|name| number(name)).max().unwrap_or(0);
        PARAMETERS.check(highest_number)?;
        let command = Command::of(&tokens.list);
        let (weight, shape) = (Weight::of(command, &tokens.list), OnceLock::new());
        let (text, headings) = (text.into(), OnceLock::new());
        let scanned =
            Scanned { text, tokens, names, highest_number, command, weight, shape, headings };
        Ok(Self(Arc::new(scanned), None, None))
    }

    pub fn text(&self) -> &str {
        &self.0.text
    }

    pub fn command(&self) -> Command {
        self.0.command
    }

    /// The setting that it sets or resets, unless that is a mode of transactions.
    pub fn setting(&self) -> Option<String> {
        match self.clone().parse() {
            Ok(Statement::Set { name, .. }) => Some(name.to_ascii_lowercase()),
            _ => None,
        }
    }

    /// The highest number among `$1`, `$2`, …, or else the number of named parameters.
    pub fn parameter_count(&self) -> usize {
        self.0.highest_number.max(self.0.names.len())
    }

    /// A short heading for one of the `columns` of a query's result. `None` if the query has given
    /// that column a name, or took it with `*`.
    pub fn heading(&self, at: usize, columns: usize) -> Option<&Heading> {
        self.0.headings.get_or_init(|| Headings::of(&self.0.text, &self.0.tokens)).get(at, columns)
    }

    /// The names that its query reads from. Some may be those of its own `WITH` queries.
    pub fn table_names(&self) -> Result<Vec<TableReference>> {
        let query = match self.clone().parse()? {
            Statement::Query(query)
            | Statement::Explain(Explain { query, .. })
            | Statement::Show(Show::Columns(query))
            | Statement::CreateTable(CreateTable { query: Some(query), .. })
            | Statement::Insert(Insert { query, .. })
            | Statement::Change(Insert { query, .. })
            | Statement::CopyTo(CopyTo { query, .. }) => query,
            _ => return Ok(Vec::new()),
        };
        let named = query.relations.into_iter().filter(|(_, it)| *it == Relation::Named);
        Ok(named.map(|(name, _)| name).collect())
    }

    /// The same statement, which may also use these tables and functions.
    #[must_use]
    pub fn using(self, outside: Outside) -> Self {
        Self(self.0, self.1, (!outside.is_empty()).then(|| outside.into()))
    }

    pub(crate) fn outside(&self) -> Option<&Arc<Outside>> {
        self.2.as_ref()
    }

    pub(crate) fn resuming(&self, from: Resume) -> Self {
        Self(self.0.clone(), Some(from.into()), self.2.clone())
    }

    pub(crate) fn resume(&self) -> Option<&Resume> {
        self.1.as_deref()
    }

    pub(crate) fn shared_text(&self) -> &Arc<str> {
        &self.0.text
    }

    pub(crate) fn tokens(&self) -> &Tokens {
        &self.0.tokens
    }

    pub(crate) fn weight(&self) -> Weight {
        self.0.weight
    }

    /// A hash that is the same for statements that differ only in their values.
    pub(crate) fn shape(&self) -> u64 {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);
        *self.0.shape.get_or_init(|| {
            let mut hasher = HASHER.build_hasher();
            for one in &self.0.tokens.list {
                match &one.token {
                    Token::Word(word) => word.value.hash(&mut hasher),
                    Token::Whitespace(_) | Token::Comma => {}
                    Token::Number(..) | Token::SingleQuotedString(_) | Token::Placeholder(_) => {}
                    other => std::mem::discriminant(other).hash(&mut hasher),
                }
            }
            hasher.finish()
        })
    }

    /// For each parameter in the tokens, its place in the caller's list.
    pub(crate) fn positions(&self) -> impl Iterator<Item = usize> {
        let names = self.0.names.iter().enumerate();
        names.map(|(at, name)| number(name).map_or(at, |number| number.saturating_sub(1)))
    }

    /// The value of each parameter in the tokens.
    pub(crate) fn bind(&self, given: &ParamValues) -> Result<Vec<ScalarValue>> {
        let value = |name: &String| match given.get_placeholders_with_values(name) {
            Ok(value) => Ok(value.into_inner().0),
            Err(_) => Err(Error::invalid(format!("no value was given for the parameter {name}"))),
        };
        let (values, highest) = (self.0.names.iter().map(value), self.0.highest_number);
        let values = values.collect::<Result<_>>()?;
        match given {
            ParamValues::List(list) if list.len() > highest => Err(Error::invalid(format!(
                "the statement has {highest} parameters, but {} values were given",
                list.len()
            ))),
            _ => Ok(values),
        }
    }

    pub(crate) fn parse(self) -> Result<Statement> {
        syntax::knowing(self.2, || match Arc::try_unwrap(self.0) {
            Ok(only) => syntax::parse_tokens(&only.text, only.tokens),
            Err(shared) => syntax::parse_tokens(&shared.text, shared.tokens.clone()),
        })
    }
}

fn number(name: &str) -> Option<usize> {
    name.strip_prefix('$')?.parse().ok()
}

impl fmt::Debug for Prepared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prepared").field("command", &self.0.command).finish_non_exhaustive()
    }
}
