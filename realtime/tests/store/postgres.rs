//! What can go wrong between a process and the real PostgreSQL that `scripts/with-postgres` starts.

use std::sync::Arc;

use fulmar_catalog::Version;
use fulmar_realtime::{LogUrl, StoreError};
use futures::future::join_all;
use tokio::net::TcpListener;
use tokio_postgres::{Client, NoTls};

use crate::common::*;
use crate::fencing::succeed;
use crate::process::Process;
use crate::relay::{Fault, Relay};

/// `None` if there is no server.
pub fn url() -> Option<String> {
    let url = std::env::var("FULMAR_TEST_POSTGRES");
    url.inspect_err(|_| eprintln!("skipped: run it under scripts/with-postgres")).ok()
}

pub fn address_in(url: &str) -> &str {
    url.split(['@', '/']).nth(3).unwrap()
}

/// The URL of a new schema, and a connection to that.
async fn new_schema() -> Option<(String, Client)> {
    let name = format!("test_{:x}", rand::random::<u64>());
    let url = format!("{}&options=-csearch_path%3D{name}", url()?);
    let (client, driver) = tokio_postgres::connect(&url, NoTls).await.unwrap();
    tokio::spawn(driver);
    client.batch_execute(&format!("CREATE SCHEMA {name}")).await.unwrap();
    Some((url, client))
}

#[tokio::test]
async fn a_lost_request_or_reply_adds_its_rows_once() {
    use Fault::{LostReply, LostRequest};
    let Some(url) = url() else { return };
    let relay = Relay::to(&url).await;
    let place = Place::bucket().logged_in(&relay.url);
    let store = place.create().await;
    let cases: [&[Fault]; 3] = [&[LostReply], &[LostRequest], &[LostRequest, LostReply, LostReply]];
    for (number, faults) in (0..3_i64).zip(cases) {
        relay.faults.lock().extend(faults);
        assert_eq!(insert(&store, number).await.unwrap(), Version(2 + number as u64));
        assert!(relay.faults.lock().is_empty());
    }
    // An outage that outlasts the retries.
    relay.faults.lock().extend([LostReply].into_iter().chain([LostRequest; 5]));
    assert!(matches!(insert(&store, 3).await, Err(StoreError::InDoubt(_))));
    relay.faults.lock().clear();
    insert(&store, 4).await.unwrap();
    assert_eq!(latest(&store).await, [0, 1, 2, 3, 4]);
    assert_eq!(latest(&*place.open().await).await, [0, 1, 2, 3, 4]);
}

#[tokio::test]
async fn a_leader_that_freezes_with_the_log_locked_is_replaced() {
    let Some(url) = url() else { return };
    let relay = Relay::to(&url).await;
    let place = Arc::new(Place::bucket().logged_in(&relay.url).clustered());
    let old = Process::start(&place, brief_lease()).await;
    old.store.commit(create_table()).await.unwrap();
    relay.faults.lock().push_back(Fault::Unfinished);
    let store = old.store.clone();
    let late = old.runtime.spawn(async move { insert(&store, 666).await });
    eventually(async || relay.faults.lock().is_empty()).await;
    let frost = old.freeze().await;
    let successor = place.open().await;
    succeed(&successor).await;
    drop(frost);
    assert!(matches!(late.await.unwrap(), Err(StoreError::Locked { .. })));
    assert_eq!(latest(&old.store).await, [-1]);
}

#[tokio::test]
async fn databases_share_tables_whose_commits_are_synchronous() {
    let Some((url, client)) = new_schema().await else { return };
    let places = [Place::folder(), Place::bucket(), Place::bucket()].map(|it| it.logged_in(&url));
    let stores = join_all(places.iter().map(Place::create)).await;
    let setting = "current_setting('synchronous_commit') = 'on'";
    let check = format!("ALTER TABLE fulmar_groups ADD CHECK ({setting}) NOT VALID");
    client.batch_execute(&check).await.unwrap();
    for (number, store) in (0..3_i64).zip(&stores) {
        insert(store, number).await.unwrap();
    }
    checkpoint_and_trim(&stores[0]).await;
    for (number, place) in (0..3_i64).zip(&places) {
        assert_eq!(latest(&*place.open().await).await, [number]);
    }
    let left = client.query_one("SELECT count(*) FROM fulmar_groups", &[]).await.unwrap();
    assert_eq!(left.get::<_, i64>(0), 4);
}

