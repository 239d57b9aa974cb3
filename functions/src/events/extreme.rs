//! The value of the row that has the least or the greatest key.
//!
//! Each group's best row is kept in Arrow's row format, whose bytes compare as `(key, value)` does,
//! so one path serves every type and ties fall the same way on any plan. Where the key is a number
//! or a time, most rows are ruled out before they are converted.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, UInt32Array, new_null_array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::{SortOptions, cast, take};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::Result;
use datafusion::logical_expr::EmitTo;

use super::time;
use crate::declared::{About, Aggregate, Call, Fold, Start};
use crate::with_one_nan;

pub(super) static ARG_MAX: Aggregate = Aggregate {
    about: About {
        usage: "arg_max(value, key)",
        meaning: "The value where the key is greatest, among rows in which neither is null. Of \
                  several, the greatest.",
        coerce,
    },
    result: |types| types[0].clone(),
    state: <[_]>::to_vec,
    prepare: |call| prepare(call, false),
};

pub(super) static ARG_MIN: Aggregate = Aggregate {
    about: About {
        usage: "arg_min(value, key)",
        meaning: "The value where the key is least, among rows in which neither is null. Of \
                  several, the least.",
        coerce,
    },
    prepare: |call| prepare(call, true),
    ..ARG_MAX
};

fn coerce(types: &[DataType]) -> Option<Vec<DataType>> {
    (types.len() == 2).then(|| types.to_vec())
}

fn prepare(call: &Call, seeks_least: bool) -> Result<Start> {
    let order = SortOptions { descending: seeks_least, nulls_first: seeks_least };
    let fields = call.types.iter().rev().map(|of| SortField::new_with_options(of.clone(), order));
    let converter = RowConverter::new(fields.collect())?;
    let format = Arc::new(Format { converter, types: call.types.clone(), seeks_least });
    Ok(Box::new(move || {
        Box::new(Extremes { format: format.clone(), best: Vec::new(), bytes: Vec::new() })
    }))
}

struct Format {
    /// Of the key and the value. The better row has the greater bytes.
    converter: RowConverter,
    /// Of the value and the key.
    types: Vec<DataType>,
    seeks_least: bool,
}

impl Format {
    /// Numbers of which a better key never has a smaller one. Keys of other types all get zero.
    fn ranks(&self, keys: &ArrayRef) -> Result<Vec<u64>> {
        let flip = if self.seeks_least { i64::MAX } else { i64::MIN };
        let rank = |ordered: i64| (ordered ^ flip) as u64;
        Ok(match keys.data_type() {
            DataType::Timestamp(..) | DataType::Date32 | DataType::Int64 => {
                time::numbers(keys)?.values().iter().map(|key| rank(*key)).collect()
            }
            of if of.is_numeric() => {
                let keys = cast(keys, &DataType::Float64)?;
                let bits = keys.as_primitive::<Float64Type>().values().iter();
                let bits = bits.map(|key| key.to_bits() as i64);
                bits.map(|bits| rank(bits ^ (bits >> 63 & i64::MAX))).collect()
            }
            _ => vec![0; keys.len()],
        })
    }
}

#[derive(Clone, Copy, Default)]
struct Best {
    rank: u64,
    /// Where its row is among the bytes. No row is empty.
    start: usize,
    length: u32,
    room: u32,
}

impl Best {
    fn row<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        &bytes[self.start..][..self.length as usize]
    }

    /// Its room doubles when it is outgrown, so at most half of the bytes are left behind.
    fn replace(&mut self, row: &[u8], bytes: &mut Vec<u8>) {
        self.length = row.len() as u32;
        if self.length > self.room {
            (self.start, self.room) = (bytes.len(), self.length.max(self.room.saturating_mul(2)));
            bytes.resize(self.start + self.room as usize, 0);
        }
        bytes[self.start..][..row.len()].copy_from_slice(row);
    }
}

struct Extremes {
    format: Arc<Format>,
    best: Vec<Best>,
    bytes: Vec<u8>,
}

impl Fold for Extremes {
    fn update(
        &mut self,
        arguments: &[ArrayRef],
        kept: Option<NullBuffer>,
        groups: &[usize],
        total: usize,
    ) -> Result<()> {
        self.best.resize(total, Best::default());
        let columns = [&arguments[1], &arguments[0]].map(|it| with_one_nan(it.clone()));
        let both = |valid: Option<NullBuffer>, column: &ArrayRef| {
            NullBuffer::union(valid.as_ref(), column.logical_nulls().as_ref())
        };
        let mut rows: Vec<_> = match columns.iter().fold(kept, both) {
            Some(valid) => valid.inner().set_indices_u32().collect(),
            None => (0..groups.len() as u32).collect(),
        };
        let ranks = self.format.ranks(&columns[0])?;
        rows.retain(|&row| {
            let (best, rank) = (&mut self.best[groups[row as usize]], ranks[row as usize]);
            let may_be_best = rank >= best.rank;
            best.rank = best.rank.max(rank);
            may_be_best
        });
        rows.retain(|&row| ranks[row as usize] == self.best[groups[row as usize]].rank);
        let rows = UInt32Array::from(rows);
        let columns = [take(&columns[0], &rows, None)?, take(&columns[1], &rows, None)?];
        let converted = self.format.converter.convert_columns(&columns)?;
        for (row, &index) in converted.iter().zip(rows.values()) {
            let best = &mut self.best[groups[index as usize]];
            if row.data() > best.row(&self.bytes) {
                best.replace(row.data(), &mut self.bytes);
            }
        }
        Ok(())
    }

    fn merge(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.update(states, None, groups, total)
    }

    fn take_states(&mut self, which: EmitTo) -> Result<Vec<ArrayRef>> {
        let (taken, bytes) = (which.take_needed(&mut self.best), std::mem::take(&mut self.bytes));
        for best in &mut self.best {
            let row = best.row(&bytes);
            *best = Best { rank: best.rank, ..Best::default() };
            best.replace(row, &mut self.bytes);
        }
        let Format { converter, types, .. } = &*self.format;
        let nulls = Vec::from_iter(types.iter().rev().map(|of| new_null_array(of, 1)));
        let (nulls, parser) = (converter.convert_columns(&nulls)?, converter.parser());
        let columns = converter.convert_rows(taken.iter().map(|best| match best.row(&bytes) {
            [] => nulls.row(0),
            row => parser.parse(row),
        }))?;
        // Dictionaries within lists and structs come back as their values.
        columns.iter().rev().zip(types).map(|(column, of)| Ok(cast(column, of)?)).collect()
    }

    fn take_results(&mut self, which: EmitTo) -> Result<ArrayRef> {
        Ok(self.take_states(which)?.swap_remove(0))
    }

    fn bytes(&self) -> usize {
        self.best.capacity() * size_of::<Best>() + self.bytes.capacity()
    }
}
