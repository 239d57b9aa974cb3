//! The merge functions of columns that hold sketches.

use arrow::array::{ArrayRef, AsArray, LargeBinaryBuilder};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use fulmar_catalog::Merge;
use fulmar_functions::SketchKind;

use super::{Groups, Reduced};

/// What a column with this merge function holds, if it is sketches.
pub fn sketch_of(merge: Merge) -> Option<SketchKind> {
    match merge {
        Merge::Hll => Some(SketchKind::Hll),
        Merge::Theta => Some(SketchKind::Theta),
        Merge::Kll => Some(SketchKind::Kll),
        Merge::TopK => Some(SketchKind::TopK),
        Merge::Sum | Merge::Min | Merge::Max | Merge::First | Merge::Last => None,
    }
}

/// Each delta was checked when it was written, so a union fails only if its count does not fit.
pub(super) fn unions(
    kind: SketchKind,
    values: &ArrayRef,
    groups: &Groups,
) -> Result<Reduced, ArrowError> {
    let (sketches, mut of_groups) =
        (cast(values, &DataType::LargeBinary)?, vec![Vec::new(); groups.count()]);
    for (sketch, &group) in sketches.as_binary::<i64>().iter().zip(groups.of_rows()) {
        of_groups[group as usize].extend(sketch);
    }
    let (mut unions, mut unfit) = (LargeBinaryBuilder::new(), Vec::new());
    for (group, deltas) in (0..).zip(&of_groups) {
        match deltas[..] {
            [only] => unions.append_value(only),
            _ => unions.append_option(kind.union(deltas).unwrap_or_else(|_| {
                unfit.push(group);
                Some(deltas[0].to_vec())
            })),
        }
    }
    Ok(Reduced { values: cast(&unions.finish(), values.data_type())?, unfit })
}
