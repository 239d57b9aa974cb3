//! Missing and damaged files: what queries do about them, and what `verify` finds.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use fulmar_database::FindingKind::{self, Damaged, Missing, Orphaned};
use fulmar_database::Thoroughness::{self, Contents, Quick};
use fulmar_database::{Database, ErrorKind, Options, Verification};
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::{Fixture, answer};

const CREATE: &str = "CREATE TABLE t WITH (sort_by = 'n') AS
    SELECT value AS n, value * 7919 % 100003 AS x, 'city ' || (value % 40) AS city,
           [value % 7, value % 50 + 10] AS tags FROM range(5000)";

/// Between them they read every page, the page indexes, and the inverted index.
const QUERIES: [&str; 3] = [
    "SELECT sum(n), sum(x), max(city), sum(tags[2]) FROM t",
    "SELECT sum(x), min(city) FROM t WHERE n BETWEEN 700 AND 720",
    "SELECT sum(n) FROM t WHERE array_has(tags, 3)",
];

async fn filed() -> Fixture {
    let fixture = Fixture::new().await;
    fixture.run(CREATE).await;
    fixture.run("CHECKPOINT").await;
    fixture.run("SET fulmar.column_cache = false").await;
    fixture
}

impl Fixture {
    fn root(&self) -> PathBuf {
        self.folder.path().join("db")
    }

    async fn data_file(&self) -> PathBuf {
        self.run("SELECT min(path) FROM system.files WHERE table_name = 't'").await.into()
    }

    async fn verify(&self, thoroughness: Thoroughness) -> Vec<(FindingKind, PathBuf)> {
        kinds(self.database.verify(thoroughness).await.unwrap())
    }
}

fn kinds(report: Verification) -> Vec<(FindingKind, PathBuf)> {
    assert_eq!(report.is_sound(), report.findings.iter().all(|it| it.kind == Orphaned));
    report.findings.into_iter().map(|it| (it.kind, it.path.into())).collect()
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()).collect();
    paths.sort();
    paths
}

fn flipped(contents: &[u8], at: usize, bit: usize) -> Vec<u8> {
    let mut contents = contents.to_vec();
    contents[at] ^= 1 << (bit % 8);
    contents
}

/// Offsets from all through a file, half of them among its page indexes, checksums and footer.
fn offsets(length: usize, count: usize) -> Vec<usize> {
    let mut random = StdRng::seed_from_u64(length as u64);
    let drawn =
        (0..count).map(|n| random.random_range(n % 2 * length.saturating_sub(2000)..length));
    drawn.chain([0, length - 1]).collect()
}

async fn answers(database: &Database) -> Vec<Result<String, fulmar_database::Error>> {
    let mut answers = Vec::new();
    for sql in QUERIES {
        answers.push(answer(database.session().sql(sql).await).await);
    }
    answers
}

