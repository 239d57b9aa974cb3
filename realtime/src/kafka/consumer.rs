//! Reads every partition of a topic from given offsets. It joins no group and commits nothing.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use arrow::array::{
    ArrayBuilder, BinaryArray, BinaryBuilder, Int32Array, Int64Array, TimestampMillisecondArray,
    TimestampMillisecondBuilder,
};
use rdkafka::consumer::Consumer as _;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{Message, Offset, TopicPartitionList};
use tokio_util::sync::CancellationToken;

use super::client::{Client, SLICE};
use super::inspector::known_offsets;
use super::{Connection, KafkaError, Result, Topic};

/// A batch takes no more messages once their keys and payloads are this large.
const BATCH_BYTES: usize = 4 << 20;

/// The end of the year 9999. A later timestamp is taken for none, as it could not be shown.
const EPOCH_MS_MAX: i64 = 253_402_300_799_999;

const PROPERTIES: [(&str, &str); 9] = [
    // librdkafka assigns partitions only to a client that names a group.
    ("group.id", "fulmar"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    // Skipping is for the caller to do, and to report.
    ("auto.offset.reset", "error"),
    // These two bound what is read ahead while the caller waits.
    ("queued.max.messages.kbytes", "16384"),
    ("fetch.max.bytes", "8388608"),
    // By default, a full queue stops fetching for a second.
    ("fetch.queue.backoff.ms", "10"),
    ("fetch.wait.max.ms", "50"),
    ("fetch.error.backoff.ms", "100"),
];

/// Some messages, in order within each partition.
pub struct Messages {
    pub partitions: Int32Array,
    pub offsets: Int64Array,
    pub times: TimestampMillisecondArray,
    pub keys: BinaryArray,
    /// A tombstone's is null.
    pub payloads: BinaryArray,
}

/// Why a consumer is of no more use. The messages before it are good.
pub enum Interruption {
    /// A partition does not have the offset that was asked for.
    OutOfRange(KafkaError),
    /// A partition's new leader lacks messages that have been read.
    Truncated(KafkaError),
    Failed(KafkaError),
}

pub struct Consumer {
    connection: Connection,
    client: Client,
}

impl Consumer {
    /// A partition without an offset is read from its start.
    pub fn new(connection: &Connection, topic: Topic, from: &BTreeMap<i32, i64>) -> Result<Self> {
        let (client, mut list) = (connection.client(&PROPERTIES)?, TopicPartitionList::new());
        let added = (0..topic.partitions).try_for_each(|partition| {
            let offset = from.get(&partition).map_or(Offset::Beginning, |at| Offset::Offset(*at));
            list.add_partition_offset(&connection.topic, partition, offset)
        });
        added.and_then(|()| client.assign(&list)).map_err(|it| connection.failure(&client, it))?;
        Ok(Self { connection: connection.clone(), client })
    }

    /// Waits a moment for a message. If one comes, takes all that have come by `until`, or a full
    /// batch.
    pub fn gather(
        &self,
        messages_max: usize,
        until: Instant,
        stop: &CancellationToken,
    ) -> (Messages, Option<Interruption>) {
        let (mut partitions, mut offsets) = (Vec::new(), Vec::new());
        let (mut keys, mut payloads) = (BinaryBuilder::new(), BinaryBuilder::new());
        let (mut times, mut interruption) = (TimestampMillisecondBuilder::new(), None);
        let mut wait = SLICE;
        while interruption.is_none()
            && payloads.len() < messages_max
            && keys.values_slice().len() + payloads.values_slice().len() < BATCH_BYTES
        {
            match self.client.poll(std::mem::take(&mut wait)) {
                Some(Ok(message)) => {
                    let time = message.timestamp().to_millis();
                    partitions.push(message.partition());
                    offsets.push(message.offset());
                    times.append_option(time.filter(|time| (0..=EPOCH_MS_MAX).contains(time)));
                    keys.append_option(message.key());
                    payloads.append_option(message.payload());
                }
                Some(Err(error)) => interruption = self.interruption(error.rdkafka_error_code()),
                None => {
                    // The client would spin through a fraction of a millisecond.
                    let left_ms = until.saturating_duration_since(Instant::now()).as_millis();
                    wait = SLICE.min(Duration::from_millis(left_ms as u64));
                    if wait.is_zero() || payloads.is_empty() || stop.is_cancelled() {
                        break;
                    }
                }
            }
        }
        let messages = Messages {
            partitions: partitions.into(),
            offsets: offsets.into(),
            times: times.finish().with_timezone("UTC"),
            keys: keys.finish(),
            payloads: payloads.finish(),
        };
        (messages, interruption)
    }

    /// The offsets after all that has been gathered. They pass the markers of transactions too,
    /// which take offsets but are not messages.
    pub fn offsets(&self) -> Result<BTreeMap<i32, i64>> {
        let list =
            self.client.position().map_err(|it| self.connection.failure(&self.client, it))?;
        Ok(known_offsets(&list))
    }

    fn interruption(&self, code: Option<Code>) -> Option<Interruption> {
        let code = code.unwrap_or(Code::Fail);
        // The client reconnects by itself, and meanwhile reads from the other brokers. The group is
        // not used.
        let is_of_a_connection = matches!(
            code,
            Code::BrokerTransportFailure
                | Code::AllBrokersDown
                | Code::Resolve
                | Code::SSL
                | Code::Authentication
        );
        if is_of_a_connection || code == Code::GroupAuthorizationFailed {
            return None;
        }
        let error = self.connection.failure(&self.client, code);
        Some(match code {
            // Only its words tell the two apart.
            Code::AutoOffsetReset if error.0.contains("log truncation") => {
                Interruption::Truncated(error)
            }
            Code::AutoOffsetReset => Interruption::OutOfRange(error),
            _ => Interruption::Failed(error),
        })
    }
}
