//! How far a user's statements reach into files and the web.

use std::fs;
use std::os::unix::fs::symlink;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use fulmar_database::{Database, Options, Session};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use super::{assert_forbidden, refusal, run};
use crate::Fixture;

const CSV: &str = "n\n1\n";

/// The database and a key lie in the allowed folder `in`, beside which is `in2`.
async fn fenced() -> (Fixture, Session, String) {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().to_str().unwrap().to_owned();
    for name in ["in/a.csv", "in/key.csv", "in/links/own.csv", "in2/b.csv"] {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, CSV).unwrap();
    }
    let links = [
        ("in2", "out"),
        ("in2/b.csv", "b.csv"),
        ("in2/none.csv", "broken.csv"),
        ("in/db", "db"),
        ("in/key.csv", "key.csv"),
        ("in/a.csv", "a.csv"),
    ];
    for (target, name) in links {
        symlink(format!("{root}/{target}"), format!("{root}/in/links/{name}")).unwrap();
    }
    let options = Options {
        allowed_paths: vec![format!("{root}/in")],
        protected_paths: vec![format!("{root}/in/key.csv")],
        ..Options::default()
    };
    let database = Database::open_with(format!("{root}/in/db"), options).await.unwrap();
    let db = Fixture { folder, session: database.session(), database };
    run(&db.session, "CREATE TABLE t AS SELECT 1 AS n; CHECKPOINT").await;
    let user = db.enrol("root", "SUPERUSER").await;
    (db, user, root)
}

fn statements(path: &str) -> [String; 8] {
    [
        format!("SELECT * FROM '{path}'"),
        format!("EXPLAIN SELECT (SELECT count(*) FROM '{path}')"),
        format!("DESCRIBE '{path}'"),
        format!("CREATE VIEW v AS SELECT * FROM '{path}'"),
        format!("COPY t FROM '{path}'"),
        format!("COPY t TO '{path}' (format csv)"),
        format!("ALTER TABLE t ADD FILES '{path}'"),
        format!("ALTER TABLE t DROP FILES '{path}'"),
    ]
}

#[tokio::test(flavor = "multi_thread")]
async fn even_a_superuser_stays_under_the_allowed_paths() {
    let (db, user, root) = fenced().await;
    let outside = [
        "in2/b.csv",
        "in2/none.csv",
        "in2",
        "in2/[",
        "in/*/../../in2/b.csv",
        "in*/b.csv",
        "in/../in2/b.csv",
        "in/none/../../in2/b.csv",
        "in2/../in/a.csv",
        "in/links/out/b.csv",
        "in/links/out/none.csv",
        "in/links/out/*.csv",
        "in/links/b.csv",
        "in/links/broken.csv",
        "in/key.csv",
        "in/./key.csv",
        "in/links/key.csv",
        "in/db",
        "in//db/data/*/*.parquet",
        "in/db/none.csv",
        "in/links/db/data",
    ];
    let paths = outside.iter().map(|path| format!("{root}/{path}"));
    let urls = ["in2/b.csv", "in/%2e%2e/in2/b.csv", "in%2f..%2fin2/b.csv", "in/%6bey.csv"];
    for path in paths.chain(urls.map(|path| format!("file://{root}/{path}"))) {
        for sql in statements(&path) {
            // The same words, whether or not anything is there.
            let expected = format!("'{path}' reaches outside the paths that this server allows");
            let error = refusal(&user, &sql).await.to_string();
            assert!(error.starts_with(&expected), "{sql}: {error}");
        }
    }
    for pattern in ["in/links/*.csv", "in/links/o*/*.csv", "in/links/br*", "in/links"] {
        assert_forbidden(&user, &format!("SELECT * FROM '{root}/{pattern}'")).await;
    }
    db.run(&format!("CREATE VIEW v AS SELECT * FROM '{root}/in2/b.csv'")).await;
    assert_eq!(db.run("SELECT * FROM v").await, "1");
    assert_forbidden(&user, "SELECT * FROM v").await;

    // These are only odd names within the folder.
    for name in ["%2e%2e/in2/c.csv", "..\\in2\\c.csv"] {
        run(&user, &format!("COPY t TO '{root}/in/{name}'")).await;
        assert!(db.folder.path().join("in").join(name).exists());
    }
    assert_eq!(fs::read_dir(format!("{root}/in2")).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(format!("{root}/in2/b.csv")).unwrap(), CSV);
}

