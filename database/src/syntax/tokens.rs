//! What is done to a statement before it is parsed.

use std::collections::HashMap;

use datafusion::common::{ParamValues, ScalarValue};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};

use crate::limits::{BRACKET_DEPTH, OPERATORS_IN_A_ROW, STATEMENT_BYTES};
use crate::{Error, Result};

pub(super) const DIALECT: &GenericDialect = &GenericDialect;

/// A statement that is small enough to parse.
pub(super) struct Tokens {
    pub list: Vec<TokenWithSpan>,
    /// At least the depth of its syntax tree.
    pub depth: usize,
}

pub(super) fn tokenize(text: &str) -> Result<Tokens> {
    STATEMENT_BYTES.check(text.len())?;
    let tokens = Tokenizer::new(DIALECT, text).tokenize_with_location();
    let list = tokens.map_err(ParserError::from)?;
    check_other_nesting(&list)?;
    Ok(Tokens { depth: checked_depth(&list)?, list })
}

/// Bounds the depth of what is between one pair of brackets.
#[derive(Default)]
struct Level {
    /// Set operations, which chain across commas.
    set_operations: usize,
    /// The operators since the last comma, and the deepest brackets among their operands.
    operators: usize,
    operand_depth: usize,
    deepest_item: usize,
}

impl Level {
    fn depth(&self) -> usize {
        self.set_operations + self.deepest_item.max(self.operators + self.operand_depth)
    }
}

/// Any token that is not a plain name or a value is taken to add a level to the syntax tree.
fn checked_depth(tokens: &[TokenWithSpan]) -> Result<usize> {
    let (mut level, mut outer) = (Level::default(), Vec::new());
    for token in tokens {
        match &token.token {
            Token::LParen | Token::LBracket | Token::LBrace => {
                level.operators += 1;
                outer.push(std::mem::take(&mut level));
                BRACKET_DEPTH.check(outer.len())?;
            }
            Token::RParen | Token::RBracket | Token::RBrace => {
                let depth = level.depth();
                level = outer.pop().unwrap_or_default();
                level.operand_depth = level.operand_depth.max(depth);
            }
            Token::Comma => {
                let deepest_item = level.depth() - level.set_operations;
                level = Level { deepest_item, operators: 0, operand_depth: 0, ..level };
            }
            Token::Word(word) => match word.keyword {
                Keyword::UNION | Keyword::INTERSECT | Keyword::EXCEPT | Keyword::MINUS => {
                    level.set_operations += 1;
                }
                Keyword::NoKeyword | Keyword::WHEN | Keyword::THEN => {}
                _ => level.operators += 1,
            },
            Token::Whitespace(_) | Token::Number(..) | Token::SingleQuotedString(_) => {}
            Token::Period | Token::Placeholder(_) => {}
            _ => level.operators += 1,
        }
        OPERATORS_IN_A_ROW.check(level.depth())?;
    }
    // Brackets are still open only in a statement that will fail to parse.
    let depth = outer.iter().chain([&level]).map(Level::depth).sum();
    OPERATORS_IN_A_ROW.check(depth).map(|()| depth)
}

/// Bounds what nests without brackets, and without the parser counting it: `ARRAY<ARRAY<…`,
/// `INT[][]…`, `INTERVAL INTERVAL …` and `EXPLAIN EXPLAIN …`.
fn check_other_nesting(tokens: &[TokenWithSpan]) -> Result<()> {
    use Keyword::{ARRAY, EXPLAIN, INTERVAL, MAP, NOT, STRUCT};
    let (mut angles, mut suffixes, mut prefixes, mut explains) = (0_usize, 0, 0, 0);
    let mut previous = Keyword::NoKeyword;
    for token in significant(tokens) {
        let keyword =
            if let Token::Word(word) = &token.token { word.keyword } else { Keyword::NoKeyword };
        match token.token {
            Token::Lt if matches!(previous, ARRAY | MAP | STRUCT) => angles += 1,
            Token::Gt => angles = angles.saturating_sub(1),
            Token::ShiftRight => angles = angles.saturating_sub(2),
            Token::RBracket => suffixes += 1,
            Token::LBracket | Token::Number(..) => {}
            _ => suffixes = 0,
        }
        prefixes = if matches!(keyword, INTERVAL | NOT) { prefixes + 1 } else { 0 };
        explains += usize::from(keyword == EXPLAIN);
        BRACKET_DEPTH.check(angles.max(suffixes).max(prefixes).max(explains))?;
        previous = keyword;
    }
    Ok(())
}

pub(super) fn significant(tokens: &[TokenWithSpan]) -> impl Iterator<Item = &TokenWithSpan> {
    tokens.iter().filter(|token| !matches!(token.token, Token::Whitespace(_)))
}

/// Renames every parameter to `$1`, `$2`, … in order of appearance, and returns their values.
pub(super) fn bind(tokens: &mut [TokenWithSpan], given: &ParamValues) -> Result<Vec<ScalarValue>> {
    let (mut values, mut marks, mut highest) = (Vec::new(), 0, 0);
    let mut numbers = HashMap::new();
    for token in tokens {
        let Token::Placeholder(name) = &mut token.token else { continue };
        if name == "?" {
            marks += 1;
            *name = format!("${marks}");
        }
        highest = highest.max(name[1..].parse().unwrap_or(0));
        if !numbers.contains_key(name) {
            let value = given.get_placeholders_with_values(name).map_err(|_| {
                Error::invalid(format!("no value was given for the parameter {name}"))
            })?;
            values.push(value.into_inner().0);
            numbers.insert(name.clone(), values.len());
        }
        *name = format!("${}", numbers[name]);
    }
    match given {
        ParamValues::List(list) if list.len() > highest => Err(Error::invalid(format!(
            "the statement has {highest} parameters, but {} values were given",
            list.len()
        ))),
        _ => Ok(values),
    }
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
