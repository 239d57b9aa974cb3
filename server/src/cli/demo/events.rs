//! Made-up views of videos, with a few popular videos and many obscure ones.

use std::f64::consts::TAU;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, Int32Array, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
};
use chrono::{DateTime, Utc};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::cli::Result;

pub(super) const COLUMNS: &str =
    "event_time TIMESTAMP(6), video_id BIGINT, country TEXT, device TEXT, watch_ms INT";

const VIDEOS: usize = 20_000;
const COUNTRIES: [&str; 10] = ["IN", "US", "BR", "ID", "MX", "JP", "DE", "GB", "FR", "NO"];
const DEVICES: [&str; 4] = ["phone", "tv", "desktop", "tablet"];

pub(super) struct Events {
    random: SmallRng,
}

impl Events {
    pub fn new() -> Self {
        Self { random: SmallRng::seed_from_u64(1) }
    }

    /// Views in order of time, most frequent in the middle of the period, as in a day.
    pub fn batch(&mut self, rows: usize, period: Range<DateTime<Utc>>) -> Result<RecordBatch> {
        let start = period.start.timestamp_micros();
        let length = (period.end.timestamp_micros() - start) as f64;
        let shares = (0..rows).map(|row| row as f64 / rows as f64);
        let times = shares.map(|it| start + (length * (it + 0.4 * (TAU * it).sin() / TAU)) as i64);
        let videos = self.skewed(rows, VIDEOS).map(|video| video as i64 + 1);
        let videos = Int64Array::from_iter_values(videos);
        let countries = self.choices(rows, &COUNTRIES);
        let devices = self.choices(rows, &DEVICES);
        let watched = self.skewed(rows, 600_000).map(|milliseconds| milliseconds as i32);
        let columns: [(_, ArrayRef); 5] = [
            ("event_time", Arc::new(TimestampMicrosecondArray::from_iter_values(times))),
            ("video_id", Arc::new(videos)),
            ("country", countries),
            ("device", devices),
            ("watch_ms", Arc::new(Int32Array::from_iter_values(watched))),
        ];
        Ok(RecordBatch::try_from_iter(columns)?)
    }

    fn choices(&mut self, rows: usize, names: &[&str]) -> ArrayRef {
        Arc::new(StringArray::from_iter_values(self.skewed(rows, names.len()).map(|i| names[i])))
    }

    /// Numbers below `limit`, small ones most often.
    fn skewed(&mut self, rows: usize, limit: usize) -> impl Iterator<Item = usize> {
        (0..rows).map(move |_| (self.random.random::<f64>().powi(3) * limit as f64) as usize)
    }
}
