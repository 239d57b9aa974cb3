//! Where a row is, as one more column that a scan or a read of a file can give.
//!
//! ```text
//! its segment's position in `TableSnapshots::segments` (32 bits) │ its number there (32 bits)
//! ```
//!
//! Deleted rows keep their numbers.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use fulmar_catalog::{ColumnDefinition, ColumnId};

/// The column's name, which no table's own column can have.
pub const ROW_ADDRESS: &str = "\0address";

/// A table numbers its own columns from one.
pub(crate) const ADDRESS_ID: ColumnId = ColumnId(u32::MAX);

/// The column, which goes after all of a table's own.
pub fn address_column() -> ColumnDefinition {
    let field = Arc::new(Field::new(ROW_ADDRESS, DataType::UInt64, false));
    ColumnDefinition {
        id: ADDRESS_ID,
        field,
        default: None,
        initial: None,
        merge: Default::default(),
    }
}
