//! The functions that tell of the connection, such as `current_user` and `version()`.
//!
//! Sessions share their functions and their plans, so each call is replaced by its value before the
//! session sees the statement. Nothing else in the text is touched.

use std::collections::HashMap;
use std::fmt::Write;
use std::ops::Range;

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::Token;
use fulmar_database::{Prepared, ScalarValue};

use super::words::Words;
use crate::postgres::fault::Result;

#[derive(Clone)]
pub enum Fact {
    User,
    Database,
    Schema,
    Version,
    ProcessId,
    /// Pools release all locks whenever a connection comes back, and there are none.
    Nothing,
    Setting {
        name: String,
        may_be_missing: bool,
    },
}

/// Each name, and whether it may go without brackets.
const FACTS: [(&str, bool, Fact); 9] = [
    ("current_user", true, Fact::User),
    ("session_user", true, Fact::User),
    ("current_role", true, Fact::User),
    ("current_catalog", true, Fact::Database),
    ("current_database", false, Fact::Database),
    ("current_schema", true, Fact::Schema),
    ("version", false, Fact::Version),
    ("pg_backend_pid", false, Fact::ProcessId),
    ("pg_advisory_unlock_all", false, Fact::Nothing),
];
const CURRENT_SETTING: &str = "current_setting";

impl Fact {
    pub(super) fn is_function(word: &str) -> bool {
        Self::named(word).is_some() || word.eq_ignore_ascii_case(CURRENT_SETTING)
    }

    pub fn is_keyword(word: &str) -> bool {
        FACTS.iter().any(|(name, is_bare, _)| *is_bare && name.eq_ignore_ascii_case(word))
    }

    /// The functions that take no arguments.
    pub fn all() -> impl Iterator<Item = (&'static str, Self)> {
        FACTS.into_iter().map(|(name, _, fact)| (name, fact))
    }

    fn named(word: &str) -> Option<Self> {
        FACTS.iter().find(|(name, ..)| name.eq_ignore_ascii_case(word)).map(|(.., f)| f.clone())
    }

    /// Takes a call, if one comes next, and gives the function's name too.
    fn take(words: &mut Words) -> Option<(String, Self)> {
        words.take("pg_catalog .");
        let Token::Word(word) = words.advance() else { return None };
        let name = word.quote_style.is_none().then(|| word.value.to_ascii_lowercase())?;
        if name == CURRENT_SETTING && words.take("(") {
            let Token::SingleQuotedString(setting) = words.advance() else { return None };
            let may_be_missing = !words.take(", false") && words.take(", true");
            return words
                .take(")")
                .then_some((name, Self::Setting { name: setting, may_be_missing }));
        }
        let fact = Self::named(&name)?;
        (words.take("( )") || Self::is_keyword(&name)).then_some((name, fact))
    }
}

struct Call {
    bytes: Range<usize>,
    fact: Fact,
    /// The name of its column, if it is a whole column and has no other.
    alias: Option<String>,
}

/// A statement, and the calls in it.
pub struct Template {
    pub written: Prepared,
    calls: Vec<Call>,
}

impl Template {
    pub(super) fn find(mut words: Words, written: &Prepared) -> Option<Self> {
        let (mut calls, mut before) = (Vec::new(), Token::EOF);
        // For each open bracket, whether a list of columns is being read within it.
        let mut in_columns = vec![false];
        let mut uses = HashMap::new();
        while *words.peek() != Token::EOF {
            let (start, mut ahead) = (words.start(), words.clone());
            let is_name = before == Token::Period || keyword(&before) == Keyword::AS;
            if let Some((name, fact)) = Fact::take(&mut ahead).filter(|_| !is_name) {
                let starts = before == Token::Comma
                    || matches!(keyword(&before), Keyword::SELECT | Keyword::DISTINCT);
                let ends = matches!(ahead.peek(), Token::Comma | Token::RParen | Token::EOF)
                    || ends_columns(ahead.peek());
                let is_column = starts && ends && in_columns.last() == Some(&true);
                // No two columns may have one name.
                let alias = is_column.then(|| {
                    match *uses.entry(name.clone()).and_modify(|n| *n += 1).or_insert(1) {
                        1 => name,
                        count => format!("{name}_{count}"),
                    }
                });
                calls.push(Call { bytes: start..ahead.end(), fact, alias });
                (words, before) = (ahead, Token::RParen);
                continue;
            }
            before = words.advance();
            match before {
                Token::LParen | Token::LBracket | Token::LBrace => in_columns.push(false),
                Token::RParen | Token::RBracket | Token::RBrace => drop(in_columns.pop()),
                _ if keyword(&before) == Keyword::SELECT => *in_columns.last_mut()? = true,
                _ if ends_columns(&before) => *in_columns.last_mut()? = false,
                _ => {}
            }
        }
        (!calls.is_empty()).then(|| Self { written: written.clone(), calls })
    }

    pub fn fill(&self, value_of: impl Fn(&Fact) -> Result<ScalarValue>) -> Result<Prepared> {
        let (text, mut filled, mut end) = (self.written.text(), String::new(), 0);
        for Call { bytes, fact, alias } in &self.calls {
            filled += &text[end..bytes.start];
            match value_of(fact)? {
                ScalarValue::Utf8(Some(text)) => write!(filled, " '{}'", text.replace('\'', "''")),
                ScalarValue::Int32(Some(number)) => write!(filled, " CAST({number} AS INT)"),
                _ => write!(filled, " CAST(NULL AS TEXT)"),
            }
            .expect("it grows");
            filled.extend(alias.iter().map(|name| format!(" AS \"{name}\"")));
            end = bytes.end;
        }
        Ok(Prepared::new(&(filled + &text[end..]))?)
    }
}

fn keyword(token: &Token) -> Keyword {
    match token {
        Token::Word(word) => word.keyword,
        _ => Keyword::NoKeyword,
    }
}

fn ends_columns(token: &Token) -> bool {
    use Keyword::*;
    matches!(keyword(token), FROM | WHERE | GROUP | ORDER | LIMIT | UNION | EXCEPT | INTERSECT)
}
