//! Makes the parts of one file, for all its views from one read.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{LogicalPlan, ident, lit};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use fulmar_catalog::{
    Change, ColumnDefinition, DataFile, Definition, FileId, FileState, PartId, TableId, ViewChange,
};
use fulmar_exec::files::ReadRequest;
use fulmar_exec::paced;
use fulmar_provider::{Batches, FileWriter, NewFiles, Tables};
use futures::channel::mpsc;
use futures::{SinkExt, StreamExt, TryStreamExt, future, stream};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::{Asker, Ready, Task, in_view, unless_late};
use crate::materialized::{presented, shape_of};
use crate::settings::Context;
use crate::stack::poll_with_room;
use crate::upkeep::Chores;
use crate::upkeep::cutoff::BATCH_ROWS;
use crate::upkeep::job::ERROR_BYTES_MAX;
use crate::{Error, ErrorKind, guard};

/// Each holds a file's worth of rows or groups, so this bounds memory.
const VIEWS_AT_ONCE: usize = 4;

/// What runs views' plans, each on one thread.
#[derive(Clone)]
pub(super) struct Builder {
    context: Arc<Context>,
    pub tables: Tables,
}

/// Batches that arrive while the plan runs, which it does once.
#[derive(Debug)]
struct Feed {
    schema: SchemaRef,
    batches: Mutex<Option<mpsc::Receiver<RecordBatch>>>,
}

impl PartitionStream for Feed {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = stream::iter(self.batches.lock().take()).flatten().map(Ok);
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}

impl Builder {
    /// The rows of a plan, as the view's hidden table takes them.
    pub async fn run(&self, ready: &Ready, plan: LogicalPlan) -> Result<Batches> {
        let Context { state, task, .. } = self.context.as_ref();
        let start =
            async { guard::execute_stream(state.create_physical_plan(&plan).await?, task.clone()) };
        let rows = poll_with_room(Box::pin(start)).await?;
        Ok(self.tables.conformed(&ready.view.name, &ready.view.stored, paced(rows).boxed()))
    }

    pub async fn write(&self, ready: &Ready, rows: Batches) -> Result<NewFiles> {
        let (store, options) = (self.tables.store.clone(), self.tables.write_options.clone());
        FileWriter::new(store, ready.view.id, ready.view.stored.clone(), options).write(rows).await
    }

    /// Each view's part of the file, or why it has none. It fails if the file cannot be read.
    async fn parts_of(
        self,
        file: Arc<DataFile>,
        base: Arc<Definition>,
        views: Vec<Ready>,
    ) -> Result<Vec<Result<NewFiles>>> {
        let used: BTreeSet<_> = views.iter().flat_map(|it| it.view.query.used_columns()).collect();
        let columns: Vec<_> =
            base.columns.iter().filter(|column| used.contains(&column.id)).cloned().collect();
        let (mut senders, mut builds) = (Vec::new(), Vec::new());
        for ready in &views {
            let (sender, batches) = mpsc::channel(1);
            senders.push(sender);
            builds.push(self.part_of(ready, &base, &columns, batches));
        }
        let (reader, file, columns) = (&self.tables.storage.files, &file, columns.clone());
        let feed = async move {
            // A registered file whose rows have all expired may be gone.
            if file.live_rows() == 0 {
                return Ok(());
            }
            reader.check_unchanged(file).await?;
            let request = ReadRequest::all(file, columns, BATCH_ROWS);
            let mut batches = paced(reader.read(file, request).await?);
            while let Some(batch) = batches.try_next().await? {
                for sender in &mut senders {
                    // A plan that has ended reports why.
                    let _ = sender.send(batch.clone()).await;
                }
            }
            Result::<()>::Ok(())
        };
        let (read, parts) = future::join(feed, future::join_all(builds)).await;
        read.map(|()| parts)
    }

    async fn part_of(
        &self,
        ready: &Ready,
        base: &Definition,
        columns: &[ColumnDefinition],
        batches: mpsc::Receiver<RecordBatch>,
    ) -> Result<NewFiles> {
        let fields: Vec<_> = columns.iter().map(|column| column.field.clone()).collect();
        let schema = Arc::new(Schema::new(fields));
        let feed = Feed { schema: schema.clone(), batches: Mutex::new(Some(batches)) };
        let table = Arc::new(StreamingTable::try_new(schema, vec![Arc::new(feed)])?);
        let mut all = Vec::new();
        for ColumnDefinition { id, field, .. } in &base.columns {
            all.push(match columns.iter().any(|column| column.id == *id) {
                true => ident(field.name()),
                false => lit(ScalarValue::try_from(field.data_type())?).alias(field.name()),
            });
        }
        let plan =
            shape_of(&ready.planned).rows(presented(&ready.view.query.table, table, all)?)?;
        self.write(ready, self.run(ready, plan).await?).await
    }
}

