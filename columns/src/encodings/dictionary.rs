//! Sorted dictionary: each distinct value once, and its position as the code.
//!
//! `["tv", NULL, "phone", "tv"]` has the entries `[NULL, "phone", "tv"]` and the codes
//! `[2, 0, 1, 2]`.

use std::hash::Hash;

use arrow::array::{Array, ArrayRef, AsArray, DictionaryArray, UInt32Array, new_null_array};
use arrow::compute::concat;
use arrow::datatypes::Int32Type;
use foldhash::HashMap;

use crate::Value;
use crate::intervals::partition_point;
use crate::kernels::gather::prefetch;
use crate::lanes::{Lane, Lanes, map, with_lanes};
use crate::ordinal::{Ordinal, natives, with_native};
use crate::strings::{compact, with_bytes};

/// The text of a larger dictionary is unlikely to be in the CPU's cache.
const CACHED_ENTRIES_MAX: usize = 8192;

#[derive(Debug)]
pub(crate) struct Dictionary {
    /// Ascending, after a null if the column has any.
    pub(crate) entries: ArrayRef,
}

impl Dictionary {
    /// The dictionary and each row's code. `None` if the type has no order, or if there are more
    /// than `entries_max` values.
    pub(crate) fn build(array: &dyn Array, entries_max: usize) -> Option<(Self, Vec<u64>)> {
        if let Some(booleans) = array.as_boolean_opt() {
            return Self::build_by(array, entries_max, |row| booleans.value(row));
        }
        with_native!(
            array.data_type(),
            N => {
                let values = natives::<N>(array);
                Self::build_by(array, entries_max, |row| values[row].ordinal())
            },
            _ => with_bytes!(array, at => Self::build_by(array, entries_max, at), _ => None)
        )
    }

    /// As [`Self::build`], but only the array's own dictionary is hashed and sorted.
    pub(crate) fn adopt(array: &DictionaryArray<Int32Type>) -> Option<(Self, Vec<u64>)> {
        let (keys, values) = (array.keys(), array.values());
        let null = new_null_array(values.data_type(), usize::from(keys.null_count() > 0));
        let (dictionary, ranks) = Self::build(&concat(&[values, &null]).ok()?, usize::MAX)?;
        let mut codes = map(keys.values(), |key| ranks.get(key as usize).copied().unwrap_or(0));
        if let Some(nulls) = keys.nulls() {
            codes.iter_mut().zip(nulls).for_each(|(code, valid)| *code *= u64::from(valid));
        }
        Some((dictionary, codes))
    }

    fn build_by<K: Copy + Ord + Hash>(
        array: &dyn Array,
        entries_max: usize,
        key: impl Fn(usize) -> K,
    ) -> Option<(Self, Vec<u64>)> {
        // Values are numbered as they first appear, then renumbered in order.
        let mut numbers: HashMap<Option<K>, u32> = HashMap::default();
        let mut first_rows = Vec::new();
        let mut codes = Vec::with_capacity(array.len());
        let nulls = array.nulls();
        for row in 0..array.len() {
            let value = nulls.is_none_or(|nulls| nulls.is_valid(row)).then(|| key(row));
            codes.push(u64::from(*numbers.entry(value).or_insert_with(|| {
                first_rows.push(row as u32);
                first_rows.len() as u32 - 1
            })));
            if first_rows.len() > entries_max {
                return None;
            }
        }
        let mut sorted: Vec<_> = numbers.into_iter().collect();
        sorted.sort_unstable();
        let mut ranks = vec![0; sorted.len()];
        for (rank, &(_, number)) in sorted.iter().enumerate() {
            ranks[number as usize] = rank as u32;
        }
        codes.iter_mut().for_each(|code| *code = ranks[*code as usize].into());
        let rows = sorted.iter().map(|&(_, number)| first_rows[number as usize]);
        Some((Self { entries: compact(take(array, rows.collect())) }, codes))
    }

    pub(crate) fn has_nulls(&self) -> bool {
        self.entries.null_count() > 0
    }

    /// The lowest code that stands for `value` or more; the number of entries if none does.
    pub(crate) fn first_at_least(&self, value: &Value) -> u64 {
        let entries = self.entries.as_ref();
        let codes = entries.null_count()..entries.len();
        let code = match value {
            Value::Bytes(wanted) => with_bytes!(
                entries,
                at => partition_point(codes, |code| at(code) < &wanted[..]),
                _ => codes.end
            ),
            Value::Ordinal(wanted) => with_native!(
                entries.data_type(),
                N => {
                    let values = natives::<N>(entries);
                    partition_point(codes, |code| values[code].ordinal() < *wanted)
                },
                _ => partition_point(codes, |code| Value::at(entries, code).as_ref() < Some(value))
            ),
        };
        code as u64
    }

    pub(crate) fn values(&self, lanes: &Lanes) -> ArrayRef {
        let codes = with_lanes!(lanes, codes => map(codes, |code| code.code() as u32));
        if self.entries.len() > CACHED_ENTRIES_MAX {
            let entries = &self.entries;
            with_bytes!(entries, at => codes.iter().for_each(|&code| prefetch(at(code as usize).as_ptr())), _ => ());
        }
        take(&self.entries, codes)
    }
}

/// The values at positions that are known to be in the array.
pub(crate) fn take(array: &dyn Array, positions: Vec<u32>) -> ArrayRef {
    arrow::compute::take(array, &UInt32Array::from(positions), None)
        .expect("no more is taken than an array of this type once held")
}
