//! Statements that run at once, and share their scans, give what they give one at a time.

mod random;
mod switches;

use fulmar::{ErrorKind, Session};

use crate::text::{TextRows, rows_as_text, sorted};

/// Those of `EXPLAIN ANALYZE` that show the pass, the index of queries and the pool at work.
const COUNTERS: [&str; 3] = ["rows_shared", "rows_routed", "rows_pooled"];

/// A write answers with its count.
type Answer = Result<TextRows, (ErrorKind, String)>;

async fn answer(session: &Session, sql: &str) -> Answer {
    let batches = async { session.sql(sql).await?.into_batches().await }.await;
    let rows = batches.map(|batches| sorted(rows_as_text(&batches)));
    rows.map_err(|error| (error.kind(), error.to_string()))
}

/// They arrive in their order.
async fn at_once(session: &Session, statements: &[String]) -> Vec<Answer> {
    futures::future::join_all(statements.iter().map(|sql| answer(session, sql))).await
}

fn difference(found: &Answer, expected: &Answer) -> Option<String> {
    match (found, expected) {
        (Ok(found), Ok(expected)) => super::difference(found, expected),
        (Err((found, _)), Err((expected, _))) if found == expected => None,
        _ => {
            let [found, expected] = [found, expected].map(|it| it.as_ref().map(Vec::len));
            Some(format!("found {found:?}\nexpected {expected:?}"))
        }
    }
}

/// Which of the [`COUNTERS`] any of these answers to `EXPLAIN ANALYZE` shows.
fn counted(plans: &[Answer]) -> [bool; 3] {
    let shows = |counter| plans.iter().flatten().any(|plan| super::shortcuts::shows(plan, counter));
    COUNTERS.map(shows)
}
