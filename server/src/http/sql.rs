//! `POST /v1/sql`.

use std::borrow::Cow;
use std::sync::Arc;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, Request, State};
use axum::response::Response;
use fulmar_database::{
    Command, Error, ParamValues, Prepared, Resume, Rows, Session, split_statements,
};
use futures::TryStreamExt;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::answer::{Answer, Format};
use super::body::{self, Limit};
use super::{Caller, Result, marks, parameters};
use crate::shared::Shared;
use crate::{Protocol, idempotency, resuming};

/// The longest statement, and as much again for JSON's escapes and the parameters.
const BODY: Limit = Limit { bytes: 8 << 20, remedy: "send rows to /v1/tables/{table}/rows" };

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct JsonBody<'a> {
    #[serde(borrow)]
    sql: Cow<'a, str>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

pub(super) async fn run(
    State(shared): State<Arc<Shared>>,
    Caller(session): Caller,
    options: Result<Query<Vec<(String, String)>>, QueryRejection>,
    request: Request,
) -> Result<Response> {
    let mut answer = Answer::new(request.version(), shared.metrics.stopwatch(Protocol::Http));
    let mut resume = None;
    for (name, value) in options?.0 {
        match name.as_str() {
            "resume" if value == marks::END => {
                return Err(Error::invalid("that is no resume token: the result was whole").into());
            }
            "resume" => (resume, answer.has_tokens) = (Some(resuming::parse(&value)), true),
            "format" => answer.format = Format::named(&value)?,
            "spreadsheet" => answer.escapes_formulas = flag(&name, &value)?,
            "types" => answer.has_types = flag(&name, &value)?,
            "priority" => session.set("fulmar.priority", &value)?,
            "timeout" => session.set("fulmar.statement_timeout", &value)?,
            _ => session.set(&name, &value)?,
        }
    }
    if answer.has_types && !matches!(answer.format, Format::Json) {
        return Err(Error::invalid("`types` goes only with format=json").into());
    }
    idempotency::refuse(idempotency::key(request.headers())?)?;
    let body = body::text(request, BODY).await?;
    let body = body.trim_start_matches('\u{feff}');
    // No statement starts so, and `curl -d` calls everything a form.
    let JsonBody { sql, params } = match body.trim_start().starts_with(['{', '[', '"']) {
        true => serde_json::from_str(body).map_err(|cause| {
            Error::invalid(format!(r#"the body is not {{"sql": "…", "params": […]}}: {cause}"#))
        })?,
        false => JsonBody { sql: body.into(), params: None },
    };
    let rows = run_script(&session, &sql, parameters::parse(params)?, resume).await?;
    let is_repeat = rows.is_repeat();
    let mut response = answer.send(rows, session).await?;
    idempotency::mark(response.headers_mut(), is_repeat);
    Ok(response)
}

fn flag(name: &str, value: &str) -> Result<bool, Error> {
    value.parse().map_err(|_| Error::invalid(format!("`{name}` takes true or false")))
}

/// Runs the statements in order, and gives the rows of the last.
async fn run_script(
    session: &Session,
    sql: &str,
    values: ParamValues,
    resume: Option<Resume>,
) -> Result<Rows, Error> {
    let may_be_several = sql.trim_end().trim_end_matches(';').contains(';');
    let texts = if may_be_several { split_statements(sql)? } else { vec![sql] };
    let statements = texts.into_iter().map(Prepared::new).collect::<Result<Vec<_>, _>>()?;
    let Some((last, earlier)) = statements.split_last() else {
        return Err(Error::invalid("the body holds no statement"));
    };
    check_leaves_nothing(&statements)?;
    let is_setting = |it: &Prepared| matches!(it.command(), Command::Set | Command::Reset);
    if resume.is_some() && !earlier.iter().all(is_setting) {
        let message =
            "a request that is continued is run again, so only SET may come before its query";
        return Err(Error::invalid(message));
    }
    let run_last = async {
        match resume {
            Some(from) => session.execute_resumable(last, values, from).await,
            None => session.execute(last, values).await,
        }
    };
    if earlier.is_empty() {
        return run_last.await;
    }
    if earlier.iter().any(|statement| statement.parameter_count() > 0) {
        return Err(Error::invalid("only the last statement of a request may have parameters"));
    }
    let located =
        |index: usize| move |error: Error| error.within(format_args!("statement {}", index + 1));
    for (index, statement) in earlier.iter().enumerate() {
        let run = async {
            let rows = session.execute(statement, ParamValues::List(Vec::new())).await?;
            rows.try_for_each(async |_| Ok(())).await
        };
        run.await.map_err(located(index))?;
    }
    run_last.await.map_err(located(earlier.len()))
}

/// The session ends with the request, so what is meant for later requests must not seem to work.
fn check_leaves_nothing(statements: &[Prepared]) -> Result<(), Error> {
    let refuse = |remedy: &str| {
        Err(Error::invalid(format!("each HTTP request has a session of its own; {remedy}")))
    };
    let whole = "send BEGIN, its statements and COMMIT in one request";
    let (mut is_open, mut ends_with_set) = (false, false);
    for statement in statements {
        ends_with_set = matches!(statement.command(), Command::Set | Command::Reset);
        let mut words = statement.text().split_whitespace();
        match statement.command() {
            Command::Begin => is_open = true,
            Command::Commit | Command::Rollback if !is_open => return refuse(whole),
            Command::Rollback if words.any(|word| word.eq_ignore_ascii_case("to")) => {}
            Command::Commit | Command::Rollback => is_open = false,
            _ => {}
        }
    }
    match (is_open, ends_with_set) {
        (true, _) => refuse(whole),
        (_, true) => refuse("put SET before a query in one request, or use ?name=value"),
        _ => Ok(()),
    }
}
