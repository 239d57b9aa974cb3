//! Kafka sources, over the real protocol with librdkafka's mock brokers. Avro, TLS, SASL and killed
//! servers are in `python/tests/server/test_kafka.py`.

mod messages;
mod offsets;
mod statements;

use std::ffi::CStr;
use std::ops::Range;
use std::time::Duration;

use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::{ClientConfig, bindings};

use crate::Fixture;

const TOPIC: &str = "clicks";
const C_TOPIC: &CStr = c"clicks";
const PATIENCE: Duration = Duration::from_secs(60);

/// Two brokers with one topic. They belong to a client, which lets tests reach all their controls.
pub struct Kafka {
    owner: BaseProducer,
}

impl Kafka {
    pub fn new(partitions: i32) -> Self {
        let owner = ClientConfig::new().set("test.mock.num.brokers", "2").create().unwrap();
        let kafka = Self { owner };
        kafka.cluster().create_topic(TOPIC, partitions, 1).unwrap();
        kafka
    }

    fn cluster(&self) -> MockCluster<'_, DefaultProducerContext> {
        self.owner.client().mock_cluster().unwrap()
    }

    fn brokers(&self) -> String {
        self.cluster().bootstrap_servers()
    }

    /// A new one each time, since a client remembers a topic that has been deleted.
    fn producer(&self, properties: &[(&str, &str)]) -> BaseProducer {
        let mut config = ClientConfig::new();
        config.extend(properties.iter().map(|(name, value)| (name.to_string(), value.to_string())));
        config.set("bootstrap.servers", self.brokers()).create().unwrap()
    }

    fn send<P: AsRef<[u8]>>(&self, partition: i32, payloads: impl IntoIterator<Item = P>) {
        send(&self.producer(&[]), partition, payloads);
    }

    pub fn send_numbers(&self, partition: i32, numbers: Range<i64>) {
        self.send(partition, objects(numbers));
    }

    fn make_anew(&self, partitions: i32) {
        // SAFETY: the cluster lives as long as its owner, and the name is a C string.
        let status = unsafe { bindings::rd_kafka_mock_topic_delete(self.raw(), C_TOPIC.as_ptr()) };
        assert_eq!(status as i32, 0);
        self.cluster().create_topic(TOPIC, partitions, 1).unwrap();
    }

    fn delete_before(&self, partition: i32, offset: i64) {
        let delete = bindings::rd_kafka_mock_partition_delete_records;
        // SAFETY: as in `make_anew`.
        let status = unsafe { delete(self.raw(), C_TOPIC.as_ptr(), partition, offset) };
        assert_eq!(status as i32, 0);
    }

    fn raw(&self) -> *mut bindings::rd_kafka_mock_cluster_t {
        // SAFETY: the client is live.
        unsafe { bindings::rd_kafka_handle_mock_cluster(self.owner.client().native_ptr()) }
    }

    /// The statement for a source `s` into the table `t`.
    pub fn source(&self, more: &str) -> String {
        let brokers = self.brokers();
        format!("CREATE SOURCE s INTO t WITH (kafka = '{brokers}', topic = '{TOPIC}', {more})")
    }
}

fn send<P: AsRef<[u8]>>(
    producer: &BaseProducer,
    partition: i32,
    payloads: impl IntoIterator<Item = P>,
) {
    for payload in payloads {
        let record = BaseRecord::<(), _>::to(TOPIC).partition(partition).payload(payload.as_ref());
        producer.send(record).map_err(|(error, _)| error).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
}

fn objects(numbers: Range<i64>) -> impl Iterator<Item = String> {
    numbers.map(|n| format!(r#"{{"n": {n}}}"#))
}

impl Fixture {
    /// A table `t` of numbers, and a source `s` into it.
    async fn fed_by(kafka: &Kafka, options: &str) -> Self {
        let fixture = Self::new().await;
        fixture.run("CREATE TABLE t (n BIGINT)").await;
        fixture.run(&kafka.source(options)).await;
        fixture
    }

    async fn until_source(&self, columns: &str, wanted: &str) {
        self.until(&format!("SELECT {columns} FROM system.sources"), wanted).await;
    }

    /// Waits until `t` has each of these numbers once.
    async fn until_numbers(&self, numbers: Range<i64>) {
        let (count, last) = (numbers.end - numbers.start, numbers.end - 1);
        let wanted = format!("{count} {count} {} {last}", numbers.start);
        self.until("SELECT count(*), count(DISTINCT n), min(n), max(n) FROM t", &wanted).await;
    }
}
