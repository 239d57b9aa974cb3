//! What Prometheus reads: the server's own figures by protocol, and the database's.

use std::fmt;
use std::time::Instant;

use fulmar_database::{Database, MetricKind};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

use crate::Protocol;

const LATENCY_BOUNDS_S: [f64; 18] = [
    25e-6, 50e-6, 100e-6, 250e-6, 500e-6, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5,
    1.0, 2.5, 10.0, 60.0,
];

pub(crate) struct Metrics {
    registry: Registry,
    protocols: [ProtocolMetrics; 3],
}

#[derive(Debug)]
pub(crate) struct ProtocolMetrics {
    pub open_connections: Gauge,
    pub accepted_connections: Counter,
    pub refused_connections: Counter,
    pub failed_logins: Counter,
    pub statement_seconds: Histogram,
}

impl Metrics {
    pub fn new(database: &Database) -> Self {
        let protocols = Protocol::ALL.map(|_| ProtocolMetrics {
            open_connections: Gauge::default(),
            accepted_connections: Counter::default(),
            refused_connections: Counter::default(),
            failed_logins: Counter::default(),
            statement_seconds: Histogram::new(LATENCY_BOUNDS_S),
        });
        let mut metrics = Self { registry: Registry::default(), protocols };
        metrics.register("connections", "Open connections", |it| &it.open_connections);
        metrics.register("connections_accepted", "Connections ever opened", |it| {
            &it.accepted_connections
        });
        metrics.register("connections_refused", "Clients that found the server full", |it| {
            &it.refused_connections
        });
        metrics.register("logins_failed", "Wrong passwords and tokens", |it| &it.failed_logins);
        metrics.register("statement_seconds", "From a statement's arrival to its last row", |it| {
            &it.statement_seconds
        });
        metrics.registry.register_collector(Box::new(DatabaseMetrics(database.clone())));
        metrics
    }

    fn register<M: Metric + Clone>(
        &mut self,
        name: &str,
        help: &'static str,
        pick: fn(&ProtocolMetrics) -> &M,
    ) {
        let series = self.protocols.each_ref().map(|it| pick(it).clone());
        let name = format!("fulmar_{name}");
        self.registry.register_collector(Box::new(ByProtocol { name, help, series }));
    }

    pub fn of(&self, protocol: Protocol) -> &ProtocolMetrics {
        &self.protocols[protocol as usize]
    }

    /// Records a statement that has just ended, well or badly.
    pub fn statement(&self, protocol: Protocol, started: Instant) {
        self.of(protocol).statement_seconds.observe(started.elapsed().as_secs_f64());
    }

    /// Starts timing a statement whose rows outlive the call that ran it.
    pub fn stopwatch(&self, protocol: Protocol) -> Stopwatch {
        Stopwatch { seconds: self.of(protocol).statement_seconds.clone(), started: Instant::now() }
    }

    /// In the OpenMetrics text format.
    pub fn text(&self) -> Result<String, fmt::Error> {
        let mut text = String::new();
        text::encode(&mut text, &self.registry).map(|()| text)
    }
}

/// Records a statement when it is dropped.
pub(crate) struct Stopwatch {
    seconds: Histogram,
    started: Instant,
}

impl Drop for Stopwatch {
    fn drop(&mut self) {
        self.seconds.observe(self.started.elapsed().as_secs_f64());
    }
}

#[derive(Debug)]
struct ByProtocol<M> {
    name: String,
    help: &'static str,
    series: [M; 3],
}

impl<M: Metric> Collector for ByProtocol<M> {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let kind = self.series[0].metric_type();
        let mut family = encoder.encode_descriptor(&self.name, self.help, None, kind)?;
        for (protocol, series) in Protocol::ALL.iter().zip(&self.series) {
            series.encode(family.encode_family(&[("protocol", protocol.name())])?)?;
        }
        Ok(())
    }
}

#[derive(Debug)]
struct DatabaseMetrics(Database);

impl Collector for DatabaseMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut metrics = self.0.statistics().metrics;
        metrics.sort_by_key(|metric| metric.name);
        for family in metrics.chunk_by(|metric, next| metric.name == next.name) {
            let is_counter = matches!(family[0].kind, MetricKind::Counter);
            let kind = if is_counter { MetricType::Counter } else { MetricType::Gauge };
            let name = format!("fulmar_{}", family[0].name);
            let mut encoder = encoder.encode_descriptor(&name, family[0].help, None, kind)?;
            for metric in family {
                let mut series = encoder.encode_family(&metric.labels)?;
                match is_counter {
                    true => series.encode_counter::<NoLabelSet, _, u64>(&metric.value, None)?,
                    false => series.encode_gauge(&metric.value)?,
                }
            }
        }
        Ok(())
    }
}
