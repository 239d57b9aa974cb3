use std::fs;
use std::os::unix::fs::symlink;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field};
use fulmar_catalog::Definition;
use fulmar_exec::files::Address;
use fulmar_provider::WriteOptions;
use itertools::Itertools;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;

use crate::harness::*;

async fn events() -> Fixture {
    let fields = [
        ("id", DataType::Int64, false),
        ("place", DataType::Utf8View, true),
        ("day", DataType::Date32, true),
    ];
    let fields =
        fields.map(|(name, data_type, nullable)| Arc::new(Field::new(name, data_type, nullable)));
    Fixture::with_table(small_files(100), Definition::new(fields)).await
}

fn ids(values: impl IntoIterator<Item = i64>) -> RecordBatch {
    batch([("id", integers(values))])
}

#[tokio::test]
async fn files_may_differ_in_order_width_and_folders() {
    let fixture = events().await;
    fixture.save("in/a.parquet", &evaluate("SELECT 'Oslo' AS place, 1::TINYINT AS \"ID\"").await);
    fixture.save("in/day=2024-05-06/place=New York%2FJFK/000000_0", &ids([2]));
    fixture.save("in/day=__HIVE_DEFAULT_PARTITION__/other=1/place=/c.parquet", &ids([3]));
    fixture.save("in/place=folder/d.parquet", &evaluate("SELECT 4 AS id, 'file' AS place").await);
    fixture.save("in/_temporary/e.parquet", &ids([5]));
    for other in ["in/_SUCCESS", "in/.a.parquet.crc", "in/README.md"] {
        fs::write(fixture.path(other), "not data").unwrap();
    }
    assert_eq!(fixture.add("in").await.unwrap(), 4);
    let expected = "1 Oslo NULL; 2 New York/JFK 2024-05-06; 3  NULL; 4 file NULL";
    assert_eq!(fixture.query("SELECT * FROM t ORDER BY id").await, expected);
    assert_eq!(fixture.query("SELECT id FROM t WHERE day = '2024-05-06'").await, "2");
}

#[tokio::test]
async fn a_mismatch_names_the_file_and_column_and_adds_nothing() {
    let fixture = events().await;
    fixture.save("in/good.parquet", &ids([1]));
    let cases = [
        ("in/bad.parquet", "SELECT 1.5 AS id", "`id` is Float64"),
        ("in/bad.parquet", "SELECT 1 AS id, 2 AS plaec", "`plaec`"),
        ("in/bad.parquet", "SELECT 'x' AS place", "`id`, which is NOT NULL"),
        ("in/bad.parquet", "SELECT NULL::BIGINT AS id", "`id` holds nulls"),
        ("in/day=soon/bad.parquet", "SELECT 1 AS id", "`day`"),
    ];
    for (name, rows, phrase) in cases {
        fixture.save(name, &evaluate(rows).await);
        assert_fails(fixture.add("in").await, &[name, phrase]);
        fs::remove_file(fixture.path(name)).unwrap();
    }
    for contents in ["", "id\n1\n2\n3\n4\n"] {
        fs::write(fixture.path("in/bad.parquet"), contents).unwrap();
        assert_fails(fixture.add("in").await, &["bad.parquet", "not a Parquet file"]);
    }
    assert_fails(fixture.add("in/*.pq").await, &["no file matches"]);
    assert!(fixture.files().is_empty());
}

#[tokio::test]
async fn a_file_counts_once_under_any_name() {
    let fixture = events().await;
    fixture.save("in/a.parquet", &ids([1]));
    symlink(fixture.path("in"), fixture.path("link")).unwrap();
    symlink(fixture.path("in"), fixture.path("in/loop")).unwrap();
    symlink(fixture.path("in/a.parquet"), fixture.path("in/soft.parquet")).unwrap();
    fs::hard_link(fixture.path("in/a.parquet"), fixture.path("in/hard.parquet")).unwrap();
    assert_eq!(fixture.add("in").await.unwrap(), 1);
    let url = format!("file://{}", fixture.path("in/%61.parquet").display());
    for name in ["in/../in/./a.parquet", "link/*.parquet", "in/hard.parquet", &url] {
        assert_eq!(fixture.add(name).await.unwrap(), 0, "{name}");
    }
    fs::rename(fixture.path("in"), fixture.path("moved")).unwrap();
    assert_eq!(fixture.add("moved/a.parquet").await.unwrap(), 1);
    assert_eq!(fixture.query("SELECT id FROM t").await, "1");
}

