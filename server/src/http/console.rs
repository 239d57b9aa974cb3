//! The web console's files. `server/console/build.mjs` makes them, and they are committed so that
//! building Fulmar needs no Node.

use std::hash::{DefaultHasher, Hasher};

use axum::Router;
use axum::http::header::{
    ACCEPT, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_SECURITY_POLICY, CONTENT_TYPE, ETAG,
    IF_NONE_MATCH, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS, X_FRAME_OPTIONS,
};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;

/// The page reaches only this server, and no text can become a script or markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

#[derive(Clone, Copy)]
struct Asset {
    path: &'static str,
    content_type: &'static str,
    gzipped: &'static [u8],
}

macro_rules! asset {
    ($name:literal, $content_type:literal) => {
        Asset {
            path: concat!("/console/", $name),
            content_type: concat!($content_type, "; charset=utf-8"),
            gzipped: include_bytes!(concat!("../../console/bundle/", $name, ".gz")),
        }
    };
}

static PAGE: Asset = asset!("index.html", "text/html");
static PARTS: [Asset; 4] = [
    asset!("main.js", "text/javascript"),
    asset!("main.css", "text/css"),
    asset!("icon.svg", "image/svg+xml"),
    asset!("licenses.txt", "text/plain"),
];

/// The files that the page names. Like the page, they hold no data and need no credentials.
pub(super) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    PARTS.iter().fold(Router::new(), |router, asset| {
        router.route(asset.path, get(async |request: HeaderMap| asset.answer(&request)))
    })
}

/// The page, if a browser is asking.
pub(super) fn page(request: &HeaderMap) -> Option<Response> {
    let accepted = request.get(ACCEPT)?.to_str().ok()?;
    accepted.contains("text/html").then(|| PAGE.answer(request))
}

impl Asset {
    fn answer(&self, request: &HeaderMap) -> Response {
        let mut hasher = DefaultHasher::new();
        hasher.write(self.gzipped);
        let tag = format!("\"{:x}\"", hasher.finish());
        let headers = [
            (ETAG, tag.as_str()),
            // A browser asks each time, so that an upgrade shows at once.
            (CACHE_CONTROL, "no-cache"),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (X_FRAME_OPTIONS, "DENY"),
            (REFERRER_POLICY, "no-referrer"),
        ];
        if request.get(IF_NONE_MATCH).is_some_and(|held| *held == *tag) {
            return (StatusCode::NOT_MODIFIED, headers, ()).into_response();
        }
        let form = [(CONTENT_TYPE, self.content_type), (CONTENT_ENCODING, "gzip")];
        (headers, form, self.gzipped).into_response()
    }
}
