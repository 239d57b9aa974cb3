//! Measures a Kafka source against librdkafka's mock broker, which runs in the same process.
//!
//! Run it with `cargo run --release --example kafka`.

use std::error::Error;
use std::time::{Duration, Instant};

use fulmar::arrow::array::AsArray;
use fulmar::arrow::datatypes::Int64Type;
use fulmar::{Database, Session};
use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

type Result<T = ()> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// The mock keeps only 5 MB of each partition.
const PARTITIONS: i64 = 64;
const BACKLOG: i64 = 1_500_000;
const RATE_PER_SECOND: i64 = 10_000;
const STREAMED: i64 = 10 * RATE_PER_SECOND;

#[tokio::main]
async fn main() -> Result {
    let (cluster, folder) = (MockCluster::new(1)?, tempfile::tempdir()?);
    let (brokers, database) = (cluster.bootstrap_servers(), Database::open(folder.path()).await?);
    let session = database.session();
    let mut config = ClientConfig::new();
    let producer: BaseProducer = config.set("bootstrap.servers", &brokers).create()?;
    let start = async |name: &str| -> Result {
        let columns = "n BIGINT, at TIMESTAMP, video_id BIGINT, country TEXT, watch_ms INT";
        session.sql(&format!("CREATE TABLE {name} ({columns})")).await?;
        let options = format!("kafka = '{brokers}', topic = '{name}'");
        session.sql(&format!("CREATE SOURCE {name} INTO {name} WITH ({options})")).await?;
        Ok(())
    };

    cluster.create_topic("backlog", PARTITIONS as i32, 1)?;
    (0..BACKLOG).for_each(|n| send(&producer, "backlog", n, n % PARTITIONS));
    producer.flush(Duration::from_secs(60))?;
    let started = Instant::now();
    start("backlog").await?;
    while number(&session, "SELECT sum(rows) FROM system.sources").await? < BACKLOG {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let rate = BACKLOG as f64 / started.elapsed().as_secs_f64();
    check(&session, "backlog", BACKLOG).await?;
    println!("{BACKLOG} JSON messages that were waiting: {rate:.0} a second");
    session.sql("DROP SOURCE backlog").await?;

    // With one partition, the greatest number in the table says which messages are there.
    cluster.create_topic("stream", 1, 1)?;
    start("stream").await?;
    let newest = "SELECT coalesce(max(n), -1) FROM stream";
    send(&producer, "stream", 0, 0);
    while number(&session, newest).await? < 0 {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    let started = Instant::now();
    // From when a message is due, so that a producer that falls behind counts too.
    let due = move |n: i64| started + Duration::from_secs(1) * n as u32 / RATE_PER_SECOND as u32;
    let producer = std::thread::spawn(move || {
        for n in 1..STREAMED {
            std::thread::sleep(due(n).saturating_duration_since(Instant::now()));
            send(&producer, "stream", n, 0);
        }
        producer.flush(Duration::from_secs(60))
    });
    let (mut delays, mut seen) = (Vec::new(), 0);
    while seen < STREAMED - 1 {
        let visible = number(&session, newest).await?;
        delays.extend((seen + 1..=visible).map(|n| due(n).elapsed()));
        seen = visible;
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    producer.join().expect("the producer does not panic")?;
    check(&session, "stream", STREAMED).await?;
    delays.sort();
    let [p50, p99] = [50, 99].map(|percent| delays[delays.len() * percent / 100]);
    println!("{RATE_PER_SECOND} a second, from sent to visible: p50 {p50:.1?}, p99 {p99:.1?}");
    Ok(database.close().await?)
}

fn send(producer: &BaseProducer, topic: &str, n: i64, partition: i64) {
    let (video, country) = (n * 7919 % 100_000, ["NO", "JP", "BR", "US"][n as usize % 4]);
    let (second, watch) = (n % 60, n % 9973);
    let payload = format!(
        r#"{{"n":{n},"at":"2026-01-31T12:00:{second:02}","video_id":{video},"country":"{country}","watch_ms":{watch}}}"#
    );
    let record = || BaseRecord::<(), _>::to(topic).partition(partition as i32).payload(&payload);
    // It refuses while its queue is full.
    while producer.send(record()).is_err() {
        producer.poll(Duration::from_millis(5));
    }
    producer.poll(Duration::ZERO);
}

async fn number(session: &Session, query: &str) -> Result<i64> {
    let batches = session.sql(query).await?.into_batches().await?;
    Ok(batches[0].column(0).as_primitive::<Int64Type>().value(0))
}

async fn check(session: &Session, table: &str, messages: i64) -> Result {
    for count in ["count(*)", "count(DISTINCT n)"] {
        assert_eq!(number(session, &format!("SELECT {count} FROM {table}")).await?, messages);
    }
    Ok(())
}
