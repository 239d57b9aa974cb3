//! What becomes of each message.

use rdkafka::producer::{BaseRecord, Producer};

use super::{Kafka, PATIENCE, TOPIC, objects, send};
use crate::Fixture;

#[tokio::test(flavor = "multi_thread")]
async fn every_partition_lands_whatever_its_compression() {
    let kafka = Kafka::new(5);
    let fixture = Fixture::fed_by(&kafka, "format = 'json'").await;
    for (at, codec) in (0..).zip(["none", "gzip", "snappy", "lz4", "zstd"]) {
        let first = i64::from(at) * 1000;
        send(&kafka.producer(&[("compression.type", codec)]), at, objects(first..first + 1000));
    }
    fixture.until_numbers(0..5000).await;
    let wanted = "running 0 5000 5 0:1000,1:1000,2:1000,3:1000,4:1000 NULL";
    fixture.until_source("state, lag, rows, partitions, offsets, error", wanted).await;
    assert_eq!(fixture.metric("source_messages"), 5000.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partition_reaches_an_aggregating_table_in_order() {
    let (kafka, fixture) = (Kafka::new(1), Fixture::new().await);
    kafka.send(0, (0..1000).map(|n| format!(r#"{{"k": {}, "n": {n}}}"#, n % 2)));
    let table = "CREATE TABLE t (k INT, n INT, seen INT DEFAULT 1 MERGE sum) WITH (key = 'k')";
    fixture.run(table).await;
    fixture.run(&kafka.source("")).await;
    fixture.until("SELECT * FROM t ORDER BY k", "0 998 500; 1 999 500").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn bad_messages_become_dead_letters_and_leave_their_neighbours_alone() {
    let (kafka, fixture) = (Kafka::new(1), Fixture::new().await);
    let payloads: [&[u8]; 15] = [
        br#"{"n": 0, "label": "given"}"#,
        br#"{"n": "seven"}"#,
        br#"{"n": 1}"#,
        br#"{"n": 90, "extra": 1}"#,
        b"{\n  \"N\": 2,\r\n  \"label\": null\n}\n",
        br#"{"label": "no number"}"#,
        br#"{"n": 91"#,
        br#"}"#,
        br#"{"n": 92} {"n": 93}"#,
        b"\xff\xfe",
        br#"[{"n": 94}]"#,
        br#"{"n": 95, "tags": [1, "x"]}"#,
        b"",
        br#"{"n": 96, "n": 97}"#,
        br#"{"n": 3, "tags": [5]}"#,
    ];
    kafka.send(0, payloads);
    fixture.run("CREATE TABLE t (n BIGINT NOT NULL, label TEXT DEFAULT 'none', tags INT[])").await;
    fixture.run(&kafka.source("")).await;
    fixture.until_source("rows, dead_letters, offsets, error", "4 11 0:15 NULL").await;
    let rows = "0 given NULL; 1 none NULL; 2 NULL NULL; 3 none [5]";
    assert_eq!(fixture.run("SELECT * FROM t ORDER BY n").await, rows);
    let fields =
        "SELECT kafka_offset, field FROM s_dead_letters WHERE field IS NOT NULL ORDER BY 1";
    assert_eq!(fixture.run(fields).await, "1 n; 3 extra; 5 n; 11 tags[]");
    let letter = "SELECT source_name, topic, kafka_partition, payload, error LIKE '%UTF-8%' \
                  FROM s_dead_letters WHERE kafka_offset = 9";
    assert_eq!(fixture.run(letter).await, "s clicks 0 fffe true");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_default_fills_only_the_messages_that_lack_its_field() {
    let (kafka, fixture) = (Kafka::new(1), Fixture::new().await);
    kafka.send(0, [r#"{"n": 0, "a": 1}"#, r#"{"n": 1, "b": 2}"#, r#"{"n": 2, "a": null}"#, "{}"]);
    fixture.run("CREATE TABLE t (n BIGINT, a INT DEFAULT 8, b INT NOT NULL DEFAULT 9)").await;
    fixture.run(&kafka.source("")).await;
    fixture.until("SELECT * FROM t ORDER BY n", "0 1 9; 1 8 2; 2 NULL 9; NULL 8 9").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_of_nothing_but_bad_messages_is_passed() {
    let kafka = Kafka::new(1);
    kafka.send(0, (0..5000).map(|n| format!(r#"{{"n": "x{n}"}}"#)).chain(objects(0..1)));
    let fixture = Fixture::fed_by(&kafka, "dead_letters = 'refused'").await;
    fixture.until_numbers(0..1).await;
    let letters = "SELECT count(*), count(DISTINCT kafka_offset), min(field) FROM refused";
    assert_eq!(fixture.run(letters).await, "5000 5000 n");
}

#[tokio::test(flavor = "multi_thread")]
async fn columns_take_the_key_and_the_position_and_tombstones_are_counted() {
    let (kafka, fixture) = (Kafka::new(2), Fixture::new().await);
    let producer = kafka.producer(&[]);
    let messages: [(&[u8], _); 4] = [
        (b"ann", Some(r#"{"seen": 1700000000000}"#)),
        (b"ann", None),
        (b"\xff", Some("{}")),
        (b"bo", Some(r#"{"o": "five", "K": "other"}"#)),
    ];
    for (key, payload) in messages {
        let mut record =
            BaseRecord::<_, str>::to(TOPIC).partition(1).key(key).timestamp(86_400_000);
        record.payload = payload;
        producer.send(record).map_err(|(error, _)| error).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
    fixture.run("CREATE TABLE t (k TEXT, p INT, o BIGINT, at TIMESTAMP, seen TIMESTAMP)").await;
    let columns = "key_column = 'k', partition_column = 'p', offset_column = 'o', \
                   timestamp_column = 'at', date_format = 'epoch_ms'";
    fixture.run(&kafka.source(columns)).await;
    fixture.until_source("rows, tombstones, dead_letters, offsets", "2 1 1 1:4").await;
    let row = "ann 1 0 1970-01-02T00:00:00 2023-11-14T22:13:20; bo 1 3 1970-01-02T00:00:00 NULL";
    assert_eq!(fixture.run("SELECT * FROM t ORDER BY o").await, row);
    let letters = "SELECT key, field FROM s_dead_letters ORDER BY kafka_offset";
    assert_eq!(fixture.run(letters).await, "ff k");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_columns_that_a_source_needs_keep_their_names() {
    let (kafka, fixture) = (Kafka::new(1), Fixture::new().await);
    fixture.run("CREATE TABLE t (n BIGINT, o BIGINT)").await;
    fixture.run(&kafka.source("offset_column = 'o'")).await;
    for change in [
        "t DROP COLUMN o",
        "t RENAME COLUMN o TO p",
        "t RENAME COLUMN o TO p, ADD COLUMN o BIGINT",
        "s_dead_letters DROP COLUMN payload",
        "s_dead_letters RENAME COLUMN topic TO subject",
    ] {
        let refusal = fixture.refusal(&format!("ALTER TABLE {change}")).await;
        assert!(refusal.to_string().contains("the source `s`"), "{refusal}");
    }
    fixture.run("ALTER SOURCE s SET (offset_column = '')").await;
    fixture.run("ALTER TABLE t DROP COLUMN o").await;
    kafka.send_numbers(0, 0..3);
    fixture.until_numbers(0..3).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_first_value_gives_a_new_column_its_type_whatever_comes_with_it() {
    for last in [r#"{"n": 3}"#, "oops"] {
        let (kafka, fixture) = (Kafka::new(1), Fixture::new().await);
        let first = r#"{"n": 0, "p": 10, "l": [], "o": {}}"#;
        kafka.send(0, [first, r#"{"n": 1, "p": 10.5}"#, r#"{"n": 2, "l": [1]}"#, last]);
        fixture.run("CREATE TABLE t (n BIGINT) WITH (new_columns = true)").await;
        fixture.run(&kafka.source("")).await;
        fixture.until_source("offsets", "0:4").await;
        let rows = fixture.run("SELECT * FROM t WHERE n < 3 ORDER BY n").await;
        assert_eq!(rows, "0 10 NULL; 2 NULL [1]");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn only_good_messages_add_columns_to_a_table_that_takes_them() {
    let (kafka, fixture) = (Kafka::new(1), Fixture::new().await);
    let payloads =
        [r#"{"n": 0}"#, r#"{"n": "x", "junk": 1}"#, r#"{"n": 1, "city": "Oslo", "void": null}"#];
    kafka.send(0, payloads);
    fixture.run("CREATE TABLE t (n BIGINT) WITH (new_columns = true)").await;
    fixture.run(&kafka.source("")).await;
    fixture.until("SELECT * FROM t ORDER BY n", "0 NULL; 1 Oslo").await;
    fixture.until_source("dead_letters", "1").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_source_follows_its_table_through_changes() {
    let kafka = Kafka::new(1);
    let fixture = Fixture::fed_by(&kafka, "").await;
    kafka.send_numbers(0, 0..3);
    fixture.until_numbers(0..3).await;
    fixture.run("ALTER TABLE t ADD COLUMN city TEXT").await;
    kafka.send(0, [r#"{"n": 3, "city": "Oslo"}"#]);
    fixture.until_numbers(0..4).await;
    fixture.run("CREATE OR REPLACE TABLE t AS SELECT *, 0 AS age FROM t").await;
    kafka.send(0, [r#"{"n": 4, "age": 40}"#]);
    fixture.until_numbers(0..5).await;
    assert_eq!(fixture.run("SELECT max(city), max(age) FROM t").await, "Oslo 40");
}
