//! Time series: buckets on a zone's clock, the gaps between them, and counters.

mod bucket;
mod buckets;
mod counters;
mod fill;
mod gaps;

pub use self::buckets::bucket_granule_ns;
use crate::declared::{Aggregate, Scalar, Window};

pub(crate) static SCALARS: [&Scalar; 5] = [
    &bucket::TIME_BUCKET,
    &bucket::TIME_BUCKET_GAPFILL,
    &fill::INTERPOLATE,
    &fill::LOCF,
    &gaps::FILL_BUCKETS,
];

pub(crate) static AGGREGATES: [&Aggregate; 2] = [&counters::INCREASE, &counters::RATE];

pub(crate) static WINDOWS: [&Window; 3] = [&counters::DELTA, &fill::FILL_LAST, &fill::FILL_LINEAR];

/// The functions of which a query that fills gaps is made.
pub mod gap_filling {
    use std::sync::{Arc, LazyLock};

    use datafusion::logical_expr::{ScalarUDF, WindowUDF};

    /// These three only mark a place, for the planner.
    pub const TIME_BUCKET_GAPFILL: &str = "time_bucket_gapfill";
    pub const LOCF: &str = "locf";
    pub const INTERPOLATE: &str = "interpolate";

    pub fn time_bucket() -> Arc<ScalarUDF> {
        static FUNCTION: LazyLock<Arc<ScalarUDF>> =
            LazyLock::new(|| super::bucket::TIME_BUCKET.declare());
        FUNCTION.clone()
    }

    pub fn fill_buckets() -> Arc<ScalarUDF> {
        super::gaps::FILL_BUCKETS.declare()
    }

    pub fn fill_last() -> Arc<WindowUDF> {
        super::fill::FILL_LAST.declare()
    }

    pub fn fill_linear() -> Arc<WindowUDF> {
        super::fill::FILL_LINEAR.declare()
    }
}
