//! Picks the statement by its first words, and holds the phrases that statements share.

mod changes;
mod columns;
mod data;
mod definitions;
mod inquiries;
mod merges;
mod sources;
pub(super) mod transactions;
mod upkeep;
mod users;

use datafusion::sql::parser::{DFParser, DFParserBuilder};
use datafusion::sql::planner::IdentNormalizer;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::dialect::TightArrows;
use super::tokens::{Offsets, Tokens, number_parameters, tokenize};
use super::{NamedOptions, Query, Statement, past, survey};
use crate::catalog::{CATALOG, PUBLIC};
use crate::limits::BRACKET_DEPTH;
use crate::stack::with_room;
use crate::{Error, Result, redact};
pub(crate) use changes::changed_table;
pub(crate) use merges::parse_merges;

/// A statement's tokens. Its parameters become `$1`, `$2`, …, whose names are returned.
pub(crate) fn scan(text: &str) -> Result<(Tokens, Vec<String>)> {
    let mut tokens = tokenize(text)?;
    let names = number_parameters(&mut tokens.list);
    Ok((tokens, names))
}

pub(crate) fn parse_tokens(text: &str, tokens: Tokens) -> Result<Statement> {
    Grammar::read(text, tokens, Grammar::statement)
}

pub(crate) fn parse_query(text: &str) -> Result<Query> {
    Grammar::read(text, tokenize(text)?, Grammar::query)
}

/// An expression that reads no table.
pub(crate) fn parse_expression(text: &str) -> Result<ast::Expr> {
    Grammar::read(text, tokenize(text)?, |grammar| survey::expression(grammar.sql().parse_expr()?))
}

/// Expressions between commas, each perhaps with a direction.
pub(crate) fn parse_list(text: &str) -> Result<Vec<ast::OrderByExpr>> {
    Grammar::read(text, tokenize(text)?, |grammar| {
        grammar.list(|grammar| Ok(grammar.sql().parse_order_by_expr()?))
    })
}

struct Grammar<'a> {
    text: &'a str,
    offsets: Offsets<'a>,
    parser: DFParser<'static>,
}

impl<'a> Grammar<'a> {
    fn over(text: &'a str, tokens: Vec<TokenWithSpan>) -> Result<Self> {
        // The parser takes a few steps for each bracket.
        let builder = DFParserBuilder::new(tokens).with_recursion_limit(3 * BRACKET_DEPTH.most);
        let parser = builder.with_dialect(&TightArrows).build()?;
        Ok(Self { text, offsets: Offsets::new(text), parser })
    }

    /// Reads all of the text with `rule`.
    fn read<T>(
        text: &'a str,
        tokens: Tokens,
        rule: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let is_deep = tokens.is_deep;
        let read = || {
            let list = match past::may_look_back(&tokens.list) {
                true => past::with_clauses_as_arguments(tokens.list)?,
                false => tokens.list,
            };
            let mut grammar = Self::over(text, list)?;
            let parsed = rule(&mut grammar).and_then(|parsed| grammar.end().map(|()| parsed));
            parsed
                .map_err(|error| if grammar.has_as_of() { past::with_advice(error) } else { error })
        };
        let parsed = if is_deep { with_room(read) } else { read() };
        parsed.map_err(|error| without_secrets(error, text))
    }

    fn has_as_of(&self) -> bool {
        let tokens = (0..).map(|index| &self.parser.parser.token_at(index).token);
        tokens.take_while(|token| **token != Token::EOF).any(past::is_clause)
    }

    /// Whether a table's name comes next, with `AS OF`.
    fn sees_as_of(&self) -> bool {
        let token = |ahead| &self.parser.parser.peek_nth_token_ref(ahead).token;
        [2, 4, 6].into_iter().map(token).any(past::is_clause)
    }

    fn end(&mut self) -> Result<()> {
        if !self.is_at_end() {
            return self.expected("the end of the statement");
        }
        while self.symbol(Token::SemiColon) {}
        if !self.is_at_end() {
            return Err(Error::invalid("this is more than one statement; run them one at a time"));
        }
        Ok(())
    }

