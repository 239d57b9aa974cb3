//! The tables of the schema `system`, each made afresh for the statement that reads it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray};
use async_trait::async_trait;
use datafusion::catalog::{MemTable, SchemaProvider, TableProvider};
use datafusion::common::Result;
use fulmar_catalog::{DataFile, Location, Table};
use fulmar_exec::files::Address;
use fulmar_provider::Tables;
use fulmar_realtime::Snapshot;

use crate::plan_cache::PlanCache;
use crate::statements::layout::{partition_by_text, sort_by_text};

const NAMES: [&str; 3] = ["caches", "files", "tables"];

#[derive(Debug)]
pub(crate) struct SystemSchema {
    pub tables: Tables,
    pub address: Address,
    pub plans: Arc<PlanCache>,
}

#[async_trait]
impl SchemaProvider for SystemSchema {
    fn table_names(&self) -> Vec<String> {
        NAMES.map(String::from).into()
    }

    fn table_exist(&self, name: &str) -> bool {
        NAMES.contains(&name)
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let snapshot = self.tables.store.latest().await?;
        let batch = match name {
            "caches" => self.caches()?,
            "files" => self.files(&snapshot)?,
            "tables" => tables(&snapshot)?,
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?)))
    }
}

impl SystemSchema {
    fn caches(&self) -> Result<RecordBatch> {
        let columns = self.tables.storage.cache.statistics();
        let caches = Listing(vec![("columns", columns), ("plans", self.plans.statistics())]);
        batch([
            ("name", caches.text(|(name, _)| Some(name))),
            ("capacity_bytes", caches.count(|(_, cache)| cache.capacity_bytes)),
            ("used_bytes", caches.count(|(_, cache)| cache.used_bytes)),
            ("entries", caches.count(|(_, cache)| cache.entries)),
            ("hits", caches.count(|(_, cache)| cache.hits)),
            ("misses", caches.count(|(_, cache)| cache.misses)),
        ])
    }

    fn files(&self, snapshot: &Snapshot) -> Result<RecordBatch> {
        let tables = snapshot.catalog.tables();
        let files = tables.flat_map(|table| table.files.values().map(move |file| (table, file)));
        let files = Listing(files.collect());
        let is_registered = |file: &DataFile| matches!(file.location, Location::Registered(_));
        let path = |file: &DataFile| match &file.location {
            Location::Owned(path) => {
                format!("{}/{path}", self.address.to_string().trim_end_matches('/'))
            }
            Location::Registered(registration) => registration.url.clone(),
        };
        batch([
            ("table_name", files.text(|(table, _)| Some(&table.name))),
            ("path", files.text(|(_, file)| Some(path(file)))),
            ("registered", files.flag(|(_, file)| is_registered(file))),
            ("rows", files.count(|(_, file)| file.rows)),
            ("bytes", files.count(|(_, file)| file.bytes)),
            ("sort_by", files.text(|(table, file)| sort_by_text(&table.definition, &file.layout))),
            ("first_version", files.count(|(_, file)| file.versions.start().0)),
            ("last_version", files.count(|(_, file)| file.versions.end().0)),
        ])
    }
}

fn tables(snapshot: &Snapshot) -> Result<RecordBatch> {
    let tables = Listing(snapshot.catalog.tables().collect());
    let in_files = |table: &Table, of: fn(&DataFile) -> u64| -> u64 {
        table.files.values().map(|file| of(file)).sum()
    };
    let memtable_rows =
        |table: &Table| snapshot.memtable(table.id).map(|run| run.rows() as u64).sum::<u64>();
    let memtable_bytes =
        |table: &Table| snapshot.memtable(table.id).map(|run| run.memory_bytes() as u64).sum();
    batch([
        ("table_name", tables.text(|table| Some(&table.name))),
        ("rows", tables.count(|table| in_files(table, |file| file.rows) + memtable_rows(table))),
        ("files", tables.count(|table| table.files.size() as u64)),
        ("file_bytes", tables.count(|table| in_files(table, |file| file.bytes))),
        ("memtable_rows", tables.count(|table| memtable_rows(table))),
        ("memtable_bytes", tables.count(|table| memtable_bytes(table))),
        ("sort_by", tables.text(|table| sort_by_text(&table.definition, &table.definition.layout))),
        ("partition_by", tables.text(|table| partition_by_text(&table.definition))),
    ])
}

/// Turns a list of things into columns.
pub(crate) struct Listing<T>(pub Vec<T>);

impl<T> Listing<T> {
    pub fn text<'a, S: AsRef<str>>(&'a self, of: impl Fn(&'a T) -> Option<S>) -> ArrayRef {
        Arc::new(self.0.iter().map(of).collect::<StringArray>())
    }

    fn count(&self, of: impl Fn(&T) -> u64) -> ArrayRef {
        Arc::new(Int64Array::from_iter(self.0.iter().map(|item| i64::try_from(of(item)).ok())))
    }

    fn flag(&self, of: impl Fn(&T) -> bool) -> ArrayRef {
        Arc::new(self.0.iter().map(|item| Some(of(item))).collect::<BooleanArray>())
    }
}

/// Every column is nullable, so that the schema does not depend on the rows.
pub(crate) fn batch<const N: usize>(columns: [(&str, Arc<dyn Array>); N]) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, array)| (name, array, true)))?)
}
