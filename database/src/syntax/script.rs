//! Scripts of several statements.

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::tokens::{DIALECT, Offsets, significant};
use crate::Result;
use crate::limits::STATEMENT_BYTES;

/// Cuts a script into its statements, without their semicolons or the comments between them.
///
/// An unclosed string makes the rest of the script one statement, which fails when it is run.
pub fn split_statements(script: &str) -> Result<Vec<&str>> {
    let mut rest = script.strip_prefix('\u{feff}').unwrap_or(script);
    let mut statements = Vec::new();
    // Tokens take far more memory than their text, so a long script is read a piece at a time.
    loop {
        let piece = &rest[..rest.floor_char_boundary(STATEMENT_BYTES.most + 4)];
        let (tokens, is_valid) = tokenize(piece);
        let (mut offsets, mut start, mut finished) = (Offsets::new(piece), None, 0);
        for token in significant(&tokens) {
            if token.token == Token::SemiColon {
                let end = offsets.of(token.span.start);
                statements.extend(start.take().map(|start| piece[start..end].trim_end()));
                finished = end + 1;
            } else if start.is_none() {
                start = Some(offsets.of(token.span.start));
            }
        }
        if piece.len() == rest.len() {
            let start = start.or((!is_valid).then_some(finished));
            statements.extend(start.map(|start| piece[start..].trim()));
            return Ok(statements);
        }
        if finished == 0 {
            return Err(STATEMENT_BYTES.exceeded());
        }
        rest = &rest[finished..];
    }
}

/// Whether the text ends with a semicolon that is outside any string or comment.
pub fn is_complete(text: &str) -> bool {
    let (tokens, is_valid) = tokenize(text);
    is_valid && significant(&tokens).last().is_some_and(|last| last.token == Token::SemiColon)
}

/// The tokens up to the first fault, and whether there is none.
fn tokenize(text: &str) -> (Vec<TokenWithSpan>, bool) {
    let mut tokens = Vec::new();
    let outcome = Tokenizer::new(DIALECT, text).tokenize_with_location_into_buf(&mut tokens);
    (tokens, outcome.is_ok())
}
