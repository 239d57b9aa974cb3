//! Zones from Parquet's statistics, claiming no more than every writer got right.

use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Float64Type};
use fulmar_catalog::{Value, Zone};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::{ColumnOrder, ConvertedType, SortOrder, Type as PhysicalType};
use parquet::errors::ParquetError;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::page_index::column_index::ColumnIndexMetaData;

use super::convert::convert;
use super::footer::Footer;
use super::types::{is_bytes, widens};

type Bounds = (Option<Value>, Option<Value>);

impl Footer {
    /// The zone of a whole field, in the type `to`.
    pub fn zone(&self, field: usize, to: &DataType) -> Zone {
        let empty = Zone { may_hold_nulls: false, ..Zone::NULLS };
        self.row_group_zones(field, to).iter().fold(empty, |all, zone| all.union(zone))
    }

    /// Whether the statistics show a null in the field.
    pub fn counts_nulls(&self, field: usize) -> bool {
        let mut groups = self.metadata().row_groups().iter();
        self.flat_leaf(field)
            .is_some_and(|leaf| groups.any(|group| null_count(group, leaf).is_some_and(|n| n > 0)))
    }

    pub(super) fn row_group_zones(&self, field: usize, to: &DataType) -> Vec<Zone> {
        let groups = self.metadata().row_groups();
        let Some(leaf) = self.flat_leaf(field) else { return vec![Zone::UNKNOWN; groups.len()] };
        let bounds = self.bounds(field, to, groups.len(), |statistics| {
            Ok([statistics.row_group_mins(groups)?, statistics.row_group_maxes(groups)?])
        });
        let zones = groups.iter().zip(bounds).map(|(group, bounds)| {
            let statistics = group.column(leaf).statistics();
            let is_legacy = statistics.is_some_and(|statistics| statistics.is_min_max_deprecated());
            let bounds = if self.is_ordered(leaf, is_legacy) { bounds } else { (None, None) };
            self.zone_between(field, bounds, null_count(group, leaf), group.num_rows() as u64)
        });
        zones.collect()
    }

    /// The first row within the row group and the zone of each page, if the file records them.
    pub(super) fn page_zones(
        &self,
        field: usize,
        to: &DataType,
        group: usize,
    ) -> Option<Vec<(u64, Zone)>> {
        let leaf = self.flat_leaf(field)?;
        let (indexes, places) = (self.metadata().column_index()?, self.metadata().offset_index()?);
        let index = indexes.get(group)?.get(leaf)?;
        let pages = places.get(group)?.get(leaf)?.page_locations();
        let starts = pages.iter().map(|page| page.first_row_index as u64);
        let edges: Vec<_> =
            starts.chain([self.metadata().row_group(group).num_rows() as u64]).collect();
        let is_absent = matches!(index, ColumnIndexMetaData::NONE);
        if is_absent
            || index.num_pages() != pages.len() as u64
            || edges[0] != 0
            || !edges.is_sorted()
        {
            return None;
        }
        let bounds = self.bounds(field, to, pages.len(), |statistics| {
            Ok([
                statistics.data_page_mins(indexes, places, [&group])?,
                statistics.data_page_maxes(indexes, places, [&group])?,
            ])
        });
        let zones = bounds.into_iter().enumerate().map(|(page, bounds)| {
            let bounds = if self.is_ordered(leaf, false) { bounds } else { (None, None) };
            let nulls = index.null_counts().and_then(|counts| (*counts.get(page)?).try_into().ok());
            (edges[page], self.zone_between(field, bounds, nulls, edges[page + 1] - edges[page]))
        });
        Some(zones.collect())
    }

    /// A nested field's statistics count its items, not its rows.
    fn flat_leaf(&self, field: usize) -> Option<usize> {
        let data_type = self.fields()[field].data_type();
        (!data_type.is_nested() && !data_type.is_null()).then(|| self.leaves(field).start)
    }

    /// Whether the writer compared the leaf's values as we do.
    fn is_ordered(&self, leaf: usize, is_legacy: bool) -> bool {
        let file = self.metadata().file_metadata();
        let column = file.schema_descr().column(leaf);
        let order = file.column_orders().and_then(|orders| orders.get(leaf).copied());
        let is_declared = matches!(order, Some(ColumnOrder::TYPE_DEFINED_ORDER(_))) && !is_legacy;
        let is_decimal = column.converted_type() == ConvertedType::DECIMAL;
        match (column.physical_type(), column.sort_order()) {
            _ if order == Some(ColumnOrder::UNKNOWN) => false,
            (PhysicalType::INT96, _) | (_, SortOrder::UNDEFINED) => false,
            // Decimals of different lengths were compared as plain bytes by several writers, and
            // those of one length by Arrow's C++ library while it had its old name.
            (PhysicalType::BYTE_ARRAY, _) if is_decimal => false,
            (PhysicalType::FIXED_LEN_BYTE_ARRAY, _) if is_decimal => {
                is_declared && !file.created_by().is_some_and(|by| by.starts_with("parquet-cpp "))
            }
            // Before files declared an order, every comparison was signed, even of bytes.
            (PhysicalType::BOOLEAN, _) | (_, SortOrder::SIGNED) => true,
            (_, SortOrder::UNSIGNED) => is_declared,
        }
    }

