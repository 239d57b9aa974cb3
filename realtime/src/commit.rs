//! Leading the log: taking the right to write, and committing in groups.
//!
//! Callers queue their writes. One task appends all that is queued with one
//! sync, while the next group gathers. It runs apart from any caller, so that a cancelled one cannot
//! leave a record logged but not visible.

use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use fulmar_catalog::Version;
use fulmar_functions::batch_bytes;
use futures::FutureExt;
use tokio::sync::{Mutex, OwnedRwLockReadGuard, oneshot};

use crate::forward::Parcel;
use crate::group::{Append, Encoded, Write, take_in};
use crate::log::{Appended, Group, LogWriter};
use crate::pressure::{QueueRoom, Room};
use crate::record::StoredGroup;
use crate::snapshot::Step;
use crate::{Mark, Result, Snapshot, Store, StoreError, Transaction, Unchanged};

/// A group takes no more records once it is this large.
const GROUP_BYTES: usize = 16 << 20;
/// How often a group is tried when the last leader's late appends take its place.
const APPEND_ATTEMPTS: u32 = 3;

type Writer = Option<Box<dyn LogWriter>>;

#[derive(Debug, Default)]
pub(crate) struct Leader {
    queue: parking_lot::Mutex<Queue>,
    writer: Mutex<Writer>,
    /// Set while there is a writer and every record in the log has been published.
    is_caught_up: AtomicBool,
    /// Set once that writer has synced a record, and so all before it.
    has_appended: AtomicBool,
    pub queue_room: QueueRoom,
}

impl Leader {
    pub fn has_appended(&self) -> bool {
        self.has_appended.load(SeqCst)
    }
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Waiting>,
    is_draining: bool,
}

impl std::fmt::Debug for Queue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} waiting", self.waiting.len())
    }
}

/// What a write holds until it has been published or refused, even if its caller stalls or goes.
type Held = (Option<Room>, Vec<OwnedRwLockReadGuard<()>>);

struct Waiting {
    write: Write,
    held: Held,
    reply: oneshot::Sender<Result<Version>>,
}

impl Store {
    /// Whether this handle has the right to write, and so has seen every write.
    pub fn is_leader(&self) -> bool {
        self.leader.is_caught_up.load(SeqCst) && self.log.is_unrivalled()
    }

    /// Takes the right to write and catches up, so that a large write can fail before its work. In
    /// a cluster it takes nothing, and fails with [`StoreError::NotLeader`] unless this node leads.
    pub async fn become_leader(&self) -> Result<()> {
        if !self.has_peers() {
            return self.run_for_leader().await;
        }
        if self.is_leader() { self.check_is_in_place() } else { Err(StoreError::not_leader()) }
    }

    /// Takes the right to write if nobody has it, and catches up.
    pub async fn run_for_leader(&self) -> Result<()> {
        if self.is_leader() {
            return self.check_is_in_place();
        }
        self.with_writer(|this| async move {
            this.take_lead(&mut *this.leader.writer.lock().await).await.map(drop)
        })
        .await
    }

    /// Returns once the transaction is durable and visible.
    pub async fn commit(&self, transaction: Transaction) -> Result<Version> {
        self.commit_if(transaction, Unchanged::default()).await
    }

    /// As [`Self::commit`], but refused unless the condition holds at its place in the log.
    pub async fn commit_if(
        &self,
        transaction: Transaction,
        condition: Unchanged,
    ) -> Result<Version> {
        // A place in line, and a statement's errand, hold only on the node that runs it.
        match self.has_peers() && transaction.link.is_none() && transaction.marks.is_empty() {
            true => Box::pin(self.deliver_one(Parcel::Record(transaction, condition))).await,
            false => self.commit_here(transaction, condition).await,
        }
    }

    pub(crate) async fn commit_here(
        &self,
        mut transaction: Transaction,
        condition: Unchanged,
    ) -> Result<Version> {
        let bytes = transaction.rows.iter().map(|(_, batch)| batch_bytes(batch)).sum();
        // Before the room is taken, which whoever has paused the table may need.
        let mut gates = self.pauses.pass(|table| transaction.waits_for(table)).await;
        let room = match transaction.rows.is_empty() {
            true => None,
            false => Some(self.take_room(bytes).await?),
        };
        gates.extend(self.forward_deletes(&mut transaction).await?);
        self.queue(Write::Record(Box::new(Encoded::new(transaction)?), condition), (room, gates))
            .await
    }

