//! Adds a series' empty buckets to the list of its rows. The planner builds gap filling on it.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, Int64Builder, ListArray, StructArray, UInt32Builder,
    new_null_array,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::ColumnarValue;

use super::buckets::Buckets;
use crate::declared::{About, Scalar};
use crate::events::time;
use crate::{array_bytes, supervision};

/// For the empty buckets of one batch of series.
pub(super) const ADDED_MIB_MAX: usize = 256;
const BUCKETS_PER_CHECK: usize = 4096;

pub(super) static FILL_BUCKETS: Scalar = Scalar {
    about: About {
        usage: "fill_buckets(rows, width, comparison, bound, …)",
        meaning: "What time_bucket_gapfill becomes. To a list of structs that begin with a bucket, \
                  it adds the empty buckets within bounds such as '>=', t and '<', u.",
        coerce,
    },
    result: |types, _| Ok(types[0].clone()),
    compute,
};

fn coerce(types: &[DataType]) -> Option<Vec<DataType>> {
    let [rows @ DataType::List(item), width, bounds @ ..] = types else { return None };
    let DataType::Struct(fields) = item.data_type() else { return None };
    let is_time = |of: &DataType| matches!(of, DataType::Timestamp(..) | DataType::Date32);
    let is_bound = |pair: &[DataType]| matches!(pair, [how, at] if how.is_string() && is_time(at));
    let suits = is_time(fields.first()?.data_type())
        && fields.iter().all(|field| field.is_nullable())
        && bounds.chunks(2).all(is_bound);
    suits.then_some([&[rows.clone(), time::as_interval(width)?], bounds].concat())
}

/// One end of the times that each series may have.
struct Bound {
    comparison: String,
    times: Int64Array,
    unit_ns: i128,
}

/// The first and the last time that a series' bounds allow, in its buckets' unit.
fn range(bounds: &[Bound], series: usize, unit_ns: i128) -> Result<Option<(i64, i64)>> {
    let (mut first, mut last) = (None, None::<i128>);
    for Bound { comparison, times, unit_ns: own_unit_ns } in bounds {
        if times.is_null(series) {
            return Ok(None);
        }
        let at_ns = i128::from(times.value(series)) * own_unit_ns;
        let (at_most, below) = (at_ns.div_euclid(unit_ns), (at_ns - 1).div_euclid(unit_ns));
        match comparison.as_str() {
            ">=" => first = first.max(Some(below + 1)),
            ">" => first = first.max(Some(at_most + 1)),
            "<=" => last = Some(last.map_or(at_most, |last| last.min(at_most))),
            "<" => last = Some(last.map_or(below, |last| last.min(below))),
            _ => return exec_err!("`fill_buckets` takes the comparisons >=, >, <= and <"),
        }
    }
    let narrow = |time: i128| time.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
    Ok(first.map(narrow).zip(last.map(narrow)).filter(|(first, last)| first <= last))
}

fn compute(arguments: &[ColumnarValue], count: usize, _: &DataType) -> Result<ArrayRef> {
    let all = arguments[0].to_array(count)?;
    let (all, rows) = (all.as_list::<i32>(), all.as_list::<i32>().values().as_struct());
    let (of, present) = (rows.column(0).data_type(), time::numbers(rows.column(0))?);
    let buckets = Buckets::new(&arguments[1], of)?;
    let bound = |pair: &[ColumnarValue]| {
        let ColumnarValue::Scalar(comparison) = &pair[0] else {
            return exec_err!("the comparisons of `fill_buckets` must be constants");
        };
        let (times, unit_ns) = (pair[1].to_array(count)?, time::unit_ns(&pair[1].data_type()));
        let comparison = comparison.to_string();
        Ok(Bound { comparison, times: time::numbers(&times)?, unit_ns: unit_ns.into() })
    };
    let bounds: Vec<_> = arguments[2..].chunks(2).map(bound).collect::<Result<_>>()?;
    let ranges = (0..count).map(|series| range(&bounds, series, time::unit_ns(of).into()));
    let ranges: Vec<_> = ranges.collect::<Result<_>>()?;
    check_size(&ranges, &buckets, rows.data_type())?;

    let (mut starts, mut sources, mut lengths) =
        (Int64Builder::new(), UInt32Builder::new(), vec![]);
    for (series, range) in ranges.into_iter().enumerate() {
        supervision::check()?;
        let own = all.value_offsets()[series] as usize..all.value_offsets()[series + 1] as usize;
        let own = own.filter(|&row| all.is_valid(series) && rows.is_valid(row));
        let start = |row: usize| present.is_valid(row).then(|| present.value(row));
        let mut filled = Vec::from_iter(own.map(|row| (start(row), Some(row as u32))));
        if let Some((first, last)) = range {
            let mut next = Some(buckets.start_of(first)?);
            while let Some(start) = next {
                filled.push((Some(start), None));
                if filled.len() % BUCKETS_PER_CHECK == 0 {
                    supervision::check()?;
                }
                next = buckets.next(start, last)?;
            }
        }
        // It is stable, so a row comes before the empty bucket that it makes needless.
        filled.sort_by_key(|(start, _)| *start);
        filled.dedup_by(|later, earlier| later.0 == earlier.0 && later.1.is_none());
        starts.extend(filled.iter().map(|(start, _)| *start));
        sources.extend(filled.iter().map(|(_, source)| *source));
        lengths.push(filled.len());
    }
    let (sources, mut columns) = (sources.finish(), vec![time::times_of(starts.finish(), of)?]);
    for column in &rows.columns()[1..] {
        columns.push(match column.is_empty() {
            true => new_null_array(column.data_type(), sources.len()),
            false => take(column, &sources, None)?,
        });
    }
    let filled = Arc::new(StructArray::try_new(rows.fields().clone(), columns, None)?);
    let item: Arc<Field> = all.clone().into_parts().0;
    Ok(Arc::new(ListArray::try_new(item, OffsetBuffer::from_lengths(lengths), filled, None)?))
}

fn check_size(ranges: &[Option<(i64, i64)>], buckets: &Buckets, row: &DataType) -> Result<()> {
    let count = |(first, last): &(i64, i64)| {
        u128::from(first.abs_diff(*last) / buckets.usual_length() as u64) + 1
    };
    let added: u128 = ranges.iter().flatten().map(count).sum();
    let bytes = added * array_bytes(&new_null_array(row, 1)).max(16) as u128;
    if bytes > (ADDED_MIB_MAX << 20) as u128 {
        return exec_err!(
            "filling the gaps would make {added} rows at once, of more than {ADDED_MIB_MAX} MiB; \
             use wider buckets, or a shorter range of time"
        );
    }
    supervision::claim(bytes as usize)
}
