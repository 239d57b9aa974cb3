//! Fulmar's plan nodes on the wire.

mod converter;
mod shard;
mod stage;

use std::sync::Arc;

use datafusion::common::{DataFusionError, Result, internal_datafusion_err, not_impl_err};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::ScalarUDF;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::{ChildrenPropertiesMode, ExecutionPlan, ReplaceChildrenOptions};
use datafusion_proto::physical_plan::{
    PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalProtoConverterExtension as Converter,
};
use datafusion_proto::protobuf::{PhysicalExprNode, PhysicalPlanNode};
use fulmar_catalog::stored::{decode_definition, encode_definition};
use fulmar_catalog::{TableId, Version};
use fulmar_exec::{Portion, ScanAggregateExec, ScanExec, ScanSpec, Shard, Storage};
use fulmar_functions::bounded_function;
use prost::Message;

pub(crate) use self::converter::PlanConverter;
use self::converter::with_own_input_schema;
pub(crate) use self::shard::ShardMessage;
use self::stage::StageMessage;

const BOUNDED: &[u8] = b"bounded";

/// Holds one of its fields.
#[derive(Message)]
struct NodeMessage {
    #[prost(message, optional, tag = "1")]
    scan: Option<ScanMessage>,
    /// An `AggregateExec` over an empty input. The real input travels as the node's child.
    #[prost(message, optional, tag = "2")]
    scan_aggregate: Option<PhysicalPlanNode>,
    #[prost(message, optional, tag = "3")]
    stage: Option<StageMessage>,
}

/// A [`ScanSpec`].
#[derive(Message)]
struct ScanMessage {
    #[prost(uint64, tag = "1")]
    table: u64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(bytes = "vec", tag = "3")]
    definition: Vec<u8>,
    #[prost(uint64, repeated, tag = "4")]
    projection: Vec<u64>,
    #[prost(message, optional, tag = "5")]
    predicate: Option<PhysicalExprNode>,
    #[prost(uint64, optional, tag = "6")]
    limit: Option<u64>,
    #[prost(uint64, tag = "7")]
    partitions: u64,
    #[prost(uint64, tag = "8")]
    estimated_rows: u64,
    /// `None` for the whole table.
    #[prost(message, optional, tag = "9")]
    shard: Option<ShardMessage>,
    #[prost(uint64, tag = "11")]
    version: u64,
    #[prost(bool, tag = "12")]
    prune: bool,
    #[prost(bool, tag = "13")]
    use_indexes: bool,
    #[prost(bool, tag = "14")]
    allows_deltas: bool,
    /// With `view`, a [`Portion`].
    #[prost(bool, tag = "20")]
    is_absorbed: bool,
    #[prost(uint64, optional, tag = "21")]
    view: Option<u64>,
}

/// Encodes scans of one database, and decodes them into scans of this process's handle on it.
#[derive(Debug)]
pub(crate) struct ScanCodec {
    pub storage: Arc<Storage>,
}

impl ScanCodec {
    fn encode_scan(&self, scan: &ScanExec, converter: &dyn Converter) -> Result<ScanMessage> {
        let spec = scan.spec();
        if !Arc::ptr_eq(scan.storage(), &self.storage) {
            return not_impl_err!("`{}` is not in the database that the workers have", spec.name);
        }
        let predicate = spec.predicate.as_ref();
        let (is_absorbed, view) = match spec.portion {
            Portion::Whole => (false, None),
            Portion::Parts => (true, None),
            Portion::Covered(view) => (true, Some(view.0)),
            Portion::Uncovered(view) => (false, Some(view.0)),
        };
        Ok(ScanMessage {
            is_absorbed,
            view,
            table: spec.table.0,
            name: spec.name.clone(),
            definition: encode_definition(&spec.definition).map_err(external)?,
            projection: spec.projection.iter().map(|&position| position as u64).collect(),
            predicate: predicate.map(|p| converter.physical_expr_to_proto(p, self)).transpose()?,
            limit: spec.limit.map(|limit| limit as u64),
            partitions: spec.partitions as u64,
            estimated_rows: spec.estimated_rows,
            shard: (spec.shard != Shard::Whole).then(|| ShardMessage::of(&spec.shard)),
            version: scan.pin().0,
            prune: spec.prune,
            use_indexes: spec.use_indexes,
            allows_deltas: spec.allows_deltas,
        })
    }

