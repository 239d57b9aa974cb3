//! Small queries run on the node that caches their data, and mean the same there.

use std::collections::BTreeSet;

use fulmar_database::{Client, Database, ErrorKind, Session};

use super::{Cluster, node_options};
use crate::answer;

const DAYS: usize = 16;

/// Node 0 leads and has no `data` role. Each day of `t` is a file of 1,000 rows.
async fn cluster() -> Cluster {
    let mut options = vec![node_options(); 4];
    for node in &mut options {
        node.upkeep.interval = std::time::Duration::from_secs(3600);
        // A starved machine would otherwise have some queries run on two nodes.
        node.set("fulmar.hedging", "false").unwrap();
    }
    options[0].cluster.as_mut().unwrap().roles = "root,ingest".parse().unwrap();
    let cluster = Cluster::with(options).await;
    let create = format!(
        "CREATE TABLE t WITH (partition_by = 'day') AS
         SELECT value / 1000 AS day, value % 1000 AS n FROM range({})",
        DAYS * 1000
    );
    cluster.run(0, &create).await;
    cluster.run(0, "CHECKPOINT").await;
    assert_eq!(cluster.run(0, "SELECT count(*) FROM system.files").await, DAYS.to_string());
    cluster
}

fn total(day: usize) -> String {
    format!("SELECT sum(n) FROM t WHERE day = {day}")
}

async fn run(session: &Session, sql: &str) -> String {
    answer(session.sql(sql).await).await.unwrap_or_else(|error| panic!("{sql}: {error}"))
}

/// How often a node has looked for a column, whether it had it or not.
async fn looks(node: &Database) -> String {
    run(&node.session(), "SELECT hits + misses FROM system.caches WHERE name = 'columns'").await
}

/// Runs a query often enough for its plan to be kept. Returns its answer, and the nodes that then
/// scan for it.
async fn scanners(cluster: &Cluster, session: &Session, sql: &str) -> (String, Vec<usize>) {
    let first = run(session, sql).await;
    for _ in 0..2 {
        assert_eq!(run(session, sql).await, first, "{sql}");
    }
    let before = futures::future::join_all(cluster.nodes.iter().map(looks)).await;
    assert_eq!(run(session, sql).await, first, "{sql}");
    let after = futures::future::join_all(cluster.nodes.iter().map(looks)).await;
    (first, (0..after.len()).filter(|at| before[*at] != after[*at]).collect())
}

#[tokio::test(flavor = "multi_thread")]
async fn each_file_has_one_node_and_its_death_fails_nothing() {
    let mut cluster = cluster().await;
    let mut homes = Vec::new();
    for day in 0..DAYS {
        let found = scanners(&cluster, &cluster.nodes[0].session(), &total(day)).await;
        assert!(found.0 == "499500" && matches!(found.1[..], [1..=3]), "{found:?}");
        assert_eq!(scanners(&cluster, &cluster.nodes[1].session(), &total(day)).await, found);
        homes.push(found.1[0]);
    }
    assert!(BTreeSet::from_iter(&homes).len() > 1, "{homes:?}");

    // The first of these queries go out before anyone has noticed.
    let dead = homes[0];
    drop(cluster.nodes.remove(dead));
    let session = cluster.nodes[0].session();
    for (day, home) in homes.into_iter().enumerate() {
        let (sum, now) = scanners(&cluster, &session, &total(day)).await;
        assert!(sum == "499500" && matches!(now[..], [1..=2]), "{sum} from {now:?}");
        assert!(home == dead || now == [home - usize::from(home > dead)]);
    }
    cluster.nodes.truncate(1);
    assert_eq!(scanners(&cluster, &session, &total(0)).await, ("499500".into(), vec![0]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_means_the_same_on_another_node() {
    let cluster = cluster().await;
    let session = cluster.nodes[0].session();
    let elsewhere = async |session: &Session, sql: &str| {
        let (answer, nodes) = scanners(&cluster, session, sql).await;
        assert!(matches!(nodes[..], [1..=3]), "{sql} ran on {nodes:?}");
        answer
    };
    let here = async |sql: &str| {
        let (answer, nodes) = scanners(&cluster, &session, sql).await;
        assert!(nodes.iter().all(|node| *node == 0), "{sql} ran on {nodes:?}");
        answer
    };

    // Fresh rows, and versions.
    assert_eq!(elsewhere(&session, &total(3)).await, "499500");
    let version = session.sql(&total(3)).await.unwrap().version().unwrap();
    cluster.run(2, "INSERT INTO t VALUES (3, 500), (99, 7)").await;
    assert_eq!(run(&session, &total(3)).await, "500000");
    assert_eq!(elsewhere(&session.at_version(version), &total(3)).await, "499500");
    assert_eq!(here(&total(99)).await, "7");

    // A transaction sees its own writes.
    run(&session, "BEGIN").await;
    run(&session, "INSERT INTO t VALUES (3, 1)").await;
    assert_eq!(here(&total(3)).await, "500001");
    run(&session, "ROLLBACK").await;

    // Settings.
    let local = cluster.nodes[0].session();
    run(&local, "SET TIME ZONE 'Asia/Tokyo'").await;
    let hour = "SELECT date_part('hour', to_timestamp(max(n))::TIMESTAMPTZ) FROM t WHERE day = 4";
    assert_eq!([elsewhere(&session, hour).await, elsewhere(&local, hour).await], ["0", "9"]);
    run(&local, "SET fulmar.distribute = 'never'").await;
    assert_eq!(scanners(&cluster, &local, &total(4)).await.1, [0]);

    // Errors.
    let quotient = |day| format!("SELECT sum(n / (day - 5)) FROM t WHERE day = {day}");
    assert_eq!(elsewhere(&session, &quotient(6)).await, "499500");
    let error = answer(session.sql(&quotient(5)).await).await.unwrap_err();
    let plain = answer(local.sql(&quotient(5)).await).await.unwrap_err();
    assert_eq!((error.cause(), error.to_string()), (plain.cause(), plain.to_string()));

    // Rights.
    cluster.run(0, "CREATE USER reader").await;
    cluster.run(0, "GRANT READ ON t TO reader").await;
    let token = cluster.run(0, "CREATE TOKEN own FOR reader").await;
    let user = cluster.nodes[0].users().check_token(&token).await.unwrap();
    let reader = cluster.nodes[0].session_for(Client { user, protocol: "test", address: None });
    assert_eq!(elsewhere(&reader, &total(7)).await, "499500");
    cluster.run(3, "REVOKE READ ON t FROM reader").await;
    assert_eq!(answer(reader.sql(&total(7)).await).await.unwrap_err().kind(), ErrorKind::Forbidden);

    // A large answer is computed where it is wanted.
    let wide = "SELECT repeat('x', 2000 + n % 2) FROM t WHERE day = 8 ORDER BY n";
    assert_eq!(here(wide).await.matches('x').count(), 2_000_500);
}
