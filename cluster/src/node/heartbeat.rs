//! Each node asks each of the others how it is, a few times a second.
//!
//! Only an answer to its own question makes a node a member, so one that can call but cannot be
//! called gets no work. A question introduces the asker, and one that brings news is asked back at once.
//! A stranger is answered only if its lease is in this database, for a copy has the same secret.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::leases::is_leased;
use super::peers::{Card, Contact, Peer, Peers, Phase, State};
use super::secret::{Claim, random};
use super::transport::{HEARTBEAT, only_reply};
use super::{Handler, Refusal, unary};

#[derive(Serialize, Deserialize)]
struct Question {
    from: Card,
    state: State,
    challenge: u128,
}

#[derive(Serialize, Deserialize)]
struct Answer {
    state: State,
    signature: String,
}

/// The part of a state that others act on.
fn standing(state: Option<State>) -> Option<(Phase, bool)> {
    state.map(|state| (state.phase, state.is_leader))
}

pub(super) async fn keep_up(peers: Arc<Peers>, peer: Arc<Peer>) {
    let asking = async {
        loop {
            let contact = ask(&peers, &peer).await;
            note(&peers, &peer, contact);
            drop(timeout(peers.options.heartbeat(), peer.doubt.notified()).await);
        }
    };
    peer.forgotten.run_until_cancelled(asking).await;
}

fn note(peers: &Peers, peer: &Peer, contact: Contact) {
    let (node, before) = (&peer.card.id, peer.contact.send_replace(contact.clone()));
    match (&before, &contact) {
        (Contact::Answered(..), Contact::Answered(..)) => {}
        (Contact::Failed(_), Contact::Failed(_)) => {}
        (_, Contact::Failed(problem)) => tracing::warn!(%node, %problem, "a node does not answer"),
        _ => tracing::info!(%node, "a node has joined"),
    }
    if standing(before.state()) != standing(contact.state()) {
        peers.recount();
    }
}

pub(super) async fn ask(peers: &Peers, peer: &Peer) -> Contact {
    let asking = timeout(peers.options.patience, exchange(peers, peer)).await;
    match asking.unwrap_or_else(|_| Err(peer.link.silent().to_string())) {
        Ok((state, round_trip)) => Contact::Answered(state, round_trip),
        Err(problem) => Contact::Failed(problem),
    }
}

async fn exchange(peers: &Peers, peer: &Peer) -> Result<(State, Duration), String> {
    let (challenge, asked_at) = (random(), Instant::now());
    let question = Question { from: peers.card.clone(), state: peers.own_state(), challenge };
    let question = rmp_serde::to_vec(&question).map_err(text)?;
    let replies = peer.link.call(HEARTBEAT, question.into()).await.map_err(text)?;
    let answer = only_reply(&peer.card.id, replies).await.map_err(text)?;
    let Answer { state, signature } = rmp_serde::from_slice(&answer).map_err(text)?;
    if !peers.secret.has_signed(Claim::Answered(peer.card.run, challenge), signature.as_bytes()) {
        return Err("whatever answers at its address does not know the secret".into());
    }
    Ok((state, asked_at.elapsed()))
}

fn text(error: impl ToString) -> String {
    error.to_string()
}

pub(super) fn handler(peers: Weak<Peers>) -> Arc<dyn Handler> {
    unary(move |question| answer(peers.clone(), question))
}

async fn answer(peers: Weak<Peers>, question: Bytes) -> Result<Bytes, Refusal> {
    let peers = peers.upgrade().ok_or_else(|| Refusal::new("it has stopped"))?;
    let Question { from, state, challenge } =
        rmp_serde::from_slice(&question).map_err(Refusal::new)?;
    match peers.get(&from.id).filter(|peer| peer.card.run == from.run) {
        _ if state.phase == Phase::Gone => peers.forget(|peer| peer.card.run == from.run),
        None if is_leased(&peers, &from).await.map_err(Refusal::new)? => peers.meet(from),
        None => return Err(Refusal::new("it serves another database, such as a copy of this one")),
        // Not if it is silent: two nodes that each hear only questions would never rest.
        Some(peer) if peer.state().is_some() && standing(peer.state()) != standing(Some(state)) => {
            peer.doubt.notify_one();
        }
        Some(_) => {}
    }
    let signature = peers.secret.sign(Claim::Answered(peers.card.run, challenge));
    let answer = Answer { state: peers.own_state(), signature };
    Ok(rmp_serde::to_vec(&answer).map_err(Refusal::new)?.into())
}
