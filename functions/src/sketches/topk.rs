//! Sketches of frequent items, for the commonest values. They keep values as text.

use std::cmp::Reverse;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, Int64Array, ListArray, StringViewArray, StructArray,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::Result;
use datasketches::frequencies::{ErrorType, FrequentItemsSketch, Row};

use super::{Sketch, SketchKind, check_count, items, problem};

pub(super) struct TopK {
    counts: FrequentItemsSketch<String>,
    /// The library does not count the text that it keeps. These two bound it.
    longest_bytes: usize,
    seen_bytes: usize,
}

impl TopK {
    /// Whether values of this type come back from text as they were.
    pub(super) fn takes(of: &DataType) -> bool {
        of.is_string() || of.is_integer() || matches!(of, DataType::Boolean | DataType::Date32)
    }

    /// The commonest first, and equally common ones in the order of their text.
    pub(super) fn top(&self, most: usize) -> Vec<Row<String>> {
        let mut rows = self.counts.frequent_items(ErrorType::NoFalseNegatives);
        rows.sort_unstable_by(|a, b| {
            (Reverse(a.estimate()), a.item()).cmp(&(Reverse(b.estimate()), b.item()))
        });
        rows.truncate(most);
        rows.shrink_to_fit();
        rows
    }
}

fn entry_fields(value: &DataType) -> Fields {
    let fields = [("value", value), ("count", &DataType::Int64), ("error", &DataType::Int64)];
    fields.into_iter().map(|(name, of)| Field::new(name, of.clone(), true)).collect()
}

pub(super) fn list_type(value: &DataType) -> DataType {
    DataType::new_list(DataType::Struct(entry_fields(value)), true)
}

/// An array of [`list_type`].
pub(super) fn lists(tops: &[Vec<Row<String>>], value: &DataType) -> Result<ArrayRef> {
    let rows = || tops.iter().flatten();
    let numbers = |number: fn(&Row<String>) -> u64| {
        Arc::new(Int64Array::from_iter_values(rows().map(|row| number(row) as i64))) as ArrayRef
    };
    let columns = vec![
        cast(&StringViewArray::from_iter_values(rows().map(Row::item)), value)?,
        numbers(Row::upper_bound),
        numbers(|row| row.upper_bound() - row.lower_bound()),
    ];
    let entries = StructArray::try_new(entry_fields(value), columns, None)?;
    let field = Field::new_list_field(DataType::Struct(entry_fields(value)), true);
    let offsets = OffsetBuffer::from_lengths(tops.iter().map(Vec::len));
    Ok(Arc::new(ListArray::try_new(field.into(), offsets, Arc::new(entries), None)?))
}

impl Sketch for TopK {
    const KIND: SketchKind = SketchKind::TopK;

    type Item = str;

    fn for_each(values: &ArrayRef, visit: impl FnMut(usize, &str)) -> Result<()> {
        items::each(cast(values, &DataType::Utf8View)?.as_string_view(), visit);
        Ok(())
    }

    fn new(bits: u8, first: &str) -> Self {
        let counts = FrequentItemsSketch::new(1 << bits).expect("the size is within the limits");
        let mut sketch = Self { counts, longest_bytes: 0, seen_bytes: 0 };
        sketch.add(first);
        sketch
    }

    fn add(&mut self, item: &str) {
        self.counts.update_ref(item);
        self.longest_bytes = self.longest_bytes.max(item.len());
        self.seen_bytes += item.len();
    }

    fn absorb(&mut self, other: &Self) -> Result<()> {
        check_count(self.counts.total_weight() + other.counts.total_weight())?;
        self.counts.merge(&other.counts);
        self.longest_bytes = self.longest_bytes.max(other.longest_bytes);
        self.seen_bytes += other.seen_bytes;
        Ok(())
    }

    fn parse(bytes: &[u8]) -> Result<Self, String> {
        let counts = FrequentItemsSketch::<String>::deserialize(bytes).map_err(problem)?;
        check_count(counts.total_weight()).map_err(|_| "its count is too large")?;
        let rows = counts.frequent_items(ErrorType::NoFalseNegatives);
        let longest_bytes = rows.iter().map(|row| row.item().len()).max().unwrap_or(0);
        Ok(Self { counts, longest_bytes, seen_bytes: bytes.len() })
    }

    fn to_bytes(&self) -> Vec<u8> {
        self.counts.serialize()
    }

    fn bits(&self) -> u8 {
        self.counts.lg_max_map_size()
    }

    fn heap_bytes(&self) -> usize {
        let text_bytes = self.seen_bytes.min(self.counts.num_retained() * self.longest_bytes);
        self.counts.estimated_size() + text_bytes
    }
}
