//! `VERSION AS OF` and `TIMESTAMP AS OF`, which the parser's dialect does not have.
//!
//! Before parsing, the clause becomes an argument that no text can spell. The survey then turns it
//! into the name of a schema, since DataFusion takes scans of equal names for the same rows.
//!
//! ```text
//! t VERSION AS OF 3  ─►  t (VERSION AS OF => 3)  ─►  "VERSION AS OF 3".t AS t
//! ```

use datafusion::common::TableReference;
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, Ident, ObjectName, TableAlias, TableFactor,
};
use datafusion::sql::sqlparser::keywords::{Keyword, RESERVED_FOR_TABLE_ALIAS};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Word};

use super::tokens::DIALECT;
use super::{Relation, survey};
use crate::catalog::{CATALOG, PUBLIC};
use crate::limits::BRACKET_DEPTH;
use crate::{Cause, Error, Result};

const VERSION: &str = "VERSION AS OF";
const TIMESTAMP: &str = "TIMESTAMP AS OF";

const SPELLINGS: [(&str, &str); 6] = [
    ("VERSION AS OF", VERSION),
    ("FOR VERSION AS OF", VERSION),
    ("FOR SYSTEM_VERSION AS OF", VERSION),
    ("TIMESTAMP AS OF", TIMESTAMP),
    ("FOR TIMESTAMP AS OF", TIMESTAMP),
    ("FOR SYSTEM_TIME AS OF", TIMESTAMP),
];

/// Which version of a table or view is read.
#[derive(Clone, PartialEq)]
pub(crate) struct AsOf {
    pub is_time: bool,
    /// It refers to no column.
    pub value: Box<Expr>,
}

pub(super) fn may_look_back(tokens: &[TokenWithSpan]) -> bool {
    tokens.iter().any(|one| matches!(&one.token, Token::Word(word) if word.keyword == Keyword::OF))
}

/// Whether this is what a clause's words have become.
pub(super) fn is_clause(token: &Token) -> bool {
    matches!(token, Token::Word(word)
        if word.quote_style.is_none() && [VERSION, TIMESTAMP].contains(&word.value.as_str()))
}

pub(super) fn with_clauses_as_arguments(tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    let (mut list, parser) = (Vec::with_capacity(tokens.len()), Parser::new(DIALECT));
    let mut parser =
        parser.with_recursion_limit(3 * BRACKET_DEPTH.most).with_tokens_with_locations(tokens);
    while parser.peek_token_ref().token != Token::EOF {
        let spelled = SPELLINGS.into_iter().find(|(words, _)| is_next(&parser, words));
        let span = parser.peek_token_ref().span;
        if let Some((words, name)) = spelled {
            words.split(' ').for_each(|_| parser.advance_token());
            let name = Word { value: name.into(), quote_style: None, keyword: Keyword::NoKeyword };
            let start = [Token::LParen, Token::Word(name), Token::RArrow];
            list.extend(start.map(|token| TokenWithSpan::new(token, span)));
        }
        let first = parser.index();
        match spelled {
            Some(_) => drop(parser.parse_expr()?),
            None => parser.advance_token(),
        }
        let taken = (first..parser.index()).map(|index| parser.token_at(index));
        list.extend(taken.filter(|one| one.token != Token::EOF).cloned());
        if spelled.is_some() {
            let last = list.iter().rfind(|one| !matches!(one.token, Token::Whitespace(_)));
            list.push(TokenWithSpan::new(Token::RParen, last.map_or(span, |last| last.span)));
        }
    }
    Ok(list)
}

/// In `SELECT version AS of FROM t`, the words are a column and its alias.
fn is_next(parser: &Parser, words: &str) -> bool {
    let is_spelled = words.split(' ').enumerate().all(|(ahead, wanted)| {
        matches!(&parser.peek_nth_token_ref(ahead).token, Token::Word(word)
            if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted))
    });
    is_spelled
        && match &parser.peek_nth_token_ref(words.split(' ').count()).token {
            Token::Word(word) => {
                word.keyword != Keyword::FROM && !RESERVED_FOR_TABLE_ALIAS.contains(&word.keyword)
            }
            next => !matches!(next, Token::Comma | Token::RParen | Token::SemiColon | Token::EOF),
        }
}

/// Says where the clause belongs, since a syntax error near it names tokens that nobody wrote.
pub(super) fn with_advice(error: Error) -> Error {
    if error.cause() != Cause::Syntax {
        return error;
    }
    let advice = "AS OF follows the name of a table or view that is read, before its alias, as in \
                  FROM t VERSION AS OF 12 AS old";
    Error::invalid(format!("{error}. {advice}")).because(Cause::Syntax)
}

/// Takes a table's clause, if it has one, and renames the table for it.
pub(super) fn take(factor: &mut TableFactor) -> Result<Option<(TableReference, Relation)>> {
    let TableFactor::Table { name, alias, args, .. } = factor else { return Ok(None) };
    let (clause, value) = match args.as_ref().map(|list| &list.args[..]) {
        Some([FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. }])
            if name.quote_style.is_none() && [VERSION, TIMESTAMP].contains(&&*name.value) =>
        {
            (name.value.clone(), value.clone())
        }
        _ => return Ok(None),
    };
    let written = object_name_to_table_reference(name.clone(), true)?;
    let is_ours = written.catalog().is_none_or(|catalog| catalog == CATALOG)
        && written.schema().is_none_or(|schema| schema == PUBLIC);
    if survey::is_path(name) || !is_ours {
        return Err(Error::invalid(format!(
            "{name} has no versions, as only tables and views have; leave AS OF out"
        )));
    }
    let (schema, table) = (format!("{clause} {value}"), written.table());
    let value = survey::constant(value)?.ok_or_else(|| {
        Error::invalid("AS OF cannot hold a query; run that first, and pass its result")
    })?;
    let quoted = |part: &str| Ident::with_quote('"', part);
    let own = TableAlias { explicit: true, name: quoted(table), columns: Vec::new(), at: None };
    alias.get_or_insert(own);
    (*name, *args) = (ObjectName::from(vec![quoted(&schema), quoted(table)]), None);
    let as_of = AsOf { is_time: clause == TIMESTAMP, value: Box::new(value) };
    Ok(Some((TableReference::partial(schema, table), Relation::Past(as_of))))
}
