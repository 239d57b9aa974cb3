//! The gRPC calls of one connection. Credentials are checked before any message is read.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow_flight::flight_service_server::FlightServiceServer;
use axum::body::Body;
use axum::http::{Request, Response};
use bytes::Bytes;
use fulmar_database::{Error, ErrorKind, Result};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use parking_lot::Mutex;
use tonic::Status;
use tonic::codegen::Service;

use super::Flight;
use super::call::{Call, Client};
use super::leases::random_name;
use super::status::status_of;
use crate::Protocol;
use crate::credentials::Credentials;
use crate::listener::Connection;

/// Sets the bearer tokens of sessions apart from users' own.
const SESSION_PREFIX: &str = "session-";
/// More than one only behind a proxy.
const SESSIONS_MAX: usize = 64;

pub(crate) struct Channel {
    flight: Arc<Flight>,
    connection: Arc<Connection>,
    /// The sessions of callers who made no handshake, and send their credentials each time.
    sessions: Mutex<VecDeque<(Credentials, Arc<Client>)>>,
}

impl Channel {
    pub fn new(flight: Arc<Flight>, connection: Arc<Connection>) -> Self {
        Self { flight, connection, sessions: Mutex::default() }
    }

    /// Whether closing the connection would lose anyone's settings.
    pub fn holds_sessions(&self) -> bool {
        !self.sessions.lock().is_empty()
    }

    pub async fn call(self: Arc<Self>, request: Request<Incoming>) -> Response<Body> {
        let is_handshake = request.uri().path().ends_with("/Handshake");
        let call = match self.identify(Credentials::of(request.headers()), is_handshake).await {
            Ok(call) => call,
            Err(error) => return status_of(error).into_http(),
        };
        // tonic takes a cancelled upload for a finished one, whose rows would then be committed.
        let broken = |cause| Status::aborted(format!("the upload was cut short: {cause}"));
        let request = request.map(|body| body.map_err(broken));
        let bytes_max = self.flight.shared.options.body_bytes_max;
        let mut server = FlightServiceServer::new(call).max_decoding_message_size(bytes_max);
        let Ok(response) = server.call(request).await;
        response.map(Body::new)
    }

    async fn identify(&self, credentials: Result<Credentials>, is_handshake: bool) -> Result<Call> {
        let (credentials, shared) = (credentials?, &self.flight.shared);
        let client = if let Some(name) = session_name(&credentials) {
            let client = self.flight.sessions.get(name, None).ok_or_else(|| {
                Error::new(ErrorKind::Unauthenticated, "the session has ended; connect again")
            })?;
            shared.database.users().check(&client.user).await?;
            self.connection.admit(&client.user)?;
            Arc::clone(&*client)
        } else {
            let user = credentials.check(shared, Protocol::Flight, &self.connection).await?;
            self.connection.admit(&user)?;
            let mut sessions = self.sessions.lock();
            let mut known = sessions.iter();
            match known.find(|(theirs, client)| *theirs == credentials && client.user == user) {
                Some((_, client)) => client.clone(),
                None => {
                    let session =
                        self.connection.session_over(Protocol::Flight, shared, user.clone());
                    let client = self.flight.new_client(user, session);
                    if !is_handshake {
                        sessions.truncate(SESSIONS_MAX - 1);
                        sessions.push_front((credentials.clone(), client.clone()));
                    }
                    client
                }
            }
        };
        client.idleness.interrupt().await;
        let (flight, connection) = (self.flight.clone(), self.connection.clone());
        Ok(Call { flight, connection, credentials, client })
    }
}

fn session_name(credentials: &Credentials) -> Option<&[u8]> {
    let Credentials::Bearer(token) = credentials else { return None };
    token.strip_prefix(SESSION_PREFIX).map(str::as_bytes)
}

impl Call {
    /// Starts a session that outlives the connection, and gives its bearer token.
    pub(super) fn open_session(&self) -> String {
        let name: Bytes = random_name();
        let token = format!("{SESSION_PREFIX}{}", String::from_utf8_lossy(&name));
        let client = self.flight.new_client(self.client.user.clone(), self.new_session());
        self.flight.sessions.put(name, self.owner(), 1, client);
        token
    }

    pub(super) async fn close_session(&self) -> Result<()> {
        self.session().canceller().cancel();
        if let Some(name) = session_name(&self.credentials) {
            self.flight.sessions.take(name, self.owner());
        } else {
            // It belongs to the connection, and so can only be made as good as new.
            if self.client.is_in_transaction() {
                self.session().sql("ROLLBACK").await?;
            }
            self.session().reset_settings();
        }
        Ok(())
    }
}
