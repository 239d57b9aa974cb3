//! Merges parts into fewer, where that leaves less to read.
//!
//! A table that is sorted by something else repeats every group in every file. A roll-up holds each
//! once. The parts beneath it stay, so that a delete from one file costs only that file's part.

use std::sync::Arc;

use datafusion::common::{Result, exec_err};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::LogicalPlanBuilder;
use fulmar_catalog::{Change, DataFile, FileState, Part, PartId, ViewChange};
use fulmar_provider::NewFiles;
use futures::StreamExt;

use super::build::Builder;
use super::{Asker, Ready, in_view, unless_late};
use crate::ErrorKind;
use crate::materialized::shape_of;
use crate::upkeep::{Chores, rows_of};

/// A delete undoes a roll-up, and queries then read its parts, so there must not be too many.
const PARTS_MAX: usize = 32;
/// This bounds the memory of the groups.
const ROWS_MAX: u64 = 4 << 20;
/// Up to this many rows, one file is better than several even if no row is saved.
const FEW_ROWS: u64 = 1 << 16;
/// Opening a file costs a query about as much as reading this many rows.
const FILE_COST_ROWS: u64 = 4096;
/// While files keep coming, this many are let gather.
const BUSY_FILES_MIN: usize = 8;

/// An outermost part, and what a query pays for it.
struct Candidate<'a> {
    part: &'a Part,
    rows: u64,
    cost: u64,
}

/// Some outermost parts, as they were at one version.
struct Rollup {
    parts: Vec<PartId>,
    sources: Vec<FileState>,
    files: Vec<Arc<DataFile>>,
}

impl Chores {
    /// Rolls up what is due, and lets go of joined parts that are no longer needed.
    pub(super) async fn tidy_parts(
        &self,
        ready: &Ready,
        asker: Asker,
        is_quiet: bool,
    ) -> crate::Result<()> {
        loop {
            while self.rollup_due(ready, is_quiet).is_some() {
                let step = self.roll_up(ready, is_quiet);
                let outcome = self.in_turn(ready.view.base, asker, step).await;
                if !outcome.map_err(|error| in_view(error, &ready.view.name))? {
                    return Ok(());
                }
            }
            let needless = self.needless_parts(ready);
            if needless.is_empty() {
                return Ok(());
            }
            self.commit(needless).await?;
        }
    }

    fn needless_parts(&self, ready: &Ready) -> Vec<Change> {
        let (snapshot, view) = (self.store.current(), ready.view.id);
        let Some(coverage) = snapshot.catalog.coverage(view) else { return Vec::new() };
        let joined = coverage.parts().filter(|part| part.is_joined);
        let needless =
            joined.filter(|part| part.covers.iter().all(|it| coverage.has_own_part(*it)));
        needless.map(|part| Change::View(ViewChange::DropPart { view, part: part.id })).collect()
    }

    /// The smallest parts, as many as are of like size.
    fn rollup_due(&self, ready: &Ready, is_quiet: bool) -> Option<Rollup> {
        let (snapshot, view) = (self.store.current(), &ready.view);
        let (catalog, pacing) = (&snapshot.catalog, self.pacing.lock());
        let (base, hidden) = (catalog.table(view.base)?, catalog.table(view.id)?);
        let parts = catalog.coverage(view.id)?.outermost();
        let parts = parts.filter(|it| !it.files.is_empty() && !pacing.is_barren(view.id, it.id));
        let mut chosen = Vec::from_iter(parts.map(|part| {
            let rows = part.files.iter().map(|id| hidden.files[id].rows).sum();
            Candidate { part, rows, cost: rows + FILE_COST_ROWS * part.files.len() as u64 }
        }));
        // Within a size they stay in order of age, since neighbours in time share the most groups.
        chosen.sort_by_key(|it| it.cost.ilog2() / 2);
        chosen.truncate(PARTS_MAX);
        let rows_max = if shape_of(&ready.planned).is_grouped() { ROWS_MAX } else { FEW_ROWS };
        loop {
            let largest = chosen.iter().map(|it| it.cost).max()?;
            let (rows, cost) =
                chosen.iter().fold((0, 0), |sum, it| (sum.0 + it.rows, sum.1 + it.cost));
            // So a row is rewritten a logarithmic number of times.
            let is_even = match &chosen[..] {
                [only] => only.part.is_joined && only.part.files.len() > 1,
                _ => (cost - largest) * 2 >= largest,
            };
            if rows <= rows_max && is_even {
                break;
            }
            chosen.pop();
        }
        let files = chosen.iter().flat_map(|it| &it.part.files).map(|id| hidden.files[id].clone());
        let covers = chosen.iter().flat_map(|it| &it.part.covers);
        let rollup = Rollup {
            parts: chosen.iter().map(|it| it.part.id).collect(),
            sources: covers.map(|id| FileState::of(&base.files[id])).collect(),
            files: files.collect(),
        };
        (is_quiet || rollup.files.len() >= BUSY_FILES_MIN).then_some(rollup)
    }

    /// Returns whether there is any use in going on.
    async fn roll_up(&self, ready: &Ready, is_quiet: bool) -> crate::Result<bool> {
        let Some(Rollup { parts, sources, files }) = self.rollup_due(ready, is_quiet) else {
            return Ok(true);
        };
        let (builder, view) = (self.builder()?, ready.view.id);
        let start = || builder.clone().merged(ready.clone(), files.clone());
        let decoded_bytes = files.iter().map(|file| file.decoded_bytes).sum();
        match self.apart(decoded_bytes, start).await {
            Ok(written) => {
                let change = self.new_part(view, sources, &written);
                unless_late(written.commit(|_| vec![change]).await)?;
            }
            // It did not shrink them, or a sum overflows.
            Err(error) if matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Exhausted) => {
                self.pacing.lock().note_barren(view, parts);
                return Ok(true);
            }
            Err(error) => return Err(error),
        }
        let snapshot = self.store.current();
        let mut outermost =
            snapshot.catalog.coverage(view).into_iter().flat_map(|it| it.outermost());
        Ok(!outermost.any(|part| parts.contains(&part.id)))
    }
}

impl Builder {
    async fn merged(self, ready: Ready, files: Vec<Arc<DataFile>>) -> Result<NewFiles> {
        let before: u64 = files.iter().map(|file| file.rows).sum();
        let mut rows_left = if before <= FEW_ROWS { before } else { before * 2 / 3 };
        let parts = rows_of(&self.tables.storage.files, &ready.view.stored, files)?;
        let mut plan =
            LogicalPlanBuilder::scan("parts", provider_as_source(parts), None)?.build()?;
        if shape_of(&ready.planned).is_grouped() {
            plan = shape_of(&ready.planned).merged(plan)?;
        }
        let rows = self.run(&ready, plan).await?.map(move |batch| {
            let batch = batch?;
            let Some(left) = rows_left.checked_sub(batch.num_rows() as u64) else {
                return exec_err!("the parts share too few groups");
            };
            rows_left = left;
            Ok(batch)
        });
        self.write(&ready, rows.boxed()).await
    }
}
