//! `fulmar serve`.

use std::env::{self, VarError};
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use clap::Args;
use clap::builder::{BoolishValueParser, RangedU64ValueParser};
use fulmar_database::Database;
use humantime::parse_duration;

use super::cluster::{Joining, SECRET_VARIABLE};
use super::output::Stdout;
use super::stop::Requests;
use super::{Failure, Location, Result};
use crate::{Protocol, Server, ServerOptions, TlsFiles};

const PASSWORD_VARIABLE: &str = "FULMAR_ADMIN_PASSWORD";

#[derive(Args)]
#[command(after_help = "\
The user `admin` takes its password from FULMAR_ADMIN_PASSWORD. Without that, the first start \
makes one, in DB/admin-password. The nodes of a cluster take their secret from \
FULMAR_CLUSTER_SECRET. Without that, the first makes one, in DB/cluster-secret.")]
pub(super) struct Arguments {
    #[command(flatten)]
    location: Location,
    /// HOST:PORT, a port on loopback (0 for any), or `off`
    #[arg(long, env = "FULMAR_HTTP", value_name = "ADDR", value_parser = address)]
    #[arg(default_value = Protocol::Http.default_address().to_string())]
    http: Address,
    /// The same, for Arrow Flight SQL
    #[arg(long, env = "FULMAR_FLIGHT", value_name = "ADDR", value_parser = address)]
    #[arg(default_value = Protocol::Flight.default_address().to_string())]
    flight: Address,
    /// The same, for the Postgres wire
    #[arg(long, env = "FULMAR_POSTGRES", value_name = "ADDR", value_parser = address)]
    #[arg(default_value = Protocol::Postgres.default_address().to_string())]
    postgres: Address,
    /// A folder or URL under which clients' SQL may reach files, or kafka://HOST:PORT for a broker.
    /// Repeat it, or part several with `;`
    #[arg(long, env = "FULMAR_ALLOW_PATH", value_name = "PATH", value_delimiter = ';')]
    allow_path: Vec<String>,
    /// A certificate chain in PEM. With it, every protocol requires TLS
    #[arg(long, env = "FULMAR_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, env = "FULMAR_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Listen beyond loopback even without TLS
    #[arg(long, env = "FULMAR_ALLOW_PLAINTEXT", value_parser = BoolishValueParser::new())]
    allow_plaintext: bool,
    /// A file that holds the password of `admin`, in place of FULMAR_ADMIN_PASSWORD
    #[arg(long, env = "FULMAR_ADMIN_PASSWORD_FILE", value_name = "FILE")]
    admin_password_file: Option<PathBuf>,
    /// The most clients that are logged in at once
    #[arg(long, env = "FULMAR_MAX_CONNECTIONS", value_name = "COUNT")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    #[arg(default_value_t = ServerOptions::default().connections_max)]
    max_connections: usize,
    /// The largest upload over HTTP, or Flight message, also once decompressed
    #[arg(long, env = "FULMAR_MAX_BODY", value_name = "SIZE")]
    #[arg(default_value_t = ByteSize(ServerOptions::default().body_bytes_max as u64))]
    max_body: ByteSize,
    /// How long a connection may stay open without logging in
    #[arg(long, env = "FULMAR_LOGIN_TIMEOUT", value_name = "TIME", value_parser = parse_duration)]
    #[arg(default_value = spelled(ServerOptions::default().login_timeout))]
    login_timeout: Duration,
    /// How long a thread stays awake for the next query of a lone, quick Postgres client
    #[arg(long, env = "FULMAR_BUSY_POLL", value_name = "TIME", value_parser = parse_duration)]
    #[arg(default_value = spelled(ServerOptions::default().busy_poll))]
    busy_poll: Duration,
    /// How long a Flight session outlives its last use
    #[arg(long, env = "FULMAR_SESSION_TIMEOUT", value_name = "TIME", value_parser = parse_duration)]
    #[arg(default_value = spelled(ServerOptions::default().session_timeout))]
    session_timeout: Duration,
    /// How long running statements may go on after SIGTERM or Ctrl-C
    #[arg(long, env = "FULMAR_SHUTDOWN_GRACE", value_name = "TIME", value_parser = parse_duration)]
    #[arg(default_value = spelled(ServerOptions::default().shutdown_grace))]
    shutdown_grace: Duration,
    #[command(flatten)]
    joining: Joining,
}

#[derive(Clone)]
pub(super) struct Address(pub Option<SocketAddr>);

pub(super) fn address(text: &str) -> Result<Address, String> {
    if text.eq_ignore_ascii_case("off") {
        return Ok(Address(None));
    }
    if let Ok(port) = text.parse::<u16>() {
        return Ok(Address(Some((Ipv4Addr::LOCALHOST, port).into())));
    }
    let advice = "give HOST:PORT, such as 0.0.0.0:7480, or a port, or `off`";
    let found = text.to_socket_addrs().map_err(|cause| format!("{cause}; {advice}"))?;
    // Not every client of `localhost` tries IPv6.
    Ok(Address(Some(found.min_by_key(SocketAddr::is_ipv6).ok_or(advice)?)))
}

