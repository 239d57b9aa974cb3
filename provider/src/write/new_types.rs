//! The type that a field's values give a new column.

use std::sync::Arc;

use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, FieldRef};
use fulmar_exec::files::map_leaves;

/// The least places of a decimal column whose type comes from the values that happen to be first.
const DECIMAL_PLACES: i8 = 9;

/// Whether it can hold nothing but nulls, and lists and structs of them.
pub(super) fn is_untyped(given: &DataType) -> bool {
    match given {
        Null => true,
        List(item) | LargeList(item) | FixedSizeList(item, _) => is_untyped(item.data_type()),
        Struct(fields) => fields.iter().all(|field| is_untyped(field.data_type())),
        Union(members, _) => members.iter().all(|(_, member)| is_untyped(member.data_type())),
        _ => false,
    }
}

/// A part that has no type, beside others that have one, becomes text.
pub(super) fn new_type(given: &DataType) -> DataType {
    map_leaves(&unmixed(given), &mut |leaf| if leaf.is_null() { Utf8View } else { leaf.clone() })
}

fn unmixed(given: &DataType) -> DataType {
    map_leaves(given, &mut |leaf| match leaf {
        Union(members, _) => {
            let types = members.iter().map(|(_, member)| roomy(unmixed(member.data_type())));
            types.fold(Null, |known, next| common(&known, &next))
        }
        other => other.clone(),
    })
}

fn roomy(given: DataType) -> DataType {
    let Decimal128(precision, scale) = given else { return given };
    let spare = DECIMAL128_MAX_PRECISION.saturating_sub(precision) as i8;
    Decimal128(DECIMAL128_MAX_PRECISION, scale.max(DECIMAL_PLACES.min(scale.saturating_add(spare))))
}

/// The one that is likelier to hold the other's values. Any that it does not hold are refused.
fn common(first: &DataType, second: &DataType) -> DataType {
    let joined = |one: &FieldRef, other: &FieldRef| {
        Arc::new(one.as_ref().clone().with_data_type(common(one.data_type(), other.data_type())))
    };
    match (first, second) {
        (List(one), List(other)) => List(joined(one, other)),
        (Struct(own), Struct(others)) => {
            let shared = own.iter().map(|one| match others.find(one.name()) {
                Some((_, other)) => joined(one, other),
                None => one.clone(),
            });
            let added = others.iter().filter(|other| own.find(other.name()).is_none());
            Struct(shared.chain(added.cloned()).collect())
        }
        _ if breadth(second) > breadth(first) => second.clone(),
        _ => first.clone(),
    }
}

fn breadth(of: &DataType) -> (u8, i8) {
    match of {
        Null => (0, 0),
        Int64 | Timestamp(..) => (2, 0),
        UInt64 => (3, 0),
        Decimal128(_, scale) | Decimal256(_, scale) => (4, *scale),
        Float16 | Float32 => (5, 0),
        Float64 => (5, 1),
        Utf8 | LargeUtf8 | Utf8View => (6, 0),
        _ => (1, 0),
    }
}
