//! The HTTP interface. Each request has a session of its own, because a proxy sends many users'
//! requests down one connection.

mod answer;
mod body;
mod caller;
mod console;
mod marks;
mod parameters;
mod problem;
mod rows;
mod sql;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{CONTENT_TYPE, VARY};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use fulmar_database::{Cause, Error, ErrorKind};
use serde_json::json;

use self::caller::Caller;
use self::problem::{Problem, Result};
use crate::shared::Shared;

const INDEX: &str = concat!(
    "Fulmar ",
    env!("CARGO_PKG_VERSION"),
    "

POST /v1/sql                    run SQL; ?format=json, jsonl, csv or arrow
POST /v1/tables/{table}/rows    add rows from JSON, JSON lines, CSV, Arrow or Parquet
GET  /health                    whether the server is ready
GET  /metrics                   figures for Prometheus
GET  /                          in a browser, the console

Send a user and password (Basic) or a token (Bearer). For a shell, run: fulmar sql --connect URL
"
);

pub(crate) fn routes(shared: Arc<Shared>) -> Router {
    Router::new()
        .route("/", get(index))
        .merge(console::routes())
        .route("/health", get(health))
        .route("/metrics", get(metrics))
        .route("/v1/sql", post(sql::run))
        .route("/v1/tables/{table}/rows", post(rows::add))
        .fallback(async || Problem::new(StatusCode::NOT_FOUND, "no such path; GET / lists them"))
        .method_not_allowed_fallback(async |request: Request| {
            let message =
                format!("this path does not take {}; GET / lists what does", request.method());
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, message)
        })
        .with_state(shared)
}

/// What the Flight port says to a request that is not gRPC.
pub(crate) fn wrong_port() -> Router {
    let message = "this port speaks Arrow Flight SQL; send HTTP to the server's --http address";
    Router::new().fallback(async move || Problem::new(StatusCode::NOT_FOUND, message))
}

async fn index(request: HeaderMap) -> impl IntoResponse {
    ([(VARY, "accept")], console::page(&request).unwrap_or_else(|| INDEX.into_response()))
}

async fn health(State(shared): State<Arc<Shared>>) -> Result<impl IntoResponse> {
    if shared.stopping.is_cancelled() {
        let error = Error::new(ErrorKind::Unavailable, "the server is shutting down");
        return Err(error.because(Cause::ShuttingDown).into());
    }
    let node = shared.database.node();
    if let Err(error) = shared.database.check_can_serve().await {
        let action = if node.is_some() { "read" } else { "write to" };
        tracing::error!(%error, "the server cannot {action} its database");
        let message = format!("the server cannot {action} its database; see its log");
        return Err(Error::new(ErrorKind::Unavailable, message).into());
    }
    let Some(node) = node else { return Ok(Json(json!({ "status": "ready" }))) };
    let leader = node.known_leader();
    Ok(Json(json!({
        "status": "ready",
        "nodes": node.members().len(),
        "has_leader": leader.is_some(),
        "is_leader": leader.as_ref() == Some(node.me()),
    })))
}

/// Any user may read them, even one with no rights: they name no table, user or statement.
async fn metrics(State(shared): State<Arc<Shared>>, _: Caller) -> Result<impl IntoResponse> {
    let text = shared.metrics.text().map_err(|_| Error::new(ErrorKind::Internal, "bad metrics"))?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}
