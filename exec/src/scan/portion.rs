//! Scans of what a materialized view has and has not absorbed.

use std::sync::Arc;

use datafusion::common::Result;
use fulmar_catalog::{DataFile, TableId};
use futures::{StreamExt, TryStreamExt, stream};

use super::tasks::SLICE_ROWS_MIN;
use super::{ScanExec, ScanSpec};
use crate::filter::Filter;
use crate::{Segment, Storage, TableSnapshots, pruning};

/// A look at a file in a bucket is mostly waiting.
const CHECKS_AT_ONCE: usize = 16;

/// Which of a table's segments a scan reads. Its snapshot decides which those are, so a plan stays
/// right as parts come and go. A view that is gone has no parts, and covers nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Portion {
    Whole,
    /// Of a view's hidden table: the files that hold each covered row once.
    Parts,
    /// The files that this view's parts stand for.
    Covered(TableId),
    /// The other files, and the memtable.
    Uncovered(TableId),
}

impl Portion {
    pub(super) fn label(self) -> Option<&'static str> {
        match self {
            Self::Whole => None,
            Self::Parts => Some("view parts"),
            Self::Covered(_) => Some("covered by the view"),
            Self::Uncovered(_) => Some("not covered by the view"),
        }
    }
}

impl ScanExec {
    /// This scan of a whole table, narrowed.
    #[must_use]
    pub fn of_portion(&self, portion: Portion) -> Self {
        let snapshot = self.storage.snapshots.current();
        let (mut rows, mut files) = (0, 0);
        for segment in snapshot.portion(self.spec.table, portion).into_iter().flatten() {
            rows += segment.live_rows();
            files += usize::from(matches!(segment, Segment::File(_)));
        }
        let useful = files.max((rows / SLICE_ROWS_MIN) as usize).max(1);
        self.with(|spec| {
            (spec.portion, spec.estimated_rows) = (portion, rows);
            spec.partitions = spec.partitions.min(useful);
        })
    }
}

/// The registered files that a scan must vouch for, though it reads none of them.
pub(super) fn answered_by_parts(
    snapshot: &dyn TableSnapshots,
    spec: &ScanSpec,
) -> Vec<Arc<DataFile>> {
    match spec.portion {
        Portion::Uncovered(view) if spec.shard.has_memtable() => {
            snapshot.covered_registered_files(spec.table, view)
        }
        _ => Vec::new(),
    }
}

/// Fails as a scan of the whole table would, if one of these files has changed or gone. Returns
/// whether zone maps ruled any out.
pub(super) async fn check_unchanged(
    storage: &Storage,
    spec: &ScanSpec,
    filter: &Filter,
    mut files: Vec<Arc<DataFile>>,
) -> Result<bool> {
    let before = files.len();
    files.retain(|file| pruning::may_match(filter, &spec.definition, file));
    let has_pruned = files.len() < before;
    let checks = files.iter().map(|file| storage.files.check_unchanged(file));
    let checks = stream::iter(Vec::from_iter(checks)).buffered(CHECKS_AT_ONCE);
    checks.try_collect::<()>().await?;
    Ok(has_pruned)
}