pub(super) fn spelled(duration: Duration) -> String {
    humantime::format_duration(duration).to_string()
}

pub(super) async fn run(arguments: Arguments) -> Result<()> {
    let tls = arguments.tls_cert.zip(arguments.tls_key);
    let options = ServerOptions {
        http: arguments.http.0,
        flight: arguments.flight.0,
        postgres: arguments.postgres.0,
        tls: tls.map(|(certificate, key)| TlsFiles { certificate, key }),
        allows_plaintext: arguments.allow_plaintext,
        admin_password: secret(PASSWORD_VARIABLE, arguments.admin_password_file.as_deref())?,
        first_password_file: first_password_file(&arguments.location.db),
        connections_max: arguments.max_connections,
        login_timeout: arguments.login_timeout,
        body_bytes_max: arguments.max_body.as_u64() as usize,
        busy_poll: arguments.busy_poll,
        session_timeout: arguments.session_timeout,
        shutdown_grace: arguments.shutdown_grace,
    };
    let mut database_options = arguments.location.options()?;
    database_options.allowed_paths = arguments.allow_path;
    // It must stop promptly, and fills views when it runs again.
    database_options.upkeep.closing_wait = Duration::ZERO;
    let secret_file = arguments.joining.cluster_secret_file.as_ref();
    let cluster_secret = || secret(SECRET_VARIABLE, secret_file.map(PathBuf::as_path));
    arguments.joining.apply(&mut database_options, &options, cluster_secret)?;
    let key = options.tls.as_ref().map(|tls| &tls.key);
    let secrets = [
        key,
        secret_file,
        arguments.admin_password_file.as_ref(),
        Some(&options.first_password_file),
    ];
    database_options.protected_paths =
        secrets.into_iter().flatten().map(|path| path.display().to_string()).collect();

    raise_open_files_limit();
    let stop =
        Requests::listen(options.shutdown_grace).map_err(Failure::io("listen for signals"))?;
    let serve = async |database: &Database| {
        let has_tls = options.tls.is_some();
        let server = Server::start(database, options).await?;
        Stdout::default().write(&announcement(&server, database, has_tls))?;
        stop.first.cancelled().await;
        tokio::select! {
            () = server.shut_down() => {}
            () = stop.second.cancelled() => tracing::warn!("told again to stop, and so not waiting"),
        }
        Ok(())
    };
    arguments.location.using_with(database_options, serve).await?;
    tracing::info!("stopped");
    Ok(())
}

/// What a variable holds, or the file that stands in for it. Other users could see a flag.
fn secret(variable: &str, file: Option<&Path>) -> Result<Option<String>> {
    let refuse = |problem: &str| Err(Failure::Other(format!("{variable} {problem}")));
    match (env::var(variable), file) {
        (Err(VarError::NotPresent), None) => Ok(None),
        (Err(VarError::NotPresent), Some(file)) => {
            let text = std::fs::read_to_string(file);
            let text = text.map_err(Failure::io(format!("read {}", file.display())))?;
            Ok(Some(text.trim_end_matches(['\r', '\n']).to_owned()))
        }
        (_, Some(_)) => {
            let flag = variable.trim_start_matches("FULMAR_").to_lowercase().replace('_', "-");
            refuse(&format!("and --{flag}-file are both given; keep one"))
        }
        (Ok(password), None) if !password.is_empty() => Ok(Some(password)),
        (_, None) => refuse("is empty or not UTF-8; give it a value, or unset it"),
    }
}

/// A bucket has no files that only their owner can read, so its file is in the working folder.
fn first_password_file(database: &Path) -> PathBuf {
    match database.to_string_lossy().split_once("://") {
        Some((_, place)) => {
            let place = place.trim_matches('/').replace(|it: char| !it.is_alphanumeric(), "-");
            format!("{place}.admin-password").into()
        }
        None => database.join("admin-password"),
    }
}

/// A line for each listener, for people and for the scripts that ask for port 0.
fn announcement(server: &Server, database: &Database, has_tls: bool) -> String {
    let line = |protocol: Protocol| {
        let scheme = match (protocol, has_tls) {
            (Protocol::Http, false) => "http",
            (Protocol::Http, true) => "https",
            (Protocol::Flight, false) => "grpc",
            (Protocol::Flight, true) => "grpc+tls",
            (Protocol::Postgres, _) => "postgresql",
        };
        Some(format!("{:<9}{scheme}://{}\n", protocol.name(), server.address(protocol)?))
    };
    let node = database.node().map(|node| format!("cluster  {}\n", node.me().id));
    Protocol::ALL.into_iter().filter_map(line).chain(node).chain(["ready\n".to_owned()]).collect()
}

/// The usual limit of 1,024 is fewer than the connections that are allowed.
fn raise_open_files_limit() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        let limit = getrlimit(Resource::Nofile);
        if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })
        {
            tracing::info!(%error, "cannot raise the limit on open files");
        }
    }
}
