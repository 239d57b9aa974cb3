//! What can go wrong, grouped by the caller's next step.

use datafusion::error::DataFusionError;
use fulmar_catalog::CatalogError;

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// The change does not fit the catalog. Nothing was written.
    #[error(transparent)]
    Catalog(#[from] CatalogError),
    /// Correct the request. Nothing was written.
    #[error("{0}")]
    Invalid(String),
    /// Write through the holder, or wait until it has closed. Nothing was written.
    #[error(
        "{holder} is writing to this database, and only one process may; \
         close it or write through it (reading is still possible)"
    )]
    Locked { holder: String },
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

impl From<StoreError> for DataFusionError {
    fn from(error: StoreError) -> Self {
        Self::External(Box::new(error))
    }
}