    fn decode_scan(
        &self,
        scan: ScanMessage,
        context: &PhysicalPlanDecodeContext,
        converter: &dyn Converter,
    ) -> Result<ScanExec> {
        let definition = decode_definition(&scan.definition).map_err(external)?;
        let schema = definition.schema();
        let predicate =
            scan.predicate.map(|p| converter.proto_to_physical_expr(&p, &schema, context));
        let spec = ScanSpec {
            table: TableId(scan.table),
            portion: match (scan.is_absorbed, scan.view.map(TableId)) {
                (false, None) => Portion::Whole,
                (true, None) => Portion::Parts,
                (true, Some(view)) => Portion::Covered(view),
                (false, Some(view)) => Portion::Uncovered(view),
            },
            name: scan.name,
            definition,
            projection: scan.projection.into_iter().map(|position| position as usize).collect(),
            predicate: predicate.transpose()?,
            limit: scan.limit.map(|limit| limit as usize),
            partitions: scan.partitions as usize,
            estimated_rows: scan.estimated_rows,
            shard: scan.shard.map_or(Ok(Shard::Whole), ShardMessage::load)?,
            version: Some(Version(scan.version)),
            prune: scan.prune,
            use_indexes: scan.use_indexes,
            allows_deltas: scan.allows_deltas,
        };
        Ok(ScanExec::new(self.storage.clone(), spec))
    }
}

impl PhysicalExtensionCodec for ScanCodec {
    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        converter: &dyn Converter,
    ) -> Result<()> {
        let mut message = NodeMessage::default();
        if let Some(scan) = node.downcast_ref::<ScanExec>() {
            message.scan = Some(self.encode_scan(scan, converter)?);
        } else if let Some(node) = node.downcast_ref::<ScanAggregateExec>() {
            let aggregate = node.aggregate();
            let nothing = Arc::new(EmptyExec::new(aggregate.input().schema()));
            let alone = over(Arc::new(aggregate.clone()), &[nothing])?;
            let encoded = converter.execution_plan_to_proto(&alone, self)?;
            message.scan_aggregate = Some(with_own_input_schema(encoded, &alone)?);
        } else if let Some(stage) = StageMessage::of(&node, self, converter)? {
            message.stage = Some(stage);
        } else {
            return not_impl_err!("{} cannot be sent to another node", node.name());
        }
        message.encode(bytes).map_err(external)
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        task: &TaskContext,
        converter: &dyn Converter,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let context = PhysicalPlanDecodeContext::new(task, self);
        let message = NodeMessage::decode(bytes).map_err(external)?;
        if let Some(scan) = message.scan {
            return Ok(Arc::new(self.decode_scan(scan, &context, converter)?));
        }
        if let Some(stage) = message.stage {
            return stage.load(inputs, &context, converter);
        }
        let unknown = || internal_datafusion_err!("a plan node is of an unknown kind");
        let alone = message.scan_aggregate.ok_or_else(unknown)?;
        let aggregate = over(converter.proto_to_execution_plan(&alone, &context)?, inputs)?;
        let aggregate = aggregate.downcast_ref::<AggregateExec>().ok_or_else(unknown)?;
        Ok(Arc::new(ScanAggregateExec::try_new(aggregate.clone())?))
    }

    /// Other functions travel by name alone, and are found in the worker's session.
    fn try_encode_udf(&self, function: &ScalarUDF, bytes: &mut Vec<u8>) -> Result<()> {
        if bounded_function(function.name()).is_some_and(|bounded| **bounded == *function) {
            bytes.extend(BOUNDED);
        }
        Ok(())
    }

    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        match bounded_function(name).filter(|_| bytes == BOUNDED) {
            Some(function) => Ok(function.clone()),
            None => not_impl_err!("this node has no function `{name}`"),
        }
    }
}

fn over(
    node: Arc<dyn ExecutionPlan>,
    inputs: &[Arc<dyn ExecutionPlan>],
) -> Result<Arc<dyn ExecutionPlan>> {
    let options = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute);
    node.replace_children(inputs.to_vec(), options)
}

pub(crate) fn external(error: impl std::error::Error + Send + Sync + 'static) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}
