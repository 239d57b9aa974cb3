//! The cluster as one node sees it, for people.

use std::time::{Duration, SystemTime};

use super::peers::{Card, Contact, Phase};
use super::{Member, Node};

#[derive(Clone, Debug)]
pub struct NodeReport {
    pub member: Member,
    /// One of [`Self::STATES`].
    pub state: &'static str,
    pub is_self: bool,
    pub is_leader: bool,
    /// The newest version of the database that it had seen at its last heartbeat.
    pub version: Option<u64>,
    pub round_trip: Option<Duration>,
    pub host: String,
    pub process_id: u32,
    /// Which release of Fulmar it runs.
    pub release: String,
    pub started_at: SystemTime,
    /// Why it is unreachable.
    pub problem: Option<String>,
}

impl NodeReport {
    pub const STATES: [&str; 3] = ["up", "leaving", "unreachable"];
}

impl Node {
    /// Every node that answers or has a lease, in the order of their names.
    pub fn roster(&self) -> Vec<NodeReport> {
        let leader = self.known_leader().map(|leader| leader.id);
        let report = |card: &Card, member: &Member, contact: Contact| NodeReport {
            member: member.clone(),
            state: match contact.state().map(|state| state.phase) {
                Some(Phase::Serving) => "up",
                Some(Phase::Leaving | Phase::Gone) => "leaving",
                None => "unreachable",
            },
            is_self: card.id == self.me().id,
            is_leader: leader.as_ref() == Some(&card.id),
            version: contact.state().map(|state| state.version),
            round_trip: match contact {
                Contact::Answered(_, round_trip) => Some(round_trip),
                _ => None,
            },
            host: card.host.clone(),
            process_id: card.process_id,
            release: card.release.clone(),
            started_at: card.started_at,
            problem: match contact {
                Contact::Failed(problem) => Some(problem),
                _ => None,
            },
        };
        let own = Contact::Answered(self.peers.own_state(), Duration::ZERO);
        let mut roster = vec![report(&self.peers.card, self.me(), own)];
        for peer in self.peers.all() {
            let contact = peer.contact.borrow().clone();
            roster.push(report(&peer.card, &peer.member, contact));
        }
        roster.sort_by(|a, b| a.member.id.cmp(&b.member.id));
        roster
    }
}