#[tokio::test(flavor = "multi_thread")]
async fn files_within_them_take_the_right_to_files() {
    let (db, _, root) = fenced().await;
    let ann = db.enrol("ann", "").await;
    run(&db.session, "GRANT ALL ON t TO ann; GRANT CREATE TO ann").await;
    for sql in statements(&format!("{root}/in/a.csv")) {
        assert_forbidden(&ann, &sql).await;
    }
    db.run("GRANT FILES TO ann").await;
    let script = format!(
        "COPY t FROM '{root}/in/links/a.csv'; COPY t TO '{root}/in/new/t.parquet'; \
         ALTER TABLE t ADD FILES '{root}/in/new'; SELECT count(*) FROM t"
    );
    assert_eq!(run(&ann, &script).await, "4");
    // Wildcards pass over the key and the database.
    assert_eq!(run(&ann, &format!("SELECT count(*) FROM '{root}/in/*.csv'")).await, "1");
    fs::remove_dir_all(format!("{root}/in/links")).unwrap();
    assert_eq!(run(&ann, &format!("SELECT count(*) FROM '{root}/in/**/*.parquet'")).await, "2");
}

/// Serves a table at every path, and redirects those with `?to=`. Counts its requests.
async fn web_server() -> (String, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, requests) = (format!("http://{}", listener.local_addr().unwrap()), Arc::default());
    let count: Arc<AtomicUsize> = Arc::clone(&requests);
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            count.fetch_add(1, SeqCst);
            let mut lines = BufReader::new(&mut socket).lines();
            let request = lines.next_line().await.unwrap().unwrap();
            while lines.next_line().await.unwrap().is_some_and(|line| !line.is_empty()) {}
            let status = match request.split(' ').nth(1).unwrap().split_once("?to=") {
                Some((_, target)) => format!("302 Found\r\nLocation: {target}"),
                None => "200 OK".to_owned(),
            };
            let body = if request.starts_with("HEAD") { "" } else { CSV };
            let length = CSV.len();
            let reply = format!(
                "HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}"
            );
            socket.write_all(reply.as_bytes()).await.unwrap();
        }
    });
    (url, requests)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_redirect_is_followed_only_to_an_allowed_url() {
    let ((allowed, _), (other, requests)) = (web_server().await, web_server().await);
    let allowed_paths = vec![format!("{allowed}/in")];
    let db = Fixture::with(Options { allowed_paths, ..Options::default() }).await;
    db.run("CREATE TABLE t (n INT)").await;
    let user = db.enrol("root", "SUPERUSER").await;
    let read = |url: &str| format!("SELECT * FROM '{allowed}/in/{url}'");
    assert_eq!(run(&user, &read("a.csv")).await, "1");
    assert_eq!(run(&user, &read("a.csv?to=/in/b.csv")).await, "1");
    for outside in [format!("{other}/in/a.csv"), format!("{allowed}/in2/a.csv")] {
        for sql in statements(&outside) {
            assert_forbidden(&user, &sql).await;
        }
        refusal(&user, &read(&format!("a.csv?to={outside}"))).await;
        refusal(&user, &read(&format!("a.csv?to=/in/b.csv?to={outside}"))).await;
    }
    assert_eq!(requests.load(SeqCst), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn by_default_no_path_is_allowed() {
    let db = Fixture::new().await;
    let path = db.folder.path().join("a.csv");
    fs::write(&path, CSV).unwrap();
    db.run("CREATE TABLE t (n INT)").await;
    let user = db.enrol("root", "SUPERUSER").await;
    for sql in statements(path.to_str().unwrap()) {
        assert_forbidden(&user, &sql).await;
    }
}
