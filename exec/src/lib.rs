//! Reads tables: segments, the column cache, pruning, and the scan node.

mod aggregate;
mod batch;
mod cache;
mod chain;
mod deleted;
pub mod files;
mod filter;
mod formula;
mod index;
mod join;
pub mod merge;
mod pace;
mod parallel;
mod piece;
mod pruning;
mod replay;
mod row_address;
mod scan;
mod segment;
mod settings;
mod shared;
mod source;

pub use aggregate::{ScanAggregateExec, WideAggregateExec};
pub use batch::batch_of;
pub use cache::{CacheStatistics, ColumnCache, ColumnPart};
pub use chain::ChainExec;
pub use filter::tests_membership;
pub use fulmar_columns::Encoding;
pub use fulmar_columns::inverted::{covers as is_indexed, is_sound as is_sound_index};
pub use index::{INDEX_FOLDER, indexes_of};
pub use join::{JoinStrategy, LookupJoinExec, column_in_scan, interruptible};
pub use pace::paced;
pub use replay::ReplayExec;
pub use row_address::{ROW_ADDRESS, address_column};
pub use scan::{
    Binding, Crew, Lot, Portion, ScanExec, ScanSpec, Shard, SharedSnapshot, Survey, Unit,
    UntakenSnapshots,
};
pub use segment::MemorySegment;
pub use settings::{Distribute, Settings};
pub use shared::Passes;
pub use source::{Segment, SnapshotSource, Storage, TableSnapshots};
