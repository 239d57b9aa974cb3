//! This process as a member of a cluster.
//!
//! ```text
//! leases in the store ─► who may be there ─heartbeats─► who answers, and who leads ─► members
//!                                                              └─nobody leads─► election
//! ```

mod address;
mod calls;
mod election;
mod handler;
mod heartbeat;
mod leases;
mod member;
mod options;
mod peers;
mod roster;
mod secret;
mod transport;

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

pub use address::Berth;
use fulmar_realtime::{Store, StoreError};
use futures::future::join_all;
pub use handler::{Answers, Handler, PeerError, Refusal, Replies, unary};
pub use leases::NODES_FOLDER;
pub use member::{Member, NodeId, Role, Roles};
pub use options::{ClusterOptions, ClusterTls};
use parking_lot::Mutex;
pub use roster::NodeReport;
pub use secret::Secret;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use self::election::Election;
use self::leases::Leases;
use self::peers::{Card, Contact, Peers, Phase};
use self::transport::{Door, HEARTBEAT, Network};

/// This process in its cluster. To the others, dropping it without [`Self::leave`] is a crash.
pub struct Node {
    peers: Arc<Peers>,
    door: Arc<Door>,
    election: Arc<Election>,
    /// The election and the renewal of the lease.
    chores: Mutex<JoinSet<()>>,
    network: Mutex<Option<Network>>,
}

impl Node {
    /// Listens, but is unknown to the others until it joins. Handlers will run on this runtime.
    pub fn start(berth: Berth, store: Arc<Store>, secret: Secret) -> Result<Arc<Self>, StoreError> {
        let Berth { id, listener, options } = berth;
        let failed = |cause: String| StoreError::Invalid(format!("cannot start a node: {cause}"));
        let card = Card {
            id,
            run: secret::random(),
            roles: options.roles,
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            host: hostname::get().unwrap_or_default().to_string_lossy().into_owned(),
            process_id: std::process::id(),
            release: env!("CARGO_PKG_VERSION").to_owned(),
            started_at: SystemTime::now(),
        };
        let me = card.member(&options).map_err(|error| failed(error.to_string()))?;
        let network = Network::start(card.cores).map_err(|error| failed(error.to_string()))?;
        let door = Arc::new(Door::new(secret.clone(), card.run, options.clone()));
        let peers =
            Arc::new(Peers::new((card, me), options, secret, store, network.handle.clone()));
        // Finds fault with the options for TLS now, and not at the first call.
        peers.link_to(&peers.card).map_err(failed)?;
        door.handlers.write().insert(HEARTBEAT, heartbeat::handler(Arc::downgrade(&peers)));
        let listener = {
            let _network = network.handle.enter();
            TcpListener::from_std(listener).map_err(|error| failed(error.to_string()))?
        };
        door.open(listener, &network.handle);
        Ok(Arc::new(Self {
            election: Arc::new(Election::new(peers.clone())),
            peers,
            door,
            chores: Mutex::default(),
            network: Mutex::new(Some(network)),
        }))
    }

    /// Takes a lease, greets the nodes that have one, and leads if it may and nobody does.
    pub async fn join(&self) -> Result<(), StoreError> {
        self.check_address().await?;
        let mut leases = self.leases();
        leases.round().await?;
        for peer in self.peers.all() {
            peer.until(|contact| !matches!(contact, Contact::Untried)).await;
        }
        self.election.stand().await;
        let (renewal, mut chores) = (self.peers.options.renewal, self.chores.lock());
        chores.spawn(self.election.clone().run());
        chores.spawn(async move {
            loop {
                sleep(renewal).await;
                if let Err(error) = leases.round().await {
                    tracing::warn!(%error, "cannot renew this node's lease");
                }
            }
        });
        Ok(())
    }

    /// Some networks do not let a machine call itself by its outer address, so that is no error.
    async fn check_address(&self) -> Result<(), StoreError> {
        let (me, link) = self.peers.link_to(&self.peers.card).map_err(StoreError::Invalid)?;
        let reached = timeout(self.options().patience, link.reaches_its_run()).await;
        match reached.unwrap_or_else(|_| Err(link.silent())) {
            Ok(true) => {}
            Ok(false) => {
                let problem = format!("another node answers at {}", me.id);
                return Err(StoreError::Invalid(format!(
                    "{problem}; give each its own --advertise"
                )));
            }
            Err(error) => {
                tracing::warn!(%error, "this node cannot reach itself; check --advertise")
            }
        }
        Ok(())
    }

    /// Asks the others to send no more queries or jobs. If it leads, it goes on doing so.
    pub fn retire(&self) {
        self.peers.enter(Phase::Leaving);
    }

    /// Hands over the lead, says goodbye, and stops listening.
    pub async fn leave(&self) {
        let Some(network) = self.network.lock().take() else { return };
        self.retire();
        let mut chores = std::mem::take(&mut *self.chores.lock());
        chores.shutdown().await;
        if let Err(error) = self.peers.store.resign().await {
            tracing::warn!(%error, "cannot hand over the lead");
        }
        self.peers.enter(Phase::Gone);
        let others = self.peers.all();
        let answering = others.iter().filter(|peer| peer.state().is_some());
        let goodbyes: Vec<_> = answering.map(|peer| heartbeat::ask(&self.peers, peer)).collect();
        join_all(goodbyes).await;
        if let Err(error) = self.leases().release().await {
            tracing::warn!(%error, "cannot give up this node's lease");
        }
        self.peers.forget(|_| true);
        drop(others);
        self.door.close().await;
        drop(network);
    }

    pub fn me(&self) -> &Member {
        &self.peers.me
    }

    /// The nodes that answer and are not leaving, and always this one, in the order of their names.
    /// It makes no request, and gives the same allocation for as long as they stay the same.
    pub fn members(&self) -> Arc<[Member]> {
        self.peers.members()
    }

    /// Marked when the members or the leader may have changed.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.peers.changes.subscribe()
    }

    /// Who led at the last heartbeat, which may be this node. It makes no request.
    pub fn known_leader(&self) -> Option<Member> {
        self.peers.leader()
    }

    pub fn options(&self) -> &ClusterOptions {
        &self.peers.options
    }

    /// Why [`Self::known_leader`] has none, as far as this node can tell.
    pub fn leaderless(&self) -> PeerError {
        let has_candidate = self.members().iter().any(|member| member.roles.has(Role::Ingest));
        let cause = match self.election.obstacle.lock().clone() {
            _ if !has_candidate => "no node with the role `ingest` answers; start one".to_owned(),
            Some(obstacle) => match self.roster().into_iter().find_map(|node| node.problem) {
                Some(problem) => format!("{obstacle} ({problem})"),
                None => obstacle,
            },
            None => "try again, and see system.nodes".to_owned(),
        };
        PeerError::NotSent(format!("the cluster has no leader: {cause}"))
    }

    fn leases(&self) -> Leases {
        Leases::new(self.peers.store.objects().clone(), self.peers.clone())
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Node({})", self.me().id)
    }
}
