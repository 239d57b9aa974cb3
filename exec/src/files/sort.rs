//! Puts rows in a table's sort order.
//!
//! Each key becomes a small unsigned code, and a row's codes and position are packed into one
//! integer, so that sorting compares nothing but integers:
//!
//! ```text
//! channel 501..260488 (18 bits) │ video (23 bits) │ time (43 bits) │ position (20 bits)
//! ```
//!
//! Keys that need more than 128 bits take several stable passes, from the last key to the first.

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array, downcast_primitive_array};
use arrow::compute::{SortOptions, rank, take_record_batch};
use arrow::datatypes::ArrowNativeType;
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};
use fulmar_catalog::Definition;

/// Sorts a batch by `definition`'s `sort_by`, nulls first. Equal rows keep their order. The
/// batch starts with the definition's columns, and may have more.
pub fn sort_batch(definition: &Definition, batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    match sort_order(&sort_keys(definition, batch))? {
        Some(order) => take_record_batch(batch, &order),
        None => Ok(batch.clone()),
    }
}

/// The batch's columns that `definition` sorts by, each with whether it descends.
pub fn sort_keys(definition: &Definition, batch: &RecordBatch) -> Vec<(ArrayRef, bool)> {
    let keys = definition.layout.sort_by.iter().filter_map(|key| {
        Some((batch.column(definition.position(key.column)?).clone(), key.descending))
    });
    keys.collect()
}

/// The stable order of rows by these keys, each with whether it descends; nulls come first.
/// `None` if the rows are in that order already.
pub fn sort_order(keys: &[(ArrayRef, bool)]) -> Result<Option<UInt32Array>, ArrowError> {
    let rows = keys.first().map_or(0, |(key, _)| key.len());
    if rows < 2 {
        return Ok(None);
    }
    let rows = u32::try_from(rows).map_err(|_| ArrowError::OffsetOverflowError(rows))?;
    let position_bits = bits_for((rows - 1).into());
    let mut codes = Vec::with_capacity(keys.len());
    for (key, descending) in keys {
        codes.push(Codes::of(key, *descending)?);
    }
    let mut order: Vec<u32> = (0..rows).collect();
    while !codes.is_empty() {
        let mut bits = position_bits;
        let fitting = codes.iter().rev().take_while(|key| {
            bits += key.bits;
            bits <= u128::BITS
        });
        let pass = codes.split_off(codes.len() - fitting.count());
        let mut packed = vec![0_u128; order.len()];
        for key in &pass {
            for (packed, &row) in packed.iter_mut().zip(&order) {
                *packed = *packed << key.bits | u128::from(key.codes[row as usize]);
            }
        }
        drop(pass);
        if packed.is_sorted() {
            continue;
        }
        for (position, packed) in packed.iter_mut().enumerate() {
            *packed = *packed << position_bits | position as u128;
        }
        // This sort merges runs that are in order, which files being compacted are.
        packed.sort();
        let mask = (1 << position_bits) - 1;
        order = packed.iter().map(|packed| order[(packed & mask) as usize]).collect();
    }
    Ok((!order.is_sorted()).then(|| order.into()))
}

fn bits_for(greatest: u64) -> u32 {
    u64::BITS - greatest.leading_zeros()
}

/// One code for each row, in the order of the rows' values.
struct Codes {
    codes: Vec<u64>,
    bits: u32,
}

impl Codes {
    fn of(key: &ArrayRef, descending: bool) -> Result<Self, ArrowError> {
        let array = key.as_ref();
        let integers = downcast_primitive_array!(
            array => (!array.data_type().is_floating()).then(|| {
                Self::of_integers(array.values(), array, descending)
            }),
            _ => None
        );
        integers.flatten().map_or_else(|| Self::of_ranks(key, descending), Ok)
    }

    /// A null is 0, and a value is 1 more than its distance from the first. `None` if the values
    /// are not integers, or span all of 64 bits.
    fn of_integers<N: ArrowNativeType>(
        values: &[N],
        array: &dyn Array,
        descending: bool,
    ) -> Option<Self> {
        let (mut min, mut max) = (i64::MAX, i64::MIN);
        for value in values {
            let value = value.to_i64()?;
            (min, max) = (min.min(value), max.max(value));
        }
        let bits = bits_for(max.abs_diff(min).checked_add(1)?);
        let first = if descending { max } else { min };
        let codes = values.iter().map(|value| value.to_i64().unwrap_or(first).abs_diff(first) + 1);
        let mut codes: Vec<_> = codes.collect();
        if let Some(nulls) = array.nulls() {
            (!nulls.inner()).set_indices().for_each(|row| codes[row] = 0);
        }
        Some(Self { codes, bits })
    }

    fn of_ranks(key: &ArrayRef, descending: bool) -> Result<Self, ArrowError> {
        let options = SortOptions { descending, nulls_first: true };
        let ranks = rank(key, Some(options)).or_else(|_| {
            // The row format orders every other type.
            let field = SortField::new_with_options(key.data_type().clone(), options);
            let rows =
                RowConverter::new(vec![field])?.convert_columns(std::slice::from_ref(key))?;
            rank(&rows.try_into_binary()?, None)
        })?;
        let bits = bits_for(ranks.len() as u64);
        Ok(Self { codes: ranks.into_iter().map(u64::from).collect(), bits })
    }
}
