//! Where the servers are, and what to tell them to be let in.

use std::collections::HashMap;
use std::io::{IsTerminal, stderr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use fulmar_database::ADMIN;
use percent_encoding::percent_decode_str;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};
use url::Url;

use crate::Protocol;
use crate::cli::{Failure, Result};
use crate::credentials::Credentials;
use crate::tls::read_certificates;

/// A connection may die without a word. One that is silent this long during a call is pinged.
const PING_INTERVAL: Duration = Duration::from_secs(15);
const PING_PATIENCE: Duration = Duration::from_secs(45);

pub(super) struct Server {
    pub endpoint: Endpoint,
    pub authorization: AsciiMetadataValue,
}

#[derive(Args)]
#[command(next_help_heading = "With --connect")]
pub(in crate::cli) struct Login {
    /// Who to log in as [default: admin]
    #[arg(short, long, env = "FULMAR_USER")]
    user: Option<String>,
    /// Other users of the machine can see a flag, so prefer the variable or the prompt
    #[arg(long, env = "FULMAR_PASSWORD", hide_env_values = true, allow_hyphen_values = true)]
    password: Option<String>,
    /// A token, in place of a user and password
    #[arg(long, env = "FULMAR_TOKEN", hide_env_values = true, allow_hyphen_values = true)]
    token: Option<String>,
    /// The authority that signed the server's certificate, in PEM [default: the system's]
    #[arg(long, env = "FULMAR_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// How long to try to go on after the connection breaks
    #[arg(long, env = "FULMAR_RETRY_FOR", value_name = "TIME", default_value = "30s", value_parser = humantime::parse_duration)]
    pub(super) retry_for: Duration,
}

impl Login {
    pub(super) fn servers(&self, urls: &[String]) -> Result<Vec<Server>> {
        let mut typed = HashMap::new();
        let server = |url: &String| {
            let url = if url.contains("://") { url.clone() } else { format!("http://{url}") };
            let url = Url::parse(&url).map_err(|cause| other(format!("in --connect: {cause}")))?;
            let endpoint = endpoint(&url, self.tls_ca.as_deref())?;
            let authorization = self.credentials(&url, &mut typed)?.header().try_into();
            let authorization = authorization.map_err(|_| other("that is not a token"))?;
            Ok(Server { endpoint, authorization })
        };
        urls.iter().map(server).collect()
    }

    /// `typed` has the password of each user that has been asked for one.
    fn credentials(&self, url: &Url, typed: &mut HashMap<String, String>) -> Result<Credentials> {
        let decoded = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let named = Some(decoded(url.username())).filter(|name| !name.is_empty());
        let user = match (named.or(self.user.clone()), &self.token) {
            // Either may be a forgotten variable, and guessing could run SQL as the wrong user.
            (Some(_), Some(_)) => return Err(other("give a user or a token, not both")),
            (None, Some(token)) => return Ok(Credentials::Bearer(token.trim().to_owned())),
            (user, None) => user.unwrap_or(ADMIN.to_owned()),
        };
        let given = url.password().map(decoded).or(self.password.clone());
        let password = match given.or(typed.get(&user).cloned()) {
            Some(password) => password,
            None if stderr().is_terminal() => {
                let password = rpassword::prompt_password(format!("Password for {user}: "));
                let password = password.map_err(Failure::io("read a password"))?;
                typed.entry(user.clone()).or_insert(password).clone()
            }
            None => return Err(other("the server needs FULMAR_PASSWORD or FULMAR_TOKEN")),
        };
        Ok(Credentials::Basic { user, password })
    }
}

fn endpoint(url: &Url, authority: Option<&Path>) -> Result<Endpoint> {
    let has_tls = match url.scheme() {
        "http" | "grpc" | "grpc+tcp" => false,
        "https" | "grpc+tls" => true,
        _ => {
            let schemes = "http://, https://, grpc:// or grpc+tls://";
            return Err(other(format!("--connect takes a server's {schemes} URL")));
        }
    };
    let host = url.host().ok_or_else(|| other("the URL in --connect has no host"))?;
    let port = url.port_or_known_default().unwrap_or(Protocol::Flight.default_address().port());
    let scheme = if has_tls { "https" } else { "http" };
    let endpoint = Endpoint::from_shared(format!("{scheme}://{host}:{port}"));
    let endpoint = endpoint.map_err(|cause| other(format!("in --connect: {cause}")))?;
    let endpoint =
        endpoint.http2_keep_alive_interval(PING_INTERVAL).keep_alive_timeout(PING_PATIENCE);
    let tls = match (has_tls, authority) {
        (false, None) => return Ok(endpoint),
        (false, Some(_)) => return Err(other("--tls-ca needs an https:// or grpc+tls:// URL")),
        (true, None) => ClientTlsConfig::new().with_native_roots(),
        (true, Some(file)) => {
            // tonic passes over a file without certificates in silence.
            read_certificates(file)?;
            let pem =
                std::fs::read(file).map_err(Failure::io(format!("read {}", file.display())))?;
            ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem))
        }
    };
    let tls = tls.domain_name(host.to_string().trim_matches(['[', ']']));
    endpoint.tls_config(tls).map_err(|cause| other(format!("cannot use TLS: {cause}")))
}

fn other(message: impl Into<String>) -> Failure {
    Failure::Other(message.into())
}
