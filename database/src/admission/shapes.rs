//! Estimates a query's size from how the last ones of its shape went.
//!
//! A failed trial delays small queries, so a shape that keeps turning out long is tried less and less
//! often, until it is quick even at low priority. One slow run, such as the one that fills the column
//! cache, costs it nothing.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// Shapes that fall in one place push each other out, which costs only another trial.
const PLACES: usize = 1 << 14;

/// After this many long runs in a row, one in 256 is tried.
const STRIKES_MAX: u8 = 5;

/// A small shape stays small through this many long runs in a row.
const FORGIVEN_RUNS: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Size {
    Small,
    /// It is worth a trial.
    Unknown,
    Large,
}

/// Each place holds the rest of a hash, its strikes, and how many more runs its size is not in doubt
/// for. Threads may overwrite each other's notes, since these are only estimates.
#[derive(Debug)]
pub(super) struct Shapes {
    sizes: Box<[AtomicU64]>,
    /// The shapes whose queries have spent most of their time in shared passes. Each place holds the
    /// rest of a hash, and the milliseconds that the last such query took.
    riders: Box<[AtomicU64]>,
}

impl Shapes {
    pub fn new() -> Self {
        let places = || (0..PLACES).map(|_| AtomicU64::new(0)).collect();
        Self { sizes: places(), riders: places() }
    }

    pub fn rides(&self, shape: u64) -> bool {
        self.last_ride(shape).is_some()
    }

    pub fn note_ride(&self, shape: u64, took: Duration) {
        let millis = u16::try_from(took.as_millis()).unwrap_or(u16::MAX);
        self.riders[shape as usize % PLACES].store(shape >> 16 << 16 | u64::from(millis), Relaxed);
    }

    /// A query that was quicker than a rider, as when its values prune most of the table, did no
    /// harm in its seat.
    pub fn note_no_ride(&self, shape: u64, took: Duration) {
        if self.last_ride(shape).is_some_and(|ride| took > ride) {
            self.forget_rides(shape);
        }
    }

    pub fn forget_rides(&self, shape: u64) {
        self.riders[shape as usize % PLACES].store(0, Relaxed);
    }

    fn last_ride(&self, shape: u64) -> Option<Duration> {
        let note = self.riders[shape as usize % PLACES].load(Relaxed);
        (note >> 16 == shape >> 16).then(|| Duration::from_millis(note & u64::from(u16::MAX)))
    }

    /// `is_busy` says whether there is no time for trials that will most likely fail.
    pub fn estimate(&self, shape: u64, is_busy: impl FnOnce() -> bool) -> Size {
        match self.read(shape) {
            Some((0, _)) => Size::Small,
            Some((STRIKES_MAX, _)) if is_busy() => Size::Large,
            None | Some((_, 0)) => Size::Unknown,
            Some((strikes, runs)) => {
                self.write(shape, strikes, runs - 1);
                Size::Large
            }
        }
    }

    pub fn note_small(&self, shape: u64) {
        // Nearly always so, and then the cores need not pass the place between them.
        if self.read(shape) != Some((0, FORGIVEN_RUNS)) {
            self.write(shape, 0, FORGIVEN_RUNS);
        }
    }

    pub fn note_long(&self, shape: u64) {
        match self.read(shape).unwrap_or_default() {
            (0, runs @ 1..) => self.write(shape, 0, runs - 1),
            (strikes, _) => {
                let strikes = STRIKES_MAX.min(strikes + 1);
                self.write(shape, strikes, (4_u16.pow(u32::from(strikes) - 1) - 1) as u8);
            }
        }
    }

    /// Its next run is a trial.
    pub fn note_quick_in_queue(&self, shape: u64) {
        if let Some((1.., _)) = self.read(shape) {
            self.write(shape, 1, 0);
        }
    }

    /// Its next run is kept off the threads that serve connections, however small it has been.
    pub fn note_overrun(&self, shape: u64) {
        self.note_long(shape);
        if let Some((0, _)) = self.read(shape) {
            self.write(shape, 1, 0);
        }
    }

    fn read(&self, shape: u64) -> Option<(u8, u8)> {
        let note = self.sizes[shape as usize % PLACES].load(Relaxed);
        (note >> 16 == shape >> 16).then_some(((note >> 8) as u8, note as u8))
    }

    fn write(&self, shape: u64, strikes: u8, runs: u8) {
        let note = shape >> 16 << 16 | u64::from(strikes) << 8 | u64::from(runs);
        self.sizes[shape as usize % PLACES].store(note, Relaxed);
    }
}
