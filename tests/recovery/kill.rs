//! A writer in another process is killed at random moments, while this one reads.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{AsArray, Int64Array, RecordBatch};
use datafusion::arrow::datatypes::Int64Type;
use fulmar::{Database, Options};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::process::{Second, part, tell};

const WRITERS: usize = 3;
const KILLS: u64 = 12;
/// For each writer in one life. Without a bound, a slow optimization lets in more for the next.
const WRITES_MAX: i64 = 100;

/// The largest of these go straight into files, and the rest through the log.
fn rows_in_write(write: i64) -> i64 {
    [1, 1, 7, 1, 90, 1, 300][write as usize % 7]
}

async fn run(database: &Database, sql: &str) -> fulmar::Result<Vec<RecordBatch>> {
    database.session().sql(sql).await?.into_batches().await
}

/// How many writes of each writer the table holds. They must be its first ones, whole and once.
async fn count_writes(database: &Database) -> [i64; WRITERS] {
    let mut rows = [const { Vec::new() }; WRITERS];
    for batch in run(database, "SELECT writer, write, n FROM t").await.unwrap() {
        let [writer, write, n] = [0, 1, 2].map(|at| batch.column(at).as_primitive::<Int64Type>());
        for row in 0..batch.num_rows() {
            rows[writer.value(row) as usize].push((write.value(row), n.value(row)));
        }
    }
    rows.map(|mut rows| {
        rows.sort();
        let writes = rows.last().map_or(0, |(write, _)| write + 1);
        let expected =
            (0..writes).flat_map(|write| (0..rows_in_write(write)).map(move |n| (write, n)));
        assert!(rows.into_iter().eq(expected), "rows are lost or doubled");
        writes
    })
}

/// Inserts, flushes and optimizes all at once, and tells of each acknowledged write.
async fn write_until_killed(folder: &Path) {
    let mut options = Options::default();
    options.write.logged_bytes_max = 4000;
    options.write.file_rows_max = 2000;
    options.upkeep.flush_bytes = 3000;
    options.upkeep.interval = Duration::from_millis(2);
    let database = Database::open_with(folder, options).await.unwrap();
    let writers = (0..).zip(count_writes(&database).await).map(|(writer, first)| {
        let database = database.clone();
        tokio::spawn(async move {
            for write in first..first + WRITES_MAX {
                let rows = rows_in_write(write);
                let same = |value| Arc::new(Int64Array::from_value(value, rows as usize)) as _;
                let numbers = Arc::new(Int64Array::from_iter_values(0..rows)) as _;
                let columns = [("writer", same(writer)), ("write", same(write)), ("n", numbers)];
                database.insert("t", RecordBatch::try_from_iter(columns)).await.unwrap();
                tell(format!("{writer} {write}"));
            }
            std::future::pending::<()>().await
        })
    });
    let upkeep = async {
        for sql in ["OPTIMIZE TABLE t", "CHECKPOINT"].iter().cycle() {
            run(&database, sql).await.unwrap();
            tell(sql);
        }
    };
    tokio::select! {
        ended = futures::future::select_all(writers) => ended.0.unwrap(),
        () = upkeep => {}
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_killed_writer_loses_and_doubles_nothing() {
    if let Some(folder) = part() {
        return write_until_killed(folder.as_ref()).await;
    }
    let folder = tempfile::tempdir().unwrap();
    let open = async || Database::open(folder.path()).await.unwrap();
    let database = open().await;
    let create = "CREATE TABLE t (writer BIGINT, write BIGINT, n BIGINT) WITH (sort_by = 'n')";
    run(&database, create).await.unwrap();
    run(&database, "ALTER DATABASE SET (retention = '0 seconds')").await.unwrap();
    database.close().await.unwrap();

    let mut acknowledged = [0; WRITERS];
    for seed in 0..KILLS {
        let mut random = StdRng::seed_from_u64(seed);
        // With nobody reading, the writer deletes replaced files and the log at once.
        let reader = if seed % 2 == 1 { Some(open().await) } else { None };
        let mut writer = Second::start(folder.path().to_str().unwrap());
        // Every fourth life lasts until an optimization has finished.
        let mut awaited = (seed % 4 == 2).then_some("OPTIMIZE TABLE t");
        let mut messages_left = random.random_range(1..30);
        while messages_left > 0 || awaited.is_some() {
            let message = writer.message().expect("the writer failed");
            note(&message, &mut acknowledged);
            awaited.take_if(|awaited| *awaited == message);
            messages_left -= 1;
        }
        if let Some(reader) = &reader {
            let seen = count_writes(reader).await;
            assert!((0..WRITERS).all(|at| seen[at] >= acknowledged[at]), "seed {seed}: stale read");
            if seed == 1 {
                let refusal = run(reader, "INSERT INTO t VALUES (0, 0, 0)").await.unwrap_err();
                let holder = format!("process {} ", writer.process.id());
                assert!(refusal.to_string().contains(&holder), "{refusal}");
            }
        }
        std::thread::sleep(Duration::from_micros(random.random_range(0..8000)));
        assert!(writer.process.try_wait().unwrap().is_none(), "the writer failed");
        writer.process.kill().unwrap();
        while let Some(message) = writer.message() {
            note(&message, &mut acknowledged);
        }
        drop(writer);

        let reopened = open().await;
        let found = count_writes(&reopened).await;
        // The write that was under way may have landed.
        let is_right = |at: usize| (0..=1).contains(&(found[at] - acknowledged[at]));
        assert!((0..WRITERS).all(is_right), "seed {seed}: {found:?} for {acknowledged:?}");
        acknowledged = found;
        if let Some(reader) = reader {
            assert_eq!(count_writes(&reader).await, found, "seed {seed}");
            reader.close().await.unwrap();
        }
        reopened.close().await.unwrap();
    }
}

fn note(message: &str, acknowledged: &mut [i64; WRITERS]) {
    if let Some((writer, write)) = message.split_once(' ')
        && let (Ok(writer), Ok(write)) = (writer.parse::<usize>(), write.parse::<i64>())
    {
        acknowledged[writer] = write + 1;
    }
}
