//! Times that Arrow would write wrongly: those beyond its calendar, and instants at which a zone's
//! offset had seconds, as most had before about 1920.
//!
//! RFC 3339 has no form for such an offset. Arrow rounds it, and so writes another instant.

use arrow::array::timezone::Tz;
use arrow::array::{Array, AsArray, Int64Array, StringArray};
use arrow::compute::{cast, max, min};
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use chrono::{DateTime, Offset, TimeZone};

use super::Result;

/// The start of 1973. Liberia was the last to give up such an offset, in 1972.
const WHOLE_MINUTES_SINCE_S: i64 = 94_694_400;

/// Fails if a date or a timestamp has no text. Arrow's JSON would hold the error as the value.
pub(super) fn check_range(array: &dyn Array) -> Result<()> {
    use DataType::{Date32, Date64, Timestamp};
    let is_coarse = |unit: &TimeUnit| *unit != TimeUnit::Nanosecond;
    let of = array.data_type();
    if !(matches!(of, Date32 | Date64) || matches!(of, Timestamp(unit, _) if is_coarse(unit))) {
        return Ok(());
    }
    let ticks = cast(array, &DataType::Int64)?;
    let ticks = ticks.as_primitive::<Int64Type>();
    let ends = cast(&Int64Array::from(vec![min(ticks), max(ticks)]), of)?;
    let options = FormatOptions::new();
    let ends = ArrayFormatter::try_new(&ends, &options)?;
    (0..2).try_for_each(|end| ends.value(end).try_to_string().map(drop))
}

/// The text of each value, with those instants in UTC. `None` if the array has none.
pub fn exact_texts(array: &dyn Array) -> Result<Option<StringArray>> {
    let DataType::Timestamp(unit, Some(zone)) = array.data_type() else { return Ok(None) };
    let ticks_a_second = match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    };
    let ticks = cast(array, &DataType::Int64)?;
    let ticks = ticks.as_primitive::<Int64Type>();
    if min(ticks).is_none_or(|earliest| earliest / ticks_a_second >= WHOLE_MINUTES_SINCE_S) {
        return Ok(None);
    }
    let zone: Tz = zone.parse()?;
    let has_seconds = |ticks: i64| {
        DateTime::from_timestamp(ticks.div_euclid(ticks_a_second), 0).is_some_and(|instant| {
            zone.offset_from_utc_datetime(&instant.naive_utc()).fix().local_minus_utc() % 60 != 0
        })
    };
    if !ticks.iter().flatten().any(has_seconds) {
        return Ok(None);
    }
    let in_utc = cast(array, &DataType::Timestamp(*unit, Some("+00:00".into())))?;
    let options = FormatOptions::new();
    let local = ArrayFormatter::try_new(array, &options)?;
    let in_utc = ArrayFormatter::try_new(&in_utc, &options)?;
    let texts = ticks.iter().enumerate().map(|(row, ticks)| {
        let formatter = if has_seconds(ticks?) { &in_utc } else { &local };
        Some(formatter.value(row).try_to_string())
    });
    texts.map(Option::transpose).collect::<Result<_>>().map(Some)
}
