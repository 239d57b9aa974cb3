//! Gives a plan's operators the values of its parameters, which physical plans cannot have.
//!
//! Each largest expression of parameters and constants becomes a call of a function that reads a
//! slot. The slots are filled before each run, so such a plan serves one run at a time.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue, internal_datafusion_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr::{PhysicalExprRef, create_physical_expr};
use fulmar_exec::batch_of;
use fulmar_planner_rules::rewrite_expressions;
use fulmar_provider::parameter_index;
use parking_lot::RwLock;

use crate::guard::WIDE_CONSTANT_BYTES;

pub(super) struct Slots {
    /// A column for each parameter.
    schema: SchemaRef,
    slots: Vec<(PhysicalExprRef, Slot)>,
}

impl Slots {
    /// The plan with slots for the parameters outside its scans, which bind their own.
    pub fn make(
        plan: LogicalPlan,
        parameters: &[ScalarValue],
        state: &SessionState,
    ) -> Result<(LogicalPlan, Self)> {
        let field = |(index, value): (usize, &ScalarValue)| {
            Field::new(index.to_string(), value.data_type(), value.is_null())
        };
        let schema =
            Arc::new(Schema::new(Vec::from_iter(parameters.iter().enumerate().map(field))));
        let mut slots = Self { schema, slots: Vec::new() };
        let mut known: Vec<(Expr, Expr)> = Vec::new();
        let mut replace = |expr: Expr| {
            if !is_of_parameters(&expr)? {
                return Ok(Transformed::no(expr));
            }
            // Equal expressions must stay equal, as where one is both grouped by and selected.
            if let Some((_, call)) = known.iter().find(|(known, _)| *known == expr) {
                return Ok(Transformed::yes(call.clone()));
            }
            let call = slots.add(expr.clone(), state)?;
            known.push((expr, call.clone()));
            Ok(Transformed::yes(call))
        };
        let plan = plan.transform_up_with_subqueries(|node| match node {
            LogicalPlan::TableScan(_) => Ok(Transformed::no(node)),
            _ => rewrite_expressions(node, |expr| expr.transform_down(&mut replace)),
        })?;
        Ok((plan.data, slots))
    }

    fn add(&mut self, expr: Expr, state: &SessionState) -> Result<Expr> {
        let of_columns = expr.transform_up(|part| {
            Ok(match parameter_index(&part) {
                Some(index) => Transformed::yes(datafusion::prelude::ident(index.to_string())),
                None => Transformed::no(part),
            })
        })?;
        let (schema, context) =
            (DFSchema::try_from(self.schema.clone())?, PhysicalPlanningContext::default());
        let expr =
            create_physical_expr(&of_columns.data, &schema, state.execution_props(), &context)?;
        let name = format!("parameter_{}", self.slots.len());
        let slot = Slot {
            field: Field::new(name, expr.data_type(&self.schema)?, expr.nullable(&self.schema)?)
                .into(),
            signature: Signature::nullary(Volatility::Immutable),
            value: Arc::default(),
        };
        self.slots.push((expr, slot.clone()));
        Ok(ScalarUDF::from(slot).call(Vec::new()))
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn fill(&self, parameters: &[ScalarValue]) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let columns = parameters.iter().map(ScalarValue::to_array).collect::<Result<_>>()?;
        let row = batch_of(self.schema.clone(), columns, 1)?;
        for (expr, slot) in &self.slots {
            let value = ScalarValue::try_from_array(&expr.evaluate(&row)?.into_array(1)?, 0)?;
            // An operator may copy it for each row, and the guards against that see only literals.
            if value.is_null() && !slot.field.is_nullable() || value.size() > WIDE_CONSTANT_BYTES {
                return Err(internal_datafusion_err!("a value does not suit its slot"));
            }
            *slot.value.write() = Some(value);
        }
        Ok(())
    }
}

/// Whether it has a parameter, and is the same for every row.
fn is_of_parameters(expr: &Expr) -> Result<bool> {
    let varies = |part: &Expr| {
        use Expr::*;
        Ok(match part {
            Placeholder(_) | Literal(..) | Cast(_) | TryCast(_) | Negative(_) | Not(_) => false,
            BinaryExpr(_) | Between(_) | InList(_) | Like(_) | Case(_) => false,
            IsNull(_) | IsNotNull(_) => false,
            ScalarFunction(_) => part.is_volatile_node(),
            _ => true,
        })
    };
    Ok(!expr.exists(varies)? && expr.exists(|part| Ok(parameter_index(part).is_some()))?)
}

#[derive(Clone, Debug)]
struct Slot {
    field: FieldRef,
    signature: Signature,
    /// `None` while the plan is made, so that nothing can fold one run's value into it.
    value: Arc<RwLock<Option<ScalarValue>>>,
}

impl PartialEq for Slot {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.value, &other.value)
    }
}

impl Eq for Slot {}

impl Hash for Slot {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.name().hash(hasher);
    }
}

impl ScalarUDFImpl for Slot {
    fn name(&self) -> &str {
        self.field.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.field.data_type().clone())
    }

    fn return_field_from_args(&self, _: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(self.field.clone())
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let value = self.value.read().clone();
        Ok(value.ok_or_else(|| internal_datafusion_err!("a parameter has no value yet"))?.into())
    }
}
