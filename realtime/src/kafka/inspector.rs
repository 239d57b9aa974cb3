//! Asks the brokers about a topic. It has its own connections, since a broker answers nothing on a
//! connection while it holds a fetch from there.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::CString;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rdkafka::bindings as native;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};
use tokio_util::sync::CancellationToken;

use super::client::{Client, SLICE};
use super::{Connection, KafkaError, Result};

/// It includes connecting and logging in.
const DESCRIBE_WAIT: Duration = Duration::from_secs(10);
/// For one request. Some cannot be cut short, so closing the database may take as long.
const ANSWER_WAIT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Topic {
    /// Brokers before Kafka 2.8 give none.
    pub id: Option<u128>,
    pub partitions: i32,
}

pub struct Inspector {
    connection: Connection,
    client: Client,
    /// The one that last described the topic.
    broker: Cell<Option<i32>>,
}

impl Inspector {
    pub fn new(connection: &Connection) -> Result<Self> {
        let (client, broker) = (connection.client(&[])?, Cell::default());
        Ok(Self { connection: connection.clone(), client, broker })
    }

    /// The topic as it is now, and not as the client remembers it.
    pub fn describe(&self, stop: &CancellationToken) -> Result<Topic> {
        let name = CString::new(self.connection.topic.as_str()).map_err(|it| self.failure(it))?;
        let started = Instant::now();
        for attempt in 0.. {
            let is_hopeless = self.take_errors() && attempt > 0;
            if is_hopeless || stop.is_cancelled() || started.elapsed() > DESCRIBE_WAIT {
                break;
            }
            let Some(broker) = self.broker.take().or_else(|| self.find_broker(attempt)) else {
                // It may have failed at once.
                std::thread::sleep(SLICE);
                continue;
            };
            let (request, asked) =
                (Description::request(&self.client, broker, &name), Instant::now());
            while !stop.is_cancelled() && asked.elapsed() < ANSWER_WAIT {
                match request.wait(SLICE) {
                    None => {}
                    Some(Ok(topic)) => {
                        self.broker.set(Some(broker));
                        self.client.context().last.lock().take();
                        return Ok(topic);
                    }
                    Some(Err(Code::UnknownTopicOrPartition)) => {
                        return Err(self.failure("there is no such topic; create it"));
                    }
                    Some(Err(code)) => return Err(self.failure(code)),
                }
            }
        }
        Err(self.failure("no broker answers"))
    }

    /// A broker that is likely to be up. Left to itself, the client would wait for the controller.
    fn find_broker(&self, attempt: usize) -> Option<i32> {
        // Short at first, so that a refusal is soon noticed.
        let wait = ANSWER_WAIT.min(SLICE * (2 << attempt.min(8)));
        let metadata = self.client.fetch_metadata(Some(&self.connection.topic), wait).ok()?;
        let known: Vec<_> = metadata.brokers().iter().map(|broker| broker.id()).collect();
        // The brokers that the user named have no ids.
        let answering = known.iter().find(|id| **id == metadata.orig_broker_id());
        answering.or_else(|| known.get(attempt.checked_rem(known.len())?)).copied()
    }

    /// The first offset that each partition still has.
    pub fn starts(&self, topic: Topic) -> Result<BTreeMap<i32, i64>> {
        self.offsets(topic, Offset::Beginning)
    }

    /// The offset after the last committed message of each partition.
    pub fn ends(&self, topic: Topic) -> Result<BTreeMap<i32, i64>> {
        self.offsets(topic, Offset::End)
    }

    /// The offset of each partition's first message since a time, or else its end.
    pub fn offsets_since(&self, topic: Topic, epoch_ms: i64) -> Result<BTreeMap<i32, i64>> {
        // The ends come first, or a message could slip in between the two answers.
        let mut offsets = self.ends(topic)?;
        offsets.extend(self.offsets(topic, Offset::Offset(epoch_ms.max(0)))?);
        Ok(offsets)
    }

    fn offsets(&self, topic: Topic, wanted: Offset) -> Result<BTreeMap<i32, i64>> {
        let ask = || -> KafkaResult<_> {
            let mut list = TopicPartitionList::new();
            list.add_partition_range(&self.connection.topic, 0, topic.partitions - 1);
            list.set_all_offsets(wanted)?;
            let list = self.client.offsets_for_times(list, ANSWER_WAIT)?;
            list.elements().iter().try_for_each(|partition| partition.error())?;
            Ok(known_offsets(&list))
        };
        ask().map_err(|error| {
            self.take_errors();
            self.failure(format!("a partition's leader gives no offsets ({error})"))
        })
    }

