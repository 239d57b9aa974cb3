//! What `EXPLAIN ANALYZE` shows of a fan-out, beside the sums of its workers' scans.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::physical_plan::metrics::{Count, Metric, MetricValue, MetricsSet};
use parking_lot::Mutex;

use crate::schedule::Counts;

#[derive(Debug, Default)]
pub(crate) struct Tally(Mutex<BTreeMap<String, usize>>);

impl Tally {
    pub fn add(&self, name: &str, amount: usize) {
        *self.0.lock().entry(name.to_owned()).or_default() += amount;
    }

    pub fn add_schedule(&self, counts: Counts) {
        let Counts { shards, requests, stolen, splits, hedges, probes, retries, cancelled } =
            counts;
        let named = [
            ("shards", shards),
            ("requests", requests),
            ("stolen", stolen),
            ("splits", splits),
            ("hedges", hedges),
            ("probes", probes),
            ("retries", retries),
            ("cancelled", cancelled),
        ];
        named.into_iter().for_each(|(name, amount)| self.add(name, amount));
    }

    pub fn report(&self, metrics: &mut MetricsSet) {
        for (name, amount) in self.0.lock().iter() {
            let (name, count) = (name.clone().into(), Count::new());
            count.add(*amount);
            metrics.push(Arc::new(Metric::new(MetricValue::Count { name, count }, None)));
        }
    }
}
