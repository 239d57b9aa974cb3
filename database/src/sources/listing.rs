//! `system.sources`, and the same figures as metrics.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, TimestampMicrosecondArray};
use datafusion::common::Result;
use fulmar_catalog::{Catalog, Incident, Source, TableId};
use itertools::Itertools;

use super::Status;
use crate::database::Shared;
use crate::planning::Planner;
use crate::system::{Listing, batch};
use crate::{Metric, MetricKind};

const STATES: [&str; 4] = ["running", "retrying", "paused", "standby"];

struct Entry<'a> {
    source: &'a Source,
    /// Only the process that runs it has this.
    status: Option<Status>,
}

impl Entry<'_> {
    fn state(&self) -> &'static str {
        match &self.status {
            _ if self.source.is_paused => "paused",
            None => "standby",
            Some(_) if self.failure().is_some() => "retrying",
            Some(_) => "running",
        }
    }

    fn failure(&self) -> Option<&Incident> {
        let status = self.status.as_ref()?;
        status.reading_failure.as_ref().or(status.watching_failure.as_ref())
    }

    fn error(&self) -> Option<&Incident> {
        self.failure().or(self.source.incident.as_ref())
    }

    fn partitions(&self) -> Option<i64> {
        Some(self.status.as_ref()?.bounds.as_ref()?.len() as i64)
    }

    fn lag(&self) -> Option<i64> {
        let lags =
            self.status.as_ref()?.bounds.as_ref()?.iter().map(|(partition, (start, end))| {
                let next = self.source.position.offsets.get(partition).unwrap_or(start).max(start);
                (end - next).max(0)
            });
        Some(lags.sum())
    }

    /// As `RESET TO OFFSETS` takes them.
    fn offsets(&self) -> Option<String> {
        let offsets = self.source.position.offsets.iter();
        let text = offsets.map(|(partition, offset)| format!("{partition}:{offset}")).join(",");
        Some(text).filter(|text| !text.is_empty())
    }

    fn options(&self) -> String {
        let shown = self.source.options.0.iter().map(|(name, value)| {
            let value = if name.ends_with("password") { "…" } else { value.as_str() };
            format!("{name} = '{}'", value.replace('\'', "''"))
        });
        shown.collect_vec().join(", ")
    }
}

fn entries<'a>(database: &Shared, catalog: &'a Catalog) -> Vec<Entry<'a>> {
    let sources = catalog.sources().sorted_by_key(|source| &source.name);
    // The writer is about to start any that it does not run yet.
    let is_ours = cfg!(feature = "kafka") && database.tables.store.is_leader();
    let status = |id| database.sources.status(id).or_else(|| is_ours.then(Status::default));
    sources.map(|source| Entry { source, status: status(source.id) }).collect()
}

/// A user sees the sources of the tables that they may see, and only a superuser their options.
pub(crate) fn sources(planner: &Planner) -> Result<RecordBatch> {
    let name_of = |table: TableId| planner.catalog().table(table).map(|table| &table.name);
    let mut all = Listing(entries(planner.database, planner.catalog()));
    all.0.retain(|it| name_of(it.source.table).is_some_and(|name| planner.may_see(name)));
    let number = |of: &dyn Fn(&Entry) -> Option<i64>| -> ArrayRef {
        Arc::new(Int64Array::from_iter(all.0.iter().map(of)))
    };
    let time = |of: &dyn Fn(&Entry) -> Option<i64>| -> ArrayRef {
        Arc::new(TimestampMicrosecondArray::from_iter(all.0.iter().map(of)).with_timezone("UTC"))
    };
    batch([
        ("source_name", all.text(|it| Some(&it.source.name))),
        ("table_name", all.text(|it| name_of(it.source.table))),
        ("topic", all.text(|it| it.source.options.get("topic"))),
        ("state", all.text(|it| Some(it.state()))),
        ("lag", number(&|it| it.lag())),
        ("rows", number(&|it| Some(it.source.counts.rows as i64))),
        ("dead_letters", number(&|it| Some(it.source.counts.dead_letters as i64))),
        ("tombstones", number(&|it| Some(it.source.counts.tombstones as i64))),
        ("lost", number(&|it| Some(it.source.counts.lost as i64))),
        ("error", all.text(|it| Some(&it.error()?.message))),
        ("error_time", time(&|it| Some(it.error()?.at))),
        ("commit_time", time(&|it| it.source.advanced_at)),
        ("partitions", number(&|it| it.partitions())),
        ("offsets", all.text(Entry::offsets)),
        ("dead_letter_table", all.text(|it| name_of(it.source.dead_letters))),
        ("options", all.text(|it| planner.is_superuser().then(|| it.options()))),
    ])
}

pub(crate) fn metrics(database: &Shared) -> Vec<Metric> {
    use MetricKind::{Counter, Gauge};
    let (snapshot, mut metrics) = (database.tables.store.current(), Vec::new());
    for entry in entries(database, &snapshot.catalog) {
        let mut add = |kind, name, help, label: Option<(&'static str, &str)>, value: f64| {
            let labels = [("source", entry.source.name.as_str())].into_iter().chain(label);
            let labels = labels.map(|(name, value)| (name, value.to_owned())).collect();
            metrics.push(Metric { name, help, kind, labels, value });
        };
        for state in STATES {
            let (help, is_in) = ("One for the state that a source is in", state == entry.state());
            add(Gauge, "source_state", help, Some(("state", state)), f64::from(is_in));
        }
        let counts = entry.source.counts;
        for (outcome, count) in [
            ("row", counts.rows),
            ("dead_letter", counts.dead_letters),
            ("tombstone", counts.tombstones),
            ("lost", counts.lost),
        ] {
            let help = "Messages that a source has passed";
            add(Counter, "source_messages", help, Some(("outcome", outcome)), count as f64);
        }
        let has_error = f64::from(entry.error().is_some());
        add(Gauge, "source_error", "One while a source shows an error", None, has_error);
        if let Some(lag) = entry.lag() {
            add(Gauge, "source_lag", "Offsets that a source has yet to read", None, lag as f64);
        }
    }
    metrics.sort_by_key(|metric| metric.name);
    metrics
}
