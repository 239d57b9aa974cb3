//! What is done to a statement before it is parsed.

use std::collections::HashMap;

use datafusion::sql::sqlparser::keywords::Keyword::{ARRAY, MAP, STRUCT};
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer};

use super::dialect::TightArrows;
use super::nesting;
use crate::Result;
use crate::limits::STATEMENT_BYTES;

pub(super) const DIALECT: &TightArrows = &TightArrows;

/// A statement that is small enough to parse.
#[derive(Clone)]
pub(crate) struct Tokens {
    pub list: Vec<TokenWithSpan>,
    /// Whether parsing it could take much of the stack.
    pub is_deep: bool,
}

pub(super) fn tokenize(text: &str) -> Result<Tokens> {
    STATEMENT_BYTES.check(text.len())?;
    let tokens = Tokenizer::new(DIALECT, text).tokenize_with_location();
    let mut list = tokens.map_err(ParserError::from)?;
    if list.iter().any(|token| token.token == Token::ShiftRight) {
        list = with_closing_angles_apart(list);
    }
    Ok(Tokens { is_deep: nesting::is_deep(&list)?, list })
}

/// Splits each `>>` that ends two types. The parser would give what follows it, such as the `[]` in
/// `STRUCT<a STRUCT<b INT>>[]`, to the inner one.
fn with_closing_angles_apart(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let (mut list, mut open, mut follows_type) = (Vec::with_capacity(tokens.len()), 0_usize, false);
    for mut next in tokens {
        match next.token {
            Token::Lt if follows_type => open += 1,
            Token::Gt => open = open.saturating_sub(1),
            Token::ShiftRight if open >= 2 => {
                open -= 2;
                let Span { start, end } = next.span;
                let middle = Location::new(start.line, start.column + 1);
                list.push(TokenWithSpan::at(Token::Gt, start, middle));
                next = TokenWithSpan::at(Token::Gt, middle, end);
            }
            _ => {}
        }
        follows_type = match &next.token {
            Token::Word(word) => matches!(word.keyword, ARRAY | MAP | STRUCT),
            Token::Whitespace(_) => follows_type,
            _ => false,
        };
        list.push(next);
    }
    list
}

pub(super) fn significant(tokens: &[TokenWithSpan]) -> impl Iterator<Item = &TokenWithSpan> {
    tokens.iter().filter(|token| !matches!(token.token, Token::Whitespace(_)))
}

/// Renames every parameter to `$1`, `$2`, … in order of appearance, and returns their old names.
pub(super) fn number_parameters(tokens: &mut [TokenWithSpan]) -> Vec<String> {
    let (mut names, mut marks, mut numbers) = (Vec::new(), 0, HashMap::new());
    for token in tokens {
        let Token::Placeholder(name) = &mut token.token else { continue };
        if name == "?" {
            marks += 1;
            *name = format!("${marks}");
        }
        let number = numbers.entry(name.clone()).or_insert_with(|| {
            names.push(name.clone());
            names.len()
        });
        *name = format!("${number}");
    }
    names
}

/// Finds the bytes at the tokenizer's lines and columns. It only moves forward.
pub(super) struct Offsets<'a> {
    text: &'a str,
    offset: usize,
    location: Location,
}

impl<'a> Offsets<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, offset: 0, location: Location::new(1, 1) }
    }

    pub fn of(&mut self, wanted: Location) -> usize {
        for character in self.text[self.offset..].chars() {
            if self.location >= wanted {
                break;
            }
            self.offset += character.len_utf8();
            self.location = match character {
                '\n' => Location::new(self.location.line + 1, 1),
                _ => Location::new(self.location.line, self.location.column + 1),
            };
        }
        self.offset
    }
}
