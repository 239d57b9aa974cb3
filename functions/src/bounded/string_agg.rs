//! `string_agg`, whose separators take memory before the pool hears of them.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::functions_aggregate::string_agg::string_agg_udaf;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Documentation, GroupsAccumulator, ReversedUDAF,
    Signature,
};
use datafusion::physical_expr::expressions::Literal;

use super::{fits, too_large};

/// The pool hears of the result after each batch, to which these add 8 MiB.
const SEPARATOR_BYTES_MAX: usize = 1 << 10;

/// No value that is kept for sorting takes less of the pool.
const KEPT_BYTES_MIN: usize = 4;

#[derive(Debug, PartialEq, Eq, Hash)]
struct StringAgg(Arc<AggregateUDF>);

pub fn bounded_string_agg() -> Arc<AggregateUDF> {
    Arc::new(StringAgg(string_agg_udaf()).into())
}

fn separator_bytes(args: &AccumulatorArgs) -> Result<usize> {
    let separator = args.exprs.get(1).and_then(|separator| separator.downcast_ref::<Literal>());
    match separator.and_then(|it| it.value().try_as_str().flatten()).map_or(0, str::len) {
        bytes @ ..=SEPARATOR_BYTES_MAX => Ok(bytes),
        _ => exec_err!("`string_agg` takes a separator of at most {SEPARATOR_BYTES_MAX} bytes"),
    }
}

impl AggregateUDFImpl for StringAgg {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.0.state_fields(args)
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let separator_bytes = separator_bytes(&args)?;
        let joins_last = args.is_distinct || !args.order_bys.is_empty();
        let inner = self.0.accumulator(args)?;
        Ok(match joins_last && separator_bytes > KEPT_BYTES_MIN {
            true => Box::new(JoinedLast { inner, separator_bytes, values: 0 }),
            false => inner,
        })
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        self.0.groups_accumulator_supported(args)
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        separator_bytes(&args)?;
        self.0.create_groups_accumulator(args)
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Reversed(bounded_string_agg())
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.0.documentation()
    }
}

/// With `DISTINCT` or `ORDER BY`, all the separators are added at the end.
#[derive(Debug)]
struct JoinedLast {
    inner: Box<dyn Accumulator>,
    separator_bytes: usize,
    /// Counting those that are not distinct.
    values: usize,
}

impl Accumulator for JoinedLast {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.values += values[0].len();
        self.inner.update_batch(values)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let lists = states[0].as_list_opt::<i32>().into_iter();
        self.values += lists.flat_map(|lists| lists.offsets().lengths()).sum::<usize>();
        self.inner.merge_batch(states)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let values = self.values.min(self.inner.size() / KEPT_BYTES_MIN);
        if !fits(values as f64 * self.separator_bytes as f64) {
            return too_large("string_agg", "use a shorter separator");
        }
        self.inner.evaluate()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.inner.state()
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.inner.size()
    }
}
