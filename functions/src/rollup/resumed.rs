//! Aggregates that take up where others left off.
//!
//! `resume_stddev(state, x)` is the `stddev` of every `x` and of all the values behind every
//! `state`, and `suspend_stddev(state, x)` is the state that stands for those. A row has one of the
//! two and null for the other, so stored states and plain rows can pass through one aggregate.

use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, StructArray, new_empty_array,
};
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::compute::{and, cast, filter, is_not_null, prep_null_mask_filter};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use datafusion::common::{Result, ScalarValue, exec_err, internal_err, plan_err};
use datafusion::functions_aggregate::all_default_aggregate_functions;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_expr::{GroupsAccumulatorAdapter, PhysicalExprRef};

/// These pass over rows with a null, and give the same in whatever order rows come.
const RESUMABLE: &str = "approx_distinct corr covar_pop covar_samp median percentile_cont \
    regr_avgx regr_avgy regr_count regr_intercept regr_r2 regr_slope regr_sxx regr_sxy regr_syy \
    stddev stddev_pop var var_pop";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Yield {
    State,
    Value,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Resumed {
    name: String,
    inner: Arc<AggregateUDF>,
    yields: Yield,
    signature: Signature,
}

impl Resumed {
    pub(crate) fn all() -> &'static [Arc<AggregateUDF>] {
        static ALL: LazyLock<Vec<Arc<AggregateUDF>>> = LazyLock::new(|| {
            let mut inner = all_default_aggregate_functions();
            inner.retain(|function| RESUMABLE.split(' ').any(|name| name == function.name()));
            inner.extend_from_slice(crate::sketches::aggregates());
            let both = |inner: &Arc<AggregateUDF>| {
                [(Yield::State, "suspend"), (Yield::Value, "resume")].map(|(yields, verb)| {
                    let name = format!("{verb}_{}", inner.name());
                    let signature = Signature::variadic_any(Volatility::Immutable);
                    Arc::new(AggregateUDF::from(Resumed {
                        name,
                        inner: inner.clone(),
                        yields,
                        signature,
                    }))
                })
            };
            inner.iter().flat_map(both).collect()
        });
        &ALL
    }

    /// `None` for a function whose state cannot be kept.
    pub fn of(function: &AggregateUDF, yields: Yield) -> Option<Arc<AggregateUDF>> {
        let is_it = |one: &Self| *one.inner == *function && one.yields == yields;
        Self::all()
            .iter()
            .find(|one| one.inner().downcast_ref::<Self>().is_some_and(is_it))
            .cloned()
    }

    /// `arguments` are those of the inner function.
    fn state_of(&self, arguments: &[FieldRef]) -> Result<Fields> {
        let fields = self.inner.state_fields(StateFieldsArgs {
            name: &self.name,
            input_fields: arguments,
            return_field: self.inner.return_field(arguments)?,
            ordering_fields: &[],
            is_distinct: false,
        })?;
        let named = |(at, one): (usize, &FieldRef)| {
            Field::new(format!("state_{at}"), one.data_type().clone(), true)
        };
        Ok(fields.iter().enumerate().map(named).collect())
    }

    fn groups(&self, args: &AccumulatorArgs) -> Result<Groups> {
        let arguments = &args.expr_fields[1..];
        // A literal may be a setting, such as which percentile.
        let argument = |(at, expr): (usize, &PhysicalExprRef)| match expr.downcast_ref::<Literal>()
        {
            Some(_) => expr.clone(),
            None => Arc::new(Column::new(arguments[at].name(), at)) as _,
        };
        let exprs = args.exprs[1..].iter().enumerate().map(argument).collect();
        let call = AggregateExprBuilder::new(self.inner.clone(), exprs)
            .schema(Arc::new(Schema::new(arguments.to_vec())))
            .alias(args.name)
            .build()?;
        let inner = match call.groups_accumulator_supported() {
            true => call.create_groups_accumulator()?,
            false => Box::new(GroupsAccumulatorAdapter::new(move || call.create_accumulator())),
        };
        Ok(Groups { inner, state: self.state_of(arguments)?, yields: self.yields })
    }
}

