//! The leases under which compaction works. The types here are a stored format.
//!
//! A job takes a lease on its input files before it starts, and gives it back in the record that
//! commits its work. A later lease on any of those files ends it, and that record is then refused.

use rpds::RedBlackTreeMapSync as Map;
use serde::{Deserialize, Serialize};

use crate::{Catalog, CatalogError, FileId, JobId, TableId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JobKind {
    /// Makes one sorted run of several.
    Merge,
    /// Writes files again without what has been deleted from them.
    Purge,
    /// Moves files to the table's `sort_by` and `partition_by`.
    Rearrange,
    /// Applies `compact_with`.
    Transform,
    /// Applies `ttl`.
    Expire,
    /// Takes rows through a change of their columns.
    Alter,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub job: JobId,
    pub kind: JobKind,
    pub table: TableId,
    /// That of the definition which the job works by.
    pub revision: u32,
    /// In order of id.
    pub files: Vec<FileId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JobChange {
    /// Refused if any of the files has left the table.
    Take(Lease),
    /// Goes with the job's results. Refused unless [`Catalog::may_commit`].
    Finish(JobId),
    /// Ends the lease, if it has not ended yet.
    Release(JobId),
    /// Why the table's transform fails, or that it no longer does.
    NoteFailure(TableId, Option<String>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Jobs {
    pub leases: Map<JobId, Lease>,
    pub failures: Map<TableId, String>,
}

impl JobKind {
    pub const ALL: [Self; 6] =
        [Self::Merge, Self::Purge, Self::Rearrange, Self::Transform, Self::Expire, Self::Alter];

    pub fn name(self) -> &'static str {
        match self {
            Self::Merge => "merge",
            Self::Purge => "purge",
            Self::Rearrange => "rearrange",
            Self::Transform => "transform",
            Self::Expire => "expire",
            Self::Alter => "alter",
        }
    }
}

impl Lease {
    pub fn shares_a_file_with(&self, other: &Self) -> bool {
        self.files.iter().any(|file| other.files.binary_search(file).is_ok())
    }
}

impl Jobs {
    fn end_where(&mut self, ends: impl Fn(&Lease) -> bool) {
        for lease in self.leases.clone().values().filter(|lease| ends(lease)) {
            self.leases.remove_mut(&lease.job);
        }
    }

    /// For a table that has lost all its rows.
    pub fn forget(&mut self, table: TableId) {
        self.end_where(|lease| lease.table == table);
        self.failures.remove_mut(&table);
    }
}

impl Catalog {
    /// From old to new.
    pub fn leases(&self) -> impl Iterator<Item = &Lease> {
        self.jobs.leases.values()
    }

    /// The error with which the table's transform last failed.
    pub fn transform_failure(&self, table: TableId) -> Option<&str> {
        self.jobs.failures.get(&table).map(String::as_str)
    }

    /// Whether the job still has its lease. One that changes rows must also work by the options
    /// that the table has now.
    pub fn may_commit(&self, job: JobId) -> bool {
        self.jobs.leases.get(&job).is_some_and(|lease| {
            let revision = self.table(lease.table).map(|table| table.definition.revision);
            !matches!(lease.kind, JobKind::Transform | JobKind::Expire)
                || revision == Some(lease.revision)
        })
    }

    pub(crate) fn change_jobs(&mut self, change: &JobChange) -> Result<(), CatalogError> {
        match change {
            JobChange::Take(lease) => {
                let table = self.table(lease.table).ok_or(CatalogError::TableDropped)?;
                if !lease.files.iter().all(|file| table.files.contains_key(file)) {
                    return Err(CatalogError::Conflict(table.name.clone()));
                }
                self.jobs.end_where(|other| other.shares_a_file_with(lease));
                self.jobs.leases.insert_mut(lease.job, lease.clone());
            }
            JobChange::Finish(job) if !self.may_commit(*job) => {
                return Err(CatalogError::LeaseLost);
            }
            JobChange::Finish(job) | JobChange::Release(job) => {
                self.jobs.leases.remove_mut(job);
            }
            JobChange::NoteFailure(table, Some(error)) => {
                self.table(*table).ok_or(CatalogError::TableDropped)?;
                self.jobs.failures.insert_mut(*table, error.clone());
            }
            JobChange::NoteFailure(table, None) => {
                self.jobs.failures.remove_mut(table);
            }
        }
        Ok(())
    }
}
