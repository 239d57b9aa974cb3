//! The time, the dice and the record of one run, which all of its processes share.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use rand::distr::uniform::SampleUniform;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

/// The year 2100, so that a time that was wrongly taken from the real clock is always long past.
pub const START: Duration = Duration::from_secs(4_102_444_800);

pub struct World(Mutex<State>);

struct State {
    random: StdRng,
    elapsed: Duration,
    /// Counts up, to order what happens at one time.
    ticks: u64,
    events: BTreeMap<(Duration, u64), Box<dyn FnOnce() + Send>>,
    trace: Vec<String>,
}

impl World {
    pub fn new(seed: u64) -> Arc<Self> {
        let (random, (elapsed, ticks, events, trace)) =
            (StdRng::seed_from_u64(seed), Default::default());
        Arc::new(Self(Mutex::new(State { random, elapsed, ticks, events, trace })))
    }

    pub fn elapsed(&self) -> Duration {
        self.0.lock().elapsed
    }

    pub fn now(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + START + self.elapsed()
    }

    pub fn tick(&self) -> u64 {
        let mut state = self.0.lock();
        state.ticks += 1;
        state.ticks
    }

    pub fn chance(&self, probability: f64) -> bool {
        self.0.lock().random.random_bool(probability)
    }

    pub fn within<T: SampleUniform + PartialOrd>(&self, range: Range<T>) -> T {
        self.0.lock().random.random_range(range)
    }

    pub fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.within(0..choices.len())]
    }

    /// Short times are as likely as long ones: each power of two up to `longest` has its turn.
    pub fn some_time(&self, longest: Duration) -> Duration {
        let longest = longest / (1u32 << self.within(0..10u32));
        self.within(Duration::ZERO..longest)
    }

    pub fn later(&self, delay: Duration, event: impl FnOnce() + Send + 'static) {
        let at = (self.elapsed().saturating_add(delay), self.tick());
        self.0.lock().events.insert(at, Box::new(event));
    }

    pub fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        let (wake, woken) = oneshot::channel();
        // The sleeper may have gone.
        self.later(duration, move || wake.send(()).unwrap_or_default());
        woken.map(drop).boxed()
    }

    /// Moves the time on to the next event, and lets it happen.
    pub fn step(&self) {
        let mut state = self.0.lock();
        let ((at, _), event) = state.events.pop_first().expect("everything waits for ever");
        state.elapsed = at;
        drop(state);
        event();
    }

    /// Events hold processes, which hold the world.
    pub fn end(&self) {
        let events = std::mem::take(&mut self.0.lock().events);
        drop(events);
    }

    pub fn note(&self, line: impl Display) {
        let line = format!("{:>11.6} {line}", self.elapsed().as_secs_f64());
        self.0.lock().trace.push(line);
    }

    pub fn trace(&self) -> Vec<String> {
        self.0.lock().trace.clone()
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a world at {:?}", self.elapsed())
    }
}
