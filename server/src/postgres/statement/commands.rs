//! The statements that only Postgres clients send, which concern the connection and not the data.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::Statement;
use super::words::Words;
use crate::postgres::fault::{Fault, Result, code};
use crate::postgres::settings;

pub enum Command {
    /// Without a value, it resets.
    Set {
        name: String,
        value: Option<String>,
        is_local: bool,
        tag: &'static str,
    },
    ResetAll,
    Show(&'static str),
    DiscardAll,
    /// It has nothing to do here, and succeeds with this tag.
    Nothing(&'static str),
    /// `types` is a query whose columns have the parameters' types.
    Prepare {
        name: String,
        types: Option<String>,
        text: String,
    },
    /// `values` is a query whose one row has the parameters' values.
    Execute {
        name: String,
        values: Option<String>,
    },
    /// Without a name, all of them.
    Deallocate(Option<String>),
    Declare {
        name: String,
        query: Box<Statement>,
        is_binary: bool,
        is_held: bool,
    },
    Fetch {
        name: String,
        rows: usize,
        is_move: bool,
    },
    /// Without a name, all of them.
    Close(Option<String>),
}

impl Command {
    /// `None` if the statement is the session's.
    pub(super) fn parse(mut words: Words) -> Result<Option<Self>> {
        let words = &mut words;
        let command = match words.advance().to_string().to_ascii_lowercase().as_str() {
            "set" if words.take_any(&["transaction", "session characteristics"]) => {
                return Ok(None);
            }
            "set" => set(words)?,
            "reset" if words.take("all") => Self::ResetAll,
            "reset" if words.take_any(&["session authorization", "role"]) => Self::Nothing("RESET"),
            "reset" => {
                Self::Set { name: setting(words)?, value: None, is_local: false, tag: "RESET" }
            }
            "show" => match setting(words).ok().and_then(|name| settings::spelling(&name)) {
                Some(name) => Self::Show(name),
                None => return Ok(None),
            },
            "discard" if words.take("all") => Self::DiscardAll,
            "discard" if words.take("plans") => Self::Nothing("DISCARD PLANS"),
            "discard" if words.take("sequences") => Self::Nothing("DISCARD SEQUENCES"),
            "discard" if words.take_any(&["temp", "temporary"]) => Self::Nothing("DISCARD TEMP"),
            "unlisten" if words.take("*") => Self::Nothing("UNLISTEN"),
            "prepare" => {
                let name = words.name()?;
                let types = list(words)?.map(|types| select(&types, "CAST(NULL AS ", ")"));
                words.expect("as")?;
                Self::Prepare { name, types, text: inner(words)?.to_owned() }
            }
            "execute" => {
                let name = words.name()?;
                Self::Execute { name, values: list(words)?.map(|list| select(&list, "(", ")")) }
            }
            "deallocate" => {
                words.take("prepare");
                Self::Deallocate(name_or_all(words)?)
            }
            "declare" => declare(words)?,
            "fetch" => fetch(words, false)?,
            "move" => fetch(words, true)?,
            "close" => Self::Close(name_or_all(words)?),
            _ => return Ok(None),
        };
        match words.peek() {
            Token::EOF => Ok(Some(command)),
            _ => Err(words.expected("the end of the statement")),
        }
    }
}

fn name_or_all(words: &mut Words) -> Result<Option<String>> {
    (!words.take("all")).then(|| words.name()).transpose()
}

fn setting(words: &mut Words) -> Result<String> {
    if words.take("time zone") {
        return Ok("timezone".to_owned());
    }
    let mut name = words.name()?;
    while words.take(".") {
        name.push('.');
        name += &words.name()?;
    }
    Ok(name)
}

fn set(words: &mut Words) -> Result<Command> {
    if words.take_any(&["session authorization default", "role none"]) {
        return Ok(Command::Nothing("SET"));
    }
    if words.take_any(&["session authorization", "role", "local role"]) {
        return Err(Fault::unsupported("a session cannot change its user; connect again"));
    }
    let is_local = !words.take("session") && words.take("local");
    let name = if words.take("names") {
        "client_encoding".to_owned()
    } else if words.take("schema") {
        "search_path".to_owned()
    } else {
        setting(words)?
    };
    words.take_any(&["to", "="]);
    let mut values = Vec::new();
    if !words.take_any(&["default", "local"]) {
        values.push(value(words)?);
        while words.take(",") {
            values.push(value(words)?);
        }
    }
    let value = (!values.is_empty()).then(|| values.join(", "));
    Ok(Command::Set { name, value, is_local, tag: "SET" })
}

fn value(words: &mut Words) -> Result<String> {
    let sign = if !words.take("+") && words.take("-") { "-" } else { "" };
    let value = match words.peek() {
        Token::Number(digits, _) => format!("{sign}{digits}"),
        Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text) if sign.is_empty() => {
            text.clone()
        }
        Token::Word(word) if sign.is_empty() => word.value.clone(),
        _ => return Err(words.expected("a value")),
    };
    words.advance();
    Ok(value)
}

/// The items of a list in brackets, if one comes next.
fn list<'a>(words: &mut Words<'a>) -> Result<Option<Vec<&'a str>>> {
    if !words.take("(") {
        return Ok(None);
    }
    let (mut items, mut start, mut depth) = (Vec::new(), words.start(), 1);
    while depth > 0 {
        let end = words.end();
        let token = words.advance();
        match token {
            Token::LParen | Token::LBracket | Token::LBrace => depth += 1,
            Token::RParen | Token::RBracket | Token::RBrace => depth -= 1,
            Token::EOF => return Err(words.expected(")")),
            _ => {}
        }
        if depth == 0 || (depth == 1 && token == Token::Comma) {
            items.push(&words.text[start..end.max(start)]);
            start = words.start();
        }
    }
    Ok(Some(items))
}