    fn statement(&mut self) -> Result<Statement> {
        let first = match self.peek() {
            Token::Word(word) if word.quote_style.is_none() => word.value.to_ascii_uppercase(),
            Token::EOF | Token::SemiColon => return Err(Error::invalid("the statement is empty")),
            _ => return Ok(Statement::Query(self.query()?)),
        };
        let rule = match first.as_str() {
            "SELECT" | "WITH" | "VALUES" | "FROM" => return Ok(Statement::Query(self.query()?)),
            "EXPLAIN" => Self::explain,
            "SHOW" => Self::show,
            "DESCRIBE" | "DESC" => Self::describe,
            "SET" => Self::set,
            "RESET" => Self::reset,
            "CREATE" => Self::create,
            "DROP" => Self::drop,
            "ALTER" => Self::alter,
            "INSERT" => Self::insert,
            "DELETE" => Self::delete,
            "UPDATE" => Self::update,
            "COPY" => Self::copy,
            "TRUNCATE" => Self::truncate,
            "OPTIMIZE" => Self::optimize,
            "REFRESH" => Self::refresh,
            "VACUUM" => Self::vacuum,
            "KILL" => Self::kill,
            "BEGIN" | "START" => Self::begin,
            "COMMIT" | "END" => Self::commit,
            "ROLLBACK" | "ABORT" => Self::rollback,
            "SAVEPOINT" => Self::savepoint,
            "RELEASE" => Self::release,
            "GRANT" => Self::grant,
            "REVOKE" => Self::revoke,
            "CHECKPOINT" => |_: &mut Self| Ok(Statement::Checkpoint),
            other => {
                return match alternative_to(other) {
                    Some(remedy) => Err(Error::unsupported(other, remedy)),
                    None => self.expected("a statement"),
                };
            }
        };
        self.sql().advance_token();
        rule(self)
    }

