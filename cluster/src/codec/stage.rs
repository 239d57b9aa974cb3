//! The steps at the ends of a stage, on the wire.

use datafusion::arrow::datatypes::Schema;
use datafusion::common::{Result, exec_err, internal_datafusion_err};
use datafusion_proto::physical_plan::{
    PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalProtoConverterExtension as Converter,
};
use datafusion_proto::protobuf::{self, PhysicalExprNode};
use prost::Message;

use super::ShardMessage;
use crate::stages::{Buckets, Fetch, Keep, LeaseId, Receipt, Route, Size, Step};
use crate::{NodeId, Plan};

/// A [`Fetch`] if it has a schema, a [`Buckets`] if it has strays, and otherwise a [`Keep`].
#[derive(Message)]
pub(super) struct StageMessage {
    #[prost(uint64, tag = "1")]
    parts: u64,
    #[prost(message, repeated, tag = "2")]
    keys: Vec<PhysicalExprNode>,
    #[prost(uint32, optional, tag = "3")]
    buckets: Option<u32>,
    #[prost(uint64, tag = "4")]
    fingerprint: u64,
    #[prost(uint64, tag = "5")]
    lease: u64,
    #[prost(string, tag = "6")]
    coordinator: String,
    #[prost(message, optional, tag = "7")]
    schema: Option<protobuf::Schema>,
    #[prost(uint64, tag = "8")]
    partitions: u64,
    /// One of each for each receipt.
    #[prost(string, repeated, tag = "9")]
    holders: Vec<String>,
    #[prost(fixed64, repeated, tag = "10")]
    tickets: Vec<u64>,
    #[prost(message, repeated, tag = "11")]
    stored: Vec<ShardMessage>,
    #[prost(message, optional, tag = "12")]
    strays: Option<ShardMessage>,
}

impl StageMessage {
    /// `None` for any other step.
    pub fn of(
        plan: &Plan,
        codec: &dyn PhysicalExtensionCodec,
        converter: &dyn Converter,
    ) -> Result<Option<Self>> {
        let routed = |route: &Route| -> Result<Self> {
            let keys = route.keys.iter().map(|key| converter.physical_expr_to_proto(key, codec));
            Ok(Self {
                parts: route.parts as u64,
                keys: keys.collect::<Result<_>>()?,
                buckets: route.buckets,
                fingerprint: Route::fingerprint()?,
                ..Self::default()
            })
        };
        Ok(if let Some(Keep { route, lease, .. }) = Keep::of(plan) {
            let coordinator = lease.coordinator.to_string();
            Some(Self { lease: lease.number, coordinator, ..routed(route)? })
        } else if let Some(Buckets { route, stored, strays, .. }) = Buckets::of(plan) {
            let stored = stored.iter().map(ShardMessage::of).collect();
            Some(Self { stored, strays: Some(ShardMessage::of(strays)), ..routed(route)? })
        } else if let Some(fetch) = Fetch::of(plan) {
            Some(Self {
                parts: fetch.parts as u64,
                lease: fetch.lease,
                schema: Some(protobuf::Schema::try_from(fetch.schema.as_ref())?),
                partitions: fetch.partitions as u64,
                holders: fetch.receipts.iter().map(|it| it.holder.to_string()).collect(),
                tickets: fetch.receipts.iter().map(|it| it.ticket).collect(),
                ..Self::default()
            })
        } else {
            None
        })
    }

    /// Sizes stay behind, since only the coordinator schedules.
    pub fn load(
        self,
        inputs: &[Plan],
        context: &PhysicalPlanDecodeContext,
        converter: &dyn Converter,
    ) -> Result<Plan> {
        let (parts, lease) = (self.parts as usize, self.lease);
        if let Some(schema) = &self.schema {
            let receipts = self.holders.into_iter().zip(self.tickets).map(|(holder, ticket)| {
                Receipt { holder: NodeId::new(holder), ticket, size: Size::default() }
            });
            let (receipts, schema) = (receipts.collect(), Schema::try_from(schema)?.into());
            let partitions = self.partitions as usize;
            let fetch = Fetch { lease, receipts, schema, parts, partitions, bound: None };
            return Ok(fetch.over(Vec::new()));
        }
        if self.fingerprint != Route::fingerprint()? {
            return exec_err!("this node hashes keys otherwise; run one release on all nodes");
        }
        let schema = inputs.first().ok_or_else(|| internal_datafusion_err!("no input"))?.schema();
        let keys =
            self.keys.iter().map(|it| converter.proto_to_physical_expr(it, &schema, context));
        let route = Route { keys: keys.collect::<Result<_>>()?, buckets: self.buckets, parts };
        let Some(strays) = self.strays else {
            let lease = LeaseId { coordinator: NodeId::new(self.coordinator), number: lease };
            return Ok(Keep { route, lease, exchange: None }.over(inputs.to_vec()));
        };
        let stored = self.stored.into_iter().map(ShardMessage::load).collect::<Result<_>>()?;
        let strays = strays.load()?;
        Ok(Buckets { route, stored, strays, table: 0, rows: 0, only: None }.over(inputs.to_vec()))
    }
}
