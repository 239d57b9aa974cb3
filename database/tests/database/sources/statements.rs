//! The statements themselves: their options, their rights and their secrets.

use fulmar_database::{ErrorKind, Options, redact};

use super::Kafka;
use crate::{Fixture, answer};

#[tokio::test(flavor = "multi_thread")]
async fn options_are_checked_before_anything_is_made() {
    let (kafka, fixture) = (Kafka::new(1), Fixture::new().await);
    fixture.run("CREATE TABLE t (n BIGINT, label TEXT)").await;
    let with = |options: &str| format!("CREATE SOURCE s INTO t WITH ({options})");
    for (sql, wanted) in [
        (with("topic = 'a'"), "such as kafka ="),
        (with("kafka = '127.0.0.1:1'"), "such as topic ="),
        (with("kafka = 'ssl://127.0.0.1:1', topic = 'a'"), "host:port"),
        (with("kafka = '127.0.0.1:1', topic = '^a.*'"), "one name"),
        (kafka.source("topic = 'again'"), "twice"),
        (kafka.source("'plugin.library.paths' = 'x'"), "has no option"),
        (kafka.source("format = 'csv'"), "json or avro"),
        (kafka.source("format = 'avro'"), "schema_registry"),
        (kafka.source("schema_registry = 'http://127.0.0.1:1'"), "other format"),
        (kafka.source("format = avro, schema_registry = 'http://a:b@127.0.0.1:1'"), "a login"),
        (kafka.source("sasl_mechanism = 'gssapi'"), "PLAIN or"),
        (kafka.source("sasl_username = 'ann'"), "with one of"),
        (kafka.source("tls_ca = '/no/such/file'"), "file that exists"),
        (kafka.source("commit_interval = '1 hour'"), "up to a minute"),
        (kafka.source("offset_column = 'label'"), "fitting type"),
        (kafka.source("offset_column = 'n', key_column = 'n'"), "is free"),
        (kafka.source("dead_letters = 't'"), "not a table of dead letters"),
        (kafka.source("start = 'soon'"), "starts at"),
        (kafka.source("").replace("INTO t", "INTO missing"), "missing"),
        ("ALTER SOURCE s PAUSE".to_owned(), "no source named"),
        ("DROP SOURCE s".to_owned(), "no source named"),
    ] {
        let error = fixture.refusal(&sql).await;
        assert!(error.to_string().contains(wanted), "{sql}: {error}");
        assert_eq!(error.kind(), ErrorKind::Invalid, "{sql}: {error}");
    }
    fixture.run("ALTER SOURCE IF EXISTS s PAUSE").await;
    fixture.run("DROP SOURCE IF EXISTS s").await;
    assert_eq!(fixture.run("SHOW SOURCES").await, "");
    assert_eq!(fixture.run("SHOW TABLES").await, "t table");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_source_goes_with_its_table_and_its_transaction() {
    let kafka = Kafka::new(1);
    kafka.send_numbers(0, 0..3);
    let fixture = Fixture::fed_by(&kafka, "").await;
    fixture.until_numbers(0..3).await;
    assert!(fixture.refusal(&kafka.source("")).await.to_string().contains("already exists"));
    fixture.run(&kafka.source("").replace("SOURCE", "SOURCE IF NOT EXISTS")).await;
    let error = fixture.refusal("DROP TABLE s_dead_letters").await.to_string();
    assert!(error.contains("dead letters of source `s`"), "{error}");
    let error = fixture.refusal("ALTER SOURCE s SET (topic = 'other')").await.to_string();
    assert!(error.contains("cannot be changed"), "{error}");

    fixture.run("DROP TABLE t").await;
    assert_eq!(fixture.run("SHOW SOURCES").await, "");
    for end in ["ROLLBACK", "COMMIT"] {
        for sql in ["BEGIN", "CREATE TABLE t (n BIGINT)", &kafka.source(""), end] {
            fixture.run(sql).await;
        }
    }
    fixture.until_numbers(0..3).await;
    fixture.run("DROP SOURCE s").await;
    fixture.run("DROP TABLE s_dead_letters").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn clients_need_rights_and_reach_only_what_is_allowed() {
    let (kafka, other, mut options) = (Kafka::new(1), Kafka::new(1), Options::default());
    options.allowed_paths = kafka.brokers().split(',').map(|it| format!("kafka://{it}")).collect();
    let fixture = Fixture::with(options).await;
    let (root, ann) = (fixture.client("root", "SUPERUSER").await, fixture.client("ann", "").await);
    fixture.run("CREATE TABLE t (n BIGINT)").await;
    let file = fixture.folder.path().join("secret");
    std::fs::write(&file, "word").unwrap();
    let login = format!("sasl_username = 'a', sasl_password_file = '{}'", file.display());
    let forbidden = async |session: &fulmar_database::Session, sql: &str| {
        let error = answer(session.sql(sql).await).await.expect_err(sql);
        assert_eq!(error.kind(), ErrorKind::Forbidden, "{sql}: {error}");
    };
    forbidden(&ann, &kafka.source("")).await;
    forbidden(&root, &other.source("")).await;
    forbidden(&root, &kafka.source(&login)).await;
    forbidden(&root, &kafka.source("format = avro, schema_registry = 'http://127.0.0.1:1'")).await;
    root.sql(&kafka.source("")).await.unwrap();
    forbidden(&root, &format!("ALTER SOURCE s SET (kafka = '{}')", other.brokers())).await;

    let listed =
        async || answer(ann.sql("SELECT source_name, options FROM system.sources").await).await;
    assert_eq!(listed().await.unwrap(), "");
    fixture.run("GRANT READ, WRITE ON t TO ann").await;
    assert_eq!(listed().await.unwrap(), "s NULL");
    for sql in ["ALTER SOURCE s PAUSE", "ALTER SOURCE s RESET TO EARLIEST", "DROP SOURCE s"] {
        forbidden(&ann, sql).await;
    }
    fixture.run("GRANT ADMIN ON t TO ann").await;
    forbidden(&ann, "ALTER SOURCE s SET (commit_interval = '1s')").await;
    for sql in ["ALTER SOURCE s PAUSE", "DROP SOURCE s"] {
        ann.sql(sql).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn passwords_are_never_shown() {
    let (kafka, fixture) = (Kafka::new(1), Fixture::new().await);
    fixture.run("CREATE TABLE t (n BIGINT)").await;
    let create = kafka.source("sasl_username = 'ann', sasl_password = 'hunter2'");
    let mut shown = Vec::new();
    for sql in [
        create.replace("sasl_password", "sasl_pasword"),
        create.replace("password =", "password = ="),
        create.replace("= 'hunter2'", "'a' 'hunter2'"),
        create.replace("CREATE", "CRATE").replace("'hunter2'", "hunter2"),
        create.replace("WITH (", "WITH "),
        kafka.source("format = avro, schema_registry = 'http://ann:hunter2@127.0.0.1:1'"),
    ] {
        shown.extend([fixture.refusal(&sql).await.to_string(), redact(&sql).into_owned()]);
    }
    let harmless = "ALTER TABLE t ADD COLUMN source DECIMAL(5, 2)";
    assert_eq!(redact(harmless), harmless);
    fixture.run(&create).await;
    // The mock knows no SASL.
    fixture.until_source("state", "retrying").await;
    fixture.run("ALTER SOURCE s SET (sasl_password = hunter2)").await;
    for sql in ["SHOW SOURCES", "SELECT * FROM system.queries"] {
        shown.push(fixture.run(sql).await);
    }
    shown.iter().for_each(|text| assert!(!text.contains("hunter2"), "{text:.2000}"));

    fixture.run("ALTER SOURCE s SET (sasl_username = '', sasl_password = '')").await;
    kafka.send_numbers(0, 0..3);
    fixture.until_numbers(0..3).await;
}
