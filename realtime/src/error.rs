//! What can go wrong, grouped by the caller's next step.

use std::fmt::Display;
use std::path::Path;

use datafusion::error::DataFusionError;
use fulmar_catalog::stored::FormatError;
use fulmar_catalog::{CatalogError, Version};
use serde::{Deserialize, Serialize};

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error, Serialize, Deserialize)]
pub enum StoreError {
    /// The change does not fit the catalog. Nothing was written.
    #[error(transparent)]
    Catalog(#[from] CatalogError),
    /// Correct the request. Nothing was written.
    #[error("{0}")]
    Invalid(String),
    /// Read a later version.
    #[error(
        "{what} is no longer kept; the oldest version is {oldest}, so use that or a later one. The \
         retention is {retention}; ALTER DATABASE SET (retention = '…') sets it"
    )]
    Expired { what: String, oldest: Version, retention: String },
    /// Write through the holder, or wait until it has closed. Nothing was written.
    #[error(
        "{holder} is writing to this database, and only one process may; \
         close it or write through it (reading is still possible), or if both are servers, give \
         each --cluster"
    )]
    Locked { holder: String },
    /// In a cluster: go to the node that leads now. Nothing was written.
    #[error("{0}")]
    NotLeader(String),
    /// Try again. Nothing was written.
    #[error("{0}")]
    Unavailable(String),
    /// The write may or may not be in the log: look before repeating it.
    #[error("{0}; the write may or may not have been saved, so check before repeating it")]
    InDoubt(String),
    /// Repair the data, or upgrade.
    #[error("cannot read {file}: {problem}")]
    Unreadable { file: String, problem: String },
    /// Open the database again.
    #[error("the database has been closed; open it again")]
    Closed,
}

impl StoreError {
    pub(crate) fn unreadable(file: impl Display, problem: impl Display) -> Self {
        Self::Unreadable { file: file.to_string(), problem: problem.to_string() }
    }

    pub(crate) fn damaged(file: impl Display, problem: impl Display) -> Self {
        Self::unreadable(file, FormatError::damaged(problem))
    }

    pub(crate) fn io(action: &str, path: &Path, error: std::io::Error) -> Self {
        if crate::disk::is_full(&error) {
            return Self::disk_full(path);
        }
        Self::Unavailable(format!("cannot {action} {}: {error}", path.display()))
    }

    pub(crate) fn disk_full(path: &Path) -> Self {
        Self::Unavailable(format!(
            "the disk that holds {} is full; free some space, or run VACUUM RETAIN 0 HOURS, which \
             gives up old versions and what DROP TABLE or DELETE has removed. \
             ALTER DATABASE SET (retention = '…') keeps less of them",
            path.display()
        ))
    }

    pub(crate) fn not_leader() -> Self {
        Self::NotLeader("the cluster's leader has changed; try again".into())
    }

    pub(crate) fn cut_off() -> Self {
        Self::InDoubt("the commit was cut off".into())
    }

    /// The same failure, met after a write that may have landed.
    pub(crate) fn in_doubt(self) -> Self {
        match self {
            Self::InDoubt(_) => self,
            Self::Locked { holder } => Self::InDoubt(format!("{holder} took over the database")),
            other => Self::InDoubt(other.to_string()),
        }
    }
}

impl From<object_store::Error> for StoreError {
    fn from(error: object_store::Error) -> Self {
        if let object_store::Error::Generic { source, .. } = &error
            && let Some(own @ Self::Unavailable(_)) = source.downcast_ref::<Self>()
        {
            return own.clone();
        }
        Self::Unavailable(format!("a request to the database's storage failed: {error}"))
    }
}

impl From<StoreError> for DataFusionError {
    fn from(error: StoreError) -> Self {
        Self::External(Box::new(error))
    }
}

/// For failures to encode. A failure to decode names its file.
impl From<FormatError> for StoreError {
    fn from(error: FormatError) -> Self {
        Self::Invalid(error.to_string())
    }
}
