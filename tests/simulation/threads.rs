//! A Tokio runtime that does nothing except when it is told to, and then always in the same order.
//!
//! Its tasks run on the caller's thread. It has one thread for blocking work, which is kept waiting
//! in a *gate*: a job that ends only when told. To let the jobs behind the gate run, a new gate is
//! queued after them, and the caller waits until the thread has reached that one. So only one thread
//! ever runs at a time, whichever library spawned the work.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::Notify;

/// Why the blocking thread stands still.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halt {
    AtGate,
    /// In a call that takes this long.
    InCall(Duration),
}

type Leash = (Sender<Halt>, Receiver<()>);

thread_local! {
    /// Set on a blocking thread.
    static LEASH: RefCell<Option<Leash>> = const { RefCell::new(None) };
}

/// On a blocking thread, lets the rest of the world run until it is told to go on. Elsewhere it only
/// returns false.
pub fn halt(why: Halt) -> bool {
    LEASH.with_borrow(|leash| {
        leash.as_ref().is_some_and(|(halted, go)| halted.send(why).is_ok() && go.recv().is_ok())
    })
}

#[derive(Debug)]
pub struct BlockingThread {
    runtime: Handle,
    /// Unset once the thread has been let go.
    leash: Mutex<Option<(Sender<()>, Receiver<Halt>)>>,
    halt: Mutex<Halt>,
}

impl BlockingThread {
    fn start(runtime: Handle) -> Self {
        let ((go, told), (halted, halts)) = (channel(), channel());
        runtime.spawn_blocking(move || {
            LEASH.set(Some((halted, told)));
            halt(Halt::AtGate)
        });
        let halt = Mutex::new(halts.recv().unwrap());
        Self { runtime, leash: Mutex::new(Some((go, halts))), halt }
    }

    pub fn is_in_call(&self) -> bool {
        *self.halt.lock() != Halt::AtGate
    }

    /// Lets it run until it next stands still.
    pub fn advance(&self) -> Halt {
        let leash = self.leash.lock();
        let Some((go, halts)) = &*leash else { return Halt::AtGate };
        if !self.is_in_call() {
            self.runtime.spawn_blocking(|| halt(Halt::AtGate));
        }
        go.send(()).unwrap();
        let halt = halts.recv_timeout(Duration::from_secs(120));
        let halt = halt.expect("blocking work waits for a task or a lock");
        *self.halt.lock() = halt;
        halt
    }
}

pub struct Threads {
    pub runtime: Runtime,
    pub blocking: Arc<BlockingThread>,
    idle: Arc<Notify>,
}

impl Threads {
    /// It has no timer, so code that goes round the simulated clock panics.
    pub fn new() -> Self {
        let idle = Arc::new(Notify::new());
        let on_idle = idle.clone();
        let runtime = Builder::new_current_thread()
            .max_blocking_threads(1)
            .on_thread_park(move || on_idle.notify_one())
            .build()
            .unwrap();
        let blocking = Arc::new(BlockingThread::start(runtime.handle().clone()));
        Self { runtime, blocking, idle }
    }

    /// Runs tasks until all of them wait, and returns whether there were any to run.
    pub fn run_tasks(&self) -> bool {
        let has_work = self.runtime.metrics().global_queue_depth() > 0;
        if has_work {
            self.runtime.block_on(self.idle.notified());
        }
        has_work
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // The first pass may only finish a call, with more jobs queued behind the next gate.
            for _ in 0..2 {
                while self.blocking.advance() != Halt::AtGate {}
            }
        }
        self.blocking.leash.lock().take();
    }
}
