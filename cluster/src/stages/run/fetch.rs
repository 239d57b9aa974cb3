//! The start of a call that reads what an earlier stage has kept.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::PlanProperties;
use futures::{StreamExt, stream};

use super::exchange::Claim;
use super::{Exchange, Receipt};
use crate::Plan;
use crate::fan_out::decoded;
use crate::stages::step::unordered;
use crate::stages::{Batches, Step};

/// How many parcels a partition asks for at once. Many are so small that the round trip is all.
const PARCELS_AT_ONCE: usize = 4;

#[derive(Clone, Debug)]
pub(crate) struct Fetch {
    pub lease: u64,
    pub receipts: Arc<[Receipt]>,
    pub schema: SchemaRef,
    pub parts: usize,
    pub partitions: usize,
    /// Set on the worker, with the parts that the call is for.
    pub bound: Option<(Arc<Exchange>, Arc<[usize]>)>,
}

impl Step for Fetch {
    const NAME: &'static str = "FetchExec";

    fn describe(&self) -> String {
        format!("parts={}", self.parts)
    }

    fn properties(&self, _: &[Plan]) -> Arc<PlanProperties> {
        unordered(self.schema.clone(), self.partitions)
    }

    fn run(&self, _: &[Plan], partition: usize, _: Arc<TaskContext>) -> Result<Batches> {
        let unbound = || internal_datafusion_err!("no parts to fetch");
        let (exchange, parts) = self.bound.as_ref().ok_or_else(unbound)?;
        let mut parcels = Vec::new();
        for receipt in self.receipts.iter().skip(partition).step_by(self.partitions) {
            for &part in parts.iter() {
                let claim = Claim { lease: self.lease, ticket: receipt.ticket, part: part as u64 };
                let pieces = exchange.fetch(receipt.holder.clone(), claim);
                parcels.push(decoded(pieces, self.schema.clone()));
            }
        }
        Ok(stream::iter(parcels).flatten_unordered(PARCELS_AT_ONCE).boxed())
    }
}
