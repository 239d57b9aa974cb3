//! Measures the arguments of one call.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type, IntervalMonthDayNanoType, TimeUnit};
use datafusion::common::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs};

use crate::array_bytes;

const SECONDS_A_DAY: f64 = 86_400.0;

/// A number for each row, or one for them all.
pub(super) type PerRow = Vec<f64>;

pub(super) struct Call<'a> {
    pub arguments: &'a [ColumnarValue],
    pub rows: usize,
}

impl<'a> Call<'a> {
    pub fn of(args: &'a ScalarFunctionArgs) -> Self {
        let is_constant = args.args.iter().all(|one| matches!(one, ColumnarValue::Scalar(_)));
        Self { arguments: &args.args, rows: if is_constant { 1 } else { args.number_rows } }
    }

    pub fn remedy(&self) -> &'static str {
        match self.rows {
            1 => "ask for less",
            _ => "ask for less, or lower `datafusion.execution.batch_size`",
        }
    }

    pub fn is_column(&self, at: usize) -> bool {
        matches!(self.arguments[at], ColumnarValue::Array(_))
    }

    /// A constant has one value, however many rows there are.
    fn values(&self, at: usize) -> Result<ArrayRef> {
        match &self.arguments[at] {
            ColumnarValue::Array(values) => Ok(values.clone()),
            ColumnarValue::Scalar(value) => value.to_array(),
        }
    }

    pub fn each_row(&self, numbers: PerRow) -> impl Iterator<Item = f64> + use<> {
        (0..self.rows).map(move |row| numbers[row.min(numbers.len() - 1)])
    }

    /// The sum over the rows of one times the other.
    pub fn products(&self, one: PerRow, other: PerRow) -> f64 {
        self.each_row(one).zip(self.each_row(other)).map(|(a, b)| (a * b).max(0.0)).sum()
    }

    /// The sum of a count over the rows.
    pub fn total(&self, at: usize) -> Result<f64> {
        Ok(self.products(self.numbers(at)?, vec![1.0]))
    }

    /// Times and intervals are in seconds, and NULL is not a number.
    pub fn numbers(&self, at: usize) -> Result<PerRow> {
        let values = self.values(at)?;
        if let Some(steps) = values.as_primitive_opt::<IntervalMonthDayNanoType>() {
            let seconds = steps.iter().map(|step| {
                step.map_or(f64::NAN, |step| {
                    let days = 30.0 * f64::from(step.months) + f64::from(step.days);
                    days * SECONDS_A_DAY + step.nanoseconds as f64 / 1e9
                })
            });
            return Ok(seconds.collect());
        }
        let unit = match values.data_type() {
            DataType::Date32 => SECONDS_A_DAY,
            DataType::Date64 | DataType::Timestamp(TimeUnit::Millisecond, _) => 1e-3,
            DataType::Timestamp(TimeUnit::Microsecond, _) => 1e-6,
            DataType::Timestamp(TimeUnit::Nanosecond, _) => 1e-9,
            _ => 1.0,
        };
        let plain = cast(&cast(&values, &DataType::Int64)?, &DataType::Float64)?;
        let plain = plain.as_primitive::<Float64Type>().iter();
        Ok(plain.map(|number| number.unwrap_or(f64::NAN) * unit).collect())
    }

    /// An argument that was left out is an empty text.
    pub fn texts(&self, at: usize) -> Result<StringViewArray> {
        if at >= self.arguments.len() {
            return Ok(StringViewArray::from(vec![""]));
        }
        Ok(cast(&self.values(at)?, &DataType::Utf8View)?.as_string_view().clone())
    }

    /// The bytes of each text.
    pub fn lengths(&self, at: usize) -> Result<PerRow> {
        Ok(self.texts(at)?.lengths().map(f64::from).collect())
    }

    /// The bytes of each value as an item of a list. It may have been left out.
    pub fn item_bytes(&self, at: usize) -> Result<PerRow> {
        if at >= self.arguments.len() {
            return Ok(vec![8.0]);
        }
        let items = self.values(at)?;
        let rows = if items.data_type().is_primitive() { 1 } else { items.len() };
        Ok((0..rows).map(|row| array_bytes(&items.slice(row, 1)).max(8) as f64).collect())
    }

    /// The items of each list, and of the lists within it.
    pub fn item_counts(&self, at: usize) -> Result<PerRow> {
        let lists = self.values(at)?;
        Ok((0..lists.len()).map(|row| leaves(&lists, row, row + 1) as f64).collect())
    }

    /// Of an argument over all the rows, with a constant copied into each.
    pub fn bytes(&self, at: usize) -> f64 {
        match &self.arguments[at] {
            ColumnarValue::Array(values) => array_bytes(values) as f64,
            ColumnarValue::Scalar(value) => {
                let bytes = match value.try_as_str() {
                    Some(text) => text.map_or(0, str::len),
                    None => value.to_array().map_or(0, |value| array_bytes(&value)),
                };
                bytes as f64 * self.rows as f64
            }
        }
    }

    pub fn each_bytes(&self) -> impl Iterator<Item = f64> {
        (0..self.arguments.len()).map(|at| self.bytes(at))
    }
}

/// How many values that are not lists are within the rows from `start` to `end`.
fn leaves(values: &dyn Array, start: usize, end: usize) -> usize {
    if let Some(lists) = values.as_list_opt::<i32>() {
        leaves(lists.values(), lists.offsets()[start] as usize, lists.offsets()[end] as usize)
    } else if let Some(lists) = values.as_list_opt::<i64>() {
        leaves(lists.values(), lists.offsets()[start] as usize, lists.offsets()[end] as usize)
    } else if let Some(lists) = values.as_fixed_size_list_opt() {
        let length = lists.value_length() as usize;
        leaves(lists.values(), start * length, end * length)
    } else {
        end - start
    }
}
