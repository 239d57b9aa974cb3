//! `POST /v1/tables/{table}/rows`.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use fulmar_database::{Cause, Ingest, Written};
use serde_json::json;

use super::body::{self, Limit};
use super::{Caller, Problem, Result};
use crate::shared::Shared;
use crate::{Protocol, idempotency};

/// The query string holds the options of `COPY … FROM`.
pub(super) async fn add(
    State(shared): State<Arc<Shared>>,
    Caller(session): Caller,
    table: Result<Path<String>, PathRejection>,
    options: Result<Query<Vec<(String, String)>>, QueryRejection>,
    request: Request,
) -> Result<Response> {
    let _stopwatch = shared.metrics.stopwatch(Protocol::Http);
    let (Path(table), Query(mut options)) = (table?, options?);
    for (name, value) in implied_options(request.headers()) {
        if options.iter().all(|(given, _)| given != name) {
            options.push((name.to_owned(), value));
        }
    }
    if options.iter().all(|(name, _)| name != "format") {
        let message = "say what the body is, with the Content-Type application/x-ndjson, \
                       application/json, text/csv, application/vnd.apache.arrow.stream or \
                       application/vnd.apache.parquet";
        return Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
    }
    let remedy = "send the rows in several requests, or raise --max-body";
    let key = idempotency::key(request.headers())?;
    let body = body::chunks(request, Limit { bytes: shared.options.body_bytes_max, remedy })?;
    match session.ingest(Ingest { table, columns: Vec::new(), options, key }, body).await {
        Ok(Written { rows, is_repeat }) => {
            let mut response = Json(json!({ "count": rows })).into_response();
            idempotency::mark(response.headers_mut(), is_repeat);
            Ok(response)
        }
        Err(error) if error.cause() == Cause::NoSuchTable => {
            Err(Problem { status: StatusCode::NOT_FOUND, error })
        }
        Err(error) => Err(error.into()),
    }
}

/// What the Content-Type says about reading the body.
fn implied_options(headers: &HeaderMap) -> Vec<(&'static str, String)> {
    let content_type = headers.get(CONTENT_TYPE).and_then(|header| header.to_str().ok());
    let Some(media) = content_type.and_then(|header| header.parse::<mime::Mime>().ok()) else {
        return Vec::new();
    };
    let format = match media.subtype().as_str() {
        "x-ndjson" | "ndjson" | "jsonl" | "jsonlines" | "x-jsonlines" => Some("jsonl"),
        "json" => Some("json"),
        "csv" | "tab-separated-values" => Some("csv"),
        "vnd.apache.arrow.stream" => Some("arrow"),
        "vnd.apache.parquet" | "parquet" | "x-parquet" => Some("parquet"),
        _ => None,
    };
    let delimiter = (media.subtype() == "tab-separated-values").then_some("tab");
    let is_text = !matches!(format, Some("arrow" | "parquet"));
    let encoding = media.get_param(mime::CHARSET).filter(|_| is_text).map(|name| name.as_str());
    let options = [("format", format), ("delimiter", delimiter), ("encoding", encoding)];
    options.into_iter().filter_map(|(name, value)| Some((name, value?.to_owned()))).collect()
}
