//! Mends what DataFusion's own encoding would get wrong in a part of a plan.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion_proto::physical_plan::to_proto::serialize_physical_expr_with_converter;
use datafusion_proto::physical_plan::{
    PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalPlanNodeExt,
    PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::physical_plan_node::PhysicalPlanType;
use datafusion_proto::protobuf::{PhysicalExprNode, PhysicalPlanNode};

use crate::Plan;

/// A step of the conversion takes much stack, and expressions may be deep.
const STACK_BYTES_MIN: usize = 512 << 10;

pub(crate) struct PlanConverter;

fn with_room<T>(step: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(STACK_BYTES_MIN, 8 * STACK_BYTES_MIN, step)
}

impl PhysicalProtoConverterExtension for PlanConverter {
    fn proto_to_execution_plan(
        &self,
        proto: &PhysicalPlanNode,
        context: &PhysicalPlanDecodeContext<'_>,
    ) -> Result<Plan> {
        with_room(|| self.default_proto_to_execution_plan(proto, context))
    }

    fn execution_plan_to_proto(
        &self,
        plan: &Plan,
        codec: &dyn PhysicalExtensionCodec,
    ) -> Result<PhysicalPlanNode> {
        let encode =
            || PhysicalPlanNode::try_from_physical_plan_with_converter(plan.clone(), codec, self);
        with_own_input_schema(with_room(encode)?, plan)
    }

    fn proto_to_physical_expr(
        &self,
        proto: &PhysicalExprNode,
        schema: &Schema,
        context: &PhysicalPlanDecodeContext<'_>,
    ) -> Result<PhysicalExprRef> {
        with_room(|| self.default_proto_to_physical_expr(proto, schema, context))
    }

    /// A scalar subquery runs on the coordinator, and travels as its value. It has none yet while
    /// the plan is only tried.
    fn physical_expr_to_proto(
        &self,
        expr: &PhysicalExprRef,
        codec: &dyn PhysicalExtensionCodec,
    ) -> Result<PhysicalExprNode> {
        if expr.downcast_ref::<ScalarSubqueryExpr>().is_none() {
            return with_room(|| serialize_physical_expr_with_converter(expr, codec, self));
        }
        let nothing = RecordBatch::new_empty(Schema::empty().into());
        let value = match expr.evaluate(&nothing) {
            Ok(ColumnarValue::Scalar(value)) => value,
            _ => ScalarValue::try_from(expr.data_type(&nothing.schema())?)?,
        };
        serialize_physical_expr_with_converter(&lit(value), codec, self)
    }
}

/// A partial aggregate that has moved into a scan, or a branch of a union, still names the schema
/// that it was planned over. Its calls would be decoded against that.
pub(super) fn with_own_input_schema(
    mut encoded: PhysicalPlanNode,
    plan: &Plan,
) -> Result<PhysicalPlanNode> {
    if let Some(PhysicalPlanType::Aggregate(node)) = &mut encoded.physical_plan_type
        && let Some(aggregate) = plan.downcast_ref::<AggregateExec>()
        && aggregate.mode() == &AggregateMode::Partial
    {
        node.input_schema = Some(aggregate.input().schema().as_ref().try_into()?);
    }
    Ok(encoded)
}
