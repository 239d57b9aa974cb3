//! The circular pass over one table, and the threads that drive it.
//!
//! They are tasks of the riders' own runtime, so they have its priority. They never wait for a
//! rider: with none hungry they end, and the next to become hungry starts them again.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

use fulmar_catalog::TableId;
use hashbrown::HashMap;
use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::{self, Handle};

use super::Rider;
use super::seat::{Chunk, Leg, Parcel, Seat};
use super::stop::{self, Legs, Visit};
use crate::cache::RunId;
use crate::scan::{OPEN_AHEAD, Run};

/// The passes of one database's tables.
#[derive(Default)]
pub struct Passes(Mutex<HashMap<(TableId, runtime::Id), Weak<Pass>>>);

pub(super) struct Pass {
    runtime: Handle,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The large scans of the table that are running, riders or not, each with its threads.
    present: HashMap<RunId, usize>,
    seats: BTreeMap<SeatId, Seat>,
    seats_given: u64,
    /// The chunk that was taken last.
    hand: Option<Chunk>,
    drivers: usize,
    threads: usize,
    /// Set once a chunk has come from a bucket, by when a burst of scans has boarded. Drivers then
    /// mostly wait, so there are more of them.
    is_remote: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SeatId(u64);

/// Counts a scan among its table's crowd.
pub(super) struct Presence(Arc<Pass>, RunId);

impl Passes {
    /// `None` outside a runtime.
    pub(super) fn enter(&self, run: &Run) -> Option<Presence> {
        let (runtime, mut all) = (Handle::try_current().ok()?, self.0.lock());
        let key = (run.spec.table, runtime.id());
        let pass = all.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let pass = Arc::new(Pass { runtime, state: Mutex::default() });
            all.retain(|_, pass| pass.strong_count() > 0);
            all.insert(key, Arc::downgrade(&pass));
            pass
        });
        *pass.state.lock().present.entry(run.id).or_default() += 1;
        Some(Presence(pass, run.id))
    }

    /// Whether a scan that is about to start would find a crowd to join.
    pub(crate) fn is_crowded(&self, run: &Run) -> bool {
        let key = Handle::try_current().map(|runtime| (run.spec.table, runtime.id()));
        let pass = key.ok().and_then(|key| self.0.lock().get(&key)?.upgrade());
        run.settings.shared_scans
            && pass
                .is_some_and(|pass| pass.state.lock().present.len() + 1 >= run.settings.crowd_min)
    }
}

impl fmt::Debug for Passes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Passes").finish_non_exhaustive()
    }
}

impl Presence {
    pub(super) fn crowd(&self) -> usize {
        self.0.state.lock().present.len()
    }

    pub(super) fn pass(&self) -> Arc<Pass> {
        self.0.clone()
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        let present = &mut self.0.state.lock().present;
        present.entry(self.1).and_replace_entry_with(|_, count| (count > 1).then(|| count - 1));
    }
}

impl Pass {
    pub(super) fn seat(self: &Arc<Self>, rider: Rider, legs: Vec<Leg>) -> SeatId {
        let threads = rider.reader.context.session_config().target_partitions();
        let seat = Seat::new(rider, legs);
        let mut state = self.state.lock();
        let id = SeatId(state.seats_given);
        state.seats_given += 1;
        state.threads = state.threads.max(threads);
        state.seats.insert(id, seat);
        self.drive(state);
        id
    }

    pub(super) fn poll(self: &Arc<Self>, id: SeatId, context: &Context) -> Poll<Option<Parcel>> {
        let mut state = self.state.lock();
        let Some(seat) = state.seats.get_mut(&id) else { return Poll::Ready(None) };
        let parcel = seat.poll(context);
        if seat.is_hungry() {
            self.drive(state);
        }
        parcel
    }

    pub(super) fn leave(&self, id: SeatId) {
        let seat = self.state.lock().seats.remove(&id);
        drop(seat);
    }

    /// Starts one more driver, which starts the next if it finds work.
    fn drive(self: &Arc<Self>, mut state: MutexGuard<State>) {
        if state.drivers < state.drivers_max() {
            state.drivers += 1;
            drop(state);
            self.runtime.spawn(Driver { pass: self.clone(), is_counted: true }.run());
        }
    }
}

impl State {
    fn drivers_max(&self) -> usize {
        self.threads * if self.is_remote { OPEN_AHEAD } else { 1 }
    }
}

struct Driver {
    pass: Arc<Pass>,
    is_counted: bool,
}

/// The riders that a driver has taken along to a chunk.
struct Stop {
    pass: Arc<Pass>,
    /// Each with what it gets if nothing better is found.
    seats: Vec<(SeatId, Parcel)>,
}

impl Driver {
    async fn run(mut self) {
        while let Some((mut stop, legs)) = self.next_stop() {
            let Visit { parcels, was_remote } = stop::visit(legs).await;
            self.pass.state.lock().is_remote |= was_remote;
            stop.seats.iter_mut().zip(parcels).for_each(|((_, old), new)| *old = new);
            drop(stop);
            tokio::task::yield_now().await;
        }
    }

    fn next_stop(&mut self) -> Option<(Stop, Legs)> {
        let mut state = self.pass.state.lock();
        let hungry = state.seats.values().filter(|seat| seat.is_hungry());
        let Some((_, chunk)) = hungry.filter_map(|seat| seat.next_chunk(state.hand)).min() else {
            state.drivers -= 1;
            self.is_counted = false;
            return None;
        };
        state.hand = Some(chunk);
        let threads = state.drivers_max();
        let started = state.seats.iter_mut().filter_map(|(&id, seat)| {
            let leg = seat.start(chunk, threads)?;
            Some(((id, Parcel::Returned(leg.at)), (seat.rider.clone(), leg)))
        });
        let (seats, legs) = started.unzip();
        if state.seats.values().any(Seat::is_hungry) {
            self.pass.drive(state);
        }
        Some((Stop { pass: self.pass.clone(), seats }, legs))
    }
}

/// After a panic, or once the runtime has shut down, each rider goes on alone.
impl Drop for Driver {
    fn drop(&mut self) {
        if self.is_counted {
            let mut state = self.pass.state.lock();
            state.drivers -= 1;
            let wakers: Vec<_> = state.seats.values_mut().filter_map(Seat::give_up).collect();
            drop(state);
            wakers.into_iter().for_each(Waker::wake);
        }
    }
}

impl Drop for Stop {
    fn drop(&mut self) {
        let parcels: Vec<_> = self.seats.drain(..).map(|(id, it)| (id, it.weighed())).collect();
        let (mut state, mut wakers, mut unclaimed) =
            (self.pass.state.lock(), Vec::new(), Vec::new());
        for (id, parcel) in parcels {
            match state.seats.get_mut(&id) {
                Some(seat) => wakers.extend(seat.deliver(parcel)),
                None => unclaimed.push(parcel),
            }
        }
        drop(state);
        wakers.into_iter().for_each(Waker::wake);
    }
}
