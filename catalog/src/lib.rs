//! What a database holds: its tables, their columns and files, its users, and the changes between states.

mod access;
mod aggregating;
mod alterations;
mod change;
mod coverage;
mod definition;
mod file;
mod history;
mod ids;
mod jobs;
mod materialized;
mod receipts;
mod rows;
mod source;
mod state;
pub mod stored;

pub use access::{Access, AccessChange, Account, Digest, Rights, Scope, Token, Verifier};
pub use aggregating::{Merge, Place};
pub use alterations::{Alteration, AlterationKind, may_overflow};
pub use change::{CatalogError, Change};
pub use coverage::{Coverage, Part};
pub use definition::{
    Age, ColumnDefinition, Definition, Layout, Partitioner, SortKey, TableOptions, Transform,
};
pub use file::{ColumnSource, DataFile, FileColumn, Location, Readers, Registration, Seal};
pub use fulmar_columns::{Value, Zone};
pub use history::{History, HistoryChange};
pub use ids::{ColumnId, FileId, JobId, PartId, SourceId, TableId, UserId, Version};
pub use jobs::{JobChange, JobKind, Lease};
pub use materialized::{FileState, MaterializedView, ViewChange, ViewColumn, ViewQuery};
pub use receipts::{
    Bundle, RECEIPT_LIFE, RECEIPTS_KEPT, Receipt, ReceiptKey, Receipts, StoredReceipts,
};
pub use roaring::RoaringBitmap;
pub use rows::{LoggedRow, LoggedRows, RowSet};
pub use source::{
    Incident, MessageCounts, Position, Progress, Source, SourceChange, SourceOptions,
};
pub use state::{Catalog, RetiredFile, Table};
