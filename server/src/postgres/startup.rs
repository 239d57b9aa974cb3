//! From a new socket to a session: TLS, the start-up message and the password.

use fulmar_database::Error;
use pgwire::messages::startup::{Authentication, NegotiateProtocolVersion};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::backend::Backend;
use super::fault::{Fault, Result, code};
use super::wire::{Reader, Wire};
use super::{CancelKey, scram};
use crate::Protocol;
use crate::listener::Connection;
use crate::shared::Shared;

const VERSION_3: u32 = 3 << 16;
const CANCEL_REQUEST: u32 = 80_877_102;
const TLS_REQUEST: u32 = 80_877_103;
const KERBEROS_REQUEST: u32 = 80_877_104;

pub(super) type Parameters = Vec<(String, String)>;

pub(super) enum Greeting {
    Start(Parameters),
    Cancel(CancelKey),
}

/// Reads what the client wants, after encrypting the socket if it asks. The inner error is one that
/// the client can be told of.
pub(super) async fn greet(
    socket: TcpStream,
    tls: Option<&TlsAcceptor>,
) -> Result<(Wire, Result<Greeting>)> {
    let (mut wire, mut is_encrypted) = (Wire::new(Box::new(socket)), false);
    loop {
        let body = match wire.receive_greeting().await {
            Ok(body) => body,
            Err(fault) => return Ok((wire, Err(fault))),
        };
        let mut reader = Reader(&body);
        let greeting = match (reader.u32()?, tls) {
            (TLS_REQUEST, Some(tls)) if !is_encrypted => {
                wire.output.extend_from_slice(b"S");
                wire.flush().await?;
                wire = Wire::new(Box::new(tls.accept(wire.into_socket()?).await?));
                is_encrypted = true;
                continue;
            }
            (TLS_REQUEST | KERBEROS_REQUEST, _) => {
                wire.output.extend_from_slice(b"N");
                wire.flush().await?;
                continue;
            }
            // Many clients send this in plain text, whatever their own connection uses.
            (CANCEL_REQUEST, _) => {
                Ok(Greeting::Cancel(CancelKey { process: reader.i32()?, secret: reader.i32()? }))
            }
            (_, Some(_)) if !is_encrypted => Err(Fault::new(
                code::INVALID_AUTHORIZATION_SPECIFICATION,
                "this server accepts only TLS; connect with sslmode=require or verify-full",
            )),
            (version, _) => read_start(version, reader, &mut wire).map(Greeting::Start),
        };
        return Ok((wire, greeting));
    }
}

fn read_start(version: u32, mut reader: Reader, wire: &mut Wire) -> Result<Parameters> {
    if version >> 16 != VERSION_3 >> 16 {
        return Err(Fault::unsupported("this port speaks version 3 of the Postgres protocol"));
    }
    let (mut parameters, mut extensions) = (Vec::new(), Vec::new());
    loop {
        match reader.string()? {
            "" => break,
            "options" => parameters.extend(read_options(reader.string()?)?),
            name if name.starts_with("_pq_.") => {
                extensions.push(name.to_owned());
                reader.string()?;
            }
            name => parameters.push((name.to_owned(), reader.string()?.to_owned())),
        }
    }
    if version != VERSION_3 || !extensions.is_empty() {
        wire.send(NegotiateProtocolVersion::new(VERSION_3 as i32, extensions))?;
    }
    Ok(parameters)
}

/// Reads `-c name=value` and `--name=value`. A backslash keeps a space within a value.
fn read_options(text: &str) -> Result<Parameters> {
    let (mut letters, mut words) = (text.chars(), vec![String::new()]);
    while let Some(letter) = letters.next() {
        let word = words.last_mut().expect("there is always one");
        match letter {
            '\\' => word.extend(letters.next()),
            _ if letter.is_ascii_whitespace() => words.push(String::new()),
            _ => word.push(letter),
        }
    }
    let settings = words.iter().filter(|word| !matches!(word.as_str(), "" | "-c")).map(|word| {
        let setting = word.strip_prefix("--").or(word.strip_prefix("-c")).unwrap_or(word);
        let (name, value) = setting.split_once('=').ok_or_else(|| {
            Fault::new(code::SYNTAX_ERROR, format!("write the option `{word}` as -c name=value"))
        })?;
        Ok((name.replace('-', "_"), value.to_owned()))
    });
    settings.collect()
}

pub(super) async fn log_in(
    wire: &mut Wire,
    mut parameters: Parameters,
    shared: &Shared,
    connection: &Connection,
) -> Result<Backend> {
    let name = parameters.iter().find(|(key, _)| key == "user").map(|(_, name)| name.clone());
    let name = name.ok_or_else(|| {
        Fault::new(code::INVALID_AUTHORIZATION_SPECIFICATION, "give the name of a user")
    })?;
    let Some(user) = scram::authenticate(wire, &shared.database, &name).await? else {
        shared.failed_login(Protocol::Postgres, &name, connection.peer);
        let message = format!("password authentication failed for user \"{name}\"");
        return Err(Fault::new(code::INVALID_PASSWORD, message));
    };
    let full = |refusal: Error| Fault::new(code::TOO_MANY_CONNECTIONS, refusal.to_string());
    connection.admit(&user).map_err(full)?;
    wire.send(Authentication::Ok)?;
    // There is one database, by whatever name it is asked for.
    parameters.retain(|(key, _)| key != "user" && key != "database");
    let is_superuser = shared.database.users().is_superuser(&user);
    let name = user.name().to_owned();
    Backend::new(connection.session(shared, user), name, is_superuser, parameters)
}
