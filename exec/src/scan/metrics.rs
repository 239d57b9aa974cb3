//! What `EXPLAIN ANALYZE` shows of a scan.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::physical_plan::metrics::{Count, Metric, MetricValue, MetricsSet};

/// Unlike DataFusion's counters, it costs nothing to set up for a query that nobody explains.
#[derive(Debug, Default)]
pub(crate) struct Counter(AtomicUsize);

impl Counter {
    pub(crate) fn add(&self, amount: usize) {
        self.0.fetch_add(amount, Relaxed);
    }

    pub(super) fn report(&self, name: &'static str, set: &mut MetricsSet) {
        let count = Count::new();
        count.add(self.0.load(Relaxed));
        if count.value() > 0 {
            set.push(Arc::new(Metric::new(MetricValue::Count { name: name.into(), count }, None)));
        }
    }
}

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident),* $(,)?) => {
        /// Shared by all the partitions of one scan.
        #[derive(Debug, Default)]
        pub(crate) struct ScanMetrics {
            $($(#[$doc])* pub(crate) $name: Counter,)*
        }

        impl ScanMetrics {
            /// Adds those that are not zero.
            pub(super) fn report(&self, set: &mut MetricsSet) {
                $(self.$name.report(stringify!($name), set);)*
            }
        }
    };
}

counters! {
    /// One if a join's keys were looked up in it.
    lookups,
    files_scanned,
    files_pruned,
    /// In memtables and in the column cache.
    rows_in_memory,
    /// Those of them that a mask left out.
    rows_deleted,
    /// From Parquet, without entering the cache.
    rows_streamed,
    /// In the chunks that it took in a shared pass.
    rows_shared,
    /// Those of them that an index of the queries went through for it.
    rows_routed,
    /// Those of them that were aggregated once for several queries.
    rows_pooled,
    blocks_skipped,
    rows_skipped_by_zone_maps,
    rows_skipped_by_seeks,
    rows_skipped_by_indexes,
    rows_skipped_by_cracking,
    rows_skipped_by_dynamic_filters,
    /// For lacking the plain text of a `LIKE` pattern.
    rows_skipped_by_substrings,
    chunks_cracked,
    /// Times that a filter's expression was evaluated for a row.
    rows_evaluated,
    /// Times that a comparison of arithmetic was made on a row's codes.
    rows_computed,
    /// Times that an expression was evaluated for a code or a combination of codes.
    cells_evaluated,
    /// Times that a filter was evaluated for a combination of codes when a row first had it.
    cells_memoised,
    rows_aggregated,
    /// Those of them that went into one set of arrays for the whole scan.
    rows_aggregated_wide,
    blocks_summarised,
    /// One if an aggregating table's keys were found by binary search in each segment.
    key_seeks,
    /// An aggregating table's files that needed no merge.
    lone_files,
    /// Ranges of keys whose deltas were merged together.
    key_ranges_merged,
    deltas_merged,
    /// Those of them that were rows of a base, which was otherwise scanned in place.
    base_rows_masked,
}
