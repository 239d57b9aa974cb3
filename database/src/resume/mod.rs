//! Ordered results that a client can continue after a break, with nothing kept here meanwhile.
//!
//! ```text
//! SELECT name FROM birds ORDER BY kg           is run as  … ORDER BY kg, hash(name, kg)
//!
//! kg   name
//! 0.1  tern
//! 0.9  auk    ◄─ the bound, kg >= 0.9, with one row before it
//! 0.9  skua   ◄─ the token: the bound, and the count and digest of the rows before it and so far
//! 0.9  coot
//! ```
//!
//! To continue, the query runs again at the token's version and instant, with the bound as a filter.
//! It passes over the rows that the client has, and fails unless their digest is the token's. A query
//! whose rows could differ between runs never gets a bound, so all of its rows are checked.

mod bound;
mod fingerprint;
mod hash;
mod plan;
mod progress;
mod survey;
mod token;

use arrow::array::RecordBatch;
use chrono::DateTime;
use datafusion::optimizer::OptimizerConfig;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::Token as Lexeme;
use fulmar_catalog::Version;

use self::plan::Ordered;
use self::progress::Progress;
use self::token::{Position, Token};
use crate::database::Call;
use crate::planning::Planner;
use crate::stack::poll_with_room;
use crate::syntax::{Query, Statement};
use crate::{Cause, Command, Error, ErrorKind, Prepared, Result, Rows, ScalarValue, Session};

/// The name of the token in the metadata of a batch's schema.
const TOKEN_KEY: &str = "fulmar.resume";

/// Where a result with resume tokens begins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Resume {
    Start,
    /// After the batch that carried this token.
    After(String),
}

/// The token with which the result continues after this batch, if it was asked for.
pub fn resume_token(batch: &RecordBatch) -> Option<&str> {
    batch.schema_ref().metadata().get(TOKEN_KEY).map(String::as_str)
}

impl Prepared {
    /// For a query with an outermost `ORDER BY`, the most rows that its text allows it.
    pub fn ordered_rows_max(&self) -> Option<u64> {
        let (mut depth, mut most) = (0, None);
        let tokens = self.tokens().list.iter().map(|one| &one.token);
        let mut tokens = tokens.filter(|one| !matches!(one, Lexeme::Whitespace(_)));
        let keyword = |token: Option<&Lexeme>| match token {
            Some(Lexeme::Word(word)) => word.keyword,
            _ => Keyword::NoKeyword,
        };
        while let Some(token) = tokens.next() {
            depth += i32::from(*token == Lexeme::LParen) - i32::from(*token == Lexeme::RParen);
            let mut rest = tokens.clone();
            match (keyword(Some(token)), rest.next()) {
                _ if depth > 0 => {}
                (Keyword::ORDER, next) if keyword(next) == Keyword::BY => most = Some(u64::MAX),
                (Keyword::LIMIT, Some(Lexeme::Number(digits, _)))
                    if matches!(rest.next(), None | Some(Lexeme::Word(_) | Lexeme::SemiColon)) =>
                {
                    most = most.map(|most| digits.parse().unwrap_or(most));
                }
                _ => {}
            }
        }
        most.filter(|_| self.command() == Command::Select)
    }
}

pub(crate) fn run<'a>(
    session: &'a Session,
    prepared: &'a Prepared,
    parameters: Vec<ScalarValue>,
    from: &'a Resume,
) -> Call<'a, Rows> {
    Box::pin(poll_with_room(async move {
        read(session.planner().await?.for_statement(parameters), prepared, from).await
    }))
}

async fn read(planner: Planner<'_>, prepared: &Prepared, from: &Resume) -> Result<Rows> {
    let Statement::Query(query) = prepared.clone().parse()? else {
        return Err(refusal("it is not a query", "run it without asking for them"));
    };
    let asked = fingerprint::of_request(&planner, prepared.text())?;
    let Resume::After(text) = from else {
        if planner.standing.sees_own_writes() {
            return Err(refusal("its transaction has uncommitted writes", "COMMIT first"));
        }
        return start(&planner, query, asked, None).await;
    };
    let token = Token::decode(text)?;
    if token.request != asked {
        return Err(Error::invalid(
            "the resume token is for another query; send the same text, parameters and time zone \
             as at first",
        ));
    }
    if Version(token.version) > planner.database.tables.store.current().version {
        return Err(of_another_database());
    }
    let planner = planner.at(Version(token.version)).await;
    let planner = planner.map_err(|error| error.within("the resume token"))?;
    let planner = planner.started_at(DateTime::from_timestamp_nanos(token.now_ns));
    start(&planner, query, asked, Some(token)).await
}

async fn start(
    planner: &Planner<'_>,
    query: Query,
    request: u64,
    resumed: Option<Token>,
) -> Result<Rows> {
    let written = planner.plan_query(query).await.map_err(|error| match error.cause() {
        // They were there at this version when the token was made.
        Cause::NoSuchTable | Cause::NoSuchColumn if resumed.is_some() => of_another_database(),
        _ => error,
    })?;
    let (tables, now) = (fingerprint::of_tables(planner), planner.query_execution_start_time());
    let token = resumed.unwrap_or_else(|| Token {
        version: planner.snapshot().version.0,
        now_ns: now.and_then(|now| now.timestamp_nanos_opt()).unwrap_or_default(),
        request,
        tables,
        position: Position::default(),
    });
    if token.tables != tables {
        return Err(of_another_database());
    }
    // Its own faults come first, and in its own terms.
    planner.analyze(written.clone())?;
    let ordered = Ordered::of(planner, &written)?;
    let batches = match planner.execute(ordered.plan_from(&token.position)?).await {
        Ok(batches) => batches,
        Err(error) => {
            drop(planner.execute(written).await?);
            return Err(refusal(error, "run it without asking for them"));
        }
    };
    Ok(Rows::new(Progress::follow(ordered.layout, token, batches)).read_by(planner))
}

/// Its kind tells a client that the statement has not run, and would without tokens.
fn refusal(cause: impl std::fmt::Display, remedy: &str) -> Error {
    let message = format!("this statement cannot have resume tokens, as {cause}; {remedy}");
    Error::new(ErrorKind::Unsupported, message)
}

fn of_another_database() -> Error {
    Error::invalid("the resume token is for another database; send it to the one that gave it")
}