    /// `count` pairs of bounds in the type `to`. What cannot be read or converted is no bound.
    fn bounds(
        &self,
        field: usize,
        to: &DataType,
        count: usize,
        read: impl FnOnce(StatisticsConverter<'_>) -> Result<[ArrayRef; 2], ParquetError>,
    ) -> Vec<Bounds> {
        let (leaf, schema) = (self.leaves(field).start, self.arrow.parquet_schema());
        let own = &self.fields()[field];
        // The library reads no bounds of durations, so they are read as the integers they are.
        let is_duration = matches!(own.data_type(), DataType::Duration(_));
        let stored = if is_duration { &Field::new("", DataType::Int64, true) } else { &**own };
        let read = || read(StatisticsConverter::from_column_index(leaf, stored, schema)?);
        let arrays = catch_unwind(AssertUnwindSafe(read)).ok().and_then(Result::ok);
        let converted = arrays.and_then(|[mins, maxes]| {
            let typed = |bounds: ArrayRef| {
                if is_duration { cast(&bounds, own.data_type()).ok() } else { Some(bounds) }
            };
            Some((in_type(&typed(mins)?, to, -0.0)?, in_type(&typed(maxes)?, to, 0.0)?))
        });
        let Some((mins, maxes)) = converted.filter(|(a, b)| a.len() == count && b.len() == count)
        else {
            return vec![(None, None); count];
        };
        let pairs = (0..count).map(|row| match (Value::at(&mins, row), Value::at(&maxes, row)) {
            (Some(min), Some(max)) if min <= max => (Some(min), Some(max)),
            // A NaN or an overflow in one bound casts doubt on the other.
            _ => (None, None),
        });
        pairs.collect()
    }

    fn zone_between(&self, field: usize, bounds: Bounds, nulls: Option<u64>, rows: u64) -> Zone {
        let leaf = self.arrow.parquet_schema().column(self.leaves(field).start);
        let nulls = if leaf.max_def_level() == 0 { Some(0) } else { nulls };
        if nulls == Some(rows) {
            return Zone { may_hold_nulls: rows > 0, ..Zone::NULLS };
        }
        let may_hide_nan = self.fields()[field].data_type().is_floating()
            || matches!(leaf.physical_type(), PhysicalType::FLOAT | PhysicalType::DOUBLE);
        Zone { may_hide_nan, ..Zone::between(bounds.0, bounds.1, nulls != Some(0)) }
    }
}

fn null_count(group: &RowGroupMetaData, leaf: usize) -> Option<u64> {
    group.column(leaf).statistics()?.null_count_opt()
}

/// Bounds in the column's type. A float's zero becomes `zero`, as either sign stands for both.
fn in_type(bounds: &ArrayRef, to: &DataType, zero: f64) -> Option<ArrayRef> {
    let to = if let DataType::Dictionary(_, values) = to { values } else { to };
    let from = bounds.data_type();
    if is_bytes(from) {
        // A bound that was cut short need not be valid text.
        return is_bytes(to).then(|| bounds.clone());
    }
    // Only these conversions keep the order.
    if !widens(from, to) && !widens(to, from) {
        return None;
    }
    let bounds = convert(bounds, to).ok()?;
    if !to.is_floating() {
        return Some(bounds);
    }
    let floats = cast(&bounds, &DataType::Float64).ok()?;
    let floats = floats.as_primitive::<Float64Type>().iter().map(|bound| {
        bound.filter(|bound| !bound.is_nan()).map(|bound| if bound == 0.0 { zero } else { bound })
    });
    cast(&floats.collect::<Float64Array>(), to).ok()
}

/// Whether a column's zone shows that it holds no NaN.
pub(super) fn rules_out_nan(zone: &Zone, data_type: &DataType) -> bool {
    let infinities = Float64Array::from(vec![f64::NEG_INFINITY, f64::INFINITY]);
    data_type.is_floating()
        && !zone.may_hide_nan
        && cast(&infinities, data_type).is_ok_and(|infinities| {
            let [least, greatest] = [0, 1].map(|row| Value::at(&infinities, row));
            zone.min.is_some() && zone.max.is_some() && zone.min >= least && zone.max <= greatest
        })
}
