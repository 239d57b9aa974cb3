//! `system.history`, and `system.versions`, which is read from the log only as its rows are asked for.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, TimestampMicrosecondArray};
use arrow::datatypes::SchemaRef;
use chrono::{DateTime, Utc};
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use fulmar_catalog::{TableId, Version};
use fulmar_exec::paced;
use fulmar_realtime::{Operation, Store};
use futures::{StreamExt, future};

use super::{Listing, batch};
use crate::Error;
use crate::planning::Planner;

pub(super) fn history(planner: &Planner) -> Result<RecordBatch> {
    let newest = Listing(vec![planner.database.tables.store.current()]);
    batch([
        ("retention", newest.text(|it| Some(it.catalog.history().retention().text))),
        ("retention_is_set", newest.flag(|it| it.catalog.history().is_retention_set())),
        ("oldest_version", newest.count(|it| it.catalog.history().oldest.0)),
        ("newest_version", newest.count(|it| it.version.0)),
        ("replaced_files", newest.count(|it| it.catalog.retired().size() as u64)),
    ])
}

pub(super) fn table(planner: &Planner) -> Result<Arc<dyn TableProvider>> {
    let visible = planner.catalog().tables().filter(|table| planner.may_see(&table.name));
    let store = planner.database.tables.store.clone();
    let versions = Versions {
        schema: rows(Vec::new())?.schema(),
        // A transaction's own writes are not in the log.
        through: store.current().version,
        store,
        only: (!planner.is_superuser()).then(|| visible.map(|table| table.id).collect()),
    };
    Ok(Arc::new(StreamingTable::try_new(versions.schema.clone(), vec![Arc::new(versions)])?))
}

#[derive(Debug)]
struct Versions {
    schema: SchemaRef,
    store: Arc<Store>,
    through: Version,
    /// The tables whose operations the caller may see, unless they may see all.
    only: Option<HashSet<TableId>>,
}

impl PartitionStream for Versions {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let only = self.only.clone();
        let batches = self.store.clone().operations(self.through).then(move |operations| {
            future::ready(operations.map_err(|cause| Error::from(cause).into()).and_then(
                |mut all| {
                    if let Some(only) = &only {
                        all.retain(|one| one.table.is_some_and(|table| only.contains(&table)));
                    }
                    rows(all)
                },
            ))
        });
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), paced(batches.boxed())))
    }
}

fn rows(operations: Vec<Operation>) -> Result<RecordBatch> {
    let times = operations.iter().map(|one| Some(DateTime::<Utc>::from(one.committed_at?)));
    let times = TimestampMicrosecondArray::from_iter(times.map(|it| Some(it?.timestamp_micros())));
    let counts = operations.iter().map(|one| i64::try_from(one.rows?).ok());
    let counts: ArrayRef = Arc::new(Int64Array::from_iter(counts));
    let operations = Listing(operations);
    batch([
        ("version", operations.count(|one| one.version.0)),
        ("committed_at", Arc::new(times.with_timezone("UTC"))),
        ("operation", operations.text(|one| Some(one.kind))),
        ("table_name", operations.text(|one| one.name.as_ref())),
        ("rows", counts),
    ])
}