    /// Returns once the rows are durable and visible. It is the quickest way in for a few.
    pub async fn append(&self, append: Append) -> Result<Version> {
        match self.has_peers() {
            true => Box::pin(self.post(append)).await,
            false => self.append_here(append, None).await,
        }
    }

    pub(crate) async fn append_here(&self, append: Append, mark: Option<Mark>) -> Result<Version> {
        let gates = self.pauses.pass(|table| table == append.table).await;
        let room = self.take_room(append.bytes).await?;
        self.queue(Write::Append(append, mark), (Some(room), gates)).await
    }

    async fn queue(&self, write: Write, held: Held) -> Result<Version> {
        let (reply, outcome) = oneshot::channel();
        let was_draining = {
            let mut queue = self.leader.queue.lock();
            self.check_is_open()?;
            write.link().inspect(|link| link.note_queued());
            queue.waiting.push_back(Waiting { write, held, reply });
            std::mem::replace(&mut queue.is_draining, true)
        };
        if !was_draining {
            self.runtime.spawn(drain(self.shared()));
        }
        outcome.await.unwrap_or_else(|_| Err(StoreError::cut_off()))
    }

    /// Gives the group that is being synced, and the one that waits for it, their turns.
    pub async fn let_commits_pass(&self) {
        for _ in 0..2 {
            drop(self.leader.writer.lock().await);
        }
    }

    /// Finishes the commits under way and gives up the right to write.
    pub async fn close(&self) -> Result<()> {
        self.refuse_more_work();
        self.with_writer(|this| async move {
            let mut writer = this.leader.writer.lock().await;
            while let Some(group) = this.next_group() {
                this.commit_group(&mut writer, group).await;
            }
            this.leader.is_caught_up.store(false, SeqCst);
            this.leave();
            match writer.take() {
                Some(writer) => writer.resign().await,
                None => Ok(()),
            }
        })
        .await
    }

    /// Gives up the right to write, which the next write takes again.
    pub async fn resign(&self) -> Result<()> {
        self.with_writer(|this| async move {
            this.step_down(&mut *this.leader.writer.lock().await).await;
            Ok(())
        })
        .await
    }

    /// Cuts the log at its end, and returns the snapshot there.
    pub(crate) async fn cut_log(&self) -> Result<Arc<Snapshot>> {
        self.with_writer(|this| async move {
            let mut writer = this.leader.writer.lock().await;
            let log = this.lead(&mut writer).await?;
            let snapshot = this.current();
            let outcome = log.cut(snapshot.version).await;
            if outcome.is_err() {
                this.step_down(&mut writer).await;
            }
            outcome.map(|()| snapshot)
        })
        .await
    }