impl Chores {
    pub(super) fn builder(&self) -> crate::Result<Builder> {
        let database = self.database()?;
        let partitions = "datafusion.execution.target_partitions";
        let context = database.contexts.changed(&database.context, partitions, Some("1"))?;
        Ok(Builder { context, tables: database.tables.clone() })
    }

    /// Runs heavy work as a task of its own, which a panic does not outlive.
    pub(super) async fn apart<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        decoded_bytes: u64,
        start: impl Fn() -> F,
    ) -> crate::Result<T> {
        let spawned = || {
            let work = start();
            async move { AbortOnDropHandle::new(tokio::spawn(work)).await.map_err(Error::from)? }
        };
        Ok(self.gently(decoded_bytes, spawned).await?)
    }

    pub(super) fn new_part(
        &self,
        view: TableId,
        sources: Vec<FileState>,
        files: &NewFiles,
    ) -> Change {
        let (part, files) =
            (PartId(self.store.clock().ordered_id().as_u128()), files.files().to_vec());
        Change::View(ViewChange::AddPart { view, part, sources, files })
    }

    /// Builds, and commits in one record. Gives the first failure, after all have been noted.
    pub(super) async fn build_parts(
        &self,
        table: TableId,
        tasks: Vec<Task>,
        asker: Asker,
        cores: usize,
    ) -> crate::Result<()> {
        let (builder, mut builds) = (self.builder()?, Vec::new());
        for (file, views) in &tasks {
            for views in views.chunks(VIEWS_AT_ONCE) {
                builds.push(self.build_file(&builder, table, *file, views));
            }
        }
        let built: Vec<_> = stream::iter(builds).buffered(cores).collect().await;
        let (mut changes, mut written, mut outcome) = (Vec::new(), Vec::new(), Ok(()));
        for (ready, source, part) in built.into_iter().flatten() {
            let view = ready.view.id;
            let error = match part {
                Ok(files) => {
                    changes.push(self.new_part(view, vec![source], &files));
                    written.push(files);
                    continue;
                }
                Err(error) if error.kind() == ErrorKind::Closed => return Err(error),
                Err(error) => error.abridged(ERROR_BYTES_MAX),
            };
            // The file may have been deleted as it was read, or the view defined again.
            let snapshot = self.store.current();
            if !snapshot.catalog.takes_part(view, &[source]) {
                continue;
            }
            if asker == Asker::Background {
                let now = self.store.clock().now();
                self.pacing.lock().note_failure(view, source, now, self.options.interval);
            }
            let noted =
                snapshot.catalog.coverage(view).and_then(|it| it.failures().get(&source.id));
            if noted != Some(&error.to_string()) {
                let error = error.to_string();
                changes.push(Change::View(ViewChange::NoteFailure { view, source, error }));
            }
            outcome = outcome.and(Err(in_view(error, &ready.view.name)));
        }
        if !changes.is_empty() {
            unless_late(NewFiles::commit_all(&self.store, written, changes).await)?;
        }
        outcome
    }

    /// Leaves out the views that no longer need it.
    async fn build_file(
        &self,
        builder: &Builder,
        table: TableId,
        id: FileId,
        views: &[Ready],
    ) -> Vec<(Ready, FileState, crate::Result<NewFiles>)> {
        let snapshot = self.store.current();
        let Some(base) = snapshot.catalog.table(table) else { return Vec::new() };
        let Some(file) = base.files.get(&id).cloned() else { return Vec::new() };
        let (source, definition) = (FileState::of(&file), base.definition.clone());
        // A plan knows columns by name, and they may have been renamed since it was made.
        let current = |ready: &Ready| {
            snapshot.catalog.coverage(ready.view.id).filter(|it| !it.has_own_part(id))?;
            let view = base.views.iter().find(|view| view.id == ready.view.id)?.clone();
            let planned = self.database().ok()?.current_plan(&view, &definition).ok()?;
            Some(Ready { view, planned })
        };
        let views: Vec<_> = views.iter().filter_map(current).collect();
        drop(snapshot);
        if views.is_empty() {
            return Vec::new();
        }
        let start = || builder.clone().parts_of(file.clone(), definition.clone(), views.clone());
        let parts: Vec<_> = match self.apart(file.decoded_bytes, start).await {
            Ok(parts) => parts.into_iter().map(|part| part.map_err(Error::from)).collect(),
            Err(error) => views.iter().map(|_| Err(error.clone())).collect(),
        };
        views.into_iter().zip(parts).map(|(ready, part)| (ready, source, part)).collect()
    }
}