#[tokio::test]
async fn a_log_that_is_damaged_or_gone_is_an_error() {
    let Some((url, client)) = new_schema().await else { return };
    let place = Place::bucket().logged_in(&url);
    let store = place.create().await;
    store.save_checkpoint().await.unwrap();
    insert(&store, 1).await.unwrap();
    insert(&store, 2).await.unwrap();
    store.close().await.unwrap();
    let cases = [
        ("UPDATE fulmar_groups SET payload = 'x' WHERE first_version = 2", "checksum"),
        ("DELETE FROM fulmar_groups WHERE first_version = 2", "after version 1 are missing"),
        ("UPDATE fulmar_logs SET last_version = 0", "PostgreSQL has lost commits"),
        ("DELETE FROM fulmar_logs", "it is not there"),
        ("DROP TABLE fulmar_logs, fulmar_groups", "it is not there"),
    ];
    for (sql, words) in cases {
        client.batch_execute(sql).await.unwrap();
        assert_fails(place.try_open().await, words);
    }
}

#[tokio::test]
async fn a_host_that_hangs_is_passed_over() {
    let Some(url) = url() else { return };
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let place = Place::bucket();
    place.open_with(with_log(&url)).await.unwrap().commit(create_table()).await.unwrap();
    let hosts = format!("{},{}", silent.local_addr().unwrap(), address_in(&url));
    let url = url.replace(address_in(&url), &hosts) + "&connect_timeout=2";
    assert_eq!(place.open_with(with_log(&url)).await.unwrap().current().version, Version(1));
}

#[tokio::test]
async fn a_server_is_trusted_as_far_as_sslmode_says() {
    let Some(url) = url() else { return };
    let own = format!("sslrootcert={}", std::env::var("FULMAR_TEST_POSTGRES_CA").unwrap());
    let place = Place::bucket();
    place.open_with(with_log(&url)).await.unwrap();
    let misnamed = url.replace("127.0.0.1", "other.invalid") + "&hostaddr=127.0.0.1";
    let cases = [
        (&url, "require".to_owned(), None),
        (&url, format!("verify-full&{own}"), None),
        (&url, "verify-full".to_owned(), Some("UnknownIssuer")),
        (&misnamed, format!("verify-ca&{own}"), None),
        (&misnamed, format!("verify-full&{own}"), Some("not valid for name")),
        (&url, "require&sslrootcert=missing.pem".to_owned(), Some("missing.pem")),
    ];
    for (url, mode, problem) in cases {
        let outcome = place.open_with(with_log(&url.replace("disable", &mode))).await;
        match problem {
            Some(words) => assert_fails(outcome, words),
            None => drop(outcome.unwrap()),
        }
    }
}

#[tokio::test]
async fn a_refused_password_is_not_shown_and_changes_nothing() {
    let Some(url) = url() else { return };
    let (place, options) = (Place::folder(), with_log(&url.replace("made-up", "sesame")));
    place.create().await.close().await.unwrap();
    assert!(!format!("{options:?}").contains("sesame"));
    let error = place.open_with(options).await.unwrap_err().to_string();
    assert!(error.contains("authentication failed") && !error.contains("sesame"), "{error}");
    insert(&*place.open().await, 1).await.unwrap();
}

#[test]
fn a_malformed_url_is_explained_without_its_password() {
    let cases = [
        ("mysql://ann:sesame@host/db", "does not begin with postgres://"),
        ("postgres://ann:sesame@@host/db", "write @ as %40"),
        ("postgres://ann:sesame/x@host/db", "write @ as %40"),
        ("postgres://ann:sesame/db", "a port or a parameter"),
        ("postgres://ann:sesame@/db", "names no host"),
        ("postgres://ann:sesame@host/db?sslmode=sure", "sslmode is"),
        ("postgres://ann:sesame@host/db?target_session_attrs=read-only", "standby"),
    ];
    for (url, words) in cases {
        let error = url.parse::<LogUrl>().unwrap_err().to_string();
        assert!(error.contains(words) && !error.contains("sesame"), "{error}");
    }
    let url: LogUrl = "postgresql://ann:sesame@one,[::1]:6/db?password=sesame".parse().unwrap();
    assert_eq!(url.to_string(), "postgres://one:5432,[::1]:6/db");
}
