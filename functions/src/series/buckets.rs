//! Equal stretches of a local clock, whose true lengths differ when that clock is changed.
//!
//! A time is read off the clock and rounded down, and its bucket starts when the clock showed that.
//! If it never did, the bucket starts when the clock jumped past. If it did twice, a bucket shorter
//! than a day starts again, so the repeated hour of autumn is two hours.

use chrono::{DateTime, Datelike, LocalResult, NaiveDate, Offset, TimeZone};
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::datatypes::{DataType, IntervalMonthDayNano};
use datafusion::common::{DataFusionError, Result, ScalarValue, exec_datafusion_err, exec_err};
use datafusion::logical_expr::ColumnarValue;

use crate::events::time::{DAY_NS, SECOND_NS, length_ns, unit_ns};

/// Buckets are counted from Monday 3 January 2000, and months from that January.
const ORIGIN_DAYS: i64 = 10_959;
const ORIGIN_YEAR: i32 = 2000;
const DAY_S: i64 = DAY_NS / SECOND_NS;

#[derive(Clone, Copy)]
enum Width {
    Months(i32),
    Units(i64),
}

/// Times are numbers in the unit of one type.
pub(super) struct Buckets {
    width: Width,
    units_per_day: i64,
    zone: Option<Tz>,
}

impl Buckets {
    pub fn new(width: &ColumnarValue, of: &DataType) -> Result<Self> {
        let ColumnarValue::Scalar(ScalarValue::IntervalMonthDayNano(Some(interval))) = width else {
            return exec_err!("a bucket's width must be a constant, such as INTERVAL '1 hour'");
        };
        let (length, unit) = (length_ns(*interval), i128::from(unit_ns(of)));
        let width = match (interval.months, i64::try_from(length / unit)) {
            (months @ 1.., _) if length == 0 => Width::Months(months),
            (0, Ok(units @ 1..)) if length % unit == 0 => Width::Units(units),
            _ => {
                return exec_err!(
                    "a bucket's width must be positive, and either whole months or whole units of \
                     its {of}, within that type's range"
                );
            }
        };
        let zone = match of {
            DataType::Timestamp(_, Some(zone)) => Some(zone.parse()?),
            _ => None,
        };
        Ok(Self { width, units_per_day: DAY_NS / unit_ns(of), zone })
    }

    /// The start of the bucket that holds `time`.
    pub fn start_of(&self, time: i64) -> Result<i64> {
        let start = || {
            let Some(zone) = self.zone else { return self.round_down(time) };
            let per_second = self.units_per_day / DAY_S;
            let offset = offset_at(zone, time.div_euclid(per_second))?;
            let shown = self.round_down(time.checked_add(offset * per_second)?)?;
            let shown_s = shown.div_euclid(per_second);
            let at = |offset: i32| shown.checked_sub(i64::from(offset) * per_second);
            let clock = DateTime::from_timestamp(shown_s, 0)?.naive_utc();
            match zone.offset_from_local_datetime(&clock).map(|it| it.fix().local_minus_utc()) {
                LocalResult::Single(offset) => at(offset),
                LocalResult::Ambiguous(first, second) => {
                    let is_short = self.usual_length() < self.units_per_day;
                    at(second).filter(|second| is_short && *second <= time).or(at(first))
                }
                LocalResult::None => jump_past(zone, shown_s)?.checked_mul(per_second),
            }
        };
        start().ok_or_else(out_of_range)
    }

    /// The start of the bucket after the one that starts at `start`, unless that is after `limit`.
    pub fn next(&self, start: i64, limit: i64) -> Result<Option<i64>> {
        let (mut later, mut next) = (start, start);
        while next <= start {
            if later >= limit {
                return Ok(None);
            }
            later = later.saturating_add(self.usual_length()).min(limit);
            next = self.start_of(later)?;
        }
        // A short bucket may have been stepped over.
        while let before = self.start_of(next - 1)?
            && before > start
        {
            next = before;
        }
        Ok(Some(next))
    }

    pub fn usual_length(&self) -> i64 {
        match self.width {
            Width::Months(months) => (31 * i64::from(months)).saturating_mul(self.units_per_day),
            Width::Units(units) => units,
        }
    }

    fn round_down(&self, time: i64) -> Option<i64> {
        match self.width {
            Width::Units(width) => {
                let past = time.rem_euclid(width) - (ORIGIN_DAYS * self.units_per_day) % width;
                time.checked_sub(if past < 0 { past + width } else { past })
            }
            Width::Months(width) => {
                let days = time.div_euclid(self.units_per_day);
                let date = NaiveDate::from_epoch_days(days.try_into().ok()?)?;
                let month = (date.year() - ORIGIN_YEAR) * 12 + date.month0() as i32;
                let month = month.checked_sub(month.rem_euclid(width))?;
                let (year, month) = (ORIGIN_YEAR + month.div_euclid(12), month.rem_euclid(12) + 1);
                let first = NaiveDate::from_ymd_opt(year, month as u32, 1)?;
                i64::from(first.to_epoch_days()).checked_mul(self.units_per_day)
            }
        }
    }
}

/// Lengths of which every bucket's edge, on its clock, is a multiple of the common divisor.
pub fn bucket_granule_ns(width: IntervalMonthDayNano) -> Option<[u64; 2]> {
    let length = if width.months == 0 { length_ns(width) } else { DAY_NS.into() };
    Some([u64::try_from(length).ok().filter(|it| *it > 0)?, (ORIGIN_DAYS * DAY_NS) as u64])
}

fn out_of_range() -> DataFusionError {
    exec_datafusion_err!("a bucket starts beyond the range of its type; cast to TIMESTAMP(6)")
}

fn offset_at(zone: Tz, second: i64) -> Option<i64> {
    let moment = DateTime::from_timestamp(second, 0)?.naive_utc();
    Some(zone.offset_from_utc_datetime(&moment).fix().local_minus_utc().into())
}

/// The second at which the zone's clock jumped past a reading. No offset is as long as a day.
fn jump_past(zone: Tz, reading_s: i64) -> Option<i64> {
    let (mut before, mut after) = (reading_s - DAY_S, reading_s + DAY_S);
    while after - before > 1 {
        let middle = before.midpoint(after);
        *if middle + offset_at(zone, middle)? < reading_s { &mut before } else { &mut after } =
            middle;
    }
    Some(after)
}
