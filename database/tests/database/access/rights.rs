//! What each right lets a user do, and see.

use fulmar_database::{ErrorKind, Ingest, Prepared, Result, WriteMode};
use futures::stream;

use super::{assert_forbidden, plan_hits, refusal, row, run};
use crate::Fixture;

async fn with_tables() -> Fixture {
    let db = Fixture::new().await;
    let tables = "CREATE TABLE open AS SELECT 1 AS n; CREATE TABLE secret AS SELECT 2 AS hidden; \
                  CREATE VIEW peek AS SELECT hidden AS n FROM secret";
    run(&db.session, tables).await;
    db
}

#[tokio::test(flavor = "multi_thread")]
async fn no_way_of_naming_a_table_gets_round_its_rights() {
    let db = with_tables().await;
    let ann = db.enrol("ann", "").await;
    run(&db.session, "GRANT ALL ON open, peek TO ann; GRANT CREATE TO ann").await;
    ann.allow_transfers();
    let statements = [
        "SELECT * FROM secret",
        "SELECT count(*) FROM fulmar.public.\"secret\"",
        "SELECT nonsense FROM SECRET LIMIT 0",
        "FROM secret",
        "SELECT (SELECT max(hidden) FROM secret)",
        "SELECT * FROM open WHERE n IN (SELECT hidden FROM secret)",
        "SELECT * FROM open WHERE EXISTS (SELECT 1 FROM secret WHERE hidden = n)",
        "SELECT * FROM open ORDER BY (SELECT max(hidden) FROM secret)",
        "SELECT * FROM open, LATERAL (SELECT * FROM secret) s",
        "SELECT n FROM open UNION SELECT hidden FROM secret",
        "WITH s AS (SELECT * FROM secret) SELECT * FROM s",
        "WITH secret AS (SELECT * FROM secret) SELECT * FROM secret",
        "SELECT * FROM peek",
        "EXPLAIN SELECT * FROM secret",
        "EXPLAIN ANALYZE SELECT * FROM peek",
        "DESCRIBE secret",
        "SHOW COLUMNS FROM secret",
        "SHOW CREATE TABLE secret",
        "COPY secret TO STDOUT",
        "CREATE TABLE mine AS SELECT * FROM secret",
        "CREATE VIEW mine AS SELECT * FROM secret",
        "INSERT INTO open SELECT * FROM secret",
    ];
    for sql in statements {
        // Often enough for its plan to be kept.
        for _ in 0..4 {
            if !sql.starts_with(['C', 'I']) && !sql.contains("nonsense") {
                db.run(sql).await;
            }
            assert_forbidden(&ann, sql).await;
        }
    }
    for sql in [
        "INSERT INTO open VALUES ((SELECT max(hidden) FROM secret))",
        "CREATE TABLE mine (n INT DEFAULT (SELECT max(hidden) FROM secret))",
        "SELECT * FROM generate_series(1, (SELECT max(hidden) FROM secret))",
        "SELECT * FROM other.system.tables",
    ] {
        refusal(&ann, sql).await;
    }
    assert_eq!(run(&ann, "WITH secret AS (SELECT 7) SELECT * FROM secret").await, "7");
    assert_eq!(run(&ann, "SELECT * FROM open").await, "1");

    db.run("GRANT READ ON secret TO ann").await;
    assert_eq!(run(&ann, "SELECT * FROM peek").await, "2");
    db.run("REVOKE ALL ON peek FROM ann").await;
    assert_forbidden(&ann, "SELECT * FROM peek").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn each_statement_needs_its_right() {
    let db = with_tables().await;
    let ann = db.enrol("ann", "").await;
    db.run("CREATE USER bob").await;
    ann.allow_transfers();
    // Each step's statements are forbidden until its grant.
    let steps: [(&str, &[&str]); 7] = [
        ("GRANT INSERT ON open TO ann", &["INSERT INTO open VALUES (3)", "COPY open FROM STDIN"]),
        ("GRANT SELECT ON TABLE open TO ann", &["SELECT * FROM open"]),
        (
            "GRANT CREATE ON SCHEMA public TO ann",
            &["CREATE TABLE a (n INT)", "CREATE VIEW b AS SELECT 1"],
        ),
        (
            "GRANT ADMIN ON open TO ann",
            &[
                "TRUNCATE open",
                "OPTIMIZE TABLE open",
                "GRANT READ ON open TO bob",
                "CREATE OR REPLACE TABLE open (n INT)",
            ],
        ),
        ("GRANT READ ON ALL TABLES TO ann", &["SELECT * FROM peek"]),
        (
            "GRANT ALL ON ALL TABLES IN SCHEMA public TO ann",
            &["DROP VIEW peek", "DROP TABLE IF EXISTS secret"],
        ),
        (
            "ALTER USER ann SUPERUSER",
            &[
                "CHECKPOINT",
                "CREATE USER eve",
                "ALTER USER ann RATE LIMIT DEFAULT",
                "ALTER USER ann PASSWORD 'x' SUPERUSER",
                "ALTER USER bob PASSWORD 'x'",
                "CREATE TOKEN ci FOR bob",
                "DROP TOKEN ci FOR bob",
                "GRANT FILES TO ann",
                "GRANT READ ON ALL TABLES TO bob",
                "DROP USER bob",
                "SET datafusion.execution.target_partitions = 3",
                "SET FULMAR.rows_per_crack = 1",
            ],
        ),
    ];
    for (done, (grant, allowed)) in steps.iter().enumerate() {
        for sql in steps[done..].iter().flat_map(|(_, statements)| *statements) {
            assert_forbidden(&ann, sql).await;
        }
        run(&ann, "SET TIME ZONE 'Europe/Oslo'; SET statement_timeout = '1min'").await;
        db.run(grant).await;
        run(&ann, &allowed.join(";")).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_sessions_own_calls_need_rights_too() {
    let db = with_tables().await;
    let ann = db.enrol("ann", "").await;
    db.run("GRANT READ ON open TO ann").await;
    let batch = row(5);
    let write = async |name, mode| {
        ann.write_table(name, batch.schema(), mode, stream::iter([Ok(batch.clone())])).await
    };
    let ingest = async || {
        let options = vec![("format".into(), "csv".into())];
        let ingest = Ingest { table: "open".into(), options, ..Ingest::default() };
        ann.ingest(ingest, stream::iter([Ok("n\n6\n".into())])).await
    };
    let describe = async |sql| ann.describe(&Prepared::new(sql).unwrap(), &[]).await.map(drop);
    let outcomes: [Result<()>; 7] = [
        write("open", WriteMode::Append).await.map(drop),
        write("open", WriteMode::Replace).await.map(drop),
        write("new", WriteMode::CreateOrAppend).await.map(drop),
        ingest().await.map(drop),
        ann.table_schema("secret").await.map(drop),
        describe("SELECT * FROM secret").await,
        describe("INSERT INTO secret VALUES ($1)").await,
    ];
    assert_eq!(outcomes.map(|it| it.unwrap_err().kind()), [ErrorKind::Forbidden; 7]);
    run(&db.session, "GRANT WRITE ON open TO ann; GRANT CREATE TO ann").await;
    assert_eq!(write("open", WriteMode::Replace).await.unwrap_err().kind(), ErrorKind::Forbidden);
    write("open", WriteMode::Append).await.unwrap();
    write("new", WriteMode::Create).await.unwrap();
    ingest().await.unwrap();
    assert_eq!(run(&ann, "SELECT sum(n) FROM (FROM open UNION ALL FROM new)").await, "17");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kept_plan_follows_each_users_rights() {
    let db = with_tables().await;
    let (ann, bob) = (db.enrol("ann", "").await, db.enrol("bob", "").await);
    let query = |n: u32| format!("SELECT count(*) FROM open WHERE n < {n}");
    db.run("GRANT READ ON open TO ann").await;
    for n in 2..6 {
        assert_forbidden(&bob, &query(n)).await;
    }
    let before = plan_hits(&ann).await;
    for n in 6..12 {
        assert_eq!(run(&ann, &query(n)).await, "1");
        assert_forbidden(&bob, &query(n)).await;
    }
    assert!(plan_hits(&ann).await >= before + 4);
    db.run("REVOKE SELECT ON open FROM ann").await;
    assert_forbidden(&ann, &query(2)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn listings_show_only_what_the_user_has_a_right_to() {
    let db = with_tables().await;
    let ann = db.enrol("ann", "").await;
    let script = "CREATE USER bob; CREATE TOKEN ci FOR bob; GRANT READ ON secret TO bob; \
                  GRANT WRITE ON open TO ann; CHECKPOINT";
    run(&db.session, script).await;
    let names = |from: &str| format!("SELECT DISTINCT table_name FROM {from}");
    let public =
        |table: &str| names(&format!("information_schema.{table} WHERE table_schema = 'public'"));
    for sql in [
        names("system.tables"),
        names("system.files"),
        public("tables"),
        public("columns"),
        public("views"),
    ] {
        assert_eq!(run(&ann, &sql).await, "open", "{sql}");
        assert!(db.run(&sql).await.contains("secret"), "{sql}");
    }
    assert_eq!(run(&ann, "SHOW TABLES").await, "open table");
    assert_eq!(run(&ann, "SHOW USERS").await, "ann false true NULL");
    assert_eq!(run(&ann, "SHOW GRANTS").await, "ann WRITE open");
    assert_eq!(run(&ann, "SHOW GRANTS FOR bob").await, "");
    assert_eq!(run(&ann, "SHOW TOKENS").await, "");
    assert_eq!(ann.tables().await.unwrap().len(), 1);
    // The columns of a view are those of its tables.
    db.run("GRANT READ ON peek TO ann").await;
    assert_eq!(run(&ann, &public("columns")).await, "open");
}

#[tokio::test(flavor = "multi_thread")]
async fn rights_belong_to_a_table_and_not_to_its_name() {
    let db = with_tables().await;
    let ann = db.enrol("ann", "").await;
    run(&db.session, "GRANT READ ON open, secret, peek TO ann; GRANT CREATE TO ann").await;
    run(&ann, "CREATE TABLE mine (n INT); INSERT INTO mine VALUES (1); SELECT * FROM mine").await;
    let again = "DROP TABLE open, mine; CREATE TABLE open (n INT); CREATE TABLE mine (n INT); \
                 CREATE OR REPLACE VIEW peek AS SELECT 1";
    run(&db.session, again).await;
    for name in ["open", "mine", "peek"] {
        assert_forbidden(&ann, &format!("SELECT * FROM {name}")).await;
    }
    assert_eq!(db.run("SHOW GRANTS").await, "ann CREATE NULL; ann READ secret");
}
