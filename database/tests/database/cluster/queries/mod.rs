//! Queries whose scans are spread over several nodes.

mod admission;
mod affinity;
mod answers;
mod faults;
mod stages;

use std::time::Duration;

use fulmar_database::{Database, Options, Session};

use super::node_options;
use crate::answer;

const TOTALS: &str = "SELECT count(*), sum(n) FROM t WHERE kind <> 'none'";
const RIGHT_TOTALS: &str = "2400 2878800";

/// No upkeep merges the files, and no node is given up for being starved of time.
fn options() -> Options {
    let mut options = node_options();
    options.upkeep.interval = Duration::from_secs(3600);
    options.cluster.as_mut().unwrap().patience = Duration::from_secs(20);
    options
}

/// So many files that each node all but surely is the first choice of some.
async fn fill(session: &Session) {
    let create = "CREATE TABLE t WITH (partition_by = 'part', sort_by = 'n') AS
        SELECT value AS n, value / 50 AS part, 'k' || (value % 4) AS kind FROM range(2400)";
    run(session, create).await;
    run(session, "CHECKPOINT").await;
}

fn spreading(database: &Database) -> Session {
    let session = database.session();
    session.set("fulmar.distribute", "always").unwrap();
    session
}

async fn run(session: &Session, sql: &str) -> String {
    answer(session.sql(sql).await).await.unwrap_or_else(|error| panic!("{sql}: {error}"))
}

fn metric(database: &Database, name: &str) -> u64 {
    let metrics = database.statistics().metrics.into_iter();
    metrics.filter(|metric| metric.name == name).map(|metric| metric.value as u64).sum()
}

/// A counter on the `FanOutExec` of an `EXPLAIN ANALYZE`, if it is under a thousand.
fn counter(explained: &str, name: &str) -> u64 {
    let line = explained.lines().find(|line| line.contains("FanOutExec"));
    let value = line.and_then(|line| line.split_once(&format!(" {name}=")));
    let value = value.and_then(|(_, rest)| rest.split([',', ']']).next()?.parse().ok());
    value.unwrap_or_else(|| panic!("no {name} in {explained}"))
}
