//! Which Postgres type stands for which Arrow type.

use arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use pgwire::api::Type;
use postgres_types::Kind;

/// Each type that a value is sent as, and the type of an array of them.
const ARRAYS: [(Type, Type); 14] = [
    (Type::BOOL, Type::BOOL_ARRAY),
    (Type::INT2, Type::INT2_ARRAY),
    (Type::INT4, Type::INT4_ARRAY),
    (Type::INT8, Type::INT8_ARRAY),
    (Type::FLOAT4, Type::FLOAT4_ARRAY),
    (Type::FLOAT8, Type::FLOAT8_ARRAY),
    (Type::NUMERIC, Type::NUMERIC_ARRAY),
    (Type::TEXT, Type::TEXT_ARRAY),
    (Type::BYTEA, Type::BYTEA_ARRAY),
    (Type::DATE, Type::DATE_ARRAY),
    (Type::TIME, Type::TIME_ARRAY),
    (Type::TIMESTAMP, Type::TIMESTAMP_ARRAY),
    (Type::TIMESTAMPTZ, Type::TIMESTAMPTZ_ARRAY),
    (Type::INTERVAL, Type::INTERVAL_ARRAY),
];

/// The narrowest type that holds every value. Structs and maps are JSON, and so are lists of lists,
/// because an array of Postgres must be rectangular.
pub fn postgres_type(data_type: &DataType) -> Type {
    use DataType::*;
    if let Some(item) = item_type(data_type) {
        let item = postgres_type(item);
        return ARRAYS.into_iter().find(|(of, _)| *of == item).map_or(Type::JSON, |pair| pair.1);
    }
    match data_type {
        Boolean => Type::BOOL,
        Int8 | UInt8 | Int16 => Type::INT2,
        UInt16 | Int32 => Type::INT4,
        UInt32 | Int64 => Type::INT8,
        Float16 | Float32 => Type::FLOAT4,
        Float64 => Type::FLOAT8,
        UInt64 | Decimal32(..) | Decimal64(..) | Decimal128(..) | Decimal256(..) => Type::NUMERIC,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Type::BYTEA,
        Date32 | Date64 => Type::DATE,
        Time32(_) | Time64(_) => Type::TIME,
        Timestamp(_, None) => Type::TIMESTAMP,
        Timestamp(_, Some(_)) => Type::TIMESTAMPTZ,
        Interval(_) | Duration(_) => Type::INTERVAL,
        Struct(_) | Map(..) => Type::JSON,
        Dictionary(_, values) => postgres_type(values),
        RunEndEncoded(_, values) => postgres_type(values.data_type()),
        _ => Type::TEXT,
    }
}

/// The type of the items, if it is any kind of list.
pub(super) fn item_type(data_type: &DataType) -> Option<&DataType> {
    use DataType::*;
    match data_type {
        List(item) | LargeList(item) | FixedSizeList(item, _) => Some(item.data_type()),
        ListView(item) | LargeListView(item) => Some(item.data_type()),
        _ => None,
    }
}

/// What a client means by declaring a parameter's type. With `None`, the statement decides.
pub fn arrow_type(declared: &Type, zone: &str) -> Option<DataType> {
    Some(match *declared {
        Type::BOOL => DataType::Boolean,
        Type::INT2 => DataType::Int16,
        Type::INT4 => DataType::Int32,
        Type::INT8 | Type::OID => DataType::Int64,
        Type::FLOAT4 => DataType::Float32,
        Type::FLOAT8 => DataType::Float64,
        // A value that does not fit this keeps a precision and scale of its own.
        Type::NUMERIC => DataType::Decimal128(38, 0),
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME | Type::CHAR | Type::UUID => {
            DataType::Utf8
        }
        Type::BYTEA => DataType::Binary,
        Type::DATE => DataType::Date32,
        Type::TIME => DataType::Time64(TimeUnit::Nanosecond),
        Type::TIMESTAMP => DataType::Timestamp(TimeUnit::Microsecond, None),
        Type::TIMESTAMPTZ => DataType::Timestamp(TimeUnit::Microsecond, Some(zone.into())),
        Type::INTERVAL => DataType::Interval(IntervalUnit::MonthDayNano),
        _ => match declared.kind() {
            Kind::Array(item) => DataType::new_list(arrow_type(item, zone)?, true),
            _ => return None,
        },
    })
}

/// Postgres's `typmod`: a decimal's precision and scale, or -1.
pub fn modifier(data_type: &DataType) -> i32 {
    use DataType::*;
    let (precision, scale) = match *data_type {
        UInt64 => (20, 0),
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale) => (i32::from(precision), i32::from(scale)),
        _ => return item_type(data_type).map_or(-1, modifier),
    };
    ((precision - scale.min(0)) << 16 | scale.max(0)) + 4
}

/// Postgres's `typlen`: the bytes of every value, or -1.
pub fn size(postgres_type: &Type) -> i16 {
    match *postgres_type {
        Type::BOOL | Type::CHAR => 1,
        Type::INT2 => 2,
        Type::INT4 | Type::FLOAT4 | Type::DATE => 4,
        Type::INT8 | Type::FLOAT8 | Type::TIME | Type::TIMESTAMP | Type::TIMESTAMPTZ => 8,
        Type::INTERVAL => 16,
        _ => -1,
    }
}
