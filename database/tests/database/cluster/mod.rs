//! Clusters whose nodes are all in this process, and talk over loopback.

mod calls;
mod freshness;
mod membership;
mod queries;
mod small;
#[cfg(feature = "kafka")]
mod sources;
mod writes;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fulmar_database::{ClusterOptions, Database, Node, Options};
use tempfile::TempDir;

use crate::answer;

const PATIENCE: Duration = Duration::from_secs(60);

/// The options of a node on any free port.
fn node_options() -> Options {
    let cluster = ClusterOptions::new(([127, 0, 0, 1], 0).into());
    Options { cluster: Some(cluster), ..Options::default() }
}

struct Cluster {
    folder: TempDir,
    /// The first leads at the start, if it may.
    nodes: Vec<Database>,
}

impl Cluster {
    async fn start(count: usize) -> Self {
        Self::with(vec![node_options(); count]).await
    }

    /// Returns once every node knows every other.
    async fn with(nodes: impl IntoIterator<Item = Options>) -> Self {
        let mut cluster = Self { folder: tempfile::tempdir().unwrap(), nodes: Vec::new() };
        for options in nodes {
            cluster.add(options).await;
        }
        cluster
    }

    fn path(&self) -> PathBuf {
        self.folder.path().join("db")
    }

    async fn add(&mut self, options: Options) {
        self.nodes.push(Database::open_with(self.path(), options).await.unwrap());
        self.settle().await;
    }

    /// Waits until the members of each node are exactly `self.nodes`.
    async fn settle(&self) {
        let mut all: Vec<_> = self.nodes.iter().map(|it| node(it).me().clone()).collect();
        all.sort_by(|a, b| a.id.cmp(&b.id));
        until(|| self.nodes.iter().all(|it| *node(it).members() == *all)).await;
    }

    /// The place of the node that leads, once all agree on it.
    async fn leader(&self) -> usize {
        let is_known = |leader: &Database| {
            let me = Some(node(leader).me().clone());
            self.nodes.iter().all(|it| node(it).known_leader() == me)
        };
        let mut leader = None;
        until(|| {
            leader = self.nodes.iter().position(is_known);
            leader.is_some()
        })
        .await;
        leader.unwrap()
    }

    /// Runs a statement on one node, in a new session.
    async fn run(&self, at: usize, sql: &str) -> String {
        let outcome = answer(self.nodes[at].session().sql(sql).await).await;
        outcome.unwrap_or_else(|error| panic!("{sql:.200} on node {at}: {error:.500}"))
    }
}

fn node(database: &Database) -> &Arc<Node> {
    database.node().unwrap()
}

async fn until(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < PATIENCE, "waited too long");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}
