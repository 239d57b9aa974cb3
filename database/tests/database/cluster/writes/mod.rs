//! Writes through nodes that do not lead.

mod failures;
mod merges;
mod racing;
mod relay;
mod statements;

use std::time::Duration;

use fulmar_database::{Options, Result, Session};

use super::{Cluster, PATIENCE, node_options};
use crate::answer;

/// No background work, and files for all but small writes.
fn quiet(mut options: Options) -> Options {
    options.upkeep.interval = Duration::from_secs(3600);
    options.write.logged_bytes_max = 4 << 10;
    options.cluster.iter_mut().for_each(|cluster| cluster.leader_wait = PATIENCE);
    options
}

fn quiet_node() -> Options {
    quiet(node_options())
}

async fn try_run(session: &Session, sql: &str) -> Result<String> {
    answer(session.sql(sql).await).await
}

/// Runs statements, and gives the last one's answer.
async fn run(session: &Session, script: &str) -> String {
    let mut last = String::new();
    for sql in script.split(';') {
        last = try_run(session, sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
    }
    last
}

/// Waits until a query has a row, and gives its answer.
async fn first_answer(session: &Session, sql: &str) -> String {
    let arrives = async {
        loop {
            match run(session, sql).await {
                none if none.is_empty() => tokio::time::sleep(Duration::from_millis(10)).await,
                found => return found,
            }
        }
    };
    tokio::time::timeout(PATIENCE, arrives).await.expect(sql)
}
