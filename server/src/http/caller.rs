//! Who sent a request.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::FromRequestParts;
use axum::http::header::{HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use fulmar_database::{Error, ErrorKind, Session};

use super::{Problem, Result};
use crate::Protocol;
use crate::credentials::Credentials;
use crate::listener::Connection;
use crate::shared::Shared;

/// A new session for the user whom the request's credentials name.
pub(super) struct Caller(pub Session);

impl FromRequestParts<Arc<Shared>> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, shared: &Arc<Shared>) -> Result<Self> {
        let connection = request.extensions.get::<Arc<Connection>>();
        let connection =
            connection.ok_or_else(|| Error::new(ErrorKind::Internal, "no connection"))?;
        let credentials = Credentials::of(&request.headers);
        // A browser adds a password that it remembers to any page's request, but never a token.
        if !matches!(credentials, Ok(Credentials::Bearer(_))) && is_from_another_site(request) {
            let message = "a page of another site may not post here with a password; use a token";
            return Err(Problem::new(StatusCode::FORBIDDEN, message));
        }
        let arrived = Instant::now();
        let user = credentials?.check(shared, Protocol::Http, connection).await?;
        connection.admit(&user)?;
        let session = connection.session(shared, user);
        session.note_request(arrived);
        Ok(Self(session))
    }
}

fn is_from_another_site(request: &Parts) -> bool {
    if request.method != Method::POST {
        return false;
    }
    if let Some(site) = request.headers.get("sec-fetch-site") {
        return site != "same-origin" && site != "none";
    }
    // Browsers send that header only to loopback and over TLS. Other clients send neither.
    let Some(origin) = request.headers.get(ORIGIN) else { return false };
    let host = request.headers.get(HOST).and_then(|host| host.to_str().ok());
    let host = host.or(request.uri.authority().map(|authority| authority.as_str()));
    let origin = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
    !origin.zip(host).is_some_and(|((_, origin), host)| origin.eq_ignore_ascii_case(host))
}