    /// Whether any of the errors that have come means that waiting is of no use.
    fn take_errors(&self) -> bool {
        let (lines, mut is_hopeless) = (&self.client.context().lines_logged, false);
        loop {
            let lines_before = lines.load(Relaxed);
            let Some(event) = self.client.poll(Duration::ZERO) else {
                if lines.load(Relaxed) == lines_before {
                    return is_hopeless;
                }
                continue;
            };
            let code = event.err().and_then(|error| error.rdkafka_error_code());
            is_hopeless |= matches!(code, Some(Code::AllBrokersDown | Code::Authentication));
        }
    }

    fn failure(&self, problem: impl std::fmt::Display) -> KafkaError {
        self.connection.failure(&self.client, problem)
    }
}

pub(super) fn known_offsets(list: &TopicPartitionList) -> BTreeMap<i32, i64> {
    let known = list.elements().into_iter().filter_map(|element| match element.offset() {
        Offset::Offset(offset) => Some((element.partition(), offset)),
        _ => None,
    });
    known.collect()
}

/// A `DescribeTopics` request under way. The `rdkafka` crate has no call that gives a topic's id.
struct Description<'a> {
    queue: *mut native::rd_kafka_queue_t,
    _client: &'a Client,
}

impl<'a> Description<'a> {
    fn request(client: &'a Client, broker: i32, topic: &CString) -> Self {
        let (handle, mut names) = (client.client().native_ptr(), [topic.as_ptr()]);
        // SAFETY: the handle is live while `client` is borrowed, and `names` holds one C string. The
        // request copies the collection and the options. No error is written into zero bytes.
        unsafe {
            let queue = native::rd_kafka_queue_new(handle);
            let topics = native::rd_kafka_TopicCollection_of_topic_names(names.as_mut_ptr(), 1);
            let kind = native::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS;
            let options = native::rd_kafka_AdminOptions_new(handle, kind);
            native::rd_kafka_AdminOptions_set_broker(options, broker, ptr::null_mut(), 0);
            native::rd_kafka_DescribeTopics(handle, topics, options, queue);
            native::rd_kafka_AdminOptions_destroy(options);
            native::rd_kafka_TopicCollection_destroy(topics);
            Self { queue, _client: client }
        }
    }

    fn wait(&self, time: Duration) -> Option<Result<Topic, Code>> {
        // SAFETY: the queue is live until `self` is dropped, and its only event is the request's
        // result. That is ours to destroy, and `read` keeps nothing of it.
        unsafe {
            let event = native::rd_kafka_queue_poll(self.queue, time.as_millis() as i32);
            let event = NonNull::new(event)?.as_ptr();
            let topic = Self::read(event);
            native::rd_kafka_event_destroy(event);
            Some(topic)
        }
    }

    /// # Safety
    ///
    /// `event` must be the live result of a `DescribeTopics` request.
    unsafe fn read(event: *mut native::rd_kafka_event_t) -> Result<Topic, Code> {
        // SAFETY: all these pointers lead into the event. The array is read only if it has an
        // element, and the error, which may be null, is checked.
        unsafe {
            match Code::from(native::rd_kafka_event_error(event)) {
                Code::NoError => {}
                code => return Err(code),
            }
            let (result, mut count) = (native::rd_kafka_event_DescribeTopics_result(event), 0);
            let topics = native::rd_kafka_DescribeTopics_result_topics(result, &mut count);
            if count == 0 {
                return Err(Code::UnknownTopicOrPartition);
            }
            let error = native::rd_kafka_TopicDescription_error(*topics);
            if !error.is_null() {
                return Err(native::rd_kafka_error_code(error).into());
            }
            native::rd_kafka_TopicDescription_partitions(*topics, &mut count);
            let id = native::rd_kafka_TopicDescription_topic_id(*topics);
            let high = native::rd_kafka_Uuid_most_significant_bits(id) as u64;
            let low = native::rd_kafka_Uuid_least_significant_bits(id) as u64;
            let id = u128::from(high) << 64 | u128::from(low);
            Ok(Topic { id: (id != 0).then_some(id), partitions: count as i32 })
        }
    }
}

impl Drop for Description<'_> {
    fn drop(&mut self) {
        // SAFETY: the queue is ours, and its client is still borrowed. A late result is discarded.
        unsafe { native::rd_kafka_queue_destroy(self.queue) }
    }
}
