//! Joining, leaving, roles and the election.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::Duration;

use fulmar_database::{ClusterOptions, Database, ErrorKind, Options, Secret, Thoroughness};
use futures::future::try_join_all;

use super::{Cluster, node, node_options, until};

fn changed(change: impl FnOnce(&mut ClusterOptions)) -> Options {
    let mut options = node_options();
    change(options.cluster.as_mut().unwrap());
    options
}

fn with_roles(roles: &str) -> Options {
    changed(|cluster| cluster.roles = roles.parse().unwrap())
}

fn leases(cluster: &Cluster) -> usize {
    fs::read_dir(cluster.path().join("nodes")).map_or(0, Iterator::count)
}

#[tokio::test(flavor = "multi_thread")]
async fn nodes_that_start_at_once_find_each_other_and_hand_on_the_lead() {
    let mut cluster = Cluster::start(0).await;
    let path = cluster.path();
    let opening = (0..3).map(|_| Database::open_with(&path, node_options()));
    cluster.nodes = try_join_all(opening).await.unwrap();
    cluster.settle().await;
    let secret = fs::metadata(path.join("cluster-secret")).unwrap();
    assert_eq!(secret.permissions().mode() & 0o077, 0);
    cluster.run(cluster.leader().await, "CREATE TABLE t (n INT)").await;
    let report = Database::verify_at(&path, &Options::default(), Thoroughness::Quick).await;
    assert!(report.unwrap().findings.is_empty());

    for left in (1..=3).rev() {
        let leader = cluster.leader().await;
        let listing = "SELECT count(DISTINCT address), sum(is_writer::INT), sum(is_self::INT), \
                       min(state), min(roles) FROM system.nodes";
        assert_eq!(
            cluster.run(0, listing).await,
            format!("{left} 1 1 up root,data,ingest,compact")
        );
        cluster.run(leader, "INSERT INTO t VALUES (1)").await;
        assert_eq!(cluster.run(0, "SELECT count(*) FROM t").await, (4 - left).to_string());
        assert_eq!(leases(&cluster), left);
        cluster.nodes.remove(leader).close().await.unwrap();
        cluster.settle().await;
    }
    assert_eq!(leases(&cluster), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_crashed_node_is_missed_and_then_forgotten() {
    let hasty = changed(|cluster| cluster.renewal = Duration::from_millis(100));
    let mut cluster = Cluster::with([hasty, node_options()]).await;
    drop(cluster.nodes.pop());
    cluster.settle().await;
    until(|| leases(&cluster) == 1 && node(&cluster.nodes[0]).roster().len() == 1).await;
    // Its own comes back if it is deleted.
    fs::read_dir(cluster.path().join("nodes")).unwrap().for_each(|lease| {
        fs::remove_file(lease.unwrap().path()).unwrap();
    });
    until(|| leases(&cluster) == 1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn only_an_ingest_node_leads() {
    let mut cluster = Cluster::with([with_roles("root, DATA")]).await;
    let refusal = node(&cluster.nodes[0]).leaderless();
    assert!(refusal.to_string().contains("no node with the role `ingest`"), "{refusal}");
    cluster.add(with_roles("ingest")).await;
    assert_eq!(cluster.leader().await, 1);

    // One that is leaving gets no work, but leads until it closes.
    cluster.nodes[1].drain(Duration::ZERO).await;
    until(|| node(&cluster.nodes[0]).members().len() == 1).await;
    assert_eq!(cluster.leader().await, 1);
    let listing = "SELECT roles, state, is_draining, is_writer FROM system.nodes ORDER BY 1";
    assert_eq!(cluster.run(0, listing).await, "ingest leaving true true; root,data up false false");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_with_another_secret_is_no_member() {
    let given = |text| changed(|cluster| cluster.secret = Some(Secret::new(text).unwrap()));
    let cluster = Cluster::with(vec![given("the first made-up secret"); 2]).await;
    assert!(!cluster.path().join("cluster-secret").exists());
    let options = given("another made-up secret");
    assert!(!format!("{options:?}").contains("made-up"));
    let stranger = Database::open_with(cluster.path(), options).await.unwrap();
    let roster = node(&stranger).roster();
    let problems: Vec<_> = roster.iter().filter_map(|node| node.problem.as_ref()).collect();
    assert_eq!(problems.iter().filter(|it| it.contains("another secret")).count(), 2, "{roster:?}");
    assert_eq!((node(&stranger).members().len(), node(&stranger).known_leader()), (1, None));
    cluster.settle().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_needs_an_address_that_is_safe_and_can_be_reached() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("db");
    // Each is refused before anything listens.
    for (address, advertise, allows_plaintext, words) in [
        ("0.0.0.0:0", Some("localhost"), false, "unencrypted"),
        ("0.0.0.0:0", None, true, "--advertise"),
        ("127.0.0.1:0", Some("[::]:7482"), false, "--advertise"),
        ("127.0.0.1:0", Some("http://localhost"), false, "HOST:PORT"),
        ("127.0.0.1:0", Some("localhost:65536"), false, "HOST:PORT"),
        ("127.0.0.1:0", Some(""), false, "HOST:PORT"),
    ] {
        let options = changed(|cluster| {
            cluster.address = address.parse().unwrap();
            cluster.advertise = advertise.map(str::to_owned);
            cluster.allows_plaintext = allows_plaintext;
        });
        let refusal = Database::open_with(&path, options).await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Invalid);
        assert!(refusal.to_string().contains(words), "{refusal}");
    }
    assert!(!path.exists());
    let named = changed(|cluster| cluster.advertise = Some("LocalHost".into()));
    let cluster = Cluster::with([named, node_options()]).await;
    assert!(node(&cluster.nodes[0]).me().id.as_str().starts_with("localhost:"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_on_a_copy_does_not_join_the_original() {
    let (original, mut copy) = (Cluster::start(2).await, Cluster::start(0).await);
    original.run(0, "CREATE TABLE t AS SELECT 1 AS n").await;
    let copying = Command::new("cp").arg("-a").args([original.path(), copy.path()]).status();
    assert!(copying.unwrap().success());
    copy.add(node_options()).await;
    copy.run(0, "INSERT INTO t VALUES (2)").await;
    assert_eq!(copy.run(0, "SELECT sum(n) FROM t").await, "3");
    let seen = "SELECT sum(n), (SELECT count(*) FROM system.nodes) FROM t";
    assert_eq!(original.run(0, seen).await, "1 2");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_second_node_of_one_name_is_refused() {
    let cluster = Cluster::start(1).await;
    let taken = node(&cluster.nodes[0]).me().id.to_string();
    let options = changed(|cluster| cluster.advertise = Some(taken));
    let error = Database::open_with(cluster.path(), options).await.unwrap_err();
    assert!(error.to_string().contains("another node answers"), "{error}");
    assert_eq!(leases(&cluster), 1);
}
