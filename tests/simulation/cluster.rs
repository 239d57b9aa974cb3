//! The processes that have the database open, and the loop that moves them and their clients on.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use fulmar::{Database, Options};
use futures::future::{BoxFuture, LocalBoxFuture};
use tokio::sync::OnceCell;
use tokio_util::task::AbortOnDropHandle;

use super::disk::Files;
use super::medium::Medium;
use super::objects::Objects;
use super::process::{Process, Site};
use super::threads::{Halt, Threads};
use super::world::World;

/// A run that takes longer than this has stalled.
const TIME_MAX: Duration = Duration::from_secs(3 * 3600);

/// `None` if the process died first.
pub type Reply<T> = Option<fulmar::Result<T>>;

/// A process that opens the database when it is first called.
struct Node {
    process: Arc<Process>,
    database: Option<Arc<OnceCell<Database>>>,
    /// When its blocking thread has its next turn.
    blocking_due: Cell<Option<Duration>>,
    threads: Threads,
}

impl Drop for Node {
    fn drop(&mut self) {
        self.process.kill();
        let _entered = self.threads.runtime.enter();
        self.database.take();
    }
}

pub struct Cluster {
    pub site: Arc<Site>,
    pub options: Options,
    /// A dead process is replaced at the next call.
    nodes: Vec<RefCell<Option<Node>>>,
    /// The last tick at which a power cut took back bytes whose sync had failed.
    pub last_relapse: Cell<u64>,
}

impl Cluster {
    pub fn new(world: Arc<World>, medium: Medium, nodes: usize, options: Options) -> Self {
        let (hazards, doomed, freeze_after, is_dark, processes, lives) = Default::default();
        let site = Arc::new(Site {
            world,
            medium,
            hazards,
            doomed,
            freeze_after,
            is_dark,
            processes,
            lives,
        });
        let nodes = (0..nodes).map(|_| RefCell::default()).collect();
        Self { site, options, nodes, last_relapse: Cell::new(0) }
    }

    pub fn size(&self) -> usize {
        self.nodes.len()
    }

    pub fn process(&self, slot: usize) -> Option<Arc<Process>> {
        self.nodes[slot].borrow().as_ref().map(|node| node.process.clone())
    }

    /// Has a process do some work. Dropping the future cancels it.
    pub async fn call<T: Send + 'static>(
        &self,
        slot: usize,
        work: impl FnOnce(Database) -> BoxFuture<'static, fulmar::Result<T>> + Send + 'static,
    ) -> Reply<T> {
        let task = {
            let mut node = self.nodes[slot].borrow_mut();
            let node = node.get_or_insert_with(|| self.start_node());
            let (database, process) = (node.database.clone()?, node.process.clone());
            let options = self.options.clone();
            node.threads.runtime.spawn(async move {
                let outcome = match database.get_or_try_init(|| open(&process, options)).await {
                    Ok(database) => work(database.clone()).await,
                    Err(error) => Err(error),
                };
                (!process.is_dead()).then_some(outcome)
            })
        };
        match AbortOnDropHandle::new(task).await {
            Ok(reply) => reply,
            Err(error) if error.is_cancelled() => None,
            Err(error) => std::panic::resume_unwind(error.into_panic()),
        }
    }

    pub async fn cut_power(&self) {
        self.site.is_dark.store(true, SeqCst);
        self.site.world.sleep(Duration::ZERO).await;
    }

    /// Moves everything on until the clients have finished.
    pub fn run(&self, mut clients: LocalBoxFuture<'_, ()>) {
        let woken = Arc::new(Woken(AtomicBool::new(true)));
        let waker = Waker::from(woken.clone());
        loop {
            self.bury_the_dead();
            if woken.0.swap(false, SeqCst) {
                if clients.as_mut().poll(&mut Context::from_waker(&waker)).is_ready() {
                    return;
                }
            } else if !self.nodes.iter().any(|node| node.borrow().as_ref().is_some_and(Node::step))
            {
                self.site.world.step();
                assert!(self.site.world.elapsed() < TIME_MAX, "it makes no progress");
            }
        }
    }

    fn start_node(&self) -> Node {
        let threads = Threads::new();
        let process = Process::new(&self.site, threads.blocking.clone());
        Node { process, database: Some(Arc::default()), blocking_due: Cell::new(None), threads }
    }

    fn bury_the_dead(&self) {
        let Site { world, medium, is_dark, .. } = &*self.site;
        for node in &self.nodes {
            node.borrow_mut().take_if(|node| node.process.is_dead());
        }
        if is_dark.swap(false, SeqCst) && medium.is_folder {
            world.note("the power fails");
            if medium.has_forgotten_bytes() {
                self.last_relapse.set(world.tick());
            }
            medium.cut_power(world);
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.nodes.clear();
        self.site.world.end();
    }
}

impl Node {
    /// Does what is due, and returns whether there was anything.
    fn step(&self) -> bool {
        let world = &self.process.site.world;
        let give_turn = |delay| {
            self.blocking_due.set(Some(world.elapsed() + delay));
            world.later(delay, || {});
        };
        if self.process.is_frozen() {
            return false;
        }
        if self.threads.run_tasks() {
            if self.blocking_due.get().is_none() {
                give_turn(world.some_time(Duration::from_millis(20)));
            }
            return true;
        }
        if self.blocking_due.get().is_none_or(|due| due > world.elapsed()) {
            return false;
        }
        let was_in_call = self.threads.blocking.is_in_call();
        match self.threads.blocking.advance() {
            Halt::InCall(duration) => give_turn(duration),
            // More may have been queued meanwhile.
            Halt::AtGate if was_in_call => give_turn(Duration::ZERO),
            Halt::AtGate => self.blocking_due.set(None),
        }
        true
    }
}

async fn open(process: &Arc<Process>, mut options: Options) -> fulmar::Result<Database> {
    let medium = &process.site.medium;
    options.store.clock = process.clone();
    options.store.disk = Arc::new(Files(process.clone()));
    options.store.bucket = Some(Arc::new(Objects(process.clone())));
    let place = if medium.is_folder { medium.root.clone() } else { "s3://simulated/db".into() };
    Database::open_with(place, options).await
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}
