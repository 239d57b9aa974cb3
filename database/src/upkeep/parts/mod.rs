//! Fills materialized views. It takes no lease and no lock that a write, a flush or a compaction
//! needs: the catalog passes over any part that one of those has overtaken.
//!
//! ```text
//! a file ─read once─► a part for each view (build) ─► fewer, smaller parts (rollup)
//! ```

mod build;
mod mend;
mod pacing;
mod rollup;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use fulmar_catalog::{FileId, FileState, MaterializedView, Table, TableId};
use fulmar_provider::PlannedView;
use fulmar_realtime::StoreError;
use futures::future::BoxFuture;
use itertools::Itertools;

use super::{Chores, SLOW_INTERVALS, Upkeep, report};
use crate::database::{Call, Shared};
use crate::materialized::redefined;
use crate::{Cause, Error, Result};
pub(super) use pacing::Pacing;

/// A record commits the parts of at most this many files.
const BATCH_FILES_MAX: usize = 64;
/// Or of the files that have this many rows, for each core that builds.
const BATCH_ROWS: u64 = 1 << 20;
/// After so many files, the background turns to roll-ups and to other tables.
const PASS_FILES_MAX: usize = 256;
/// How often a statement goes round again for files that came or changed meanwhile.
const PASSES_MAX: u32 = 4;
const CORES_MAX: usize = 8;

/// Who asks for views to be filled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Asker {
    Background,
    /// It builds only what is uncovered, and tries nothing that has failed.
    Closing,
    Statement,
}

/// A view whose parts are what its plan makes.
#[derive(Clone, Debug)]
struct Ready {
    view: Arc<MaterializedView>,
    planned: Arc<PlannedView>,
}

/// A file, and the views that need a part for it.
type Task = (FileId, Vec<Ready>);

impl Upkeep {
    /// Flushes the table, and waits until this view of it covers all its files, with sound parts.
    #[inline(never)]
    pub(crate) fn refresh<'a>(&'a self, table: TableId, view: &'a str) -> Call<'a, ()> {
        Box::pin(async move {
            self.chores.store.become_leader().await?;
            self.chores.flush(table).await?;
            self.chores.drop_lost_parts(table, view).await?;
            self.chores.fill_fully(table, Some(view)).await
        })
    }

    #[inline(never)]
    pub(crate) fn fill_views(&self) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            if self.chores.store.is_leader() {
                self.chores.fill_uncovered().await;
            }
        })
    }
}

impl Chores {
    pub(super) async fn keep_filling(self: Arc<Self>) {
        let (mut seen, mut has_more) = (None, false);
        for turn in (0..SLOW_INTERVALS).cycle() {
            self.store.clock().sleep(self.options.interval).await;
            let catalog_version = Some(self.store.current().catalog_version);
            if !self.store.is_leader() || !(has_more || turn == 0 || seen != catalog_version) {
                continue;
            }
            (seen, has_more) = (catalog_version, false);
            self.pacing.lock().forget_what_is_gone(&self.store.current().catalog);
            for table in self.tables_with_views() {
                let outcome = self.fill(table, None, Asker::Background).await;
                has_more |= matches!(outcome, Ok(true));
                report("filling a materialized view", outcome.map(drop));
            }
        }
    }

    /// This process may be the only one that ever writes. Each batch that it commits is kept.
    pub(super) async fn fill_before_closing(&self) {
        let wait = self.options.closing_wait;
        if !wait.is_zero()
            && self.store.clock().timeout(wait, self.fill_uncovered()).await.is_none()
        {
            tracing::warn!("closed before materialized views were filled; the next writer goes on");
        }
    }

    async fn fill_uncovered(&self) {
        for table in self.tables_with_views() {
            let outcome = self.fill(table, None, Asker::Closing).await;
            report("filling a materialized view", outcome.map(drop));
        }
    }

    /// Fills all the table's views, or only one.
    pub(super) async fn fill_fully(&self, table: TableId, only: Option<&str>) -> Result<()> {
        for _ in 0..PASSES_MAX {
            if !self.fill(table, only, Asker::Statement).await? {
                break;
            }
        }
        Ok(())
    }

    /// One pass over a table. Returns whether another may find more to do.
    async fn fill(&self, table: TableId, only: Option<&str>, asker: Asker) -> Result<bool> {
        // One view's failure must not hold up the others.
        let (views, mut outcome) = self.ready_views(table, only).await;
        let (tasks, is_waiting) = self.tasks(table, &views, asker);
        let cores = match asker {
            Asker::Background => 1,
            _ => crate::admission::cores().get().min(CORES_MAX),
        };
        let has_built = !tasks.is_empty();
        for batch in self.batches(table, tasks, cores) {
            let build = self.build_parts(table, batch, asker, cores);
            outcome = outcome.and(self.in_turn(table, asker, build).await);
        }
        let is_quiet = asker != Asker::Background || !has_built;
        for view in &views {
            outcome = outcome.and(self.tidy_parts(view, asker, is_quiet).await);
        }
        outcome.map(|()| has_built || is_waiting)
    }

    /// Does one step of the work. While rows pour in, the background then rests.
    async fn in_turn<T>(&self, table: TableId, asker: Asker, step: impl Future<Output = T>) -> T {
        let (clock, turn) = (self.store.clock(), self.filling.lock().await);
        let started = clock.now();
        let outcome = step.await;
        drop(turn);
        if asker == Asker::Background {
            let rows = self.store.current().live_rows(table);
            let rest = self.pacing.lock().rest_after(table, rows, started, clock.now());
            if !rest.is_zero() {
                clock.sleep(if self.is_rushed() { rest * 2 } else { rest }).await;
            }
        }
        outcome
    }

