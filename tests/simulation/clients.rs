//! The writers, readers and operator of a run. They outlive the processes that they call.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::pin::pin;
use std::time::Duration;

use fulmar::{Cause, Database, ErrorKind, Result};
use futures::FutureExt;
use futures::future::{BoxFuture, Either, select};

use super::cluster::{Cluster, Reply};
use super::model::{Edit, History, Read, Verdict, Write};
use super::process::INJECTED;
use super::table::{
    EXPIRING_WRITER, EXPIRY, SELECT, Table, batch, execute, rows_by_writer, statement,
};
use super::world::World;

pub const WRITERS: usize = 4;
pub const ERASE: &str = "VACUUM RETAIN 0 HOURS";
/// More than the processes' clocks differ.
pub const CLOCK_MARGIN: Duration = Duration::from_secs(2);

pub struct Clients<'a> {
    pub cluster: &'a Cluster,
    pub world: &'a World,
    pub table: Table,
    pub history: RefCell<History>,
    /// The process that is thought to lead.
    pub leader: Cell<usize>,
    /// How many times a statement that ignores the grace has begun or ended.
    erasures: Cell<u32>,
    /// Short pauses make statements overlap, and long ones let leases and graces run out.
    pub pause_max: Duration,
    retention: Duration,
}

impl<'a> Clients<'a> {
    pub fn new(cluster: &'a Cluster, table: Table) -> Self {
        let history = RefCell::new(History { writes: vec![vec![]; WRITERS], reads: Vec::new() });
        let (leader, erasures) = Default::default();
        let world = &cluster.site.world;
        let pause_max = Duration::from_secs(world.pick(&[1, 8, 30]));
        let retention = Duration::from_secs(world.pick(&[0, 15, 3600]));
        Self { cluster, world, table, history, leader, erasures, pause_max, retention }
    }

    pub async fn set_retention(&self) {
        let seconds = self.retention.as_secs();
        self.insist(&format!("ALTER DATABASE SET (retention = '{seconds} seconds')")).await;
    }

    /// Whether a version that was still the newest at `elapsed` may be gone.
    pub fn may_have_expired(&self, elapsed: Duration) -> bool {
        self.erasures.get() > 0 || elapsed + self.retention < self.world.elapsed() + CLOCK_MARGIN
    }

    /// Runs a statement until it succeeds.
    pub async fn insist(&self, sql: &str) {
        while !matches!(self.execute(sql).await, Some(Ok(_))) {
            self.pause().await;
        }
    }

    pub async fn pause(&self) {
        self.world.sleep(self.world.some_time(self.pause_max)).await;
    }

