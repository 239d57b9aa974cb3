//! Bounds how deep the parser will go, and how often it may go back, from the tokens alone.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::tokens::significant;
use crate::Result;
use crate::limits::{BRACKET_DEPTH, OPERATORS_IN_A_ROW, RETRIED_DEPTH};

/// An ordinary query is within these. Tokens overstate the depth of a tree.
const SHALLOW_TREE: usize = 96;
const SHALLOW_BRACKETS: usize = 6;

/// Refuses what is past the limits, and says whether the rest could take much of the stack.
pub(super) fn is_deep(tokens: &[TokenWithSpan]) -> Result<bool> {
    let nesting = bracket_depth(tokens)?.max(other_nesting(tokens)?);
    Ok(tree_depth(tokens)? > SHALLOW_TREE || nesting > SHALLOW_BRACKETS)
}

fn keyword(token: &Token) -> Keyword {
    if let Token::Word(word) = token { word.keyword } else { Keyword::NoKeyword }
}

/// At a fault within `CAST(…)`, the parser tries it again as a function call, and within
/// `((SELECT …))` as a join. So each such bracket doubles the time to find a syntax error.
fn bracket_depth(tokens: &[TokenWithSpan]) -> Result<usize> {
    use Keyword::*;
    let (mut is_retried, mut deepest) = (Vec::new(), 0);
    let (mut previous, mut just_opened) = (NoKeyword, 0_usize);
    for TokenWithSpan { token, .. } in significant(tokens) {
        match token {
            Token::LParen | Token::LBracket | Token::LBrace => {
                is_retried.push(matches!(
                    previous,
                    ARRAY
                        | CAST
                        | CEIL
                        | CONVERT
                        | EXTRACT
                        | FLOOR
                        | NOT
                        | OVERLAY
                        | POSITION
                        | SAFE_CAST
                        | SUBSTR
                        | SUBSTRING
                        | TRIM
                        | TRY_CAST
                        | TRY_CONVERT
                ));
                deepest = deepest.max(is_retried.len());
                BRACKET_DEPTH.check(deepest)?;
            }
            Token::RParen | Token::RBracket | Token::RBrace => drop(is_retried.pop()),
            _ if matches!(keyword(token), SELECT | WITH | VALUES | FROM) => {
                let extra = is_retried.len() - just_opened.saturating_sub(1);
                is_retried[extra..].fill(true);
            }
            _ => {}
        }
        if *token == Token::LParen || just_opened > 0 {
            RETRIED_DEPTH.check(is_retried.iter().filter(|is_retried| **is_retried).count())?;
        }
        just_opened = if *token == Token::LParen { just_opened + 1 } else { 0 };
        previous = keyword(token);
    }
    Ok(deepest)
}

/// What nests without brackets, and without the parser counting it: `ARRAY<ARRAY<…`, `INT[][]…`,
/// `a.b.c…`, `INTERVAL INTERVAL …` and `EXPLAIN EXPLAIN …`.
fn other_nesting(tokens: &[TokenWithSpan]) -> Result<usize> {
    use Keyword::{ARRAY, EXPLAIN, INTERVAL, MAP, NOT, STRUCT};
    let (mut angles, mut suffixes, mut prefixes, mut explains) = (0_usize, 0, 0, 0);
    let (mut previous, mut deepest) = (&Token::EOF, 0);
    for TokenWithSpan { token, .. } in significant(tokens) {
        match token {
            Token::Lt if matches!(keyword(previous), ARRAY | MAP | STRUCT) => angles += 1,
            Token::Gt => angles = angles.saturating_sub(1),
            Token::RBracket | Token::Period => suffixes += 1,
            Token::LBracket | Token::Number(..) => {}
            _ if *previous == Token::Period => {}
            _ => suffixes = 0,
        }
        prefixes = if matches!(keyword(token), INTERVAL | NOT) { prefixes + 1 } else { 0 };
        explains += usize::from(keyword(token) == EXPLAIN);
        deepest = deepest.max(angles).max(suffixes).max(prefixes).max(explains);
        previous = token;
    }
    BRACKET_DEPTH.check(deepest).map(|()| deepest)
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
fn tree_depth(tokens: &[TokenWithSpan]) -> Result<usize> {
    let (mut level, mut outer) = (Level::default(), Vec::new());
    for token in tokens {
        match &token.token {
            Token::LParen | Token::LBracket | Token::LBrace => {
                level.operators += 1;
                outer.push(std::mem::take(&mut level));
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
