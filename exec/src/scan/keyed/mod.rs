//! Reads an aggregating table, whose segments hold deltas.
//!
//! A few keys are sought in each segment (`lookup`). Otherwise the files that overlap no other
//! segment are scanned as a plain table's are (`overlap`), and the rest are cut into ranges of keys
//! (`stripes`), each of which is merged a window at a time (`windows`). Either way the rows leave
//! as ordinary pieces.

mod deltas;
mod lookup;
mod overflow;
mod overlap;
mod source;
mod span;
mod stripes;
mod windows;

use std::sync::Arc;

use datafusion::physical_plan::metrics::MetricsSet;
use fulmar_catalog::Definition;
use futures::{StreamExt, stream};

use self::stripes::Stripes;
use super::open::Pieces;
use super::tasks::TaskId;
use super::{Portion, Run, ScanSpec};
use crate::filter::{Connective, Filter, Tree};
use crate::piece::Piece;

/// Which rows a scan gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reading {
    /// Just those that the segments hold.
    Stored,
    /// Deltas that would merge into the table's rows.
    Deltas,
    Merged,
}

impl Reading {
    pub(super) fn of(spec: &ScanSpec) -> Self {
        let is_stored = !spec.definition.is_aggregating()
            || spec.portion != Portion::Whole
            || spec.address_position().is_some();
        match (is_stored, spec.allows_deltas) {
            (true, _) => Self::Stored,
            (false, true) => Self::Deltas,
            (false, false) => Self::Merged,
        }
    }

    pub(super) fn label(self) -> Option<&'static str> {
        match self {
            Self::Stored => None,
            Self::Deltas => Some("unmerged"),
            Self::Merged => Some("merged"),
        }
    }
}

/// A filter, as what can be tested of each delta and what has to wait for the merge.
#[derive(Debug)]
pub(super) struct Split {
    pub(super) on_keys: Filter,
    on_merged: Filter,
}

impl Split {
    pub(super) fn of(filter: &Filter, definition: &Definition) -> Self {
        let is_on_keys =
            |test: &Filter| test.positions().all(|at| definition.is_key(definition.columns[at].id));
        // A test that can fail may be guarded by one of a value.
        let cannot_fail = |test: &Filter| test.leaves().iter().all(|leaf| leaf.values().is_some());
        let has_no_guard = is_on_keys(filter);
        let conjuncts = filter.conjuncts().iter().cloned();
        let (on_keys, on_merged): (Vec<_>, Vec<_>) =
            conjuncts.partition(|test| has_no_guard || is_on_keys(test) && cannot_fail(test));
        let [on_keys, on_merged] = [on_keys, on_merged].map(|all| Tree::join(Connective::And, all));
        Self { on_keys, on_merged }
    }
}

/// The tasks that are not slices of a segment. They are dealt to the partitions in turn.
#[derive(Debug)]
pub(super) enum Keyed {
    Nothing,
    /// All the scan's rows.
    Found(Piece),
    Striped(Arc<Stripes>),
}

impl Keyed {
    pub(super) fn task_count(&self) -> usize {
        match self {
            Self::Nothing => 0,
            Self::Found(_) => 1,
            Self::Striped(stripes) => stripes.spans.len(),
        }
    }

    pub(super) fn report(&self, metrics: &mut MetricsSet) {
        if let Self::Striped(stripes) = self {
            stripes.reader.metrics.files_scanned.report("files_merged", metrics);
            stripes.reader.metrics.rows_streamed.report("deltas_streamed", metrics);
        }
    }
}

impl Run {
    /// The rows of a task, unless it is a slice of a segment.
    pub(super) fn merged_pieces(self: &Arc<Self>, at: TaskId) -> Option<Pieces> {
        let turn = at.index.checked_sub(self.tasks.get(at.partition).map_or(0, Vec::len))?;
        let number = turn * self.spec.partitions + at.partition;
        match &self.keyed {
            Keyed::Nothing => None,
            Keyed::Found(piece) => Some(stream::iter([Ok(piece.clone())]).boxed()),
            Keyed::Striped(stripes) => Some(windows::pieces(self.clone(), stripes.clone(), number)),
        }
    }
}
