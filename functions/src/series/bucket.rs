//! `time_bucket`, and the form of it that asks for gaps to be filled.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::ColumnarValue;

use super::buckets::Buckets;
use crate::declared::{About, Scalar};
use crate::events::time;

pub(super) static TIME_BUCKET: Scalar = Scalar {
    about: About {
        usage: "time_bucket(width, time [, zone])",
        meaning: "The start of the interval that holds a timestamp or a date, on the clock of a \
                  timestamp's own zone or of the one named.",
        coerce,
    },
    result,
    compute,
};

pub(super) static TIME_BUCKET_GAPFILL: Scalar = Scalar {
    about: About {
        usage: "time_bucket_gapfill(width, time [, zone])",
        meaning: "As a key of GROUP BY, it is time_bucket with a row for each empty bucket too.",
        coerce,
    },
    result,
    compute: |_, _, _| plan_err!("`time_bucket_gapfill` must be a key of GROUP BY"),
};

fn coerce(types: &[DataType]) -> Option<Vec<DataType>> {
    let [width, time, zone @ ..] = types else { return None };
    let time = match time.is_string() {
        true => DataType::Timestamp(TimeUnit::Nanosecond, None),
        false => time::as_time(time).filter(DataType::is_temporal)?,
    };
    let suits = match zone {
        [] => true,
        [zone] => zone.is_string() && time != DataType::Date32,
        _ => false,
    };
    suits.then_some([&[time::as_interval(width)?, time], zone].concat())
}

fn result(types: &[DataType], literals: &[Option<&ScalarValue>]) -> Result<DataType> {
    let (DataType::Timestamp(unit, _), Some(zone)) = (&types[1], literals.get(2)) else {
        return Ok(types[1].clone());
    };
    match zone.and_then(ScalarValue::try_as_str).flatten() {
        Some(zone) if zone.parse::<Tz>().is_ok() => {
            Ok(DataType::Timestamp(*unit, Some(zone.into())))
        }
        _ => plan_err!(
            "a bucket's zone must be a known one in quotes, such as 'Asia/Tokyo' or '+09:00', \
             and no parameter"
        ),
    }
}

fn compute(arguments: &[ColumnarValue], rows: usize, result: &DataType) -> Result<ArrayRef> {
    let buckets = Buckets::new(&arguments[0], result)?;
    let times = time::numbers(&arguments[1].to_array(rows)?)?;
    time::times_of(times.try_unary(|time| buckets.start_of(time))?, result)
}
