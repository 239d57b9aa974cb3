//! One life of one process: its clock, and the fate of each call that it makes to storage.

use std::collections::VecDeque;
use std::fmt::Display;
use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use fulmar_realtime::Clock;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use uuid::Uuid;

use super::medium::Medium;
use super::threads::{BlockingThread, Halt, halt};
use super::world::World;

/// In the message of every failure that the simulation causes.
pub const INJECTED: &str = "injected fault";

/// The chance of each, for each call.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hazards {
    pub failure: f64,
    pub crash: f64,
    /// The call is slow.
    pub stall: f64,
    /// The whole process stands still, just before or after it.
    pub freeze: f64,
}

/// What all the processes have in common.
#[derive(Debug)]
pub struct Site {
    pub world: Arc<World>,
    pub medium: Medium,
    pub hazards: Mutex<Hazards>,
    /// How the next calls that begin with these words end, whatever the hazards.
    pub doomed: Mutex<VecDeque<(&'static str, Fate)>>,
    /// The next call that begins with these words freezes its process for a minute.
    pub freeze_after: Mutex<Option<&'static str>>,
    /// Set from a power cut until every process has been cleared away.
    pub is_dark: AtomicBool,
    pub processes: Mutex<Vec<Weak<Process>>>,
    pub lives: AtomicU32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Succeeds,
    FailsBefore,
    /// It takes effect, and the caller gets an error.
    FailsAfter,
}

#[derive(Debug)]
pub struct Process {
    pub site: Arc<Site>,
    pub number: u32,
    pub blocking: Arc<BlockingThread>,
    clock_lead: Duration,
    is_killed: AtomicBool,
    frozen_until: Mutex<Duration>,
}

impl Process {
    pub fn new(site: &Arc<Site>, blocking: Arc<BlockingThread>) -> Arc<Self> {
        let is_one_machine = site.medium.is_folder;
        let lead = site.world.some_time(Duration::from_millis(500));
        let process = Arc::new(Self {
            site: site.clone(),
            number: site.lives.fetch_add(1, SeqCst),
            blocking,
            clock_lead: if is_one_machine { Duration::ZERO } else { lead },
            is_killed: AtomicBool::new(false),
            frozen_until: Mutex::default(),
        });
        site.processes.lock().push(Arc::downgrade(&process));
        process
    }

    pub fn note(&self, line: impl Display) {
        self.site.world.note(format_args!("p{} {line}", self.number));
    }

    /// From now on none of its calls has any effect, and none of its replies is heard.
    pub fn kill(&self) {
        self.is_killed.store(true, SeqCst);
    }

    pub fn is_dead(&self) -> bool {
        self.is_killed.load(SeqCst) || self.site.is_dark.load(SeqCst)
    }

    pub fn freeze(&self, duration: Duration) {
        self.note(format_args!("freezes for {duration:?}"));
        *self.frozen_until.lock() = self.site.world.elapsed() + duration;
        // So that the world takes a step when it thaws.
        self.site.world.later(duration, || {});
    }

    pub fn is_frozen(&self) -> bool {
        self.site.world.elapsed() < *self.frozen_until.lock()
    }

    pub fn fate(&self, call: impl Display) -> Fate {
        if self.is_dead() {
            return Fate::FailsBefore;
        }
        let (world, hazards) = (&self.site.world, *self.site.hazards.lock());
        let (call, crashes) = (call.to_string(), world.chance(hazards.crash));
        let doomed = self.site.doomed.lock().pop_front_if(|(words, _)| call.starts_with(*words));
        let fate = match crashes || world.chance(hazards.failure) {
            true => world.pick(&[Fate::FailsBefore, Fate::FailsAfter]),
            false => doomed.map_or(Fate::Succeeds, |(_, fate)| fate),
        };
        self.note(format_args!("{call}: {fate:?}{}", if crashes { ", and crashes" } else { "" }));
        if self.site.freeze_after.lock().take_if(|words| call.starts_with(*words)).is_some() {
            self.freeze(Duration::from_secs(60));
        }
        if crashes {
            self.kill();
            self.site.is_dark.store(self.site.medium.is_folder && world.chance(0.6), SeqCst);
        }
        fate
    }

    /// Makes a call, as its fate has it.
    pub fn call<T>(
        &self,
        call: impl Display,
        act: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        match self.fate(call) {
            Fate::Succeeds => act(),
            Fate::FailsBefore => Err(injected()),
            Fate::FailsAfter => act().and(Err(injected())),
        }
    }

    /// How long a call takes, besides any time for which it freezes the process.
    pub fn latency(&self) -> Duration {
        let (world, Hazards { stall, freeze, .. }) = (&self.site.world, *self.site.hazards.lock());
        if world.chance(freeze) {
            self.freeze(world.within(Duration::ZERO..Duration::from_secs(30)));
        }
        let usual = Duration::from_millis(if self.site.medium.is_folder { 20 } else { 100 });
        world.some_time(if world.chance(stall) { Duration::from_secs(30) } else { usual })
    }

    /// Lets others act between two blocking calls. A task cannot be stopped there, so another
    /// process's blocking work is moved on in its place.
    pub fn give_way(&self) {
        let world = &self.site.world;
        if self.is_dead() || world.chance(0.5) || halt(Halt::InCall(self.latency())) {
            return;
        }
        let processes: Vec<_> =
            self.site.processes.lock().iter().filter_map(Weak::upgrade).collect();
        for other in processes.iter().filter(|other| other.number != self.number) {
            while other.blocking.is_in_call() && !other.is_frozen() && world.chance(0.6) {
                other.blocking.advance();
            }
        }
    }
}

pub fn injected() -> io::Error {
    io::Error::other(INJECTED)
}

impl Clock for Process {
    fn now(&self) -> SystemTime {
        self.site.world.now() + self.clock_lead
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        self.site.world.sleep(duration)
    }

    fn ordered_id(&self) -> Uuid {
        let time = self.now().duration_since(SystemTime::UNIX_EPOCH).unwrap();
        // Files that are written together count up from one id, so the last bytes are left free.
        let mut counter = [0; 10];
        counter[3..7].copy_from_slice(&(self.site.world.tick() as u32).to_be_bytes());
        uuid::Builder::from_unix_timestamp_millis(time.as_millis() as u64, &counter).into_uuid()
    }

    fn random_id(&self) -> Uuid {
        let bits = self.site.world.within(0..u128::MAX);
        uuid::Builder::from_random_bytes(bits.to_le_bytes()).into_uuid()
    }
}
