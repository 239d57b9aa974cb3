//! Lets work that never waits find the statement that it is part of.
//!
//! A future can be dropped only while it waits. One call of a function, or the planning of a query,
//! has to ask whether it should go on, and DataFusion hands it nothing to ask. So the statement is
//! noted on the thread for as long as it is being polled, and in the tasks that it spawns.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::Result;
use datafusion::common::runtime::{JoinSetTracer, set_join_set_tracer};
use futures::FutureExt;
use futures::future::BoxFuture;

/// A thread asks for room each time that it has made this much. Asking takes about 0.1 ms.
const UNASKED_BYTES_MAX: usize = 16 << 20;

/// A statement, as its work sees it.
pub trait Supervisor: Send + Sync {
    /// Fails if the statement is to stop.
    fn check(&self) -> Result<()>;

    /// Stops the statement if the process cannot spare this much more memory.
    fn check_room(&self, bytes: usize) -> Result<()>;

    /// Whether it is known not to be a small query.
    fn is_long(&self) -> bool;

    /// Learns that one of its scans has waited this long for a pass that it shared with others.
    fn note_ride(&self, waited: Duration);

    /// Calls `work` once, having given this thread's other tasks to another.
    fn run_aside(&self, work: &mut dyn FnMut());
}

thread_local! {
    static CURRENT: RefCell<Option<Arc<dyn Supervisor>>> = const { RefCell::new(None) };
    static UNASKED_BYTES: Cell<usize> = const { Cell::new(0) };
}

/// The statement that this thread is working for.
pub fn current() -> Option<Arc<dyn Supervisor>> {
    CURRENT.with_borrow(Clone::clone)
}

/// Does `work` as part of a statement.
pub fn within<T>(supervisor: Arc<dyn Supervisor>, work: impl FnOnce() -> T) -> T {
    struct Outer(Option<Arc<dyn Supervisor>>);
    impl Drop for Outer {
        fn drop(&mut self) {
            CURRENT.set(self.0.take());
        }
    }
    let _outer = Outer(CURRENT.replace(Some(supervisor)));
    work()
}

/// Fails if the statement is to stop.
pub fn check() -> Result<()> {
    current().map_or(Ok(()), |statement| statement.check())
}

pub fn is_long() -> bool {
    current().is_some_and(|statement| statement.is_long())
}

/// Notes memory that no pool counts, and fails if the process has no room for it.
pub fn claim(bytes: usize) -> Result<()> {
    let unasked = UNASKED_BYTES.take().saturating_add(bytes);
    if unasked < UNASKED_BYTES_MAX {
        UNASKED_BYTES.set(unasked);
        return Ok(());
    }
    let room = current().map_or(Ok(()), |statement| statement.check_room(unasked));
    // The optimizer goes on to its next constant after an error, and that must fail too.
    room.inspect_err(|_| UNASKED_BYTES.set(UNASKED_BYTES_MAX))
}

/// Does work that may take long without holding up other statements.
pub fn aside<T>(work: impl FnOnce() -> T) -> T {
    let Some(statement) = current() else { return work() };
    let (mut work, mut outcome) = (Some(work), None);
    statement.run_aside(&mut || outcome = work.take().map(|work| work()));
    outcome.expect("the work has been called once")
}

/// From now on, a task that DataFusion spawns belongs to the statement that spawned it. It has no
/// effect in a process that traces those tasks itself.
pub fn follow_tasks() {
    let _ = set_join_set_tracer(&Inheritance);
}

struct Inheritance;

type Erased = Box<dyn Any + Send>;

impl JoinSetTracer for Inheritance {
    fn trace_future(&self, mut task: BoxFuture<'static, Erased>) -> BoxFuture<'static, Erased> {
        let Some(statement) = current() else { return task };
        poll_fn(move |context| within(statement.clone(), || task.poll_unpin(context))).boxed()
    }

    fn trace_block(
        &self,
        job: Box<dyn FnOnce() -> Erased + Send>,
    ) -> Box<dyn FnOnce() -> Erased + Send> {
        job
    }
}
