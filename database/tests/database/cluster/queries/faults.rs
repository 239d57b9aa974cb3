//! Workers whose reads hang, and workers that go away.

use std::sync::Arc;

use fulmar_database::{Cause, Database, ErrorKind, Session};
use tokio::time::timeout;

use super::super::{PATIENCE, node, until};
use super::{RIGHT_TOTALS, TOTALS, counter, fill, metric, options, run, spreading};
use crate::answer;
use crate::cancelling::start;
use crate::crowds::bucket::Watched;

/// Nodes that read every row from the bucket, each through its own view of it.
pub(super) async fn nodes(settings: &[&[(&str, &str)]]) -> (Vec<Database>, Vec<Arc<Watched>>) {
    let (bucket, mut nodes, mut views) = (Watched::default(), Vec::new(), Vec::new());
    for settings in settings {
        let (view, mut options) = (Arc::new(bucket.another_view()), options());
        options.store.bucket = Some(view.clone());
        options.set("fulmar.column_cache", "false").unwrap();
        settings.iter().for_each(|(name, value)| options.set(name, value).unwrap());
        nodes.push(Database::open_with("s3://in-memory/db", options).await.unwrap());
        views.push(view);
    }
    until(|| nodes.iter().all(|it| node(it).members().len() == nodes.len())).await;
    fill(&nodes[0].session()).await;
    (nodes, views)
}

/// A session whose shards stay with their first choices.
pub(super) fn unaided(session: Session) -> Arc<Session> {
    session.set("fulmar.distribute", "always").unwrap();
    ["fulmar.hedging", "fulmar.rebalancing"].iter().for_each(|it| session.set(it, "off").unwrap());
    Arc::new(session)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stuck_or_lost_worker_changes_no_answer() {
    let (mut nodes, views) = nodes(&[&[], &[], &[]]).await;
    let (helped, plain) = (spreading(&nodes[0]), unaided(nodes[0].session()));
    let is_idle = |node: &Database| metric(node, "statements_running") == 0;
    assert_eq!(run(&helped, TOTALS).await, RIGHT_TOTALS);

    // A worker needs no version that has changed none of its files.
    let versions = || Vec::from_iter(nodes.iter().map(|it| metric(it, "version")));
    let before = versions();
    run(&helped, "CREATE TABLE other (n INT)").await;
    assert_eq!(run(&plain, TOTALS).await, RIGHT_TOTALS);
    assert_eq!(versions()[1..], before[1..]);

    // Others do what the stuck one was given, and it is told to stop.
    let _stuck = views[2].gate.write().await;
    let analyzed = timeout(PATIENCE, run(&helped, &format!("EXPLAIN ANALYZE {TOTALS}"))).await;
    let analyzed = analyzed.unwrap();
    assert!(counter(&analyzed, "hedges") + counter(&analyzed, "splits") > 0, "{analyzed}");
    assert_eq!((counter(&analyzed, "nodes"), counter(&analyzed, "retries")), (2, 0));
    assert_eq!(timeout(PATIENCE, run(&helped, TOTALS)).await.unwrap(), RIGHT_TOTALS);
    until(|| is_idle(&nodes[2])).await;

    // Without that help, only a limit, a time-out or a cancellation ends the wait.
    let few = "SELECT count(*) FROM (SELECT n FROM t WHERE kind = 'k1' LIMIT 20)";
    assert_eq!(timeout(PATIENCE, run(&plain, few)).await.unwrap(), "20");
    plain.set("statement_timeout", "200ms").unwrap();
    assert_eq!(answer(plain.sql(TOTALS).await).await.unwrap_err().cause(), Cause::TimedOut);
    plain.reset("statement_timeout").unwrap();
    until(|| is_idle(&nodes[2])).await;
    let query = start(&plain, TOTALS);
    until(|| !is_idle(&nodes[2])).await;
    plain.canceller().cancel();
    assert_eq!(query.await.unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
    until(|| nodes.iter().all(|it| is_idle(it) && metric(it, "query_memory_bytes") == 0)).await;

    // Each crashes amid its shards, until only the coordinator is left.
    let _also_stuck = views[1].gate.write().await;
    let query = start(&plain, TOTALS);
    while nodes.len() > 1 {
        until(|| !is_idle(nodes.last().unwrap())).await;
        nodes.pop();
    }
    assert_eq!(timeout(PATIENCE, query).await.unwrap().unwrap().unwrap(), RIGHT_TOTALS);
    assert!(metric(&nodes[0], "cluster_retries") >= 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_that_stays_slow_is_passed_over_until_it_recovers() {
    let (nodes, views) = nodes(&[&[], &[], &[]]).await;
    let session = spreading(&nodes[0]);
    let address = &node(&nodes[2]).me().id;
    let is_slow = format!("SELECT is_slow FROM system.nodes WHERE address = '{address}'");
    let query_until_slow_is = async |wanted: &str| {
        while run(&session, &is_slow).await != wanted {
            assert_eq!(run(&session, TOTALS).await, RIGHT_TOTALS);
        }
    };
    let stuck = views[2].gate.write().await;
    timeout(PATIENCE, query_until_slow_is("true")).await.unwrap();
    drop(stuck);
    timeout(PATIENCE * 2, query_until_slow_is("false")).await.unwrap();
    assert_eq!(metric(&nodes[0], "cluster_retries"), 0);
}
