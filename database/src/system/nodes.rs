//! The system's table about this process, and the others of its cluster.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::{Float64Array, Int64Array, RecordBatch};
use datafusion::common::Result;
use fulmar_cluster::NodeReport;

use super::{Listing, batch};
use crate::admission::cores;
use crate::planning::Planner;

/// `None` stands for this process, if it is in no cluster.
type Row = Option<NodeReport>;

pub(super) fn nodes(planner: &Planner) -> Result<RecordBatch> {
    let (this, store) = (planner.database, &planner.database.tables.store);
    let all: Listing<Row> = Listing(match &this.node {
        Some(node) => node.roster().into_iter().map(Some).collect(),
        None => vec![None],
    });
    let own_host = hostname::get().unwrap_or_default().to_string_lossy().into_owned();
    let own_state = if this.activity.is_draining() { "leaving" } else { "up" };
    let state = |row: &Row| row.as_ref().map_or(own_state, |node| node.state);
    let rows = || all.0.iter().map(Option::as_ref);
    let versions = rows().map(|row| row.map_or(Some(store.current().version.0), |it| it.version));
    let versions = Int64Array::from_iter(versions.map(|version| Some(version? as i64)));
    let round_trips = rows().map(|row| Some(row?.round_trip?.as_secs_f64() * 1e3));
    let (process_id, release) = (std::process::id(), env!("CARGO_PKG_VERSION"));
    let sent = this.coordinator.as_ref().map(|it| it.totals().requests).unwrap_or_default();
    let requests = |it: &NodeReport| sent.get(&it.member.id).copied().unwrap_or(0);
    let fleet = this.coordinator.as_ref().map(|it| &it.fleet);
    let is_slow = |it: &NodeReport| {
        fleet.is_some_and(|all| all.is_slow(it.member.id.as_str(), Instant::now()))
    };
    batch([
        ("host", all.text(|row| Some(of(row, own_host.clone(), |it| it.host.clone())))),
        ("process_id", all.count(|row| of(row, process_id, |it| it.process_id).into())),
        ("release", all.text(|row| Some(of(row, release, |it| it.release.as_str())))),
        ("started_at", all.time(|row| of(row, this.activity.started_at, |it| it.started_at))),
        ("cores", all.count(|row| of(row, cores().get(), |it| it.member.cores) as u64)),
        ("is_writer", all.flag(|row| of(row, store.is_leader(), |it| it.is_leader))),
        ("is_draining", all.flag(|row| state(row) == "leaving")),
        ("version", Arc::new(versions)),
        ("address", all.text(|row| Some(row.as_ref()?.member.id.as_str()))),
        ("roles", all.text(|row| Some(row.as_ref()?.member.roles.to_string()))),
        ("state", all.text(|row| Some(state(row)))),
        ("is_self", all.flag(|row| of(row, true, |it| it.is_self))),
        ("round_trip_ms", Arc::new(Float64Array::from_iter(round_trips))),
        ("requests", all.count(|row| of(row, 0, requests))),
        ("is_slow", all.flag(|row| of(row, false, is_slow))),
        ("error", all.text(|row| row.as_ref()?.problem.as_ref())),
    ])
}

fn of<'a, T>(row: &'a Row, own: T, reported: impl FnOnce(&'a NodeReport) -> T) -> T {
    row.as_ref().map_or(own, reported)
}
