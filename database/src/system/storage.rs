//! The system's tables about tables, files and caches.

use arrow::array::RecordBatch;
use datafusion::common::Result;
use fulmar_catalog::{DataFile, Location, Table};

use super::compactions::may_read;
use super::{Listing, batch};
use crate::database::Shared;
use crate::planning::Planner;
use crate::statements::layout::sort_by_text;
use crate::statements::options::texts;

pub(super) fn caches(database: &Shared) -> Result<RecordBatch> {
    let columns = database.tables.storage.cache.statistics();
    let mut caches = vec![("columns", columns), ("plans", database.plans.statistics())];
    caches.extend(database.tables.storage.files.disk_cache().map(|it| ("disk", it.statistics())));
    let caches = Listing(caches);
    batch([
        ("name", caches.text(|(name, _)| Some(name))),
        ("capacity_bytes", caches.count(|(_, cache)| cache.capacity_bytes)),
        ("used_bytes", caches.count(|(_, cache)| cache.used_bytes)),
        ("entries", caches.count(|(_, cache)| cache.entries)),
        ("hits", caches.count(|(_, cache)| cache.hits)),
        ("misses", caches.count(|(_, cache)| cache.misses)),
    ])
}

pub(super) fn files(planner: &Planner) -> Result<RecordBatch> {
    let (database, snapshot) = (planner.database, planner.snapshot());
    let tables = snapshot.catalog.tables().filter(|table| planner.may_see(&table.name));
    let files = tables.flat_map(|table| table.files.values().map(move |file| (table, file)));
    let files = Listing(files.collect());
    let is_registered = |file: &DataFile| matches!(file.location, Location::Registered(_));
    let path = |file: &DataFile| match &file.location {
        Location::Owned(path) => {
            format!("{}/{path}", database.address.to_string().trim_end_matches('/'))
        }
        Location::Registered(registration) => registration.url.clone(),
    };
    batch([
        ("table_name", files.text(|(table, _)| Some(&table.name))),
        ("path", files.text(|(_, file)| Some(path(file)))),
        ("registered", files.flag(|(_, file)| is_registered(file))),
        ("rows", files.count(|(_, file)| file.live_rows())),
        ("bytes", files.count(|(_, file)| file.bytes)),
        ("sort_by", files.text(|(table, file)| sort_by_text(&table.definition, &file.layout))),
        ("first_version", files.count(|(_, file)| file.versions.start().0)),
        ("last_version", files.count(|(_, file)| file.versions.end().0)),
        ("deleted_rows", files.count(|(_, file)| file.deleted_rows())),
        ("transformed", files.flag(|(_, file)| file.generation > 0)),
    ])
}

pub(super) fn tables(planner: &Planner) -> Result<RecordBatch> {
    let snapshot = planner.snapshot();
    let tables = snapshot.catalog.tables().filter(|table| planner.may_see(&table.name));
    let tables = Listing(tables.collect());
    let in_files = |table: &Table, of: fn(&DataFile) -> u64| -> u64 {
        table.files.values().map(|file| of(file)).sum()
    };
    let memtable_rows =
        |table: &Table| snapshot.memtable(table.id).map(|run| run.live_rows() as u64).sum::<u64>();
    let memtable_bytes =
        |table: &Table| snapshot.memtable_of(table.id).map_or(0, |rows| rows.bytes() as u64);
    let option = |wanted: &str| {
        tables
            .text(|table| texts(&table.definition).into_iter().find(|(name, _)| *name == wanted)?.1)
    };
    let counted = |table: &Table| if table.definition.is_aggregating() { "deltas" } else { "rows" };
    let failure = |table: &Table| {
        snapshot.catalog.transform_failure(table.id).filter(|_| may_read(planner, table.id))
    };
    batch([
        ("table_name", tables.text(|table| Some(&table.name))),
        ("rows", tables.count(|table| snapshot.live_rows(table.id))),
        ("files", tables.count(|table| table.files.size() as u64)),
        ("file_bytes", tables.count(|table| in_files(table, |file| file.bytes))),
        ("memtable_rows", tables.count(|table| memtable_rows(table))),
        ("memtable_bytes", tables.count(|table| memtable_bytes(table))),
        ("sort_by", option("sort_by")),
        ("partition_by", option("partition_by")),
        ("time_column", option("time_column")),
        ("ttl", option("ttl")),
        ("compact_with", option("compact_with")),
        ("compact_after", option("compact_after")),
        ("compact_error", tables.text(|table| failure(table))),
        ("key", option("key")),
        ("merge", option("merge")),
        ("rows_counted", tables.text(|table| Some(counted(table)))),
    ])
}
