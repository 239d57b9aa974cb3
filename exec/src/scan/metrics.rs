//! What `EXPLAIN ANALYZE` shows of a scan.

use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder};

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident),* $(,)?) => {
        /// Shared by all the partitions of one scan.
        #[derive(Debug)]
        pub(crate) struct ScanMetrics {
            $($(#[$doc])* pub(crate) $name: Count,)*
        }

        impl ScanMetrics {
            pub(super) fn new(set: &ExecutionPlanMetricsSet) -> Self {
                Self { $($name: MetricBuilder::new(set).global_counter(stringify!($name)),)* }
            }
        }
    };
}

counters! {
    files_scanned,
    files_pruned,
    /// In memtables and in the column cache.
    rows_in_memory,
    /// From Parquet, without entering the cache.
    rows_streamed,
    blocks_skipped,
    rows_skipped_by_zone_maps,
    rows_skipped_by_seeks,
    rows_skipped_by_indexes,
    rows_skipped_by_cracking,
    rows_skipped_by_dynamic_filters,
    chunks_cracked,
    /// Times that a filter's expression was evaluated for a row.
    rows_evaluated,
    /// Times that an expression was evaluated for a code or a combination of codes.
    cells_evaluated,
    /// Times that a filter was evaluated for a combination of codes when a row first had it.
    cells_memoised,
    rows_aggregated,
    blocks_summarised,
}