    fn sql(&mut self) -> &mut Parser<'static> {
        &mut self.parser.parser
    }

    fn peek(&self) -> &Token {
        &self.parser.parser.peek_token_ref().token
    }

    fn is_at_end(&self) -> bool {
        matches!(self.peek(), Token::EOF | Token::SemiColon)
    }

    fn expected<T>(&self, what: &str) -> Result<T> {
        let parser = &self.parser.parser;
        Ok(parser.expected_ref(what, parser.peek_token_ref())?)
    }

    fn symbol(&mut self, symbol: Token) -> bool {
        self.sql().consume_token(&symbol)
    }

    fn expect_symbol(&mut self, symbol: Token) -> Result<()> {
        Ok(self.sql().expect_token(&symbol).map(drop)?)
    }

    /// Whether these words, in any case, come next.
    fn sees(&self, phrase: &str) -> bool {
        phrase.split(' ').enumerate().all(|(ahead, wanted)| {
            matches!(&self.parser.parser.peek_nth_token_ref(ahead).token, Token::Word(word)
                if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted))
        })
    }

    /// Takes these words if they come next.
    fn words(&mut self, phrase: &str) -> bool {
        let is_next = self.sees(phrase);
        if is_next {
            phrase.split(' ').for_each(|_| self.sql().advance_token());
        }
        is_next
    }

    fn expect_words(&mut self, phrase: &str) -> Result<()> {
        if self.words(phrase) { Ok(()) } else { self.expected(phrase) }
    }

    /// Refuses whichever of these phrases comes next.
    fn refuse(&self, phrases: &[&str], remedy: &str) -> Result<()> {
        match phrases.iter().find(|phrase| self.sees(phrase)) {
            Some(phrase) => Err(Error::unsupported(phrase, remedy)),
            None => Ok(()),
        }
    }

    /// Refuses the statement that starts with `start` and the next word.
    fn refuse_next<T>(&self, start: &str, remedy: &str) -> Result<T> {
        let Token::Word(word) = self.peek() else { return self.expected("a keyword") };
        Err(Error::unsupported(format!("{start} {}", word.value.to_ascii_uppercase()), remedy))
    }

    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.symbol(Token::Comma) && *self.peek() != Token::RParen {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// A list in brackets, or an empty one if no bracket comes next.
    fn bracketed<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if !self.symbol(Token::LParen) {
            return Ok(Vec::new());
        }
        let items = self.list(item)?;
        self.expect_symbol(Token::RParen)?;
        Ok(items)
    }

    /// The text that `rule` reads. It is stored, so it cannot have parameters.
    fn text_of<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<&'a str> {
        let first = self.sql().index();
        rule(self)?;
        let parser = &self.parser.parser;
        let tokens = (first..parser.index()).map(|index| parser.token_at(index));
        let tokens: Vec<_> =
            tokens.filter(|at| !matches!(at.token, Token::Whitespace(_) | Token::EOF)).collect();
        if tokens.iter().any(|at| matches!(at.token, Token::Placeholder(_))) {
            return Err(Error::invalid("a view, a default or USING cannot have parameters"));
        }
        let (Some(first), Some(last)) = (tokens.first(), tokens.last()) else { return Ok("") };
        Ok(&self.text[self.offsets.of(first.span.start)..self.offsets.of(last.span.end)])
    }

    fn name(&mut self) -> Result<String> {
        match self.peek() {
            Token::Word(word) if !word.value.is_empty() => {
                Ok(IdentNormalizer::default().normalize(self.sql().parse_identifier()?))
            }
            _ => self.expected("a name"),
        }
    }

    fn dotted_name(&mut self) -> Result<Vec<String>> {
        let mut parts = vec![self.name()?];
        while self.symbol(Token::Period) {
            parts.push(self.name()?);
        }
        Ok(parts)
    }

    /// The name of a table or view that can be changed.
    fn table_name(&mut self) -> Result<String> {
        let parts = self.dotted_name()?;
        match parts.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            [name] | [PUBLIC, name] | [CATALOG, PUBLIC, name] => Ok(name.to_owned()),
            _ => Err(Error::invalid(format!(
                "`{}` cannot be changed: only the schema `{PUBLIC}` can",
                parts.join(".")
            ))),
        }
    }

    fn string(&mut self) -> Result<String> {
        match self.peek() {
            Token::SingleQuotedString(_) | Token::EscapedStringLiteral(_) => self.value(),
            _ => self.expected("a string in single quotes"),
        }
    }

    /// A string, a number or a word, as text.
    fn value(&mut self) -> Result<String> {
        let sign = if self.symbol(Token::Minus) { "-" } else { "" };
        let value = match self.peek() {
            Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text) => text,
            Token::Number(text, _) => text,
            Token::Word(word) => &word.value,
            _ => return self.expected("a value"),
        };
        let value = format!("{sign}{value}");
        self.sql().advance_token();
        Ok(value)
    }

    /// `(name = 'value', name value, flag)`, if a bracket comes next.
    fn options(&mut self) -> Result<NamedOptions> {
        self.bracketed(|grammar| {
            let name = grammar.value()?.to_ascii_lowercase();
            if matches!(grammar.peek(), Token::Comma | Token::RParen) {
                return Ok((name, "true".to_owned()));
            }
            grammar.symbol(Token::Eq);
            Ok((name, grammar.value()?))
        })
    }

    fn query(&mut self) -> Result<Query> {
        Query::survey(self.sql().parse_query()?)
    }

    /// Whether a query comes next, perhaps in brackets.
    fn sees_query(&self) -> bool {
        let parser = &self.parser.parser;
        let mut ahead = (0..).map(|ahead| &parser.peek_nth_token_ref(ahead).token);
        let starts = ["SELECT", "WITH", "VALUES", "FROM"];
        matches!(ahead.find(|token| **token != Token::LParen), Some(Token::Word(word))
            if word.quote_style.is_none()
                && starts.iter().any(|start| word.value.eq_ignore_ascii_case(start)))
    }

    /// All of a table, a view or a file, as a query.
    fn whole_relation(&mut self) -> Result<Query> {
        let relation = self.text_of(|grammar| Ok(grammar.sql().parse_table_factor()?))?;
        parse_query(&format!("SELECT * FROM {relation}"))
    }
}

/// A syntax error quotes the token that it met, which may be a password.
fn without_secrets(error: Error, text: &str) -> Error {
    let message = error.to_string();
    match message.split_once(", found").filter(|_| redact(text) != text) {
        Some((expected, found)) => {
            let place = found.rfind(" at Line: ").map_or("", |at| &found[at..]);
            Error::new(error.kind(), format!("{expected}{place}")).because(error.cause())
        }
        None => error,
    }
}

/// What to do instead of a statement that Fulmar does not have.
fn alternative_to(keyword: &str) -> Option<&'static str> {
    Some(match keyword {
        "MERGE" => "use UPDATE … FROM and INSERT in one transaction",
        "REPLACE" | "UPSERT" => merges::UPSERT_REMEDY,
        "PREPARE" | "EXECUTE" | "DEALLOCATE" => "pass parameters with the statement",
        "ANALYZE" => "statistics are always up to date",
        "USE" | "ATTACH" | "DETACH" => "a database has the one schema `public`",
        "CALL" | "COMMENT" | "PRAGMA" => "leave it out",
        _ => return None,
    })
}
