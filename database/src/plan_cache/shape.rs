//! A statement's tokens, with its literals and parameters set aside.

use std::io::Write;

use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Location, Token};
use fulmar_functions::survives_as_float;

use super::lifts::Lift;
use super::page;
use crate::planning::Planner;
use crate::syntax::{Tokens, is_long};

/// From here on, floats skip integers.
const EXACT_FLOAT_MAX: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key {
    /// Every text in it follows its length, so that different statements never share one.
    text: Vec<u8>,
    /// The values of the literals that are not lifted.
    values: Vec<ScalarValue>,
}

impl Key {
    pub fn bytes(&self) -> usize {
        self.text.len() + ScalarValue::size_of_vec(&self.values)
    }
}

pub(super) struct Shape {
    /// Of the session's settings, the tokens, and the type of each literal.
    pub key: Key,
    pub literals: Vec<Literal>,
}

pub(super) struct Literal {
    pub location: Location,
    /// As the planner would read it.
    pub value: ScalarValue,
    /// Which of the statement's own parameters it is, counting from zero.
    pub parameter: Option<usize>,
    /// As it was written, if that can matter beyond its value.
    spelling: Option<String>,
}

impl Shape {
    /// `None` unless the statement starts as a query does.
    pub fn of(tokens: &Tokens, planner: &Planner) -> Option<Self> {
        let mut tokens =
            tokens.list.iter().filter(|one| !matches!(one.token, Token::Whitespace(_))).peekable();
        match &tokens.peek()?.token {
            Token::Word(word)
                if matches!(word.keyword, Keyword::SELECT | Keyword::WITH | Keyword::FROM) => {}
            Token::LParen => {}
            _ => return None,
        }
        let (mut key, mut literals) = (Vec::with_capacity(512), Vec::new());
        key.extend(planner.context.id.to_le_bytes());
        let floats_are_floats = !planner.context.options().sql_parser.parse_float_as_decimal;
        for token in tokens {
            let (value, spelling) = match &token.token {
                Token::Number(digits, false) => (number(digits, floats_are_floats), Some(digits)),
                Token::SingleQuotedString(text) => (Some(text.as_str().into()), None),
                Token::Placeholder(name) => (Some(planner.parameter(name)?.clone()), None),
                _ => (None, None),
            };
            match (value, &token.token) {
                (Some(value), kind) => {
                    let parameter = match kind {
                        Token::Placeholder(name) => Some(name[1..].parse::<usize>().ok()? - 1),
                        _ => None,
                    };
                    key.extend([b'?', value.is_null().into()]);
                    key.extend(parameter.map_or(0, |index| index as u32 + 1).to_le_bytes());
                    match value {
                        ScalarValue::Int64(_) => key.push(b'i'),
                        ScalarValue::Utf8(_) => key.push(b's'),
                        // Beside a decimal, it may be planned in another way than a short one.
                        ScalarValue::Float64(_) if spelling.is_some_and(|it| is_long(it)) => {
                            key.push(b'l');
                        }
                        _ => {
                            key.push(b't');
                            push(&mut key, |key| write!(key, "{}", value.data_type()));
                        }
                    }
                    literals.push(Literal {
                        location: token.span.start,
                        value,
                        parameter,
                        spelling: spelling.cloned(),
                    });
                }
                (None, Token::Word(word)) => {
                    key.push(word.quote_style.map_or(b'w', |quote| quote as u8));
                    push(&mut key, |key| key.write_all(word.value.as_bytes()));
                }
                (None, Token::Comma) => key.push(b','),
                (None, Token::Eq) => key.push(b'e'),
                (None, Token::Period) => key.push(b'.'),
                (None, Token::Mul) => key.push(b'*'),
                (None, Token::SemiColon) => key.push(b';'),
                (None, Token::LParen) => key.push(b'('),
                (None, Token::RParen) => key.push(b')'),
                (None, other) => {
                    key.push(b't');
                    push(&mut key, |key| write!(key, "{other:?}"));
                }
            }
        }
        Some(Self { key: Key { text: key, values: Vec::new() }, literals })
    }

    /// The key of the plan in which only some literals are lifted.
    pub fn key_with(&self, lifts: &[Lift]) -> Key {
        let (mut text, mut values) = (Vec::with_capacity(self.key.text.len() + 64), Vec::new());
        text.extend(&self.key.text);
        text.push(b'=');
        for (literal, lift) in self.literals.iter().zip(lifts) {
            text.push(u8::from(lift.is_lifted()) + 2 * u8::from(*lift == Lift::Page));
            if lift.is_in_key() {
                let spelling = literal.spelling.as_deref().unwrap_or_default();
                push(&mut text, |text| text.write_all(spelling.as_bytes()));
                values.push(literal.value.clone());
            }
        }
        let bounds = self.literals.iter().zip(lifts).filter(|(_, lift)| **lift == Lift::Page);
        text.extend(page::reach(bounds.map(|(it, _)| &it.value)).unwrap_or(0).to_le_bytes());
        Key { text, values }
    }

    /// The indexes of the lifted literals that were not parameters already.
    pub fn lifted(&self, lifts: &[Lift]) -> impl Iterator<Item = usize> {
        let all = 0..self.literals.len();
        all.filter(|&index| lifts[index].is_lifted() && self.literals[index].parameter.is_none())
    }

    /// The statement's own parameters, and then those literals.
    pub fn values(&self, lifts: &[Lift], planner: &Planner) -> Vec<ScalarValue> {
        let lifted = self.lifted(lifts).map(|index| &self.literals[index].value);
        planner.parameters().iter().chain(lifted).cloned().collect()
    }
}

fn push(key: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> std::io::Result<()>) {
    let start = key.len();
    key.extend([0; 4]);
    write(key).expect("memory takes any write");
    let length = (key.len() - start) as u32;
    key[start..start + 4].copy_from_slice(&length.to_le_bytes());
}

/// `None` for a number that the planner might read in another way.
fn number(digits: &str, floats_are_floats: bool) -> Option<ScalarValue> {
    match digits.parse::<i64>() {
        Ok(whole) => Some(whole.into()),
        Err(_) if floats_are_floats && digits.contains('.') => {
            let float = digits.parse::<f64>().ok()?;
            let is_whole = !is_long(digits) || float < EXACT_FLOAT_MAX && survives_as_float(digits);
            is_whole.then(|| float.into())
        }
        Err(_) => None,
    }
}
