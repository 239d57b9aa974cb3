//! Tables as DataFusion sees them; registering and writing files.

mod catalog;
mod register;
mod tables;
mod write;

pub use catalog::{PlannedView, TableView, ViewSize, parameter_index, views_of};
pub use register::{Fence, FoundFile, OutOfBounds, ParquetFiles};
pub use tables::{Requester, SqlPlanner, Tables};
pub use write::{
    Batches, Conversion, Conversions, DATA_FOLDER, Excerpt, FileWriter, Findings, Fitting, Handed,
    Handover, MERGED_RUNS_MAX, Matching, MayNotAddColumn, NewFiles, Refusal, Replacement, Staged,
    Staging, WriteKey, WriteOptions, Written, bucket_of, bucketed, checked_definition, refusal_of,
    value_hashes,
};

fn joined(error: tokio::task::JoinError) -> datafusion::common::DataFusionError {
    datafusion::common::DataFusionError::ExecutionJoin(Box::new(error))
}