    /// The table's views, each defined again if need be, and the first error of any that is left out.
    async fn ready_views(&self, id: TableId, only: Option<&str>) -> (Vec<Ready>, Result<()>) {
        let names =
            self.read(id, |table| table.views.iter().map(|it| it.name.clone()).collect_vec());
        let (mut views, mut outcome) = (Vec::new(), Ok(()));
        for name in names.into_iter().flatten() {
            if only.is_none_or(|only| only == name) {
                match self.ready_view(id, &name).await {
                    Ok(ready) => views.extend(ready),
                    Err(error) => outcome = outcome.and(Err(in_view(error, &name))),
                }
            }
        }
        (views, outcome)
    }

    /// `None` if it has been dropped.
    async fn ready_view(&self, id: TableId, name: &str) -> Result<Option<Ready>> {
        for _ in 0..PASSES_MAX {
            let look = |table: &Table| -> Result<_> {
                let Some(view) = table.views.iter().find(|view| view.name == name) else {
                    return Ok(None);
                };
                let database = self.database()?;
                let planned = database.plans_of(view, &table.definition)?.analyzed.clone()?;
                Ok(Some((
                    redefined(&database, view, table)?,
                    Ready { view: view.clone(), planned },
                )))
            };
            let change = match self.read(id, look).transpose()?.flatten() {
                Some((Some(change), _)) => change,
                found => return Ok(found.map(|(_, ready)| ready)),
            };
            match self.commit(vec![change]).await {
                Err(error) if !self.was_overtaken(id, &error) => return Err(error),
                _ => {}
            }
        }
        Err(super::kept_changing())
    }

    /// What is due, uncovered files first, and whether anything else soon will be.
    fn tasks(&self, id: TableId, views: &[Ready], asker: Asker) -> (Vec<Task>, bool) {
        let (snapshot, now) = (self.store.current(), self.store.clock().now());
        let (catalog, interval) = (&snapshot.catalog, self.options.interval);
        let Some(table) = catalog.table(id) else { return Default::default() };
        let (mut tasks, mut is_waiting) = (BTreeMap::<_, Vec<Ready>>::new(), false);
        let mut pacing = self.pacing.lock();
        for ready in views {
            let Some(coverage) = catalog.coverage(ready.view.id) else { continue };
            let doomed = pacing::about_to_go(catalog, id, coverage);
            for file in table.files.values().filter(|file| !coverage.has_own_part(file.id)) {
                let is_covered = coverage.covers(file.id);
                let is_due = match asker {
                    Asker::Statement => true,
                    Asker::Closing => !is_covered && !coverage.failures().contains_key(&file.id),
                    Asker::Background if doomed.contains(&file.id) => false,
                    // Its own part only makes a delete cheap, and it may soon be merged again.
                    Asker::Background if is_covered && self.is_young(file.id) => false,
                    Asker::Background => {
                        let is_due =
                            pacing.is_due(ready.view.id, FileState::of(file), now, interval);
                        is_waiting |= !is_due && !coverage.failures().contains_key(&file.id);
                        is_due
                    }
                };
                if is_due {
                    tasks.entry(file.id).or_default().push(ready.clone());
                }
            }
        }
        let is_covered = |(file, views): &Task| {
            views.iter().all(|it| catalog.coverage(it.view.id).is_some_and(|it| it.covers(*file)))
        };
        let mut tasks = Vec::from_iter(tasks);
        tasks.sort_by_cached_key(is_covered);
        if asker == Asker::Background {
            tasks.truncate(PASS_FILES_MAX);
        }
        (tasks, is_waiting)
    }

    fn batches(&self, table: TableId, tasks: Vec<Task>, cores: usize) -> Vec<Vec<Task>> {
        let (mut batches, mut batch, mut rows) = (Vec::new(), Vec::new(), 0);
        for task in tasks {
            rows +=
                self.read(table, |it| it.files.get(&task.0).map_or(0, |it| it.rows)).unwrap_or(0);
            batch.push(task);
            if batch.len() == BATCH_FILES_MAX || rows >= BATCH_ROWS * cores as u64 {
                batches.push(std::mem::take(&mut batch));
                rows = 0;
            }
        }
        batches.extend((!batch.is_empty()).then_some(batch));
        batches
    }

    fn is_young(&self, file: FileId) -> bool {
        let age = crate::file_names::written_at(file).map(|at| self.store.clock().since(at));
        age.is_some_and(|age| age < self.options.interval * SLOW_INTERVALS)
    }

    fn tables_with_views(&self) -> Vec<TableId> {
        let snapshot = self.store.current();
        snapshot.catalog.materialized_views().map(|view| view.base).unique().collect()
    }

    /// Looks at a table without holding its files.
    fn read<T>(&self, table: TableId, look: impl FnOnce(&Table) -> T) -> Option<T> {
        self.store.current().catalog.table(table).map(look)
    }

    fn database(&self) -> Result<Arc<Shared>> {
        let database = self.engine.get().map(|engine| &engine.database).and_then(Weak::upgrade);
        Ok(database.ok_or(StoreError::Closed)?)
    }
}

fn in_view(error: Error, name: &str) -> Error {
    error.within(format_args!("the materialized view `{name}`"))
}

/// Parts that came too late for their commit are simply built again.
fn unless_late(outcome: fulmar_realtime::Result<impl Sized>) -> Result<()> {
    match outcome.map_err(Error::from) {
        Err(error) if error.cause() != Cause::Conflict => Err(error),
        _ => Ok(()),
    }
}
