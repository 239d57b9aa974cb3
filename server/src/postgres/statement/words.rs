//! A statement as tokens, without its white space and comments.

use std::ops::Range;
use std::rc::Rc;

use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, Tokenizer};

use crate::postgres::fault::{Fault, Result, code};

/// A place in a statement, which moves forward as tokens are taken.
#[derive(Clone)]
pub struct Words<'a> {
    pub text: &'a str,
    tokens: Rc<[(Token, Range<usize>)]>,
    next: usize,
}

impl<'a> Words<'a> {
    pub fn new(text: &'a str) -> Result<Self> {
        let spans = Tokenizer::new(&GenericDialect, text).tokenize_with_location();
        let (mut letters, mut location, mut end) = (text.chars(), Location::new(1, 1), 0);
        let mut tokens = Vec::new();
        for token in spans.map_err(ParserError::from)? {
            let start = end;
            while location < token.span.end
                && let Some(letter) = letters.next()
            {
                end += letter.len_utf8();
                location = match letter {
                    '\n' => Location::new(location.line + 1, 1),
                    _ => Location::new(location.line, location.column + 1),
                };
            }
            if !matches!(token.token, Token::Whitespace(_)) {
                tokens.push((token.token, start..end));
            }
        }
        while tokens.pop_if(|(token, _)| *token == Token::SemiColon).is_some() {}
        Ok(Self { text, tokens: tokens.into(), next: 0 })
    }

    pub fn peek(&self) -> &Token {
        self.tokens.get(self.next).map_or(&Token::EOF, |(token, _)| token)
    }

    pub fn advance(&mut self) -> Token {
        let token = self.peek().clone();
        self.next = self.tokens.len().min(self.next + 1);
        token
    }

    /// Where the next token starts.
    pub fn start(&self) -> usize {
        self.tokens.get(self.next).map_or(self.text.len(), |(_, bytes)| bytes.start)
    }

    /// Where the token before it ends.
    pub fn end(&self) -> usize {
        self.tokens[..self.next].last().map_or(0, |(_, bytes)| bytes.end)
    }

    /// Takes all that is left.
    pub fn rest(&mut self) -> &'a str {
        let start = self.start();
        self.next = self.tokens.len();
        &self.text[start..self.end().max(start)]
    }

    /// Takes these keywords and signs, which have spaces between them, if they all come next.
    pub fn take(&mut self, phrase: &str) -> bool {
        let mut ahead = self.tokens[self.next..].iter();
        let is_next = phrase.split(' ').all(|word| {
            ahead.next().is_some_and(|(_, at)| self.text[at.clone()].eq_ignore_ascii_case(word))
        });
        if is_next {
            self.next = self.tokens.len() - ahead.len();
        }
        is_next
    }

    pub fn take_any(&mut self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.take(phrase))
    }

    pub fn expect(&mut self, phrase: &str) -> Result<()> {
        if self.take(phrase) { Ok(()) } else { Err(self.expected(phrase)) }
    }

    /// A name, in lower case unless it is quoted.
    pub fn name(&mut self) -> Result<String> {
        let Token::Word(word) = self.peek() else { return Err(self.expected("a name")) };
        let name = match word.quote_style {
            Some(_) => word.value.clone(),
            None => word.value.to_lowercase(),
        };
        self.advance();
        Ok(name)
    }

    pub fn expected(&self, what: &str) -> Fault {
        let message = format!("syntax error: expected {what}, found {}", self.peek());
        Fault::new(code::SYNTAX_ERROR, message)
    }
}
