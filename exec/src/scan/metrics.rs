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
    /// By seeks and by the zone maps of blocks.
    rows_skipped,
    /// Times that a filter's expression was evaluated for a row.
    rows_evaluated,
    /// Times that an expression was evaluated for a code or a combination of codes.
    cells_evaluated,
    rows_aggregated,
}