impl AggregateUDFImpl for Resumed {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("the type depends on the arguments' fields")
    }

    fn return_field(&self, fields: &[FieldRef]) -> Result<FieldRef> {
        let arguments = fields.get(1..).unwrap_or_default();
        let wanted = fields_with_udf(arguments, self.inner.as_ref())?;
        if wanted.iter().zip(arguments).any(|(one, given)| one.data_type() != given.data_type()) {
            return plan_err!(
                "`{}` is for materialized views; call `{}`",
                self.name,
                self.inner.name()
            );
        }
        match self.yields {
            Yield::Value => self.inner.return_field(arguments),
            Yield::State => {
                Ok(Field::new_struct(&self.name, self.state_of(arguments)?, true).into())
            }
        }
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let fields = self.state_of(&args.input_fields[1..])?;
        let named = |one: &FieldRef| {
            Arc::new(one.as_ref().clone().with_name(format!("{}[{}]", args.name, one.name())))
        };
        Ok(fields.iter().map(named).collect())
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let mut one = OneGroup(Mutex::new(self.groups(&args)?));
        // The group exists even if it gets no rows.
        let none = args.expr_fields.iter().map(|field| new_empty_array(field.data_type()));
        one.update_batch(&Vec::from_iter(none))?;
        Ok(Box::new(one))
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

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }
}

struct Groups {
    inner: Box<dyn GroupsAccumulator>,
    state: Fields,
    yields: Yield,
}

impl Groups {
    /// The columns of some states, and which rows have one that counts. `None` if no row has.
    fn unpack(
        &self,
        states: &ArrayRef,
        kept: Option<&BooleanArray>,
    ) -> Result<Option<(Vec<ArrayRef>, BooleanArray)>> {
        if states.logical_null_count() == states.len() {
            return Ok(None);
        }
        let Some(states) = states.as_struct_opt().filter(|it| it.num_columns() == self.state.len())
        else {
            return exec_err!(
                "{} is not a state that a materialized view keeps",
                states.data_type()
            );
        };
        let mut rows = is_not_null(states)?;
        if let Some(kept) = kept {
            rows = and(&rows, kept)?;
        }
        if rows.null_count() > 0 {
            rows = prep_null_mask_filter(&rows);
        }
        let columns = states.columns().iter().zip(&self.state);
        let columns = columns.map(|(column, field)| Ok(cast(column, field.data_type())?));
        Ok(Some((columns.collect::<Result<_>>()?, rows)))
    }
}

impl GroupsAccumulator for Groups {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        kept: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.inner.update_batch(&values[1..], groups, kept, total)?;
        let Some((columns, rows)) = self.unpack(&values[0], kept)? else { return Ok(()) };
        let columns = columns.iter().map(|column| Ok(filter(column, &rows)?));
        let groups = Vec::from_iter(rows.values().set_indices().map(|row| groups[row]));
        self.inner.merge_batch(&columns.collect::<Result<Vec<_>>>()?, &groups, total)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.inner.merge_batch(states, groups, total)
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        kept: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let of_values = self.inner.convert_to_state(&values[1..], kept)?;
        let Some((columns, rows)) = self.unpack(&values[0], kept)? else { return Ok(of_values) };
        columns.iter().zip(&of_values).map(|(given, made)| Ok(zip(&rows, given, made)?)).collect()
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        self.inner.state(emit_to)
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        match self.yields {
            Yield::Value => self.inner.evaluate(emit_to),
            Yield::State => {
                Ok(Arc::new(StructArray::try_new(self.state.clone(), self.state(emit_to)?, None)?))
            }
        }
    }

    fn size(&self) -> usize {
        self.inner.size()
    }
}

/// A function's own accumulator of one group may not read the states that its other one writes.
struct OneGroup(Mutex<Groups>);

impl OneGroup {
    /// The lock is there only because an accumulator must be `Sync`.
    fn groups(&self) -> MutexGuard<'_, Groups> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl std::fmt::Debug for OneGroup {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("OneGroup")
    }
}

impl Accumulator for OneGroup {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.groups().update_batch(values, &vec![0; values[0].len()], None, 1)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.groups().merge_batch(states, &vec![0; states[0].len()], 1)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let states = self.groups().state(EmitTo::All)?;
        states.iter().map(|one| ScalarValue::try_from_array(one, 0)).collect()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.groups().evaluate(EmitTo::All)?, 0)
    }

    fn size(&self) -> usize {
        self.groups().size()
    }
}
