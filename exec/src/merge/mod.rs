//! Combines the deltas of an aggregating table that have the same key.
//!
//! Each row is given the number of its key's group. Every column is then reduced by itself, in the
//! order of the rows, which is that of the log. So no value has to be sorted:
//!
//! ```text
//! key    b  a  b  a  c        a  b  c
//! group  1  0  1  0  2   ─►   0  1  2
//! sum    5  1  2  ∅  ∅        1  7  ∅
//! last   x  y  z  ∅  w        ∅  z  w
//! ```

mod groups;
mod reduce;
mod sketches;

use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use fulmar_catalog::{Definition, Merge};

pub(crate) use self::groups::Groups;
pub(crate) use self::reduce::{Reduced, reduce};
pub use self::sketches::sketch_of;

/// Deltas, with those of one key made one.
#[derive(Debug)]
pub struct Combined {
    pub batch: RecordBatch,
    /// For each of its rows, the first of the given rows that went into it.
    pub starts: Vec<u32>,
    /// Unset if a key's sum does not fit its column. All that key's rows are then left as they were,
    /// since a later delta may yet bring the total back.
    pub is_unique: bool,
}

/// Combines a batch in which the rows of each key follow each other in log order. It starts with
/// `definition`'s columns. Any further ones take the value of a key's last row.
pub fn combine(definition: &Definition, batch: &RecordBatch) -> Result<Combined, ArrowError> {
    let keys: Vec<_> = definition.key_positions().map(|at| batch.column(at).clone()).collect();
    let (mut groups, mut is_unique) = (Groups::of_sorted(&keys)?, true);
    let merge = |position: usize| match definition.columns.get(position) {
        Some(column) if !definition.is_key(column.id) => column.merge,
        _ => Merge::Last,
    };
    while groups.count() < batch.num_rows() {
        let columns = batch.columns().iter().enumerate();
        let columns = columns.map(|(position, values)| reduce(merge(position), values, &groups));
        let columns: Vec<Reduced> = columns.collect::<Result<_, _>>()?;
        let unfit: Vec<u32> = columns.iter().flat_map(|column| &column.unfit).copied().collect();
        // A row that is alone is as it was written, so the second round is the last.
        if unfit.is_empty() || !is_unique {
            let columns = columns.into_iter().map(|column| column.values).collect();
            let batch = RecordBatch::try_new(batch.schema(), columns)?;
            return Ok(Combined { batch, starts: groups.firsts(), is_unique });
        }
        (groups, is_unique) = (groups.dissolving(&unfit), false);
    }
    Ok(Combined { batch: batch.clone(), starts: groups.firsts(), is_unique })
}