#[tokio::test]
async fn a_name_that_ends_like_an_archive_is_not_passed_over() {
    let fixture = events().await;
    fixture.save("in/a.parquet", &ids([1]));
    fixture.save("in/b.parquet.gz", &ids([2]));
    fs::write(fixture.path("in/notes.txt.gz"), "not data").unwrap();
    assert_eq!(fixture.add("in").await.unwrap(), 2);
}

#[tokio::test]
async fn links_to_one_file_may_not_give_it_two_folders_values() {
    let fixture = events().await;
    fixture.save("real.parquet", &ids([1]));
    for folder in ["in/day=2024-01-01", "in/day=2024-01-02"] {
        fs::create_dir_all(fixture.path(folder)).unwrap();
        symlink(fixture.path("real.parquet"), fixture.path(folder).join("a.parquet")).unwrap();
    }
    assert_fails(fixture.add("in").await, &["real.parquet", "different values"]);
    symlink(fixture.path("in/day=2024-01-01"), fixture.path("in/alias")).unwrap();
    assert_eq!(fixture.add("in/{alias,day=2024-01-01}").await.unwrap(), 1);
    assert_fails(fixture.add("in/day=2024-01-02").await, &["different values"]);
    assert_eq!(fixture.query("SELECT id, day FROM t").await, "1 2024-01-01");
}

#[tokio::test]
async fn a_changed_file_is_an_error_until_it_is_added_again() {
    let fixture = events().await;
    let bucket = Arc::new(InMemory::new());
    fixture.tables.storage.files.stores().register("s3://made-up", bucket.clone());
    for name in ["a.parquet", "s3://made-up/a.parquet"] {
        let write = async |id| {
            fixture.save("new", &ids([id]));
            let contents = fs::read(fixture.path("new")).unwrap();
            fs::rename(fixture.path("new"), fixture.path("a.parquet")).unwrap();
            bucket.put(&"a.parquet".into(), contents.into()).await.unwrap();
        };
        write(1).await;
        fixture.add(name).await.unwrap();
        assert_eq!(fixture.query("SELECT id FROM t").await, "1");
        write(2).await;
        let file = &fixture.files()[0];
        assert_fails(fixture.read(file, fixture.request(file)).await, &["a.parquet has changed"]);
        assert_fails(fixture.try_query("SELECT count(*) FROM t").await, &["a.parquet has changed"]);
        assert_eq!(fixture.add(name).await.unwrap(), 1);
        assert_eq!(fixture.query("SELECT id FROM t").await, "2");

        fs::remove_file(fixture.path("a.parquet")).unwrap();
        bucket.delete(&"a.parquet".into()).await.unwrap();
        assert_fails(
            fixture.try_query("SELECT id FROM t").await,
            &["no longer exists", "DROP FILES"],
        );
        assert_eq!(
            fixture.tables.drop_files(&fixture.table(), &fixture.pattern(name)).await.unwrap(),
            1
        );
    }
}

#[tokio::test]
async fn patterns_match_alike_on_disk_in_buckets_and_when_dropping() {
    let names =
        ["a.parquet", "d=1/b.parquet", "d=1/x/c.parquet", "d=2/100% é#.parquet", "d=2/.e.parquet"];
    let fixture = events().await;
    let bucket = Arc::new(InMemory::new());
    fixture.tables.storage.files.stores().register("s3://made-up", bucket.clone());
    for (id, name) in (1..).zip(names) {
        let name = format!("in/{name}");
        fixture.save(&name, &ids([id]));
        let contents = fs::read(fixture.path(&name)).unwrap();
        bucket.put(&object_store::path::Path::parse(name).unwrap(), contents.into()).await.unwrap();
    }
    let cases = [
        ("in/*.parquet", "1"),
        ("in/*/*.parquet", "2; 4"),
        ("in/**/*.parquet", "1; 2; 3; 4"),
        ("in/d=1/", "2; 3"),
        ("in/d=[12]", "2; 3; 4"),
        ("in/**/{a,c}.parque?", "1; 3"),
        ("in/d=2/.*", "5"),
    ];
    for (root, (pattern, expected)) in ["", "s3://made-up/"].into_iter().cartesian_product(cases) {
        let pattern = format!("{root}{pattern}");
        let added = fixture.add(&pattern).await.unwrap();
        assert_eq!(fixture.query("SELECT id FROM t ORDER BY id").await, expected, "{pattern}");
        let drop =
            async || fixture.tables.drop_files(&fixture.table(), &fixture.pattern(&pattern)).await;
        assert_eq!(drop().await.unwrap(), added, "{pattern}");
        assert_fails(drop().await, &["no file that was added"]);
    }
}

