//! Shared scans, after Crescando's Clock Scan.
//!
//! Scans of one table that run at once *ride* one circular pass over its chunks. Each boards
//! wherever the hand is, and leaves when it has had all of its own chunks:
//!
//! ```text
//! chunk   0 1 2 3 4 0 1 2
//! a       ● ● ● ● ●
//! b           ● ● ● ● ●
//! c             ● ● ● ● ●
//! ```
//!
//! A scan decides for itself whether to join (`boarding`). The pass (`pass`) has a few threads, each
//! of which takes one chunk at a time, opens it once for all who need it (`stop`), and goes through
//! it a window at a time for all of them (`sweep`). What they find waits in each rider's seat until
//! its own thread comes for it (`ride`).

mod boarding;
mod pass;
mod ride;
mod seat;
mod stop;
mod sweep;

use std::sync::Arc;

use datafusion::execution::TaskContext;
use fulmar_functions::supervision::{self, Supervisor};

pub(crate) use self::boarding::Boarding;
pub use self::pass::Passes;
use crate::aggregate::Aggregation;
use crate::scan::{Cursor, Run};

/// Who reads a scan.
#[derive(Clone)]
pub(crate) struct Reader {
    /// Set if the reader takes partial states in the place of rows.
    pub(crate) aggregation: Option<Arc<Aggregation>>,
    pub(crate) context: Arc<TaskContext>,
}

/// A scan, as a pass sees it.
pub(crate) struct Rider {
    run: Arc<Run>,
    reader: Reader,
    statement: Option<Arc<dyn Supervisor>>,
    /// Whether the expressions in its filter have been seen to be quick to tabulate.
    tabulates: bool,
}

impl Rider {
    fn new(run: &Arc<Run>, reader: &Reader, tabulates: bool) -> Self {
        let statement = supervision::current();
        Self { run: run.clone(), reader: reader.clone(), statement, tabulates }
    }

    /// Tabulates for its statement, so as to stop if that is cancelled.
    fn tabulate(&self, cursor: &mut Cursor) {
        match (self.tabulates, &self.statement) {
            (false, _) => {}
            (true, Some(statement)) => supervision::within(statement.clone(), || cursor.tabulate()),
            (true, None) => cursor.tabulate(),
        }
    }

    /// Its aggregation, if the pass may do all its work on a cursor. Whatever could be slow for each
    /// row is left to the rider's own thread, or it would hold up the others.
    fn light_aggregation(&self, cursor: &Cursor) -> Option<&Arc<Aggregation>> {
        let is_light = !cursor.branch.may_fail() && self.run.dynamic.is_none();
        self.reader.aggregation.as_ref().filter(|it| is_light && it.is_plain)
    }
}
