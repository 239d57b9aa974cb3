//! Divides rows by their table's `partition_by`.
//!
//! Keys are stored in the catalog, so these transforms must never change: hours, days and months
//! count from the start of 1970 in UTC, and a bucket is the CRC-32 of the value's bytes (sixteen,
//! little-endian, for a number or a time) modulo the number of buckets.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::{cast, partition, take_arrays};
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use arrow::error::ArrowError;
use chrono::{Datelike, NaiveDate};
use fulmar_catalog::{Definition, Transform, Value};
use fulmar_exec::files::{sort_keys, sort_order};

pub(super) type PartitionKey = Vec<Option<Value>>;

/// The rows of one partition. `None` is the whole batch, as it stands.
type Rows = Option<UInt32Array>;

/// Each partition's key and rows, in order of key.
pub(super) fn partitions(
    definition: &Definition,
    batch: &RecordBatch,
) -> Result<Vec<(PartitionKey, Rows)>, ArrowError> {
    arrange(definition, batch, Vec::new())
}

/// As [`partitions`], with each one's rows in the table's sort order.
pub(super) fn sorted_partitions(
    definition: &Definition,
    batch: &RecordBatch,
) -> Result<Vec<(PartitionKey, Rows)>, ArrowError> {
    arrange(definition, batch, sort_keys(definition, batch))
}

fn arrange(
    definition: &Definition,
    batch: &RecordBatch,
    sort_keys: Vec<(ArrayRef, bool)>,
) -> Result<Vec<(PartitionKey, Rows)>, ArrowError> {
    let parts = definition.layout.partition_by.iter().filter_map(|part| {
        Some(transformed(batch.column(definition.position(part.column)?), part.transform))
    });
    let mut parts = parts.collect::<Result<Vec<_>, _>>()?;
    let keys: Vec<_> = parts.iter().map(|part| (part.clone(), false)).chain(sort_keys).collect();
    let order = sort_order(&keys)?;
    if parts.is_empty() {
        return Ok(vec![(Vec::new(), order)]);
    }
    if let Some(order) = &order {
        parts = take_arrays(&parts, order, None)?;
    }
    let order = order.unwrap_or_else(|| UInt32Array::from_iter_values(0..batch.num_rows() as u32));
    let runs = partition(&parts)?.ranges().into_iter().map(|run| {
        let key = parts.iter().map(|part| Value::at(part, run.start)).collect();
        (key, Some(order.slice(run.start, run.len())))
    });
    Ok(runs.collect())
}

fn transformed(column: &ArrayRef, transform: Transform) -> Result<ArrayRef, ArrowError> {
    let from_hours: fn(i64) -> i64 = match transform {
        Transform::Identity => return Ok(column.clone()),
        Transform::Bucket(buckets) => return Ok(Arc::new(bucketed(column, buckets))),
        Transform::Hour => |hours| hours,
        Transform::Day => |hours| hours.div_euclid(24),
        Transform::Month => |hours| month_of(hours.div_euclid(24)),
    };
    let (hours_per_tick, ticks_per_hour) = match column.data_type() {
        DataType::Timestamp(TimeUnit::Second, _) => (1, 3_600),
        DataType::Timestamp(TimeUnit::Millisecond, _) => (1, 3_600_000),
        DataType::Timestamp(TimeUnit::Microsecond, _) => (1, 3_600_000_000),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => (1, 3_600_000_000_000),
        _ => (24, 1),
    };
    let ticks = cast(column, &DataType::Int64)?;
    let key = |ticks: i64| from_hours(ticks.div_euclid(ticks_per_hour) * hours_per_tick);
    Ok(Arc::new(ticks.as_primitive::<Int64Type>().unary::<_, Int64Type>(key)))
}

/// The calendar repeats every 400 years, which brings any day within chrono's range.
fn month_of(days: i64) -> i64 {
    const CYCLE_DAYS: i64 = 146_097;
    const CYCLE_MONTHS: i64 = 400 * 12;
    let date = NaiveDate::default() + chrono::Days::new(days.rem_euclid(CYCLE_DAYS) as u64);
    let months = i64::from(date.year() - 1970) * 12 + i64::from(date.month0());
    days.div_euclid(CYCLE_DAYS) * CYCLE_MONTHS + months
}

/// The bucket of a value, among so many.
pub fn bucket_of(value: &Value, buckets: u32) -> u32 {
    let hash = match value {
        Value::Ordinal(number) => crc32fast::hash(&number.to_le_bytes()),
        Value::Bytes(bytes) => crc32fast::hash(bytes),
    };
    hash % buckets
}

/// The bucket of each row. That of a null is null.
pub fn bucketed(column: &ArrayRef, buckets: u32) -> Int64Array {
    let bucket = |value: Value| i64::from(bucket_of(&value, buckets));
    // `Value::at` covers every type, but costs an allocation for each row.
    if column.data_type().is_signed_integer()
        && let Ok(numbers) = cast(column, &DataType::Int64)
    {
        let numbers = numbers.as_primitive::<Int64Type>();
        return numbers.unary(|number| bucket(Value::Ordinal(number.into())));
    }
    (0..column.len()).map(|row| Value::at(column, row).map(bucket)).collect()
}