    /// Runs work on the log's writer to its end, even if the caller is cancelled.
    async fn with_writer<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        work: impl FnOnce(Arc<Self>) -> F,
    ) -> Result<T> {
        let outcome = self.runtime.spawn(work(self.shared())).await;
        outcome.map_err(|error| StoreError::Unavailable(error.to_string()))?
    }

    /// In a cluster, only an election takes the lead.
    async fn lead<'a>(&self, writer: &'a mut Writer) -> Result<&'a mut Box<dyn LogWriter>> {
        if !self.has_peers() {
            return self.take_lead(writer).await;
        }
        if !self.is_leader() {
            self.step_down(writer).await;
        }
        self.check_is_in_place()?;
        writer.as_mut().ok_or_else(StoreError::not_leader)
    }

    async fn take_lead<'a>(&self, writer: &'a mut Writer) -> Result<&'a mut Box<dyn LogWriter>> {
        if !self.is_leader() {
            self.step_down(writer).await;
        }
        self.check_is_in_place()?;
        if let Some(writer) = writer {
            return Ok(writer);
        }
        self.check_is_open()?;
        self.mark_as_database().await?;
        let log = self.log.lead().await?;
        if let Err(error) = self.catch_up().await {
            self.step_down(&mut Some(log)).await;
            return Err(error);
        }
        self.forwarding.fence.raise(self.current().version);
        self.leader.is_caught_up.store(true, SeqCst);
        // Only a leader flushes, so a failure from an earlier turn may be long past.
        self.report_flush_failure(None);
        self.attention.notify_one();
        Ok(writer.insert(log))
    }

    /// After a failure, the end of the log is found again as any new leader would find it.
    async fn step_down(&self, writer: &mut Writer) {
        self.leader.is_caught_up.store(false, SeqCst);
        self.leader.has_appended.store(false, SeqCst);
        if let Some(writer) = writer.take()
            && let Err(error) = writer.resign().await
        {
            tracing::warn!(%error, "the right to write could not be given up cleanly");
        }
    }

    fn next_group(&self) -> Option<Vec<Waiting>> {
        let mut queue = self.leader.queue.lock();
        let (mut group, mut bytes) = (Vec::new(), 0);
        while let Some(next) = queue.waiting.pop_front_if(|_| bytes < GROUP_BYTES) {
            bytes += next.write.bytes();
            group.push(next);
        }
        queue.is_draining = !group.is_empty();
        queue.is_draining.then_some(group)
    }

    async fn commit_group(&self, writer: &mut Writer, group: Vec<Waiting>) {
        let (group, callers): (Vec<_>, Vec<_>) =
            group.into_iter().map(|Waiting { write, held, reply }| (write, (held, reply))).unzip();
        let mut outcomes = Vec::new();
        for _ in 0..APPEND_ATTEMPTS {
            outcomes.clear();
            match self.log_group(writer, &group, &mut outcomes).await {
                Ok(Appended::Durably) => break,
                Ok(Appended::Outrun) => {
                    let busy = "another process keeps writing to this database; try again";
                    outcomes.fill(Err(StoreError::Unavailable(busy.into())));
                    self.step_down(writer).await;
                }
                Err(error) => {
                    let error = match error {
                        StoreError::Locked { .. } if self.has_peers() => StoreError::not_leader(),
                        error => error,
                    };
                    // A refusal may have rested on a record before it, which has failed too.
                    outcomes = vec![Err(error); group.len()];
                    self.step_down(writer).await;
                    break;
                }
            }
        }
        for (write, outcome) in group.iter().zip(&outcomes) {
            if let (Some(link), Ok(version)) = (write.link(), outcome) {
                link.note_committed(*version);
            }
        }
        // First, so that a caller's arrays are freed by the caller: Python's may need its lock.
        drop(group);
        for ((_held, reply), outcome) in callers.into_iter().zip(outcomes) {
            // The caller may have been cancelled.
            reply.send(outcome).ok();
        }
    }

    /// Appends and publishes the records that apply, and notes each one's version or refusal.
    async fn log_group(
        &self,
        writer: &mut Writer,
        group: &[Write],
        outcomes: &mut Vec<Result<Version>>,
    ) -> Result<Appended> {
        let log = self.lead(writer).await?;
        let (mut step, now) = (Step::after(&self.current()), self.clock().now());
        if group.iter().any(Write::has_key) {
            self.load_bundles(&step.receipts).await?;
        }
        step.keys = self.moves.keys.step_after(step.from);
        step.committed_at = step.committed_at.next(now);
        let records;
        (records, *outcomes) = take_in(&mut step, group, &self.forwarding.fence, now);
        if records.is_empty() {
            return Ok(Appended::Durably);
        }
        let (first, count) = (Version(step.from.0 + 1), records.len() as u32);
        let payload = StoredGroup { committed_at: step.committed_at, records }.encode()?;
        let logged = Group { first, count, payload };
        let appended = log.append(logged.clone()).await?;
        if appended == Appended::Durably {
            self.leader.has_appended.store(true, SeqCst);
            self.count_unsaved(&logged);
            // These records are never read back, and one may be of an errand that is in doubt here.
            for (write, outcome) in group.iter().zip(outcomes.iter()) {
                outcome.iter().for_each(|at| self.forwarding.awaited.note(write.marks(), *at));
            }
            let (keys, through) = (std::mem::take(&mut step.keys), step.to);
            self.publish_own(step).map_err(StoreError::in_doubt)?;
            keys.remember(through);
        }
        Ok(appended)
    }
}

/// Commits groups until the queue is empty.
async fn drain(store: Arc<Store>) {
    loop {
        // One group for each turn at the lock, so that a checkpoint gets its turn too.
        let mut writer = store.leader.writer.lock().await;
        let Some(group) = store.next_group() else { return };
        // A panic fails its own group's callers, and leaves no later ones waiting for ever.
        if AssertUnwindSafe(store.commit_group(&mut writer, group)).catch_unwind().await.is_err() {
            store.step_down(&mut writer).await;
        }
    }
}
