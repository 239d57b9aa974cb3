//! Finds the rows that `ttl` or `compact_with` has come to apply to.
//!
//! Both remove those rows as a `DELETE` would, and leave the rest of their files in place. So files
//! that straddle the cut-off and registered files need no special care, and a row that is gone
//! cannot be met twice.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use datafusion::common::DataFusionError;
use fulmar_catalog::{
    Change, DataFile, Definition, FileId, JobChange, JobKind, Lease, RoaringBitmap, RowSet, Table,
    TableId,
};
use fulmar_exec::files::FileReader;
use fulmar_realtime::Keeping;

use super::cutoff::{Cutoff, Share};
use super::job::Job;
use super::journal::{Amount, Occasion};
use super::{Chores, SLOW_INTERVALS};
use crate::Result;
use crate::admission::Pool;

/// The cut-off moves in steps of this part of the age, since each step reads the files on it…
const STEPS_AN_AGE: u32 = 16;
/// …and at least this often.
const STEP_MAX: Duration = Duration::from_secs(3600);
/// The files of one job, whose old rows' numbers it holds in memory.
const FILES_MAX: usize = 256;
const TIME_BYTES: u64 = 8;

/// How far the background has come with one rule of one table.
#[derive(Clone, Debug)]
pub(super) struct Pass {
    revision: u32,
    /// The moment at which ages are taken.
    at: SystemTime,
    /// The files that have no more rows which were old then.
    done: BTreeSet<FileId>,
    memtable_seen_at: Option<SystemTime>,
    failed_at: Option<SystemTime>,
}

pub(super) type Passes = parking_lot::Mutex<BTreeMap<TableId, Pass>>;

/// A table's `ttl` or `compact_with`, at one moment.
pub(super) struct Rule {
    pub kind: JobKind,
    pub table: TableId,
    pub name: String,
    pub definition: Arc<Definition>,
    cutoff: Cutoff,
}

/// Some files, each with its rows that a rule applies to.
pub(super) type OldRows = Vec<(Arc<DataFile>, RoaringBitmap)>;

impl Rule {
    fn of(kind: JobKind, table: &Table, at: SystemTime) -> Option<Self> {
        let definition = table.definition.clone();
        if kind == JobKind::Transform {
            definition.options.compact_with.as_ref()?;
        }
        let cutoff = match age(kind, &definition) {
            Some(age) => Cutoff::new(&definition, age, at)?,
            None if kind == JobKind::Transform => Cutoff::Everything,
            None => return None,
        };
        Some(Self { kind, table: table.id, name: table.name.clone(), definition, cutoff })
    }

    fn may_apply_to(&self, file: &DataFile) -> bool {
        let is_spent =
            file.live_rows() == 0 || self.kind == JobKind::Transform && file.generation > 0;
        !is_spent && self.cutoff.share_of(file) != Share::None
    }

    /// Finds the old rows. A file that cannot be read holds up no other, and its error comes too.
    fn old_rows(
        &self,
        reader: Arc<FileReader>,
        files: Vec<Arc<DataFile>>,
    ) -> impl Future<Output = datafusion::common::Result<(OldRows, Option<DataFusionError>)>> + use<>
    {
        let cutoff = self.cutoff.clone();
        async move {
            let (mut old, mut unreadable) = (OldRows::new(), None);
            for file in files {
                match cutoff.old_rows(&reader, &file).await {
                    Ok(rows) if rows.is_empty() => {}
                    Ok(rows) => old.push((file, rows)),
                    Err(error) => unreadable = Some(error),
                }
            }
            Ok((old, unreadable))
        }
    }
}

fn age(kind: JobKind, definition: &Definition) -> Option<Duration> {
    let options = &definition.options;
    let age = if kind == JobKind::Expire { &options.ttl } else { &options.compact_after };
    age.as_ref().map(|age| age.duration)
}

impl Chores {
    /// Goes on with each table's pass, or begins a new one when that is due. Tables whose files on
    /// the cut-off are above `bytes_max` are left out.
    pub(super) async fn keep_up(
        &self,
        kind: JobKind,
        passes: &Passes,
        bytes_max: u64,
    ) -> Result<()> {
        let (ids, mut outcome) = (self.table_ids(), Ok(()));
        let known = BTreeSet::from_iter(ids.iter().copied());
        passes.lock().retain(|id, _| known.contains(id));
        for id in ids {
            let earlier = passes.lock().remove(&id);
            let Some((rule, mut pass)) = self.pass(kind, id, earlier) else { continue };
            let applied = self.apply(&rule, &mut pass, self.background(), bytes_max).await;
            passes.lock().insert(id, pass);
            outcome = outcome.and(applied.map(drop));
        }
        outcome
    }

