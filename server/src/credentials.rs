//! The `Authorization` header, which HTTP and Flight share.

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use fulmar_database::{Error, ErrorKind, Result, User};

use crate::Protocol;
use crate::listener::Connection;
use crate::shared::Shared;

/// Go's Flight client leaves the padding out.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Credentials {
    Basic { user: String, password: String },
    Bearer(String),
}

impl Credentials {
    pub fn of(headers: &HeaderMap) -> Result<Self> {
        let header = headers.get(AUTHORIZATION).and_then(|header| header.to_str().ok());
        header.and_then(Self::parse).ok_or_else(|| {
            let message = "say who is calling: send a user and password (Authorization: Basic), \
                           or a token (Authorization: Bearer)";
            Error::new(ErrorKind::Unauthenticated, message)
        })
    }

    fn parse(header: &str) -> Option<Self> {
        let (scheme, value) = header.split_once(' ')?;
        if scheme.eq_ignore_ascii_case("bearer") {
            return Some(Self::Bearer(value.trim().to_owned()));
        }
        let encoded = scheme.eq_ignore_ascii_case("basic").then_some(value.trim())?;
        let pair = String::from_utf8(BASE64.decode(encoded).ok()?).ok()?;
        let (user, password) = pair.split_once(':')?;
        Some(Self::Basic { user: user.to_owned(), password: password.to_owned() })
    }

    /// The value of the header that carries them.
    pub fn header(&self) -> String {
        match self {
            Self::Basic { user, password } => {
                format!("Basic {}", BASE64.encode(format!("{user}:{password}")))
            }
            Self::Bearer(token) => format!("Bearer {token}"),
        }
    }

    /// Whose they are.
    pub async fn check(
        &self,
        shared: &Shared,
        protocol: Protocol,
        connection: &Connection,
    ) -> Result<User> {
        let users = shared.database.users();
        let (name, user) = match self {
            Self::Basic { user, password } => (&**user, users.check_password(user, password).await),
            Self::Bearer(token) => ("", users.check_token(token).await),
        };
        if user.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unauthenticated) {
            shared.failed_login(protocol, name, connection.peer);
        }
        user
    }
}