#[tokio::test]
async fn the_databases_own_files_are_refused() {
    let fixture = events().await;
    fixture.insert(ids([1])).await.unwrap();
    symlink(fixture.path("db"), fixture.path("link")).unwrap();
    assert_fails(fixture.add("link/**/*.parquet").await, &["database's own files"]);
}

#[tokio::test]
async fn a_value_that_does_not_fit_is_an_error_and_never_null() {
    let table = evaluate("SELECT now()::TIMESTAMP AS at, arrow_cast('', 'Utf8View') AS text").await;
    let fixture = Fixture::with_table(WriteOptions::default(), definition_of(&table)).await;
    let stored = "SELECT arrow_cast('9999-12-31', 'Timestamp(ms)') AS at, X'ff' AS text";
    fixture.save("a.parquet", &evaluate(stored).await);
    fixture.add("a.parquet").await.unwrap();
    assert_fails(fixture.try_query("SELECT at FROM t").await, &["a.parquet", "`at`", "9999-12-31"]);
    assert_fails(fixture.try_query("SELECT text FROM t").await, &["a.parquet", "`text`"]);
}

#[tokio::test]
async fn files_are_queried_in_place_with_the_columns_of_them_all() {
    let fixture = Fixture::new(WriteOptions::default()).await;
    let first =
        "SELECT 1::INT AS n, {a: 1} AS s, column1::DOUBLE AS x FROM (VALUES ('7'), ('NaN'))";
    fixture.save("in/zip=007/k=1/a.parquet", &evaluate(first).await);
    fixture
        .save("in/zip=100/k=2/b.parquet", &evaluate("SELECT {b: 'b'} AS s, 5000000000 AS n").await);
    let open = async || {
        fixture.tables.parquet_files(fixture.tables.find_files(&fixture.pattern("in")).await?).await
    };
    let files = open().await.unwrap();
    let frame = || fixture.context.read_table(files.provider()).unwrap();
    let rows = async |filter| {
        let kept = frame().filter(frame().parse_sql_expr(filter).unwrap()).unwrap().collect().await;
        kept.unwrap().iter().flat_map(lines).collect_vec()
    };
    assert_eq!(rows("x > 9").await, ["1 {a: 1, b: NULL} NaN 007 1"]);
    assert_eq!(rows("k + 1 = 3").await, ["5000000000 {a: NULL, b: b} NULL 100 2"]);

    fixture.save("in/zzz.parquet", &evaluate("SELECT 'one' AS n").await);
    assert_fails(open().await, &["`n`", "zzz.parquet"]);
}

#[tokio::test]
async fn damage_anywhere_in_a_file_gives_rows_or_an_error_that_names_it() {
    let fixture = Fixture::new(WriteOptions::default()).await;
    let rows = evaluate("SELECT value, 'v' || value AS s, [value] AS l FROM range(20)").await;
    let whole = parquet_bytes(&rows, Default::default());
    let mut failures = 0;
    for position in (0..whole.len()).step_by(5) {
        let (name, mut contents) = (format!("{position}.parquet"), whole.clone());
        contents[position] ^= 0x55;
        fs::write(fixture.path(&name), contents).unwrap();
        let found = fixture.tables.find_files(&fixture.pattern(&name)).await.unwrap();
        let read = async {
            let files = fixture.tables.parquet_files(found).await?;
            futures::TryStreamExt::try_collect::<Vec<_>>(files.batches()).await
        };
        if let Err(error) = read.await {
            assert!(error.to_string().contains(&name), "{error}");
            failures += 1;
        }
    }
    assert!(failures > 0);
}

#[test]
fn addresses_have_one_spelling() {
    let cases = [
        ("S3A://bucket//a/b%20c?.parquet", "s3://bucket/a/b%20c?.parquet"),
        ("file:///tmp/a%20b", "/tmp/a b"),
        ("/tmp/./a%20b", "/tmp/a%20b"),
        (
            "https://example.invalid/a b.parquet?key=1",
            "https://example.invalid/a%20b.parquet?key=1",
        ),
    ];
    for (text, expected) in cases {
        let address = Address::parse(text).unwrap();
        assert_eq!(address.to_string(), expected);
        assert_eq!(Address::parse(expected).unwrap(), address);
    }
    assert_fails(Address::parse("ftp://host/a"), &["use a path"]);
}