    /// Applies the rule to every row that is old now. Returns whether none was passed over.
    pub(super) async fn catch_up(
        &self,
        kind: JobKind,
        id: TableId,
        occasion: Occasion,
    ) -> Result<bool> {
        let Some((rule, mut pass)) = self.pass(kind, id, None) else { return Ok(true) };
        self.apply(&rule, &mut pass, occasion, u64::MAX).await
    }

    fn pass(&self, kind: JobKind, id: TableId, earlier: Option<Pass>) -> Option<(Rule, Pass)> {
        let (snapshot, clock) = (self.store.current(), self.store.clock());
        let table = snapshot.catalog.table(id)?;
        let revision = table.definition.revision;
        let step = age(kind, &table.definition).map_or(STEP_MAX, |age| age / STEPS_AN_AGE);
        let is_current =
            |pass: &Pass| pass.revision == revision && clock.since(pass.at) < step.min(STEP_MAX);
        let pass = earlier.filter(is_current).unwrap_or_else(|| Pass {
            revision,
            at: clock.now(),
            done: BTreeSet::new(),
            memtable_seen_at: None,
            failed_at: None,
        });
        Some((Rule::of(kind, table, pass.at)?, pass))
    }

    async fn apply(
        &self,
        rule: &Rule,
        pass: &mut Pass,
        occasion: Occasion,
        bytes_max: u64,
    ) -> Result<bool> {
        let (clock, slow) = (self.store.clock(), self.options.interval * SLOW_INTERVALS);
        if pass.failed_at.is_some_and(|at| clock.since(at) < slow) {
            return Ok(false);
        }
        // Not at every turn, or a stream of late rows would be flushed into many tiny files.
        if pass.memtable_seen_at.is_none_or(|at| clock.since(at) >= slow) {
            pass.memtable_seen_at = Some(clock.now());
            self.flush_if_old(rule).await?;
        }
        let mut files = self
            .files_of(rule.table, |file| !pass.done.contains(&file.id) && rule.may_apply_to(file));
        let straddling = files.iter().filter(|file| rule.cutoff.share_of(file) == Share::Unknown);
        if straddling.map(|file| file.decoded_bytes).sum::<u64>() > bytes_max {
            return Ok(false);
        }
        let pending = files.len();
        if rule.kind == JobKind::Transform {
            let taken = self.journal.taken(rule.table);
            files.retain(|file| !taken.contains(&file.id));
        }
        let ids: Vec<_> = files.into_iter().map(|file| file.id).collect();
        let (mut is_complete, mut outcome) = (ids.len() == pending, Ok(()));
        // A key's deltas must all go at once.
        let files_max = if rule.definition.is_aggregating() { usize::MAX } else { FILES_MAX };
        for batch in ids.chunks(files_max) {
            match self.apply_to(rule, batch, occasion).await {
                Ok(true) => pass.done.extend(batch),
                other => (is_complete, outcome) = (false, outcome.and(other.map(drop))),
            }
        }
        pass.failed_at = outcome.is_err().then(|| clock.now());
        if rule.kind == JobKind::Transform && (is_complete || outcome.is_err()) {
            self.note_failure(rule, outcome.as_ref().err().map(ToString::to_string)).await?;
        }
        outcome.map(|()| is_complete)
    }

    async fn flush_if_old(&self, rule: &Rule) -> Result<()> {
        let segments: Vec<_> = self.store.current().memtable(rule.table).cloned().collect();
        for segment in &segments {
            if rule.cutoff.is_passed_in(segment)? {
                return Ok(self.flush(rule.table).await?);
            }
        }
        Ok(())
    }

