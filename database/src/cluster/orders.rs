//! The upkeep that statements ask for, which the leader does.
//!
//! The statement's own node has checked its names and its rights. Each order can be carried out
//! twice, so one that a change of leader cuts short is simply given again.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fulmar_catalog::{TableId, Version};
use fulmar_cluster::{Member, Node, PeerError, Refusal, unary};
use fulmar_realtime::StoreError;
use serde::{Deserialize, Serialize};

use super::wire::{decode, encode};
use super::writes::{needs_another_leader, store_error, with_leader};
use crate::Result;
use crate::database::{Call, Shared};
use crate::upkeep::Vacuumed;

const METHOD: &str = "upkeep";

#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    Checkpoint,
    Optimize(TableId),
    /// With how long old versions are to be retained.
    Vacuum(Option<TableId>, Option<Duration>),
    /// A table, and the name of its view.
    Refresh(TableId, String),
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Report {
    /// Of a checkpoint.
    pub version: Version,
    pub vacuumed: Vacuumed,
}

pub(super) fn serve(node: &Node, shared: &Arc<Shared>) {
    let shared = Arc::downgrade(shared);
    let obey = move |request: Bytes| {
        let shared = shared.upgrade();
        let report = async move {
            let (shared, order) = (shared.ok_or(StoreError::Closed)?, decode(&request)?);
            encode(&shared.obey(&order).await?)
        };
        async move { report.await.map_err(Refusal::from) }
    };
    node.serve(METHOD, unary(obey));
}

impl Shared {
    /// Dropping the future stops the work, on whichever node.
    #[inline(never)]
    pub(crate) fn order(&self, order: Order) -> Call<'_, Report> {
        Box::pin(async move {
            let Some(node) = &self.node else { return self.obey(&order).await };
            let (store, mut patience) = (&self.tables.store, self.tables.store.patience());
            loop {
                let outcome = match store.is_leader() {
                    true => self.obey(&order).await,
                    false => self.send(node, &order).await,
                };
                match outcome {
                    Err(error) if needs_another_leader(&error) => patience.pause(&error).await?,
                    outcome => return outcome,
                }
            }
        })
    }

    async fn send(&self, node: &Node, order: &Order) -> Result<Report> {
        let request = encode(order)?;
        let ask = |leader: Member| async move { node.ask(&leader, METHOD, request).await };
        let reply = match with_leader(node, ask).await {
            Ok(reply) => reply,
            Err(PeerError::Refused(refusal)) => return Err(refusal.into()),
            Err(unanswered) => return Err(store_error(unanswered).into()),
        };
        self.tables.store.latest().await?;
        decode(&reply)
    }

    async fn obey(&self, order: &Order) -> Result<Report> {
        let (upkeep, mut report) = (&self.upkeep, Report::default());
        match order {
            Order::Checkpoint => report.version = upkeep.checkpoint().await?,
            Order::Optimize(table) => upkeep.optimize(*table).await?,
            Order::Vacuum(table, retain) => {
                report.vacuumed = upkeep.vacuum(*table, *retain).await?
            }
            Order::Refresh(table, view) => upkeep.refresh(*table, view).await?,
        }
        Ok(report)
    }
}
