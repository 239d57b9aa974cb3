//! A cluster of three in this process, which spreads every scan however small.

use std::path::Path;
use std::time::Duration;

use fulmar::{ClusterOptions, Database, Error, Options};
use tokio::time::timeout;

/// The roles of the node that takes the statements, and of the two others.
pub type Parts = [&'static str; 2];

/// It leads, and leaves all scans to the others.
pub const AS_LEADER: Parts = ["root,ingest,compact", "data"];
/// It leaves the writes to them too.
pub const AS_FOLLOWER: Parts = ["root", "data,ingest,compact"];

/// The database that takes the statements, and its workers. Without `parts` it stands alone.
pub async fn open(
    path: &Path,
    options: &Options,
    parts: Option<Parts>,
) -> Result<(Database, Vec<Database>), Error> {
    let Some([own, others]) = parts else {
        return Ok((Database::open_with(path, options.clone()).await?, Vec::new()));
    };
    let database = Database::open_with(path, of_node(options, own)).await?;
    let mut workers = Vec::new();
    for _ in 0..2 {
        workers.push(Database::open_with(path, of_node(options, others)).await?);
    }
    while let Some(node) = database.node().filter(|node| node.members().len() < 3) {
        drop(timeout(Duration::from_millis(10), node.changes().changed()).await);
    }
    Ok((database, workers))
}

fn of_node(options: &Options, roles: &str) -> Options {
    let mut cluster = ClusterOptions::new(([127, 0, 0, 1], 0).into());
    // No node is given up for being starved of time.
    (cluster.roles, cluster.patience) = (roles.parse().unwrap(), Duration::from_secs(20));
    let mut options = Options { cluster: Some(cluster), ..options.clone() };
    options.set("fulmar.distribute", "always").unwrap();
    options
}

/// How many calls for shards these nodes have taken.
pub fn calls_served(workers: &[Database]) -> f64 {
    let metrics = workers.iter().flat_map(|worker| worker.statistics().metrics);
    metrics.filter(|it| it.name == "cluster_calls_served").map(|it| it.value).sum()
}

pub async fn close(database: &Database, workers: &[Database]) {
    for database in workers.iter().chain([database]) {
        database.close().await.unwrap();
    }
}