    /// Returns whether those of the files that are still in the table are done.
    async fn apply_to(&self, rule: &Rule, files: &[FileId], occasion: Occasion) -> Result<bool> {
        // A transform leases its files. Expiry goes on under a merge, as any delete does.
        let leased = if rule.kind == JobKind::Transform { files } else { &[] };
        if self.journal.is_deterred(
            &self.lease(rule, leased.to_vec()),
            self.store.clock().now(),
            occasion,
        ) {
            return Ok(false);
        }
        if self.attempt(rule, files, occasion, true).await? {
            return Ok(true);
        }
        let _turn = self.store.take_turn(rule.table).await;
        self.attempt(rule, files, occasion, false).await
    }

    fn lease(&self, rule: &Rule, files: Vec<FileId>) -> Lease {
        let revision = rule.definition.revision;
        Lease { job: self.new_job_id(), kind: rule.kind, table: rule.table, revision, files }
    }

    async fn attempt(
        &self,
        rule: &Rule,
        files: &[FileId],
        occasion: Occasion,
        shares_turn: bool,
    ) -> Result<bool> {
        let is_transform = rule.kind == JobKind::Transform;
        let _moves = (!is_transform).then(|| self.store.watch_moves(Keeping::All));
        let files = self.files_of(rule.table, |file| files.binary_search(&file.id).is_ok());
        let find = || rule.old_rows(self.storage.files.clone(), files.clone());
        let (old, unreadable) = match shares_turn {
            true => {
                self.gently(files.iter().map(|file| file.rows * TIME_BYTES).sum(), find).await?
            }
            false => Pool::High.run_chore(find()).await?,
        };
        drop(files);
        if !old.is_empty() {
            let rows = old.iter().map(|(_, rows)| rows.len()).sum();
            let input = Amount { rows, ..Amount::of(old.iter().map(|(file, _)| &**file)) };
            let leased = old.iter().map(|(file, _)| file.id).filter(|_| is_transform);
            let lease = self.lease(rule, leased.collect());
            let Some(job) = self.begin(lease, input, occasion).await? else { return Ok(false) };
            let outcome = self.remove(&job, rule, old, shares_turn).await;
            if !job.end(outcome).await? {
                return Ok(false);
            }
        }
        unreadable.map_or(Ok(true), |error| Err(error.into()))
    }

    /// Commits the removal of the old rows, together with what a transform makes of them.
    async fn remove(
        &self,
        job: &Job<'_>,
        rule: &Rule,
        old: OldRows,
        shares_turn: bool,
    ) -> Result<Amount> {
        // Deletes wait for a job that has the turn to itself.
        let pool = if shares_turn { Pool::Low } else { Pool::High };
        let outputs = match rule.kind {
            JobKind::Transform => {
                Some(job.work(pool.run_chore(self.transformed(rule, &old)?)).await?)
            }
            _ => None,
        };
        let (table, mut rows, mut whole) = (rule.table, RowSet::default(), Vec::new());
        for (file, old) in old {
            // A registered file stays, or adding its folder again would bring the rows back. One
            // that is too long to have rows deleted can only be dropped.
            let may_go = file.is_owned() || file.rows > u32::MAX.into();
            match may_go && outputs.is_none() && rule.cutoff.share_of(&file) == Share::All {
                true => whole.push(file.id),
                false => drop(rows.filed.insert(file.id, old)),
            }
        }
        let mut changes = vec![job.finish()];
        changes.extend((!whole.is_empty()).then_some(Change::DropFiles { table, files: whole }));
        changes.extend((!rows.filed.is_empty()).then_some(Change::Delete { table, rows }));
        let _turn = self.store.share_turn(shares_turn.then_some(table)).await;
        let Some(outputs) = outputs else {
            return self.commit(changes).await.map(|()| Amount::default());
        };
        let written = Amount::of(outputs.files());
        let with_outputs = |files| {
            changes.push(Change::AddFiles { table, files });
            changes
        };
        outputs.commit(with_outputs).await?;
        Ok(written)
    }

    async fn note_failure(&self, rule: &Rule, error: Option<String>) -> Result<()> {
        let is_news = {
            let catalog = &self.store.current().catalog;
            let revision = catalog.table(rule.table).map(|table| table.definition.revision);
            revision == Some(rule.definition.revision)
                && catalog.transform_failure(rule.table) != error.as_deref()
        };
        let note = Change::Job(JobChange::NoteFailure(rule.table, error));
        self.commit(Vec::from_iter(is_news.then_some(note))).await
    }
}
