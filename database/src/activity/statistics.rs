//! The numbers that a monitor asks for.

use std::sync::atomic::Ordering::Relaxed;

use fulmar_catalog::{DataFile, JobKind, Table};
use fulmar_cluster::{Coordinator, Node, NodeReport, Totals};

use self::MetricKind::{Counter, Gauge};
use super::Ending;
use crate::cluster::Shards;
use crate::database::Shared;
use crate::upkeep::State;

/// The database's counters at one moment.
#[derive(Clone, Debug, Default)]
pub struct Statistics {
    /// Those of one name are next to each other.
    pub metrics: Vec<Metric>,
}

#[derive(Clone, Debug)]
pub struct Metric {
    pub name: &'static str,
    pub help: &'static str,
    pub kind: MetricKind,
    pub labels: Vec<(&'static str, String)>,
    pub value: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetricKind {
    /// It only grows.
    Counter,
    Gauge,
}

impl Statistics {
    pub(crate) fn of(database: &Shared) -> Self {
        let mut all = Self::default();
        all.add_statements(database);
        all.add_memory(database);
        all.add_tables(database);
        all.add_upkeep(database);
        database.node.iter().for_each(|node| all.add_cluster(node));
        database.coordinator.iter().for_each(|it| all.add_shards(it, &database.shards));
        all.metrics.extend(crate::sources::listing::metrics(database));
        all
    }

    fn add_statements(&mut self, database: &Shared) {
        let Shared { activity, admission, .. } = database;
        let (ended, sessions) = (activity.statements.lock().ended, activity.sessions.lock().len());
        let ended = Ending::ALL.map(|ending| (ending.name(), ended[ending as usize]));
        self.each(Counter, "statements", "Statements that have ended", "state", ended);
        let running = activity.running();
        let count = |is_queued: bool| {
            ["high", "low"].map(|priority| {
                let same = running.iter().filter(|ticket| ticket.priority() == priority);
                let same = same.filter(|ticket| ticket.is_queued.load(Relaxed) == is_queued);
                (priority, same.count() as u64)
            })
        };
        self.each(Gauge, "statements_running", "Statements under way", "priority", count(false));
        self.each(Gauge, "statements_queued", "Statements that wait", "priority", count(true));
        let limited = admission.rates.refused() + admission.description_rates.refused();
        let moved = admission.moved();
        self.one(Counter, "statements_rate_limited", "Refused by a user's rate limit", limited);
        self.one(Counter, "statements_moved", "Tried as small, and found long", moved);
        let written = activity.rows_written.load(Relaxed);
        self.one(Counter, "rows_written", "Rows that statements have added or copied", written);
        self.one(Gauge, "sessions", "Open sessions", sessions as u64);
    }

    fn add_memory(&mut self, database: &Shared) {
        let held = database.context.task.memory_pool().reserved() as u64;
        let limit = database.options.memory_limit_bytes;
        self.one(Gauge, "query_memory_bytes", "Memory that running queries hold", held);
        self.one(Gauge, "query_memory_limit_bytes", "The most that they may hold", limit);
        let (columns, plans) =
            (database.tables.storage.cache.statistics(), database.plans.statistics());
        let mut caches = |kind, name, help, of_columns, of_plans| {
            self.each(kind, name, help, "cache", [("columns", of_columns), ("plans", of_plans)]);
        };
        caches(Counter, "cache_hits", "Look-ups that a cache answered", columns.hits, plans.hits);
        caches(Counter, "cache_misses", "Look-ups that it did not", columns.misses, plans.misses);
        caches(Gauge, "cache_bytes", "What a cache holds", columns.used_bytes, plans.used_bytes);
        let (columns, plans) = (columns.capacity_bytes, plans.capacity_bytes);
        caches(Gauge, "cache_capacity_bytes", "The most that it may hold", columns, plans);
    }

    fn add_tables(&mut self, database: &Shared) {
        let snapshot = database.tables.store.current();
        let tables = || snapshot.catalog.tables();
        let in_files = |of: fn(&DataFile) -> u64| {
            tables().flat_map(|table| table.files.values()).map(|file| of(file)).sum()
        };
        let runs = || tables().flat_map(|table: &Table| snapshot.memtable(table.id));
        let rows = runs().map(|run| run.live_rows() as u64).sum();
        let bytes = snapshot.memtable_bytes() as u64;
        self.one(Gauge, "version", "The newest version of the database", snapshot.version.0);
        self.one(Gauge, "tables", "Tables", tables().count() as u64);
        self.one(Gauge, "files", "Files that hold the tables' rows", in_files(|_| 1));
        self.one(Gauge, "file_rows", "Rows in those files", in_files(DataFile::live_rows));
        self.one(Gauge, "file_bytes", "The size of those files", in_files(|file| file.bytes));
        self.one(Gauge, "memtable_rows", "Rows that are not yet in files", rows);
        self.one(Gauge, "memtable_bytes", "Memory that those rows take", bytes);
    }

    fn add_upkeep(&mut self, database: &Shared) {
        let totals = database.upkeep.journal().totals();
        let [running, ended @ ..] =
            State::ALL.map(|state| (state.name(), totals.jobs[state as usize]));
        self.one(Gauge, "compactions_running", "Compaction jobs under way", running.1);
        self.each(Counter, "compactions", "Compaction jobs that have ended", "state", ended);
        let written = JobKind::ALL.map(|kind| (kind.name(), totals.written_bytes[kind as usize]));
        self.each(Counter, "compacted_bytes", "Files that compaction has written", "kind", written);
        self.one(Counter, "flushed_bytes", "Files that flushes have written", totals.flushed_bytes);
        let waiting = database.tables.store.current().catalog.retired().size() as u64;
        self.one(Gauge, "retired_files", "Replaced files that wait to be deleted", waiting);
    }

    fn add_cluster(&mut self, node: &Node) {
        let roster = node.roster();
        let count = |state| roster.iter().filter(|node| node.state == state).count() as u64;
        let nodes = NodeReport::STATES.map(|state| (state, count(state)));
        self.each(Gauge, "cluster_nodes", "Nodes that this one knows of", "state", nodes);
        let leader = roster.iter().find(|node| node.is_leader);
        let (has_leader, leads) = (leader.is_some(), leader.is_some_and(|node| node.is_self));
        self.one(Gauge, "cluster_has_leader", "One while a leader answers", has_leader.into());
        self.one(Gauge, "cluster_is_leader", "One while this node leads", leads.into());
    }

    fn add_shards(&mut self, coordinator: &Coordinator, shards: &Shards) {
        let Totals { scans, counts, .. } = coordinator.totals();
        self.one(Counter, "cluster_scans", "Scans that this node has spread", scans);
        for (name, help, count) in [
            ("cluster_shards", "Shards that they were first cut into", counts.shards),
            ("cluster_requests", "Requests for shards, for any reason", counts.requests),
            ("cluster_steals", "Shards that an idle node took from a queue", counts.stolen),
            ("cluster_splits", "Requests for the end of another", counts.splits),
            ("cluster_hedges", "Requests that raced a late one", counts.hedges),
            ("cluster_retries", "Requests whose node was lost or busy", counts.retries),
        ] {
            self.one(Counter, name, help, count as u64);
        }
        let [high, low] = shards.admitted.each_ref().map(|count| count.load(Relaxed));
        let (served, refused) = ([("high", high), ("low", low)], shards.refused.load(Relaxed));
        self.each(Counter, "cluster_calls_served", "Others' calls for rows", "priority", served);
        self.one(Counter, "cluster_calls_refused", "Those that it had no room for", refused);
    }

    fn one(&mut self, kind: MetricKind, name: &'static str, help: &'static str, value: u64) {
        self.metrics.push(Metric { name, help, kind, labels: Vec::new(), value: value as f64 });
    }

    fn each(
        &mut self,
        kind: MetricKind,
        name: &'static str,
        help: &'static str,
        label: &'static str,
        values: impl IntoIterator<Item = (&'static str, u64)>,
    ) {
        self.metrics.extend(values.into_iter().map(|(which, value)| Metric {
            name,
            help,
            kind,
            labels: vec![(label, which.to_owned())],
            value: value as f64,
        }));
    }
}
