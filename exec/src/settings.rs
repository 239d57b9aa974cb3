//! The settings that a session may change with `SET fulmar.<name>`.

use std::any::Any;
use std::fmt::Display;

use datafusion::common::config::{
    ConfigEntry, ConfigExtension, ConfigField, ConfigOptions, ExtensionOptions, Visit,
};
use datafusion::common::{Result, config_datafusion_err, config_namespace};

use crate::JoinStrategy;

config_namespace! {
    /// Each shortcut has a switch here, so that it can be compared with the plain path.
    pub struct Settings {
        /// Skip files, row groups, pages and blocks whose zone maps rule out a match.
        pub zone_maps: bool, default = true
        /// Find rows by binary search in columns that are in order.
        pub seeks: bool, default = true
        /// Filter on codes, and evaluate an expression once per dictionary entry.
        pub encoded_filters: bool, default = true
        /// Group and aggregate inside the scan.
        pub scan_aggregation: bool, default = true
        /// Aggregate each branch of a union in its own scan, and on one thread read them in turn.
        pub union_shortcuts: bool, default = true
        /// Group by keys that have very many values in one set of arrays for the whole scan.
        pub wide_aggregation: bool, default = true
        /// How many combinations of keys count as very many.
        pub wide_groups_min: u64, default = 65_536
        /// Aggregate a block that matches whole from its summary.
        pub block_summaries: bool, default = true
        /// Answer `array_has` and its kin from inverted indexes.
        pub inverted_indexes: bool, default = true
        /// Index the cached columns that queries keep filtering for a few rows.
        pub cracking: bool, default = true
        /// A query indexes one chunk of 65,536 rows for this many that it scans. By default that
        /// adds about half to its time.
        pub rows_per_crack: u64, default = 8_000_000
        /// Apply a top-N's threshold and a join's keys in the scan.
        pub dynamic_filters: bool, default = true
        /// Look the keys of a join's small side up in the table on the other.
        pub lookup_joins: bool, default = true
        /// Find a few keys of an aggregating table by binary search in each of its segments.
        pub key_seeks: bool, default = true
        /// Scan an aggregating table's file as a plain one, if no other segment can share its keys.
        pub lone_files: bool, default = true
        /// Merge only the rows of large files that a delta touches, and scan the others in place.
        pub base_masks: bool, default = true
        /// Aggregate the deltas of an aggregating table unmerged, where the answer is the same.
        pub delta_aggregation: bool, default = true
        /// About how many deltas a thread merges at once.
        pub merge_rows: usize, default = 131_072
        /// Have large scans of one table that run at once share a pass over it.
        pub shared_scans: bool, default = true
        /// How many must be running. With 1, even a lone scan goes through a pass.
        pub crowd_min: usize, default = 2
        /// How many rows in memory make a scan large. A sixteenth as many do in Parquet.
        pub shared_rows_min: u64, default = 1_000_000
        /// In a shared pass, give each row only to the queries whose comparisons it passes.
        pub query_index: bool, default = true
        /// In a shared pass, aggregate once for the queries that differ only in their filters.
        pub pooled_aggregation: bool, default = true
        /// Share, index and pool wherever that is possible, and not only where it pays.
        pub force_query_index: bool, default = false
        /// How a cluster runs joins: auto, lookup, broadcast, copartitioned, preshuffled, shuffle
        /// or coordinator. A join that cannot be run so gets the automatic choice.
        pub join_strategy: JoinStrategy, default = JoinStrategy::Auto
        /// The most rows of a join's side that are sent to every worker.
        pub broadcast_rows: u64, default = 100_000
        /// The most bytes that those may take.
        pub broadcast_bytes: u64, default = 16 << 20
        /// The most rows of a join's side whose keys are sent to the scan of the other.
        pub lookup_keys: u64, default = 4096
        /// A shuffle gets one more part for each this many rows.
        pub shuffle_rows: u64, default = 500_000
        /// An aggregate with this many groups is finished by the workers, after a shuffle.
        pub shuffle_groups: u64, default = 100_000
        /// How many workers' partial aggregates one node merges. More get intermediate levels.
        pub fan_in: usize, default = 32
        /// In a cluster, spread a query over the nodes: always, never, or auto by its size.
        pub distribute: Distribute, default = Distribute::Auto
        /// In a cluster, a query is small if pruning leaves each scan no more rows than this.
        pub small_query_rows: u64, default = 2_000_000
        /// In a cluster, send each file to the same node every time.
        pub affinity: bool, default = true
        /// In a cluster, send a slow request to a second node too.
        pub hedging: bool, default = true
        /// In a cluster, give idle nodes what a slow one has left to do.
        pub rebalancing: bool, default = true
        /// Answer queries from materialized views.
        pub view_rewriting: bool, default = true
        /// Plan a query once for all the values that it is run with.
        pub plan_cache: bool, default = true
        /// Keep the columns that queries use in memory, encoded.
        pub column_cache: bool, default = true
    }
}

impl ConfigExtension for Settings {
    const PREFIX: &'static str = "fulmar";
}

/// Written out, because `extensions_options!` lists its keys without the prefix. Options with such
/// keys cannot cross datafusion-ffi, to a function or a table of Python's.
impl ExtensionOptions for Settings {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(self.clone())
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        ConfigField::set(self, key, value)
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        let mut entries = Entries(Vec::new());
        self.visit(&mut entries, Self::PREFIX, "");
        entries.0
    }
}

struct Entries(Vec<ConfigEntry>);

impl Visit for Entries {
    fn some<V: Display>(&mut self, key: &str, value: V, description: &'static str) {
        self.0.push(ConfigEntry { key: key.into(), value: Some(value.to_string()), description });
    }

    fn none(&mut self, key: &str, description: &'static str) {
        self.0.push(ConfigEntry { key: key.into(), value: None, description });
    }
}

impl Settings {
    /// The session's settings, or the defaults in a session that has none of ours.
    pub fn of(options: &ConfigOptions) -> Self {
        options.extensions.get::<Self>().cloned().unwrap_or_default()
    }
}

/// Which queries are spread over a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribute {
    Auto,
    Always,
    Never,
}

impl Distribute {
    fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Always => "always",
            Self::Never => "never",
        }
    }
}

impl ConfigField for Distribute {
    fn visit<V: Visit>(&self, visitor: &mut V, key: &str, description: &'static str) {
        visitor.some(key, self.name(), description);
    }

    fn set(&mut self, _: &str, value: &str) -> Result<()> {
        let mut all = [Self::Auto, Self::Always, Self::Never].into_iter();
        let found = all.find(|one| one.name().eq_ignore_ascii_case(value));
        *self = found.ok_or_else(|| config_datafusion_err!("use auto, always or never"))?;
        Ok(())
    }
}
