//! Runs the long statements of one priority: a few at a time, with a bounded queue.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use fulmar_functions::batch_bytes;
use fulmar_provider::Batches;
use futures::future::{Either, select};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::timeout;

use super::{AdmissionOptions, Pool};
use crate::activity::{Activity, Ticket};
use crate::rows::Body;
use crate::{Cause, Error, ErrorKind, Result, Rows, UserId};

/// How many batches a query may be ahead of its reader.
const BATCHES_AHEAD: usize = 4;

/// A query that has waited this long for its reader gives its turn to another.
const READER_PATIENCE: Duration = Duration::from_millis(50);

/// How many queries may run beside those that have slots, since they will share their scans.
const SEATS: usize = 256;

/// How long a query that has run out of memory in a seat waits for the others to leave theirs.
const SEATS_PATIENCE: Duration = Duration::from_secs(5);

/// The bounds of the time after which a refused client is told to try again.
const RETRY_MIN: Duration = Duration::from_millis(100);
const RETRY_MAX: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(crate) struct Lane {
    pool: Pool,
    options: AdmissionOptions,
    activity: Arc<Activity>,
    slots: Arc<Semaphore>,
    seats: Arc<Semaphore>,
    queued: AtomicUsize,
    shares: Mutex<HashMap<Option<UserId>, Arc<Share>>>,
    /// A moving average of how long a slot is held.
    turn_micros: AtomicU64,
}

/// One user's slots and places, which leave some of the lane's to others.
#[derive(Debug)]
struct Share {
    slots: Arc<Semaphore>,
    queued: AtomicUsize,
}

fn one_users_part(all: usize) -> usize {
    all - all / 4
}

/// The right to run.
struct Turn {
    lane: Arc<Lane>,
    since: Instant,
    /// Its user's slot and the lane's, or a seat.
    _slots: Vec<OwnedSemaphorePermit>,
}

/// Keeps a write's turn, once it has needed one, past the end of its rows.
#[derive(Default)]
pub(crate) struct HeldTurn(Arc<OnceLock<Turn>>);

/// A place in the queue.
struct Waiting<'a>(&'a Lane, &'a Ticket, &'a Share);

impl Lane {
    pub(super) fn new(
        pool: Pool,
        options: &AdmissionOptions,
        activity: &Arc<Activity>,
    ) -> Arc<Self> {
        Arc::new(Self {
            pool,
            options: options.clone(),
            activity: activity.clone(),
            slots: Arc::new(Semaphore::new(options.running_max.get())),
            seats: Arc::new(Semaphore::new(SEATS)),
            queued: 0.into(),
            shares: Mutex::default(),
            turn_micros: 0.into(),
        })
    }

    /// Whether any statement is waiting.
    pub(super) fn is_busy(&self) -> bool {
        self.queued.load(Relaxed) > 0
    }

    pub(super) fn has_crowd(&self) -> bool {
        self.seats.available_permits() < SEATS
    }

    /// Gives out no more seats until all are free, or until that has taken too long.
    pub(super) async fn clear_seats(&self) {
        drop(timeout(SEATS_PATIENCE, self.seats.acquire_many(SEATS as u32)).await);
    }

    /// Waits for a turn, or refuses if too many are waiting. A query that `rides` needs no slot.
    async fn enter(self: &Arc<Self>, ticket: &Arc<Ticket>, rides: bool) -> Result<Turn> {
        ticket.is_long.store(true, Relaxed);
        ticket.is_low.store(self.pool == Pool::Low, Relaxed);
        if rides && let Ok(seat) = self.seats.clone().try_acquire_owned() {
            return Ok(Turn { lane: self.clone(), since: Instant::now(), _slots: vec![seat] });
        }
        self.wait(ticket, self.options.queued_max).await
    }

    async fn wait(self: &Arc<Self>, ticket: &Arc<Ticket>, queued_max: usize) -> Result<Turn> {
        let share = self.share_of(ticket);
        let free = |slots: &Arc<Semaphore>| slots.clone().try_acquire_owned().ok();
        let slots = match free(&share.slots).and_then(|own| Some([own, free(&self.slots)?])) {
            Some(slots) => slots,
            None => {
                let (ahead, own) =
                    (self.queued.fetch_add(1, Relaxed), share.queued.fetch_add(1, Relaxed));
                let _waiting = Waiting(self, ticket, &share);
                if ahead >= queued_max || own >= one_users_part(queued_max) {
                    return Err(self.overloaded(ahead));
                }
                ticket.is_queued.store(true, Relaxed);
                let slots = async {
                    let own = share.slots.clone().acquire_owned().await;
                    let common = self.slots.clone().acquire_owned().await;
                    Ok([own, common].map(|slot| slot.expect("it is never closed")))
                };
                ticket.unless_stopped(pin!(slots)).await?
            }
        };
        Ok(Turn { lane: self.clone(), since: Instant::now(), _slots: slots.into() })
    }

    fn share_of(&self, ticket: &Ticket) -> Arc<Share> {
        let user = ticket.caller.client.as_ref().map(|client| client.user.id());
        let fresh = || {
            let slots = Arc::new(Semaphore::new(one_users_part(self.options.running_max.get())));
            Arc::new(Share { slots, queued: 0.into() })
        };
        self.shares.lock().entry(user).or_insert_with(fresh).clone()
    }

