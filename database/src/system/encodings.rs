//! `system.encodings`: the forms in which this process holds each column.

use std::collections::{BTreeMap, HashMap};

use arrow::array::RecordBatch;
use datafusion::common::Result;

use super::compactions::may_read;
use super::{Listing, batch};
use crate::planning::Planner;

#[derive(Default)]
struct Total {
    parts: u64,
    rows: u64,
    bytes: u64,
}

/// An encoding tells something of the values, so only those who may read a table see its rows here.
pub(super) fn encodings(planner: &Planner) -> Result<RecordBatch> {
    let snapshot = planner.snapshot();
    let mut cached: HashMap<_, Vec<_>> = HashMap::new();
    for (file, part) in planner.database.tables.storage.cache.parts() {
        cached.entry(file).or_default().push(part);
    }
    let mut totals: BTreeMap<_, Total> = BTreeMap::new();
    for table in snapshot.catalog.tables().filter(|table| may_read(planner, table.id)) {
        let columns = table.definition.columns.iter().enumerate();
        let columns: HashMap<_, _> =
            columns.map(|(position, it)| (it.id, (position, it.field.name()))).collect();
        let of_files = table.files.keys().filter_map(|file| cached.remove(file)).flatten();
        let fresh = snapshot.memtable(table.id).flat_map(|run| run.parts());
        let parts = of_files.map(|it| ("cache", it)).chain(fresh.map(|it| ("memtable", it)));
        for (held_in, part) in parts {
            let Some(&(position, name)) = columns.get(&part.column) else { continue };
            let key = (&table.name, position, name, held_in, part.encoding);
            let total = totals.entry(key).or_default();
            total.parts += 1;
            total.rows += part.rows as u64;
            total.bytes += part.bytes as u64;
        }
    }
    let all = Listing(totals.into_iter().collect());
    batch([
        ("table_name", all.text(|((table, ..), _)| Some(table))),
        ("column_name", all.text(|((_, _, column, ..), _)| Some(column))),
        ("held_in", all.text(|((.., held_in, _), _)| Some(held_in))),
        ("encoding", all.text(|((.., encoding), _)| Some(encoding))),
        ("parts", all.count(|(_, total)| total.parts)),
        ("rows", all.count(|(_, total)| total.rows)),
        ("bytes", all.count(|(_, total)| total.bytes)),
    ])
}
