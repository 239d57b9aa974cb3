//! Reads tables: segments, the column cache, pruning, and the scan node.

mod cache;
pub mod files;
mod scan;
mod segment;
mod settings;
mod source;

pub use cache::{CacheStatistics, ColumnCache};
pub use fulmar_columns::Encoding;
pub use scan::ScanExec;
pub use segment::MemorySegment;
pub use settings::Settings;
pub use source::{Segment, SnapshotSource, Storage, TableSnapshots};