    fn overloaded(&self, ahead: usize) -> Error {
        let rounds = 1 + ahead / self.options.running_max;
        let wait = Duration::from_micros(self.turn_micros.load(Relaxed) * rounds as u64);
        let wait = wait.clamp(RETRY_MIN, RETRY_MAX);
        let message = format!(
            "the server is overloaded: its queue of long statements is full; try again in {} ms",
            wait.as_millis()
        );
        Error::new(ErrorKind::Unavailable, message).because(Cause::Overloaded).retry_in(wait)
    }

    /// Runs `statement`, and computes its rows, on this lane's threads. `timed` learns how long
    /// rows took, if they all came.
    pub(super) async fn run(
        self: &Arc<Self>,
        ticket: &Arc<Ticket>,
        rides: bool,
        statement: impl Future<Output = Result<Rows>> + Send + 'static,
        timed: impl FnOnce(Duration) + Send + 'static,
    ) -> Result<Rows> {
        let turn = self.enter(ticket, rides).await?;
        let (head, started) = oneshot::channel();
        let (sender, batches) = mpsc::channel(BATCHES_AHEAD);
        let (lane, its_ticket) = (self.clone(), ticket.clone());
        let task = self.pool.spawn(async move {
            let (began, statement) = (turn.since, pin!(statement));
            let given_up = pin!(its_ticket.until_turn_is_given_up());
            let (mut rows, turn) = match select(statement, given_up).await {
                Either::Left((rows, _)) => (rows?, Some(turn)),
                Either::Right(((), statement)) => {
                    drop(turn);
                    (statement.await?, None)
                }
            };
            let source = rows.take_stream();
            drop(head.send((rows, source.is_some())));
            let Some(source) = source else { return Ok(()) };
            let turn = turn.expect("only a change gives up its turn, and it has no stream");
            let outcome = lane.relay(&its_ticket, turn, source, &sender).await;
            if outcome.is_ok() && !sender.is_closed() {
                timed(began.elapsed());
            }
            // The reader may be a long time in finding out.
            outcome.inspect_err(|error| lane.activity.finish(&its_ticket, Some(error)))
        })?;
        let Ok((mut rows, is_streaming)) = started.await else {
            return Err(task.await?.expect_err("a statement that succeeds sends its rows"));
        };
        if is_streaming {
            let batches = stream::try_unfold((batches, task), |(mut batches, task)| async {
                // The reader encodes each batch on a thread that serves other connections too.
                tokio::task::yield_now().await;
                match batches.recv().await {
                    Some(batch) => Ok(Some((batch, (batches, task)))),
                    None => task.await?.map(|()| None),
                }
            });
            rows.body = Body::Streaming(ticket.watch(batches.boxed()).boxed());
        }
        Ok(rows)
    }

    /// The same batches. Those past the first `small_bytes` come only during a turn, which is put in
    /// `held`.
    pub fn past(
        self: &Arc<Self>,
        small_bytes: usize,
        ticket: &Arc<Ticket>,
        held: &HeldTurn,
        batches: Batches,
    ) -> Batches {
        let start = (batches, self.clone(), ticket.clone(), 0, held.0.clone());
        stream::try_unfold(start, move |(mut batches, lane, ticket, bytes, turn)| async move {
            if bytes > small_bytes && turn.get().is_none() {
                turn.set(lane.enter(&ticket, false).await?).ok();
            }
            let patience = lane.options.stall_timeout.unwrap_or(Duration::MAX);
            let next = timeout(patience, batches.try_next()).await.map_err(|_| stalled())?;
            Ok(next?.map(|batch| {
                let bytes = bytes + batch_bytes(&batch);
                (batch, (batches, lane, ticket, bytes, turn))
            }))
        })
        .boxed()
    }

    async fn relay(
        self: &Arc<Self>,
        ticket: &Arc<Ticket>,
        mut turn: Turn,
        mut source: BoxStream<'static, Result<RecordBatch>>,
        sender: &mpsc::Sender<RecordBatch>,
    ) -> Result<()> {
        while let Some(batch) = source.try_next().await? {
            if timeout(READER_PATIENCE, sender.reserve()).await.is_err() {
                drop(turn);
                let patience = self.options.stall_timeout.unwrap_or(Duration::MAX);
                let room =
                    async { timeout(patience, sender.reserve()).await.map_err(|_| stalled()) };
                drop(ticket.unless_stopped(pin!(room)).await?);
                // It has been admitted, so it is not refused now.
                turn = self.wait(ticket, usize::MAX).await?;
            }
            if sender.send(batch).await.is_err() {
                break;
            }
        }
        Ok(())
    }
}

fn stalled() -> Error {
    let message = "the statement was cancelled because its client stopped reading or sending rows; \
                   go on sooner, or raise `fulmar.stall_timeout`";
    Error::new(ErrorKind::Cancelled, message).because(Cause::TimedOut)
}

impl Drop for Turn {
    fn drop(&mut self) {
        let (average, took) = (&self.lane.turn_micros, self.since.elapsed().as_micros() as u64);
        average.store((7 * average.load(Relaxed) + took) / 8, Relaxed);
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.queued.fetch_sub(1, Relaxed);
        self.2.queued.fetch_sub(1, Relaxed);
        self.1.is_queued.store(false, Relaxed);
    }
}
