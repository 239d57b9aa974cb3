//! The URL of a PostgreSQL database, as libpq writes it.
//!
//! ```text
//! postgres://user:password@first:5432,second:5432/name?sslmode=verify-full&sslrootcert=ca.pem
//! ```
//!
//! No message repeats any of the text, since a password may be anywhere in one that is malformed.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, TargetSessionAttrs};

use super::tls::TlsSettings;
use crate::{Result, StoreError};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Where a log is kept in PostgreSQL. It is shown as hosts and a name, without user or password.
#[derive(Clone)]
pub struct LogUrl {
    /// One for each host, so that one which accepts a connection and then hangs can be passed over.
    pub(super) servers: Vec<Config>,
    pub(super) tls: TlsSettings,
}

impl FromStr for LogUrl {
    type Err = StoreError;

    fn from_str(text: &str) -> Result<Self> {
        let rest = text.strip_prefix("postgres://").or_else(|| text.strip_prefix("postgresql://"));
        let rest = rest.ok_or_else(|| malformed("it does not begin with postgres://"))?;
        let (user, rest) = rest.split_at(rest.rfind('@').map_or(0, |at| at + 1));
        if user.trim_end_matches('@').contains(['@', '/', '?']) || user.ends_with("@@") {
            return Err(malformed(
                "in a name or a password, write @ as %40, / as %2F and ? as %3F",
            ));
        }
        let (rest, parameters) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, name) = rest.split_once('/').unwrap_or((rest, ""));

        let (mut tls, mut others) = (TlsSettings::default(), Vec::new());
        for parameter in parameters.split('&').filter(|parameter| !parameter.is_empty()) {
            let (key, value) = parameter.split_once('=').unwrap_or((parameter, ""));
            if !tls.set(key, &percent_decode_str(value).decode_utf8_lossy()).map_err(malformed)? {
                others.push(parameter);
            }
        }
        let others = others.join("&");
        let server = |host| server(&format!("postgres://{user}{host}/{name}?{others}"), &tls);
        let servers = hosts.split(',').map(server).collect::<Result<_>>()?;
        Ok(Self { servers, tls })
    }
}

fn server(url: &str, tls: &TlsSettings) -> Result<Config> {
    let mut config = Config::from_str(url)
        .map_err(|_| malformed("a port or a parameter is not known or has a wrong value"))?;
    if config.get_hosts().is_empty() {
        return Err(malformed("it names no host"));
    }
    if config.get_target_session_attrs() == TargetSessionAttrs::ReadOnly {
        return Err(malformed("a standby may lag, so target_session_attrs cannot be read-only"));
    }
    config.target_session_attrs(TargetSessionAttrs::ReadWrite).ssl_mode(tls.mode);
    if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
        config.password(password);
    }
    if config.get_connect_timeout().is_none() {
        config.connect_timeout(CONNECT_TIMEOUT);
    }
    if config.get_application_name().is_none() {
        config.application_name("fulmar");
    }
    Ok(config)
}

fn malformed(problem: &str) -> StoreError {
    StoreError::Invalid(format!(
        "the log's URL cannot be used: {problem}. It should look like \
         postgres://user:password@host:5432/name"
    ))
}

/// The host and the port.
pub(super) fn address(server: &Config) -> String {
    let port = server.get_ports().first().unwrap_or(&5432);
    match &server.get_hosts()[0] {
        Host::Tcp(host) if host.contains(':') => format!("[{host}]:{port}"),
        Host::Tcp(host) => format!("{host}:{port}"),
        Host::Unix(folder) => format!("{}:{port}", folder.display()),
    }
}

impl fmt::Display for LogUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts = Vec::from_iter(self.servers.iter().map(address)).join(",");
        write!(f, "postgres://{hosts}/{}", self.servers[0].get_dbname().unwrap_or_default())
    }
}

impl fmt::Debug for LogUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
