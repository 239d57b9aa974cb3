//! What a node knows of the others.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::time::{Duration, SystemTime};

use fulmar_realtime::Store;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;
use url::Url;

use super::secret::Claim;
use super::transport::Link;
use super::{ClusterOptions, Member, NodeId, Roles, Secret, heartbeat};

/// What stays the same while a node runs. Its lease and its heartbeats carry this.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Card {
    pub id: NodeId,
    /// Tells this run of the node from earlier ones at its address.
    pub run: u128,
    pub roles: Roles,
    pub cores: usize,
    pub host: String,
    pub process_id: u32,
    pub release: String,
    pub started_at: SystemTime,
}

impl Card {
    pub fn member(&self, options: &ClusterOptions) -> Result<Member, url::ParseError> {
        let scheme = if options.tls.is_some() { "https" } else { "http" };
        let url = Url::parse(&format!("{scheme}://{}", self.id))?;
        Ok(Member { id: self.id.clone(), url, roles: self.roles, cores: self.cores })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Phase {
    Serving,
    /// It finishes its work, and wants no more.
    Leaving,
    Gone,
}

/// What a node says of itself in each heartbeat.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct State {
    pub phase: Phase,
    pub is_leader: bool,
    pub version: u64,
}

/// The outcome of the last heartbeat.
#[derive(Clone, Debug)]
pub(super) enum Contact {
    Untried,
    Answered(State, Duration),
    Failed(String),
}

impl Contact {
    pub fn state(&self) -> Option<State> {
        match self {
            Self::Answered(state, _) => Some(*state),
            _ => None,
        }
    }
}

/// One run of another node.
pub(super) struct Peer {
    pub card: Card,
    pub member: Member,
    pub link: Link,
    pub contact: watch::Sender<Contact>,
    /// Brings the next heartbeat forward.
    pub doubt: Notify,
    pub forgotten: CancellationToken,
}

impl Peer {
    pub fn state(&self) -> Option<State> {
        self.contact.borrow().state()
    }

    pub async fn until(&self, condition: impl FnMut(&Contact) -> bool) {
        drop(self.contact.subscribe().wait_for(condition).await);
    }

    fn forget(&self) {
        self.forgotten.cancel();
        self.contact.send_replace(Contact::Failed("it has stopped".into()));
    }
}

pub(super) struct Peers {
    pub card: Card,
    pub me: Member,
    pub options: ClusterOptions,
    pub secret: Secret,
    pub store: Arc<Store>,
    pub network: Handle,
    phase: AtomicU8,
    /// Whether the others have been told that this node leads.
    pub has_claimed_lead: AtomicBool,
    known: Mutex<BTreeMap<NodeId, Arc<Peer>>>,
    members: RwLock<Arc<[Member]>>,
    /// Marked when a node comes or goes, or begins or ceases to lead.
    pub changes: watch::Sender<()>,
}

impl Peers {
    pub fn new(
        (card, me): (Card, Member),
        options: ClusterOptions,
        secret: Secret,
        store: Arc<Store>,
        network: Handle,
    ) -> Self {
        Self {
            members: RwLock::new(Arc::new([me.clone()])),
            phase: AtomicU8::new(Phase::Serving as u8),
            has_claimed_lead: AtomicBool::new(false),
            known: Mutex::default(),
            changes: watch::Sender::new(()),
            card,
            me,
            options,
            secret,
            store,
            network,
        }
    }

    pub fn own_state(&self) -> State {
        let phase = [Phase::Serving, Phase::Leaving, Phase::Gone][self.phase.load(SeqCst) as usize];
        State { phase, is_leader: self.store.is_leader(), version: self.store.current().version.0 }
    }

    pub fn enter(&self, phase: Phase) {
        self.phase.fetch_max(phase as u8, SeqCst);
        self.announce();
    }

    /// Tells every node, this one too, that this one's state has changed.
    pub fn announce(&self) {
        self.all().iter().for_each(|peer| peer.doubt.notify_one());
        self.changes.send_replace(());
    }

    pub fn members(&self) -> Arc<[Member]> {
        self.members.read().clone()
    }

    pub fn all(&self) -> Vec<Arc<Peer>> {
        self.known.lock().values().cloned().collect()
    }

    pub fn get(&self, id: &NodeId) -> Option<Arc<Peer>> {
        self.known.lock().get(id).cloned()
    }

    /// A node that answers, and says that it leads. Of two, the one that is behind has been replaced.
    pub fn leader(&self) -> Option<Member> {
        if self.store.is_leader() {
            return Some(self.me.clone());
        }
        let known = self.known.lock();
        let states = known.values().filter_map(|peer| Some((peer, peer.state()?)));
        let leader = states.filter(|(_, it)| it.is_leader).max_by_key(|(_, it)| it.version);
        leader.map(|(peer, _)| peer.member.clone())
    }

    pub fn link_to(&self, card: &Card) -> Result<(Member, Link), String> {
        let member = card.member(&self.options).map_err(|error| error.to_string())?;
        let token = self.secret.sign(Claim::MayCall(card.run));
        let link = Link::new(&member, &token, &self.options, &self.network);
        Ok((member, link.map_err(|error| format!("{error:?}"))?))
    }

    /// Starts heartbeats to a node, unless they are running. It replaces any earlier run.
    pub fn meet(self: &Arc<Self>, card: Card) {
        let mut known = self.known.lock();
        if card.id == self.card.id || known.get(&card.id).is_some_and(|it| it.card.run == card.run)
        {
            return;
        }
        let (member, link) = match self.link_to(&card) {
            Ok(found) => found,
            Err(error) => return tracing::warn!(node = %card.id, %error, "cannot reach a node"),
        };
        let (contact, forgotten) = (watch::Sender::new(Contact::Untried), CancellationToken::new());
        let peer = Arc::new(Peer { card, member, link, contact, doubt: Notify::new(), forgotten });
        if let Some(earlier) = known.insert(peer.card.id.clone(), peer.clone()) {
            earlier.forget();
        }
        drop(known);
        self.network.spawn(heartbeat::keep_up(self.clone(), peer));
        self.recount();
    }

    /// Forgets those of the silent nodes that `is_gone` picks.
    pub fn forget_silent(&self, is_gone: impl Fn(&NodeId) -> bool) {
        let is_silent = |peer: &Peer| matches!(*peer.contact.borrow(), Contact::Failed(_));
        self.forget(|peer| is_silent(peer) && is_gone(&peer.card.id));
    }

    pub fn forget(&self, is_gone: impl Fn(&Peer) -> bool) {
        let mut known = self.known.lock();
        known.extract_if(.., |_, peer| is_gone(peer)).for_each(|(_, peer)| peer.forget());
        drop(known);
        self.recount();
    }

    /// To be called after any peer's phase or leadership has changed.
    pub fn recount(&self) {
        let known = self.known.lock();
        let is_serving =
            |peer: &&Arc<Peer>| peer.state().is_some_and(|it| it.phase == Phase::Serving);
        let others = known.values().filter(is_serving).map(|peer| peer.member.clone());
        let mut members: Vec<_> = others.chain([self.me.clone()]).collect();
        members.sort_by(|a, b| a.id.cmp(&b.id));
        if **self.members.read() != *members {
            *self.members.write() = members.into();
        }
        drop(known);
        self.changes.send_replace(());
    }
}
