//! The system's table about compaction.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::Result;
use fulmar_catalog::{FileId, Lease, Rights, Scope, TableId};

use super::{Listing, batch};
use crate::file_names::written_at;
use crate::planning::Planner;
use crate::upkeep::{Amount, Report};

/// This process's jobs, and those that the catalog shows to be running in another.
pub(super) fn compactions(planner: &Planner) -> Result<RecordBatch> {
    let (catalog, clock) = (planner.catalog(), planner.database.tables.store.clock());
    let mut reports = planner.database.upkeep.journal().reports();
    let is_foreign = |lease: &&Lease| reports.iter().all(|report| report.lease.job != lease.job);
    let foreign = catalog.leases().filter(is_foreign).filter_map(|lease| {
        let files = &catalog.table(lease.table)?.files;
        let input = Amount::of(lease.files.iter().filter_map(|id| files.get(id)).map(Arc::as_ref));
        Some(Report::running(lease.clone(), written_at(FileId(lease.job.0))?, input))
    });
    let foreign: Vec<_> = foreign.collect();
    reports.extend(foreign);
    let named = reports.iter().filter_map(|job| Some((&catalog.table(job.lease.table)?.name, job)));
    let jobs = Listing(named.filter(|(name, _)| planner.may_see(name)).collect());
    let duration = |job: &Report| {
        job.ended.unwrap_or_else(|| clock.now()).duration_since(job.started).unwrap_or_default()
    };
    let error = |job: &Report| job.error.clone().filter(|_| may_read(planner, job.lease.table));
    batch([
        ("table_name", jobs.text(|(name, _)| Some(name))),
        ("kind", jobs.text(|(_, job)| Some(job.lease.kind.name()))),
        ("state", jobs.text(|(_, job)| Some(job.state.name()))),
        ("started_at", jobs.time(|(_, job)| job.started)),
        ("duration_ms", jobs.millis(|(_, job)| duration(job))),
        ("input_files", jobs.count(|(_, job)| job.input.files)),
        ("input_rows", jobs.count(|(_, job)| job.input.rows)),
        ("input_bytes", jobs.count(|(_, job)| job.input.bytes)),
        ("output_files", jobs.count(|(_, job)| job.output.files)),
        ("output_rows", jobs.count(|(_, job)| job.output.rows)),
        ("output_bytes", jobs.count(|(_, job)| job.output.bytes)),
        ("error", jobs.text(|(_, job)| error(job))),
        ("node", jobs.text(|(_, job)| job.node.clone())),
    ])
}

/// An error may quote a row, so it is only for those who may read them.
pub(super) fn may_read(planner: &Planner, table: TableId) -> bool {
    planner.standing.rights(&Scope::Table(table)).contains(Rights::READ)
}