/// Opens the database afresh, since a footer that is in the cache is not read again.
async fn assert_damage_is_caught(place: &Path, options: &Options, name: &str, right: &[String]) {
    let database = Database::open_with(place, options.clone()).await.unwrap();
    for (found, right) in answers(&database).await.into_iter().zip(right) {
        match found {
            Ok(found) => assert_eq!(&found, right),
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::Damaged, "{error}");
                assert!(error.to_string().contains(name), "{error}");
            }
        }
    }
    let found = kinds(database.verify(Contents).await.unwrap());
    assert!(matches!(&found[..], [(Damaged, path)] if path.ends_with(name)), "{found:?}");
    database.close().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn no_flipped_bit_of_a_data_file_gives_a_wrong_answer() {
    let fixture = filed().await;
    let right: Vec<_> = answers(&fixture.database).await.into_iter().map(Result::unwrap).collect();
    let path = fixture.data_file().await;
    let (contents, name) = (fs::read(&path).unwrap(), path.file_name().unwrap().to_str().unwrap());
    fixture.database.close().await.unwrap();
    for at in offsets(contents.len(), 40) {
        fs::write(&path, flipped(&contents, at, at)).unwrap();
        assert_damage_is_caught(&fixture.root(), &Options::default(), name, &right).await;
    }
    for length in [0, contents.len() / 2, contents.len() - 1] {
        fs::write(&path, &contents[..length]).unwrap();
        assert_damage_is_caught(&fixture.root(), &Options::default(), name, &right).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn nor_does_one_in_a_bucket() {
    let (bucket, mut options) = (Arc::new(InMemory::new()), Options::default());
    options.store.bucket = Some(bucket.clone());
    let place = Path::new("s3://in-memory/db");
    let database = Database::open_with(place, options.clone()).await.unwrap();
    let run = async |sql| answer(database.session().sql(sql).await).await.unwrap();
    run(CREATE).await;
    run("CHECKPOINT").await;
    let url = run("SELECT path FROM system.files").await;
    let right: Vec<_> = answers(&database).await.into_iter().map(Result::unwrap).collect();
    assert_eq!(kinds(database.verify(Contents).await.unwrap()), []);
    database.close().await.unwrap();
    let name = url.strip_prefix("s3://in-memory/db/").unwrap();
    let contents = bucket.get(&name.into()).await.unwrap().bytes().await.unwrap();
    let flips = offsets(contents.len(), 20).into_iter().map(|at| flipped(&contents, at, at));
    for damaged in flips.chain([contents[..100].to_vec()]) {
        bucket.put(&name.into(), damaged.into()).await.unwrap();
        assert_damage_is_caught(place, &options, name, &right).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_index_is_found_and_rebuilt() {
    let fixture = filed().await;
    let sql =
        format!("SELECT sum(n) FROM t WHERE array_has_any(tags, {:?})", Vec::from_iter(0..60));
    let right = fixture.run(&sql).await;
    let path = files_in(&fixture.root().join("indexes")).remove(0);
    let contents = fs::read(&path).unwrap();
    fixture.database.close().await.unwrap();
    for at in offsets(contents.len(), 16).into_iter().chain([9, 17, 21]) {
        fs::write(&path, flipped(&contents, at, at)).unwrap();
        let database = Database::open(fixture.root()).await.unwrap();
        assert_eq!(kinds(database.verify(Contents).await.unwrap()), [(Damaged, path.clone())]);
        assert_eq!(answer(database.session().sql(&sql).await).await.unwrap(), right);
        assert_eq!(fs::read(&path).unwrap(), contents, "byte {at}");
        database.close().await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_file_can_be_put_back_or_given_up() {
    let fixture = filed().await;
    let (path, aside) = (fixture.data_file().await, fixture.folder.path().join("aside"));
    let drop_it = format!("ALTER TABLE t DROP FILES '{}'", path.display());
    fixture.run("INSERT INTO t (n) VALUES (-1)").await;
    assert!(fixture.refusal(&drop_it).await.to_string().contains("neither missing nor damaged"));

    fs::rename(&path, &aside).unwrap();
    let error = fixture.refusal("SELECT sum(n) FROM t").await;
    assert_eq!(error.kind(), ErrorKind::Damaged);
    assert!(error.to_string().contains(path.file_name().unwrap().to_str().unwrap()), "{error}");
    assert_eq!(fixture.verify(Quick).await, [(Missing, path.clone())]);
    fs::rename(&aside, &path).unwrap();
    assert_eq!(fixture.run("SELECT sum(n) FROM t").await, "12497499");

    fs::remove_file(&path).unwrap();
    assert_eq!(fixture.run(&drop_it).await, "1");
    assert_eq!(fixture.run("SELECT count(*), sum(n) FROM t").await, "1 -1");
    fixture.run("CHECKPOINT").await;
    assert_eq!(fixture.verify(Contents).await, []);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_registered_file_that_changes_is_noticed_even_if_it_is_pruned() {
    let fixture = filed().await;
    let path = fixture.folder.path().join("extra.parquet");
    let write = async |n| {
        let draft = path.with_file_name("draft.parquet");
        let rows = format!("SELECT {n} AS n FROM range({n})");
        fixture.run(&format!("COPY ({rows}) TO '{}'", draft.display())).await;
        fs::rename(draft, &path).unwrap();
    };
    write(1).await;
    fixture.run(&format!("ALTER TABLE t ADD FILES '{}'", path.display())).await;
    assert_eq!(fixture.verify(Contents).await, []);
    fs::remove_file(&path).unwrap();
    assert_eq!(fixture.verify(Quick).await, [(Missing, path.clone())]);
    write(7).await;
    assert_eq!(fixture.verify(Quick).await, [(Damaged, path.clone())]);
    for _ in 0..2 {
        let error = fixture.refusal("SELECT count(*) FROM t WHERE n = 7").await.to_string();
        assert!(error.contains("extra.parquet has changed"), "{error}");
    }
    fixture.run(&format!("ALTER TABLE t ADD FILES '{}'", path.display())).await;
    assert_eq!(fixture.run("SELECT count(*) FROM t WHERE n = 7").await, "8");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_no_table_has_is_an_orphan_unless_a_writer_may_commit_it() {
    let fixture = filed().await;
    let path = fixture.data_file().await;
    let name = path.file_name().unwrap().to_str().unwrap();
    let twin = path.with_file_name(format!("{}00000000.parquet", &name[..24]));
    let foreign = fixture.root().join("data/notes.txt");
    fs::copy(&path, &twin).unwrap();
    fs::write(&foreign, "").unwrap();
    let report = fixture.database.verify(Contents).await.unwrap();
    assert_eq!((report.files, report.uncommitted), (1, 1));
    assert_eq!(kinds(report), [(Orphaned, foreign.clone())]);
    fixture.database.close().await.unwrap();
    let report = Database::verify_at(&fixture.root(), &Options::default(), Quick).await.unwrap();
    assert_eq!(kinds(report), [(Orphaned, twin), (Orphaned, foreign)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn damage_to_any_kept_checkpoint_or_log_file_is_found() {
    let fixture = filed().await;
    // History is kept while another handle is open.
    let _reader = Database::open(fixture.root()).await.unwrap();
    for sql in ["INSERT INTO t (n) VALUES (1)", "CHECKPOINT"].repeat(2) {
        fixture.run(sql).await;
    }
    let (checkpoints, mut logs) =
        (files_in(&fixture.root().join("checkpoints")), files_in(&fixture.root().join("log")));
    logs.retain(|path| path.extension().is_some_and(|it| it == "log"));
    // The newest has no records.
    logs.pop();
    assert!(checkpoints.len() >= 2 && logs.len() >= 2, "{checkpoints:?} {logs:?}");
    for path in checkpoints.iter().chain(&logs) {
        let contents = fs::read(path).unwrap();
        fs::write(path, flipped(&contents, 40, 0)).unwrap();
        assert_eq!(fixture.verify(Quick).await, [(Damaged, path.clone())]);
        fs::write(path, contents).unwrap();
    }
    assert_eq!(fixture.verify(Quick).await, []);
    fs::remove_file(&logs[logs.len() - 1]).unwrap();
    assert_eq!(fixture.verify(Quick).await.first().map(|(kind, _)| *kind), Some(Damaged));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_busy_writer_causes_no_false_alarm() {
    let mut options = Options::default();
    options.upkeep.grace = Duration::ZERO;
    let fixture = Fixture::with(options).await;
    fixture.run(CREATE).await;
    let root = fixture.root();
    let (done, mut is_done) = tokio::sync::oneshot::channel();
    let verifying = tokio::spawn(async move {
        loop {
            let report = Database::verify_at(&root, &Options::default(), Contents).await.unwrap();
            assert_eq!(report.findings, []);
            if is_done.try_recv().is_ok() {
                break;
            }
        }
    });
    let round = ["INSERT INTO t SELECT * FROM t LIMIT 9", "OPTIMIZE TABLE t", "CHECKPOINT"];
    for sql in round.repeat(12) {
        fixture.run(sql).await;
    }
    let _ = done.send(());
    verifying.await.unwrap();
}
