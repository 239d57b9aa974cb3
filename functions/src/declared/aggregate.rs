//! Aggregates that are written once, for many groups, and give the same in any order of rows.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, new_empty_array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Documentation, EmitTo, GroupsAccumulator,
    Signature,
};

use super::{About, Call, Declared};

/// The states of many groups. `total` says how many there are by now.
pub(crate) trait Fold: Send + Sync {
    /// Rows that are null in `kept` are passed over.
    fn update(
        &mut self,
        arguments: &[ArrayRef],
        kept: Option<NullBuffer>,
        groups: &[usize],
        total: usize,
    ) -> Result<()>;

    fn merge(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()>;

    fn take_states(&mut self, which: EmitTo) -> Result<Vec<ArrayRef>>;

    fn take_results(&mut self, which: EmitTo) -> Result<ArrayRef>;

    fn bytes(&self) -> usize;
}

/// Makes a fold that has no groups yet.
pub(crate) type Start = Box<dyn Fn() -> Box<dyn Fold> + Send + Sync>;

pub(crate) struct Aggregate {
    pub about: About,
    pub result: fn(&[DataType]) -> DataType,
    pub state: fn(&[DataType]) -> Vec<DataType>,
    pub prepare: fn(&Call) -> Result<Start>,
}

impl Aggregate {
    pub fn declare(&'static self) -> Arc<AggregateUDF> {
        Arc::new(Declared::new(self, &self.about).into())
    }
}

impl Declared<Aggregate> {
    fn types(&self, fields: &[FieldRef]) -> Result<Vec<DataType>> {
        self.about.checked(&Vec::from_iter(fields.iter().map(|it| it.data_type().clone())))
    }

    fn groups(&self, args: &AccumulatorArgs) -> Result<Groups> {
        let name = self.about.name();
        if args.is_distinct {
            return plan_err!("`{name}` does not take DISTINCT; use it in a subquery instead");
        }
        let call = Call { name, types: self.types(args.expr_fields)?, exprs: args.exprs };
        let start = (self.function.prepare)(&call)?;
        Ok(Groups { fold: start(), start })
    }
}

impl AggregateUDFImpl for Declared<Aggregate> {
    fn name(&self) -> &str {
        self.about.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.coerce(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok((self.function.result)(&self.about.checked(types)?))
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let types = (self.function.state)(&self.types(args.input_fields)?);
        let field = |(index, of): (usize, DataType)| {
            Field::new(format_state_name(args.name, &index.to_string()), of, true).into()
        };
        Ok(types.into_iter().enumerate().map(field).collect())
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let mut fold = self.groups(&args)?.fold;
        let types = (self.function.state)(&self.types(args.expr_fields)?);
        fold.merge(&Vec::from_iter(types.iter().map(new_empty_array)), &[], 1)?;
        Ok(Box::new(OneGroup(fold)))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(self.groups(&args)?))
    }

    fn create_sliding_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        plan_err!("the frame of `{}` must start at UNBOUNDED PRECEDING", self.name())
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn documentation(&self) -> Option<&Documentation> {
        Some(&self.documentation)
    }
}

struct Groups {
    fold: Box<dyn Fold>,
    start: Start,
}

fn kept_by(filter: Option<&BooleanArray>) -> Option<NullBuffer> {
    let filter = filter?;
    NullBuffer::union(Some(&filter.values().clone().into()), filter.nulls())
}

impl GroupsAccumulator for Groups {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.fold.update(values, kept_by(filter), groups, total)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.fold.merge(states, groups, total)
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let (mut fold, rows) = ((self.start)(), values[0].len());
        fold.update(values, kept_by(filter), &Vec::from_iter(0..rows), rows)?;
        fold.take_states(EmitTo::All)
    }

    fn state(&mut self, which: EmitTo) -> Result<Vec<ArrayRef>> {
        self.fold.take_states(which)
    }

    fn evaluate(&mut self, which: EmitTo) -> Result<ArrayRef> {
        self.fold.take_results(which)
    }

    fn size(&self) -> usize {
        self.fold.bytes()
    }
}

struct OneGroup(Box<dyn Fold>);

impl OneGroup {
    /// A window asks for a result at each row, so the group must outlive that.
    fn copy_state(&mut self) -> Result<Vec<ArrayRef>> {
        let state = self.0.take_states(EmitTo::All)?;
        self.merge_batch(&state)?;
        Ok(state)
    }
}

impl fmt::Debug for OneGroup {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("OneGroup")
    }
}

impl Accumulator for OneGroup {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.update(values, None, &vec![0; values[0].len()], 1)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge(states, &vec![0; states[0].len()], 1)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.copy_state()?.iter().map(|part| ScalarValue::try_from_array(part, 0)).collect()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let state = self.copy_state()?;
        let result = self.0.take_results(EmitTo::All)?;
        self.merge_batch(&state)?;
        ScalarValue::try_from_array(&result, 0)
    }

    fn size(&self) -> usize {
        self.0.bytes()
    }
}
