//! This process's jobs: those that run, those that have ended lately, and what all have written.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fulmar_catalog::{DataFile, FileId, JobId, JobKind, Lease, TableId};
use parking_lot::Mutex;
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock};
use tokio_util::sync::CancellationToken;

const ENDED_MAX: usize = 256;
/// A failed job's files rest for at least this many times as long as it ran.
const REST_TIMES: u32 = 10;

/// Why a job is started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Occasion {
    /// It passes over busy files, and those that failed less than this long ago.
    Background(Option<Duration>),
    /// For a statement that has [`Journal::reserve`]d the table.
    Statement,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Running,
    Done,
    /// It was stopped, or overtaken by another change, and committed nothing.
    Abandoned,
    Failed,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Amount {
    pub files: u64,
    pub rows: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug)]
pub(crate) struct Report {
    pub lease: Lease,
    pub state: State,
    pub started: SystemTime,
    pub ended: Option<SystemTime>,
    pub input: Amount,
    pub output: Amount,
    pub error: Option<String>,
    /// The node of a cluster that was last given its merge.
    pub node: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Totals {
    /// By [`JobKind`].
    pub written_bytes: [u64; JobKind::ALL.len()],
    /// By [`State`].
    pub jobs: [u64; State::ALL.len()],
    pub flushed_bytes: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Journal(Mutex<Pages>);

#[derive(Debug, Default)]
struct Pages {
    running: BTreeMap<JobId, Running>,
    /// From old to new.
    ended: VecDeque<Report>,
    totals: Totals,
    gates: BTreeMap<TableId, Arc<RwLock<()>>>,
}

#[derive(Debug)]
struct Running {
    report: Report,
    stop: CancellationToken,
    /// Held by a job of the background.
    pass: Option<OwnedRwLockReadGuard<()>>,
}

impl State {
    pub const ALL: [Self; 4] = [Self::Running, Self::Done, Self::Abandoned, Self::Failed];

    pub fn name(self) -> &'static str {
        ["running", "done", "abandoned", "failed"][self as usize]
    }
}

impl Amount {
    pub fn of<'a>(files: impl IntoIterator<Item = &'a DataFile>) -> Self {
        files.into_iter().fold(Self::default(), |sum, file| Self {
            files: sum.files + 1,
            rows: sum.rows + file.rows,
            bytes: sum.bytes + file.bytes,
        })
    }
}

impl std::ops::Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let Self { files, rows, bytes } = self;
        Self { files: files + other.files, rows: rows + other.rows, bytes: bytes + other.bytes }
    }
}

impl Report {
    pub fn running(lease: Lease, started: SystemTime, input: Amount) -> Self {
        let (state, output) = (State::Running, Amount::default());
        Self { lease, state, started, ended: None, input, output, error: None, node: None }
    }

    /// Whether this failure is reason enough not to try `next` yet.
    fn deters(&self, next: &Lease, now: SystemTime, rest: Duration) -> bool {
        let Some(ended) = self.ended.filter(|_| self.state == State::Failed) else { return false };
        let spent = ended.duration_since(self.started).unwrap_or_default();
        let key = |lease: &Lease| (lease.table, lease.kind, lease.revision);
        key(&self.lease) == key(next)
            && (next.files.is_empty() || self.lease.shares_a_file_with(next))
            && now < ended + rest.max(spent * REST_TIMES)
    }
}

impl Pages {
    fn deter(&mut self, lease: &Lease, now: SystemTime, rest: Option<Duration>) -> bool {
        self.running.values().any(|job| job.report.lease.shares_a_file_with(lease))
            || rest.is_some_and(|rest| self.ended.iter().any(|old| old.deters(lease, now, rest)))
            || self.gate(lease.table).try_read().is_err()
    }

    fn gate(&mut self, table: TableId) -> Arc<RwLock<()>> {
        self.gates.retain(|_, gate| Arc::strong_count(gate) > 1);
        self.gates.entry(table).or_default().clone()
    }
}

impl Journal {
    /// From old to new, the running jobs last.
    pub fn reports(&self) -> Vec<Report> {
        let pages = self.0.lock();
        pages.ended.iter().chain(pages.running.values().map(|job| &job.report)).cloned().collect()
    }

    pub fn totals(&self) -> Totals {
        let pages = self.0.lock();
        let mut totals = pages.totals.clone();
        totals.jobs[State::Running as usize] = pages.running.len() as u64;
        totals
    }

    pub(super) fn count_flush(&self, files: &[DataFile]) {
        self.0.lock().totals.flushed_bytes += Amount::of(files).bytes;
    }

    pub(super) fn is_running(&self, job: JobId) -> bool {
        self.0.lock().running.contains_key(&job)
    }

    /// The table's files that running jobs have taken.
    pub(super) fn taken(&self, table: TableId) -> BTreeSet<FileId> {
        let pages = self.0.lock();
        let leases = pages.running.values().map(|job| &job.report.lease);
        leases
            .filter(|lease| lease.table == table)
            .flat_map(|lease| &lease.files)
            .copied()
            .collect()
    }

    /// Stops the table's background jobs, and keeps all others from starting.
    pub(super) async fn reserve(&self, table: TableId) -> OwnedRwLockWriteGuard<()> {
        let gate = self.0.lock().gate(table);
        let stop_background = async {
            let pages = self.0.lock();
            let jobs = pages.running.values().filter(|job| job.report.lease.table == table);
            jobs.filter(|job| job.pass.is_some()).for_each(|job| job.stop.cancel());
        };
        futures::future::join(gate.write_owned(), stop_background).await.0
    }

    /// Whether such a job could not start now.
    pub(super) fn is_deterred(&self, lease: &Lease, now: SystemTime, occasion: Occasion) -> bool {
        matches!(occasion, Occasion::Background(rest) if self.0.lock().deter(lease, now, rest))
    }

    /// Gives the signal that stops the job, unless it may not start now.
    pub(super) fn start(&self, report: Report, occasion: Occasion) -> Option<CancellationToken> {
        let (mut pages, mut pass) = (self.0.lock(), None);
        if let Occasion::Background(rest) = occasion {
            if pages.deter(&report.lease, report.started, rest) {
                return None;
            }
            pass = Some(pages.gate(report.lease.table).try_read_owned().ok()?);
        }
        let stop = CancellationToken::new();
        pages.running.insert(report.lease.job, Running { report, stop: stop.clone(), pass });
        Some(stop)
    }

    /// Notes how far a running job has come.
    pub(super) fn update(&self, job: JobId, note: impl FnOnce(&mut Report)) {
        if let Some(job) = self.0.lock().running.get_mut(&job) {
            note(&mut job.report);
        }
    }

    /// Ends a job, unless it has ended. `note` says how.
    pub(super) fn end(&self, job: JobId, now: SystemTime, note: impl FnOnce(&mut Report)) {
        let mut pages = self.0.lock();
        let Some(Running { mut report, .. }) = pages.running.remove(&job) else { return };
        (report.state, report.ended) = (State::Abandoned, Some(now));
        report.output = Amount::default();
        note(&mut report);
        pages.totals.jobs[report.state as usize] += 1;
        pages.totals.written_bytes[report.lease.kind as usize] += report.output.bytes;
        if pages.ended.len() == ENDED_MAX {
            pages.ended.pop_front();
        }
        pages.ended.push_back(report);
    }
}
