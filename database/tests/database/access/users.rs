//! Passwords and tokens.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use fulmar_database::{ADMIN, Database, ErrorKind, ScalarValue, redact};

use super::{assert_forbidden, refusal, run};
use crate::Fixture;

/// What RFC 7677 derives from the password `pencil`.
const PENCIL: &str = "SCRAM-SHA-256$4096:W22ZaJ0SNY7soEsUEjb6gQ==$\
    WG5d8oPm3OtcPnkdi4Uo7BkeZkBFzpcXkuLmtbsT4qY=:wfPLwcE6nTWhTAmQ7tl2KeoiWGPlZqQxSrmfPwDl2dU=";

async fn gets_in(database: &Database, name: &str, password: &str) -> bool {
    let outcome = database.users().check_password(name, password).await;
    outcome.inspect_err(|error| assert_eq!(error.kind(), ErrorKind::Unauthenticated)).is_ok()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_remembered_password_ends_with_the_password_or_the_user() {
    let db = Fixture::new().await;
    let ann = db.enrol("ann", "").await;
    db.enrol("bob", "").await;
    for (name, password, fits) in
        [("ann", "ann", true), ("ann", "bob", false), ("ann", "", false), ("eve", "ann", false)]
    {
        assert_eq!(gets_in(&db.database, name, password).await, fits, "{name} {password}");
    }
    // SASLprep drops the soft hyphen.
    let new = vec![ScalarValue::from("n\u{ad}ew")];
    ann.sql_with("ALTER USER ann PASSWORD $1", new).await.unwrap();
    assert!(!gets_in(&db.database, "ann", "ann").await);
    assert!(gets_in(&db.database, "ann", "new").await);

    db.run("DROP USER ann").await;
    assert!(!gets_in(&db.database, "ann", "new").await);
    db.run("CREATE USER ann").await;
    assert!(!gets_in(&db.database, "ann", "").await);
    assert_eq!(refusal(&ann, "SELECT 1").await.kind(), ErrorKind::Unauthenticated);
}

#[tokio::test(flavor = "multi_thread")]
async fn scram_follows_the_example_of_its_rfc() {
    let db = Fixture::new().await;
    db.run(&format!("CREATE USER \"user\" PASSWORD '{PENCIL}'")).await;
    assert!(gets_in(&db.database, "user", "pencil").await);
    assert!(!gets_in(&db.database, "user", PENCIL).await);

    let nonce = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
    let message = format!(
        "n=user,r=rOprNGfwEbeRWgbNEkqO,r={nonce},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096,c=biws,r={nonce}"
    );
    let proof = BASE64_STANDARD.decode("dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=").unwrap();
    let scram = db.database.users().scram("user").await.unwrap();
    let (user, signature) = scram.verify(message.as_bytes(), &proof).unwrap();
    assert_eq!(user.name(), "user");
    assert_eq!(BASE64_STANDARD.encode(signature), "6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
    assert!(scram.verify(b"another message", &proof).is_err());
    assert!(scram.verify(message.as_bytes(), &[&proof[..], &[0]].concat()).is_err());

    let unknown = db.database.users().scram("nobody").await.unwrap();
    assert_eq!((unknown.salt().len(), unknown.iterations()), (16, 4096));
    assert!(unknown.verify(message.as_bytes(), &proof).is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn users_outlast_reopening_and_no_file_holds_their_secrets() {
    let db = Fixture::new().await;
    assert!(!db.database.users().has_admin().await.unwrap());
    db.database.users().set_up_admin("first-secret").await.unwrap();
    db.database.users().set_up_admin("second-secret").await.unwrap();
    let before = "CREATE TABLE t (n INT); CREATE USER ann RATE LIMIT 50; GRANT READ ON t TO ann; \
                  CHECKPOINT; GRANT WRITE ON t TO ann; CREATE TOKEN ci FOR ann";
    let token = run(&db.session, before).await;
    let salt = db.database.users().scram("nobody").await.unwrap().salt().to_vec();
    db.database.close().await.unwrap();

    let mut paths = vec![db.folder.path().to_owned()];
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else {
            let contents = String::from_utf8_lossy(&std::fs::read(&path).unwrap()).into_owned();
            assert!(!contents.contains("-secret") && !contents.contains(&token), "{path:?}");
        }
    }
    let database = Database::open(db.folder.path().join("db")).await.unwrap();
    assert!(!gets_in(&database, ADMIN, "first-secret").await);
    assert!(gets_in(&database, ADMIN, "second-secret").await);
    let ann = database.users().check_token(&token).await.unwrap();
    assert_eq!(database.users().rate_limit(&ann), 50.try_into().ok());
    assert_eq!(run(&database.session(), "SHOW GRANTS").await, "ann READ t; ann WRITE t");
    assert_eq!(database.users().scram("nobody").await.unwrap().salt(), salt);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_ends_when_it_is_dropped_or_expires() {
    let db = Fixture::new().await;
    let (ann, users) = (db.enrol("ann", "").await, db.database.users());
    let token = run(&ann, "CREATE TOKEN ci EXPIRES IN '1 day'").await;
    let by_token = db.connect(users.check_token(&token).await.unwrap());
    assert!(run(&by_token, "SHOW TOKENS").await.starts_with("ann ci "));
    assert_forbidden(&by_token, "CREATE TOKEN longer").await;
    assert_forbidden(&by_token, "ALTER USER ann PASSWORD 'mine'").await;
    run(&ann, "DROP TOKEN ci").await;
    assert_eq!(refusal(&by_token, "SELECT 1").await.kind(), ErrorKind::Unauthenticated);

    let brief = run(&ann, "CREATE TOKEN brief EXPIRES IN '1 millisecond'").await;
    tokio::time::sleep(Duration::from_millis(2)).await;
    for token in [token.as_str(), &brief, "", "fulmar_"] {
        assert_eq!(users.check_token(token).await.unwrap_err().kind(), ErrorKind::Unauthenticated);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_error_or_record_of_a_statement_shows_a_password() {
    let db = Fixture::new().await;
    let root = db.enrol("root", "SUPERUSER").await;
    run(&root, "CREATE USER ann WITH PASSWORD 'hunter2'; alter user ann identified by E'hunter2'")
        .await;
    let mistakes = [
        "CREATE USER ann PASSWORD 'hunter2'",
        "CREATE USER bob PASSWORD hunter2",
        "CREATE USER bob PASSWORD \"hunter2\"",
        "CREATE USER bob PASSWORD $$hunter2$$",
        "CREATE USER bob PASSWORD 'hunter2",
        "CREATE USER bob PASSWORD 'it's hunter2'",
        "CREATE USER bob 'hunter2'",
        "CREATE USER bob PASSWORD 'SCRAM-SHA-256$hunter2'",
        "CREATE USER bob RATE LIMIT 'hunter2'",
        "CREATE /* */ USER bob PASSWORD /* */ 'hunter2' NONSENSE",
        "CREATE ROLE bob LOGIN PASSWORD 'hunter2'",
        "CRATE USER bob PASSWORD 'hunter2'",
        "EXPLAIN CREATE USER bob PASSWORD 'hunter2'",
        "EXPLAIN ALTER USER ann 'hunter2'",
        "SELECT 1; ALTER USER ann PASSWORD 'hunter2'",
    ];
    for sql in mistakes {
        let error = refusal(&root, sql).await.to_string();
        assert!(!error.to_lowercase().contains("hunter2"), "{sql}: {error}");
    }
    let token = run(&root, "CREATE TOKEN ci").await;
    assert!(!refusal(&root, &format!("DROP TOKEN {token}")).await.to_string().contains(&token));
    let record = run(&root, "SELECT * FROM system.queries").await;
    assert!(record.contains("CREATE USER bob …"), "{record}");
    assert!(!record.contains("hunter2") && !record.contains(&token), "{record}");
    for plain in
        ["SELECT user, password FROM t", "CREATE TABLE t (password TEXT)", "FROM 'http://a/@b'"]
    {
        assert_eq!(redact(plain), plain);
    }
    let secret = token.strip_prefix("fulmar_").unwrap();
    for text in [
        format!("ALTER USER {token}"),
        format!("creat user x password {secret}"),
        format!("creat user x pasword {secret}"),
        format!("create usr x with password {secret}"),
        format!("alter /**/ user ann password \"{secret}\""),
        format!("SELECT 1; alter -- é\n user ann {secret}"),
        format!("COPY t FROM 'https://u:{secret}@host/x.csv'"),
        format!("FROM 'https://u:a/{secret}@host/x.csv'"),
        format!("FROM 'https://{secret}@host/x.csv'"),
        format!("FROM 'https://host/x.csv?a=1&X-Amz-Signature={secret}'"),
    ] {
        assert!(!redact(&text).contains(&secret[..6]), "{text}");
    }
}