fn select(items: &[&str], before: &str, after: &str) -> String {
    let columns =
        items.iter().enumerate().map(|(n, item)| format!("{before}{item}{after} AS c{n}"));
    format!("SELECT {}", columns.collect::<Vec<_>>().join(", "))
}

/// The statement within this one. It cannot be a command, so commands do not nest.
fn inner<'a>(words: &mut Words<'a>) -> Result<&'a str> {
    match words.clone().take_any(&["select", "with", "values", "insert", "update", "delete", "("]) {
        true => Ok(words.rest()),
        false => Err(words.expected("a query")),
    }
}

fn declare(words: &mut Words) -> Result<Command> {
    let name = words.name()?;
    let is_binary = words.take("binary");
    words.take_any(&["insensitive", "asensitive"]);
    if !words.take("no scroll") && words.take("scroll") {
        return Err(only_forward());
    }
    words.expect("cursor")?;
    let is_held = !words.take("without hold") && words.take("with hold");
    words.expect("for")?;
    let query = Box::new(Statement::parse(inner(words)?)?);
    match query.is_query() {
        true => Ok(Command::Declare { name, query, is_binary, is_held }),
        false => Err(Fault::new(code::SYNTAX_ERROR, "a cursor is declared for a query")),
    }
}

fn fetch(words: &mut Words, is_move: bool) -> Result<Command> {
    if words.take_any(&["prior", "first", "last", "absolute", "relative", "backward", "-", "0"]) {
        return Err(only_forward());
    }
    words.take_any(&["forward", "next"]);
    let rows = match words.peek() {
        Token::Number(..) => value(words)?.parse().map_err(|_| words.expected("a count"))?,
        _ => 1,
    };
    let rows = if words.take("all") { usize::MAX } else { rows };
    words.take_any(&["from", "in"]);
    Ok(Command::Fetch { name: words.name()?, rows, is_move })
}

fn only_forward() -> Fault {
    let message = "a cursor only moves forward; declare it again to go back";
    Fault::new(code::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
}
