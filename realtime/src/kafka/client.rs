//! Makes librdkafka's clients. Users name no property of its, since some load code or run commands.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError as ClientError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext};

use super::{KafkaError, Result};

/// No wait is longer than this without a look at whether to stop.
pub(super) const SLICE: Duration = Duration::from_millis(50);

/// How to reach one topic.
#[derive(Clone)]
pub struct Connection {
    /// Each is `host:port`.
    pub brokers: Vec<String>,
    pub topic: String,
    pub checks_crcs: bool,
    pub tls: Option<Tls>,
    pub sasl: Option<Sasl>,
}

/// The paths of PEM files.
#[derive(Clone, Default)]
pub struct Tls {
    /// By default, the system's authorities are trusted.
    pub ca: Option<String>,
    /// The client's certificate and key.
    pub identity: Option<(String, String)>,
}

#[derive(Clone)]
pub struct Sasl {
    pub mechanism: &'static str,
    pub username: String,
    pub password: String,
}

pub(super) type Client = BaseConsumer<Complaints>;

/// Keeps the words of a client's last error, of which a poll gives only the code.
#[derive(Default)]
pub(super) struct Complaints {
    pub last: Mutex<Option<String>>,
    /// A poll that takes a line of the log gives nothing, just as one of an empty queue does.
    pub lines_logged: AtomicUsize,
}

impl ClientContext for Complaints {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(facility, "librdkafka: {message}");
        self.lines_logged.fetch_add(1, Relaxed);
        // A broker that hangs up is only logged, after the name of a thread in brackets.
        if facility == "FAIL" {
            let message = message.split_once("]: ").map_or(message, |(_, rest)| rest);
            *self.last.lock() = Some(message.to_owned());
        }
    }

    fn error(&self, error: ClientError, reason: &str) {
        let mut last = self.last.lock();
        // This one follows the error that says why.
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) || last.is_none() {
            *last = Some(reason.to_owned());
        }
    }
}

impl ConsumerContext for Complaints {}

impl Connection {
    pub(super) fn client(&self, properties: &[(&str, &str)]) -> Result<Client> {
        let mut config = ClientConfig::new();
        let protocol = match (&self.sasl, &self.tls) {
            (None, None) => "plaintext",
            (None, Some(_)) => "ssl",
            (Some(_), None) => "sasl_plaintext",
            (Some(_), Some(_)) => "sasl_ssl",
        };
        config
            .set_log_level(RDKafkaLogLevel::Info)
            .set("bootstrap.servers", self.brokers.join(","))
            .set("security.protocol", protocol)
            .set("client.id", "fulmar")
            .set("isolation.level", "read_committed")
            .set("check.crcs", self.checks_crcs.to_string())
            .set("socket.keepalive.enable", "true")
            .set("reconnect.backoff.max.ms", "2000")
            .set("enable.metrics.push", "false");
        if let Some(Tls { ca, identity }) = &self.tls {
            config.set("ssl.ca.location", ca.as_deref().unwrap_or("probe"));
            if let Some((certificate, key)) = identity {
                config.set("ssl.certificate.location", certificate).set("ssl.key.location", key);
            }
        }
        if let Some(Sasl { mechanism, username, password }) = &self.sasl {
            config.set("sasl.mechanism", *mechanism);
            config.set("sasl.username", username).set("sasl.password", password);
        }
        for (name, value) in properties {
            config.set(*name, *value);
        }
        config.create_with_context(Complaints::default()).map_err(|error| {
            KafkaError(match error {
                // Its own text quotes the value.
                ClientError::ClientConfig(_, _, name, _) => format!("Kafka refuses the {name}"),
                other => format!("cannot start a Kafka client: {other}"),
            })
        })
    }

    /// `problem`, with whatever the client has said about its cause.
    pub(super) fn failure(&self, client: &Client, problem: impl std::fmt::Display) -> KafkaError {
        let (topic, brokers) = (&self.topic, self.brokers.join(","));
        let cause = client.context().last.lock().take().map(|cause| format!(": {cause}"));
        let cause = cause.unwrap_or_default();
        KafkaError(format!("cannot read topic `{topic}` at {brokers}: {problem}{cause}"))
    }
}
