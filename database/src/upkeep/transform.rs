//! Runs a table's `compact_with` over some of its rows.

use std::sync::{Arc, Weak};

use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use fulmar_catalog::{DataFile, Definition};
use fulmar_exec::files::{FileReader, ReadRequest};
use fulmar_provider::{Batches, FileWriter, NewFiles, Tables};
use futures::{StreamExt, TryStreamExt, stream};

use super::Chores;
use super::aging::{OldRows, Rule};
use super::cutoff::{BATCH_ROWS, only};
use crate::database::Shared;
use crate::planning::Transform;
use crate::settings::Context;
use crate::stack::poll_with_room;
use crate::{Error, guard};

/// That of the files that a transform writes. Their rows are never given to one again.
const TRANSFORMED: u32 = 1;

/// What it takes to run SQL, with the settings that sessions start with.
#[derive(Debug)]
pub(super) struct Engine {
    pub context: Arc<Context>,
    pub tables: Tables,
    pub database: Weak<Shared>,
}

/// Files whose live rows are read one after another, as often as a plan asks.
#[derive(Debug)]
struct FileRows {
    reader: Arc<FileReader>,
    definition: Arc<Definition>,
    schema: SchemaRef,
    files: Vec<Arc<DataFile>>,
}

impl PartitionStream for FileRows {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (reader, definition) = (self.reader.clone(), self.definition.clone());
        let reads = stream::iter(self.files.clone()).then(move |file| {
            let request = ReadRequest::all(&file, definition.columns.clone(), BATCH_ROWS);
            let reader = reader.clone();
            async move { reader.read(&file, request).await }
        });
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), reads.try_flatten()))
    }
}

/// The table that a transform knows as `rows`.
pub(crate) fn rows_of(
    reader: &Arc<FileReader>,
    definition: &Arc<Definition>,
    files: Vec<Arc<DataFile>>,
) -> Result<Arc<dyn TableProvider>> {
    let (reader, definition, schema) = (reader.clone(), definition.clone(), definition.schema());
    let rows = FileRows { reader, definition, schema: schema.clone(), files };
    Ok(Arc::new(StreamingTable::try_new(schema, vec![Arc::new(rows)])?))
}

impl Chores {
    /// The work that writes what the rule's query makes of the rows.
    pub(super) fn transformed(
        &self,
        rule: &Rule,
        old: &OldRows,
    ) -> crate::Result<impl Future<Output = Result<NewFiles>> + Send + use<>> {
        let Some(Engine { context, tables, .. }) = self.engine.get() else {
            return Err(Error::invalid("compact_with runs only in a database"));
        };
        let (context, tables) = (context.clone(), tables.clone());
        let (name, definition) = (rule.name.clone(), rule.definition.clone());
        let files = old.iter().map(|(file, rows)| only(file, rows)).collect();
        let rows = rows_of(&self.storage.files, &definition, files)?;
        let (store, options) = (self.store.clone(), self.options.write.clone());
        let writer = FileWriter::new(store, rule.table, definition.clone(), options);
        Ok(async move {
            let start = async {
                let Transform { plan, order } =
                    Transform::plan(&context, &definition, rows).await?;
                let results = guard::execute_stream(plan, context.task.clone())?;
                let results: Batches =
                    results.map(move |batch| Ok(batch?.project(&order)?)).boxed();
                Ok::<_, Error>(results)
            };
            let results = poll_with_room(Box::pin(start)).await?;
            let results = tables.conformed(&name, &definition, results);
            writer.with_generation(TRANSFORMED).write(results).await
        })
    }
}
