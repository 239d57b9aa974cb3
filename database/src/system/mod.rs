//! The tables of the schema `system`, each made afresh for the statement that reads it.

mod activity;
mod compactions;
mod encodings;
mod nodes;
mod storage;
mod versions;
mod views;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arrow::array::{
    Array, ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, StringArray,
    TimestampMicrosecondArray,
};
use async_trait::async_trait;
use chrono::{DateTime, Utc};
use datafusion::catalog::{MemTable, SchemaProvider, TableProvider};
use datafusion::common::Result;

use crate::catalog::StoredSql;
use crate::planning::Planner;

const NAMES: [&str; 12] = [
    "caches",
    "compactions",
    "encodings",
    "files",
    "history",
    "nodes",
    "queries",
    "sessions",
    "sources",
    "tables",
    "versions",
    "views",
];

/// One of the tables, with the rows that the planner's user may see.
pub(crate) fn table(
    planner: &Planner,
    name: &str,
) -> crate::Result<Option<Arc<dyn TableProvider>>> {
    let batch = match name {
        "caches" => storage::caches(planner.database)?,
        "compactions" => compactions::compactions(planner)?,
        "encodings" => encodings::encodings(planner)?,
        "files" => storage::files(planner)?,
        "history" => versions::history(planner)?,
        "nodes" => nodes::nodes(planner)?,
        "queries" => activity::queries(planner)?,
        "sessions" => activity::sessions(planner)?,
        "sources" => crate::sources::listing::sources(planner)?,
        "tables" => storage::tables(planner)?,
        "versions" => return Ok(Some(versions::table(planner)?)),
        "views" => views::views(planner)?,
        _ => return Ok(None),
    };
    Ok(Some(Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?)))
}

/// The tables as the program that opened the database sees them.
#[derive(Debug)]
pub(crate) struct SystemSchema(pub StoredSql);

#[async_trait]
impl SchemaProvider for SystemSchema {
    fn table_names(&self) -> Vec<String> {
        NAMES.map(String::from).into()
    }

    fn table_exist(&self, name: &str) -> bool {
        NAMES.contains(&name)
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        Ok(table(&self.0.database()?.planner().await?, name)?)
    }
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

    fn time(&self, of: impl Fn(&T) -> SystemTime) -> ArrayRef {
        let micros = self.0.iter().map(|item| DateTime::<Utc>::from(of(item)).timestamp_micros());
        Arc::new(TimestampMicrosecondArray::from_iter_values(micros).with_timezone("UTC"))
    }

    fn millis(&self, of: impl Fn(&T) -> Duration) -> ArrayRef {
        let millis = self.0.iter().map(|item| of(item).as_micros() as f64 / 1e3);
        Arc::new(Float64Array::from_iter_values(millis))
    }

    pub fn flag(&self, of: impl Fn(&T) -> bool) -> ArrayRef {
        Arc::new(self.0.iter().map(|item| Some(of(item))).collect::<BooleanArray>())
    }
}

/// Every column is nullable, so that the schema does not depend on the rows.
pub(crate) fn batch<const N: usize>(columns: [(&str, Arc<dyn Array>); N]) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, array)| (name, array, true)))?)
}