    /// Makes a call, and checks that a failure has a good excuse.
    pub async fn call<T: Send + 'static>(
        &self,
        slot: usize,
        what: &str,
        work: impl FnOnce(Database) -> BoxFuture<'static, Result<T>> + Send + 'static,
    ) -> Reply<T> {
        self.world.note(format_args!("→ {slot}: {what}"));
        let (began, erasures) = (self.world.elapsed(), self.erasures.get());
        let reply = self.cluster.call(slot, work).await;
        let kind = reply.as_ref().map(|outcome| outcome.as_ref().map(drop).map_err(|e| e.kind()));
        self.world.note(format_args!("← {slot}: {what}: {kind:?}"));
        let Some(Err(error)) = &reply else { return reply };
        let message = error.to_string();
        let is_past_grace = erasures % 2 == 1
            || erasures != self.erasures.get()
            || self.world.elapsed() - began + CLOCK_MARGIN > self.cluster.options.upkeep.grace;
        let is_excused = match error.kind() {
            ErrorKind::Internal => false,
            // Only another process may delete a file that a query is using.
            _ if message.contains("is missing") => self.cluster.size() > 1 && is_past_grace,
            ErrorKind::Damaged => false,
            ErrorKind::Unavailable | ErrorKind::Locked | ErrorKind::InDoubt => true,
            ErrorKind::Closed => true,
            _ => message.contains(INJECTED) || error.cause() == Cause::Conflict,
        };
        assert!(is_excused, "`{what}` failed as {:?}: {message}", error.kind());
        if error.kind() == ErrorKind::Locked && self.leader.get() == slot {
            self.leader.set(self.world.within(0..self.cluster.size()));
        }
        reply
    }

    pub async fn execute(&self, sql: &str) -> Reply<u64> {
        let text = sql.to_owned();
        let work = |db: Database| async move { execute(&db.session(), &text).await }.boxed();
        self.call(self.leader.get(), sql, work).await
    }

    pub async fn write(&self, writer: usize, writes: usize) {
        let (world, mut next_id, mut is_in_doubt) = (self.world, 0, false);
        for left in (0..writes).rev() {
            self.pause().await;
            self.replace_a_frozen_leader().await;
            let ids = next_id..next_id + world.pick(&[1, 1, 2, 3, 7, 30]);
            next_id = ids.end;
            let (insert, remainder) = (Edit::Insert(ids), world.within(0..3));
            let change = || match world.chance(0.5) {
                true => Edit::Delete(remainder),
                false => Edit::Update(remainder),
            };
            // A write in doubt may yet land, and a statement that reads would race with it.
            let edits = match world.within(0..10) {
                _ if is_in_doubt || writer == EXPIRING_WRITER || left + 1 == writes => vec![insert],
                0..4 => vec![change()],
                4 => vec![insert, change()],
                _ => vec![insert],
            };
            // For the same reason, a writer walks away only from its last write.
            let patience =
                (left == 0 && world.chance(0.3)).then(|| world.some_time(Duration::from_secs(1)));
            if let Some(verdict) = self.record(writer, edits, patience).await {
                is_in_doubt = verdict == Verdict::InDoubt;
            }
        }
    }

    /// As a load balancer would, turns to another process, which leads once the lease has run out.
    pub async fn replace_a_frozen_leader(&self) {
        let slot = self.leader.get();
        if self.cluster.process(slot).is_some_and(|leader| leader.is_frozen()) {
            self.world.sleep(self.cluster.options.store.lease).await;
            self.leader.set((slot + 1) % self.cluster.size());
        }
    }

    /// Makes one write. `None` if it was refused.
    pub async fn record(
        &self,
        writer: usize,
        edits: Vec<Edit>,
        patience: Option<Duration>,
    ) -> Option<Verdict> {
        let began = self.world.tick();
        let attempt = async {
            match &edits[..] {
                [Edit::Insert(ids)] => self.insert(writer, ids.clone()).await,
                [edit] => verdict(self.execute(&statement(writer, edit)).await),
                edits => self.transact(edits.iter().map(|e| statement(writer, e)).collect()).await,
            }
        };
        let giving_up =
            patience.map_or(futures::future::pending().boxed(), |t| self.world.sleep(t));
        let verdict = match select(pin!(attempt), giving_up).await {
            Either::Left((verdict, _)) => verdict?,
            Either::Right(_) => Verdict::InDoubt,
        };
        let write = Write { edits: edits.clone(), ticks: began..self.world.tick(), verdict };
        self.history.borrow_mut().writes[writer].push(write);
        Some(verdict)
    }

    /// Half of the inserts have a key, and are sent again after any failure and some successes.
    async fn insert(&self, writer: usize, ids: Range<i64>) -> Option<Verdict> {
        let (rows, what) =
            (batch(writer, ids.clone()), format!("insert {ids:?} of writer {writer}"));
        if self.world.chance(0.5) {
            let work = |db: Database| async move { db.insert("t", [rows]).await }.boxed();
            return verdict(self.call(self.leader.get(), &what, work).await);
        }
        let mut best = None;
        for _ in 0..4 {
            let (key, rows) = (what.clone(), rows.clone());
            let work = |db: Database| {
                async move { Ok(db.insert_once("t", &key, [rows]).await?.rows) }.boxed()
            };
            let verdict = verdict(self.call(self.leader.get(), &what, work).await);
            if !matches!(best, Some(Verdict::Acknowledged(_))) {
                best = verdict.or(best);
            }
            if matches!(best, Some(Verdict::Acknowledged(_))) && self.world.chance(0.7) {
                break;
            }
            self.pause().await;
        }
        best
    }

    pub async fn transact(&self, statements: Vec<String>) -> Option<Verdict> {
        let (what, world) =
            (format!("transaction {statements:?}"), self.cluster.site.world.clone());
        let pause_max = self.pause_max;
        let work = move |db: Database| async move {
            let (session, mut count) = (db.session(), 0);
            execute(&session, "BEGIN").await?;
            for sql in &statements {
                count += execute(&session, sql).await?;
                world.sleep(world.some_time(pause_max)).await;
            }
            execute(&session, "COMMIT").await.map(|_| count)
        };
        verdict(self.call(self.leader.get(), &what, move |db| work(db).boxed()).await)
    }

    /// Queries a process, and dawdles before it takes the rows. Returns whether it got them.
    pub async fn read(&self, slot: usize, passes: Range<i64>) -> bool {
        let (began, world) = (self.world.tick(), self.cluster.site.world.clone());
        let pause_max = self.pause_max;
        let work = move |db: Database| async move {
            let rows = db.session().sql(SELECT).await?;
            world.sleep(world.some_time(pause_max)).await;
            rows.into_batches().await
        };
        let Some(Ok(batches)) = self.call(slot, "read", move |db| work(db).boxed()).await else {
            return false;
        };
        let mut rows: Vec<_> =
            rows_by_writer(&batches, WRITERS, passes).into_iter().map(Some).collect();
        if self.table.expires && self.world.elapsed() + CLOCK_MARGIN > EXPIRY {
            rows[EXPIRING_WRITER] = None;
        }
        self.history.borrow_mut().reads.push(Read { ticks: began..self.world.tick(), rows });
        true
    }

    pub async fn keep_reading(&self, reads: usize) {
        for _ in 0..reads {
            self.pause().await;
            let slot = self.world.within(0..self.cluster.size());
            self.read(slot, 0..1 + i64::from(self.table.transforms)).await;
        }
    }

    pub async fn operate(&self, choices: &[&str], statements: usize) {
        for _ in 0..statements {
            self.pause().await;
            let sql = self.world.pick(choices);
            self.erasures.update(|count| count + u32::from(sql == ERASE));
            self.execute(sql).await;
            if sql == ERASE {
                // Its deletions may arrive late.
                self.world.sleep(super::objects::LATE_REQUEST_MAX).await;
                self.erasures.update(|count| count + 1);
            }
        }
    }
}

fn verdict(reply: Reply<u64>) -> Option<Verdict> {
    match reply {
        Some(Ok(count)) => Some(Verdict::Acknowledged(count)),
        Some(Err(error)) if error.kind() != ErrorKind::InDoubt => None,
        _ => Some(Verdict::InDoubt),
    }
}
