//! Functions that can make a huge value from a small one, held to a limit.
//!
//! No memory pool hears of what a function allocates, and an allocation that fails ends the process.
//! So the size of the result is worked out first.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type, IntervalMonthDayNanoType, TimeUnit};
use datafusion::common::{Result, exec_err};
use datafusion::functions::{string, unicode};
use datafusion::functions_nested::{range, repeat, resize};
use datafusion::logical_expr::{
    ColumnarValue, Documentation, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

use crate::array_bytes;

/// For one call: a constant, or the values of one batch of rows together.
const RESULT_MIB_MAX: usize = 128;

const SECONDS_A_DAY: f64 = 86_400.0;

#[derive(Debug)]
struct Bounded {
    inner: Arc<ScalarUDF>,
    /// Roughly the bytes that a call adds to its arguments.
    growth: fn(&Call) -> Result<f64>,
}

pub(crate) fn functions() -> [Arc<ScalarUDF>; 8] {
    let bounded = |inner, growth| Arc::new(Bounded { inner, growth }.into());
    [
        bounded(string::repeat(), |call| Ok(call.total(1)? * call.mean_bytes(0)?)),
        bounded(unicode::lpad(), |call| call.total(1)),
        bounded(unicode::rpad(), |call| call.total(1)),
        bounded(string::replace(), replaced_bytes),
        bounded(repeat::array_repeat_udf(), |call| Ok(call.total(1)? * call.item_bytes(0)?)),
        bounded(resize::array_resize_udf(), |call| Ok(call.total(1)? * call.item_bytes(2)?)),
        bounded(range::range_udf(), series_bytes),
        bounded(range::gen_series_udf(), series_bytes),
    ]
}

/// The arguments of one call.
struct Call<'a> {
    arguments: &'a [ColumnarValue],
    rows: usize,
}

impl Call<'_> {
    /// A constant has one value, however many rows there are.
    fn values(&self, at: usize) -> Result<ArrayRef> {
        match &self.arguments[at] {
            ColumnarValue::Array(values) => Ok(values.clone()),
            ColumnarValue::Scalar(value) => value.to_array(),
        }
    }

    /// For each row. Times and intervals are in seconds, and NULL is not a number.
    fn numbers(&self, at: usize) -> Result<impl Iterator<Item = f64> + use<>> {
        let values = self.values(at)?;
        let numbers: Vec<_> =
            if let Some(steps) = values.as_primitive_opt::<IntervalMonthDayNanoType>() {
                let seconds = steps.iter().map(|step| {
                    step.map_or(f64::NAN, |step| {
                        let days = 30.0 * f64::from(step.months) + f64::from(step.days);
                        days * SECONDS_A_DAY + step.nanoseconds as f64 / 1e9
                    })
                });
                seconds.collect()
            } else {
                let unit = match values.data_type() {
                    DataType::Date32 => SECONDS_A_DAY,
                    DataType::Date64 | DataType::Timestamp(TimeUnit::Millisecond, _) => 1e-3,
                    DataType::Timestamp(TimeUnit::Microsecond, _) => 1e-6,
                    DataType::Timestamp(TimeUnit::Nanosecond, _) => 1e-9,
                    _ => 1.0,
                };
                let plain = cast(&cast(&values, &DataType::Int64)?, &DataType::Float64)?;
                let plain = plain.as_primitive::<Float64Type>().iter();
                plain.map(|number| number.unwrap_or(f64::NAN) * unit).collect()
            };
        Ok((0..self.rows).map(move |row| numbers[row.min(numbers.len() - 1)]))
    }

    /// The sum of a count over the rows.
    fn total(&self, at: usize) -> Result<f64> {
        Ok(self.numbers(at)?.map(|count| count.max(0.0)).sum())
    }

    /// Of a text, without what it takes to find it.
    fn mean_bytes(&self, at: usize) -> Result<f64> {
        let texts = self.texts(at)?;
        let bytes: usize = texts.as_string_view().lengths().map(|bytes| bytes as usize).sum();
        Ok(bytes as f64 / texts.len() as f64)
    }

    /// Of an item of a list. It may have been left out.
    fn item_bytes(&self, at: usize) -> Result<f64> {
        let items = (at < self.arguments.len()).then(|| self.values(at)).transpose()?;
        Ok(items.map_or(0.0, |items| array_bytes(&items) as f64 / items.len() as f64).max(8.0))
    }

    fn texts(&self, at: usize) -> Result<ArrayRef> {
        Ok(cast(&self.values(at)?, &DataType::Utf8View)?)
    }
}

fn series_bytes(call: &Call) -> Result<f64> {
    let items = match call.arguments.len() {
        1 => call.total(0)?,
        count => {
            let mut steps = (count > 2).then(|| call.numbers(2)).transpose()?;
            let lengths = call.numbers(0)?.zip(call.numbers(1)?).map(|(start, end)| {
                (end - start) / steps.as_mut().and_then(Iterator::next).unwrap_or(1.0)
            });
            // The function itself refuses a step of zero.
            lengths.filter(|length| length.is_finite() && *length > 0.0).sum()
        }
    };
    Ok(8.0 * items)
}

fn replaced_bytes(call: &Call) -> Result<f64> {
    let (from, to) = (call.mean_bytes(1)?, call.mean_bytes(2)?);
    if to <= from {
        return Ok(0.0);
    }
    let at_most = call.rows as f64 * call.mean_bytes(0)? * to;
    if fits(at_most) {
        return Ok(at_most);
    }
    let (texts, sought) = (call.texts(0)?, call.texts(1)?);
    let pairs = texts.as_string_view().iter().cycle().zip(sought.as_string_view().iter().cycle());
    let found =
        pairs.take(call.rows).filter_map(|(text, sought)| Some(text?.matches(sought?).count()));
    Ok(found.sum::<usize>() as f64 * to)
}

fn fits(bytes: f64) -> bool {
    bytes <= (RESULT_MIB_MAX << 20) as f64
}

impl ScalarUDFImpl for Bounded {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn aliases(&self) -> &[String] {
        self.inner.aliases()
    }

    fn signature(&self) -> &Signature {
        self.inner.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.inner.return_type(types)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let is_constant = args.args.iter().all(|one| matches!(one, ColumnarValue::Scalar(_)));
        let rows = if is_constant { 1 } else { args.number_rows };
        if rows > 0 && !fits((self.growth)(&Call { arguments: &args.args, rows })?) {
            let remedy = match rows {
                1 => "ask for less; FROM generate_series(…) gives any number of rows",
                _ => "ask for less, or lower `datafusion.execution.batch_size`",
            };
            let name = self.name();
            return exec_err!(
                "`{name}` would make more than {RESULT_MIB_MAX} MiB at once; {remedy}"
            );
        }
        self.inner.inner().invoke_with_args(args)
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.inner.documentation()
    }
}

impl PartialEq for Bounded {
    fn eq(&self, other: &Self) -> bool {
        self.inner == other.inner
    }
}

impl Eq for Bounded {}

impl Hash for Bounded {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.inner.hash(hasher);
    }
}
