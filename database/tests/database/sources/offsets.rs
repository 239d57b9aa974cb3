//! Each message lands once, whatever happens to the database or the topic.

use fulmar_database::{Database, Options};
use rdkafka::producer::Producer;
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

use super::{Kafka, PATIENCE, TOPIC, objects, send};
use crate::Fixture;

impl Fixture {
    async fn reopened(self) -> Self {
        self.database.close().await.unwrap();
        let database = Database::open(self.folder.path().join("db")).await.unwrap();
        Self { folder: self.folder, session: database.session(), database }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn offsets_outlive_checkpoints_and_only_the_writer_reads_on() {
    let kafka = Kafka::new(2);
    let mut fixture = Fixture::fed_by(&kafka, "").await;
    for round in 0..4 {
        // Some are under way as the database closes.
        kafka.send_numbers(round % 2, i64::from(round) * 500..i64::from(round + 1) * 500);
        if round % 2 == 1 {
            fixture.run("CHECKPOINT").await;
        }
        fixture = fixture.reopened().await;
        assert_eq!(fixture.run("SELECT state, lag FROM system.sources").await, "standby NULL");
        fixture.database.become_writer().await.unwrap();
    }
    fixture.until_numbers(0..2000).await;
    let reader = Database::open(fixture.folder.path().join("db")).await.unwrap().session();
    let seen = reader.sql("SELECT state, rows, offsets FROM system.sources").await;
    assert_eq!(crate::answer(seen).await.unwrap(), "standby 2000 0:1000,1:1000");
}

#[tokio::test(flavor = "multi_thread")]
async fn pauses_that_race_with_commits_double_and_skip_nothing() {
    let kafka = Kafka::new(1);
    let (fixture, producer) = (Fixture::fed_by(&kafka, "").await, kafka.producer(&[]));
    for round in 0..10 {
        send(&producer, 0, objects(round * 100..round * 100 + 100));
        fixture.run("ALTER SOURCE s PAUSE").await;
        let offset = "SELECT coalesce(substr(offsets, 3), '0') FROM system.sources";
        assert_eq!(fixture.run(offset).await, fixture.run("SELECT count(*) FROM t").await);
        fixture.run("ALTER SOURCE s RESUME").await;
    }
    fixture.until_numbers(0..1000).await;
    fixture.run("ALTER SOURCE s PAUSE").await;
    send(&producer, 0, objects(1000..1007));
    fixture.until_source("state, lag, rows", "paused 7 1000").await;
    assert_eq!(fixture.metric("source_lag"), 7.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_source_starts_and_is_reset_where_it_is_told() {
    let kafka = Kafka::new(2);
    kafka.send_numbers(0, 0..10);
    let fixture = Fixture::fed_by(&kafka, "start = 'latest'").await;
    kafka.send_numbers(0, 10..20);
    fixture.until_numbers(10..20).await;
    for (to, first) in [("EARLIEST", 0), ("OFFSETS '0:15, 1:0'", 15)] {
        fixture.run("TRUNCATE t").await;
        fixture.run(&format!("ALTER SOURCE s RESET TO {to}")).await;
        fixture.until_numbers(first..20).await;
    }
    for (to, end) in [("LATEST", 21), ("TIMESTAMP '2200-01-01 00:00:00'", 22)] {
        fixture.run("ALTER SOURCE s PAUSE").await;
        kafka.send_numbers(0, end - 1..end);
        fixture.run(&format!("ALTER SOURCE s RESET TO {to}")).await;
        fixture.run("ALTER SOURCE s RESUME").await;
        fixture.until_source("offsets, lag", &format!("0:{end},1:0 0")).await;
    }
    fixture.until_numbers(15..20).await;
    for (to, wanted) in [
        ("OFFSETS '0:1'", "an offset for each"),
        ("OFFSETS '0:23,1:0'", "from 0 to 22"),
        ("OFFSETS '0:1,0:2'", "starts at"),
        ("yesterday", "starts at"),
    ] {
        let error = fixture.refusal(&format!("ALTER SOURCE s RESET TO {to}")).await.to_string();
        assert!(error.contains(wanted), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_markers_of_transactions_are_passed() {
    let kafka = Kafka::new(1);
    let fixture = Fixture::fed_by(&kafka, "check_crcs = true").await;
    let producer = kafka.producer(&[("transactional.id", "writer")]);
    producer.init_transactions(PATIENCE).unwrap();
    for first in [0, 3] {
        producer.begin_transaction().unwrap();
        send(&producer, 0, objects(first..first + 3));
        producer.commit_transaction(PATIENCE).unwrap();
    }
    // The mock gives its markers no checksum, so they also stand in for damaged messages.
    fixture.until_source("state, rows, error LIKE '%CRC%'", "retrying 3 true").await;
    fixture.run("ALTER SOURCE s SET (check_crcs = false)").await;
    fixture.until_numbers(0..6).await;
    fixture.until_source("offsets, lag, lost, error", "0:8 0 0 NULL").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn offsets_lost_to_retention_are_reported_and_passed() {
    let kafka = Kafka::new(2);
    let fixture = Fixture::fed_by(&kafka, "").await;
    kafka.send_numbers(0, 0..5);
    fixture.until_numbers(0..5).await;
    fixture.run("ALTER SOURCE s PAUSE").await;
    kafka.send_numbers(0, 100..110);
    kafka.send_numbers(0, 5..8);
    kafka.send_numbers(1, 8..9);
    kafka.delete_before(0, 15);
    fixture.run("ALTER SOURCE s RESUME").await;
    fixture.until_numbers(0..9).await;
    let fixture = fixture.reopened().await;
    fixture.until_source("lost, error LIKE '%5 to 14 of partition 0%'", "10 true").await;
    fixture.run("ALTER SOURCE s RESUME").await;
    fixture.until_source("lost, error", "10 NULL").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_made_anew_is_read_from_its_start() {
    let kafka = Kafka::new(1);
    let fixture = Fixture::fed_by(&kafka, "").await;
    kafka.send_numbers(0, 0..10);
    fixture.until_numbers(0..10).await;
    // While it runs: shorter than the old one, and then longer, which no broker refuses.
    for numbers in [10..13, 13..100] {
        kafka.make_anew(1);
        kafka.send_numbers(0, numbers.clone());
        fixture.until_numbers(0..numbers.end).await;
    }
    fixture.run("ALTER SOURCE s PAUSE").await;
    kafka.make_anew(3);
    kafka.send_numbers(0, 100..300);
    kafka.send_numbers(2, 300..301);
    fixture.run("ALTER SOURCE s RESUME").await;
    fixture.until_numbers(0..301).await;
    fixture.until_source("state, partitions, error LIKE '%made anew%'", "running 3 true").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn without_topic_ids_new_partitions_and_a_shorter_topic_are_noticed() {
    let kafka = Kafka::new(1);
    kafka.cluster().apiversion(RDKafkaApiKey::Metadata, Some(0), Some(9)).unwrap();
    kafka.cluster().apiversion(RDKafkaApiKey::Fetch, Some(0), Some(11)).unwrap();
    let fixture = Fixture::fed_by(&kafka, "").await;
    fixture.until_source("partitions", "1").await;
    // The mock cannot add a partition, but this looks the same.
    kafka.make_anew(2);
    kafka.send_numbers(0, 0..9);
    kafka.send_numbers(1, 9..10);
    fixture.until_numbers(0..10).await;
    kafka.make_anew(2);
    kafka.send_numbers(0, 10..13);
    fixture.until_numbers(0..13).await;
    fixture.until_source("error LIKE '%made anew%'", "true").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn failures_of_the_brokers_show_until_they_pass() {
    let (kafka, fixture) = (Kafka::new(1), Fixture::new().await);
    fixture.run("CREATE TABLE t (n BIGINT)").await;
    kafka
        .cluster()
        .topic_error(TOPIC, RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART)
        .unwrap();
    fixture.run(&kafka.source("")).await;
    fixture.until_source("state, error LIKE '%no such topic%'", "retrying true").await;
    kafka.cluster().topic_error(TOPIC, RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR).unwrap();
    kafka.send_numbers(0, 0..5);
    fixture.until_numbers(0..5).await;

    (1..=2).for_each(|broker| kafka.cluster().broker_down(broker).unwrap());
    fixture.until_source("state, error LIKE '%cannot read topic%'", "retrying true").await;
    assert_eq!(fixture.metric("source_error"), 1.0);
    // One broker is enough.
    kafka.cluster().partition_leader(TOPIC, 0, Some(2)).unwrap();
    kafka.cluster().broker_up(2).unwrap();
    kafka.send_numbers(0, 5..9);
    fixture.until_numbers(0..9).await;
    fixture.until_source("state, error", "running NULL").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_source_waits_for_room_in_the_memtables() {
    let (kafka, mut options) = (Kafka::new(1), Options::default());
    options.store.memtable_bytes_max = 16 << 10;
    let fixture = Fixture::with(options).await;
    kafka.send_numbers(0, 0..60_000);
    fixture.run("CREATE TABLE t (n BIGINT)").await;
    fixture.run(&kafka.source("")).await;
    fixture.until_numbers(0..60_000).await;
    assert_eq!(fixture.run("SELECT count(*) > 1 FROM system.files").await, "true");
}

#[tokio::test(flavor = "multi_thread")]
async fn changes_of_type_that_race_with_commits_double_and_skip_nothing() {
    let kafka = Kafka::new(1);
    let (fixture, producer) = (Fixture::new().await, kafka.producer(&[]));
    fixture.run("CREATE TABLE t (n INT, o INT)").await;
    fixture.run(&kafka.source("offset_column = 'o'")).await;
    let changes = ["o TYPE BIGINT", "n TYPE BIGINT", "n TYPE TEXT", "n TYPE INT", "n SET NOT NULL"];
    for (round, change) in (0..).zip(changes) {
        fixture.until("SELECT count(*) FROM t", &(round * 100).to_string()).await;
        send(&producer, 0, objects(round * 100..round * 100 + 100));
        fixture.run(&format!("ALTER TABLE t ALTER {change}")).await;
    }
    fixture.until_numbers(0..500).await;
    let refusal = fixture.refusal("ALTER TABLE t ALTER o TYPE TEXT").await;
    assert!(refusal.to_string().contains("`offset_column` of the source"), "{refusal}");
}
