//! One view of Arrow's many string and binary arrays.

/// Runs `$then` with `$at` bound to a function from a row of `$array` to its bytes, or else
/// `$otherwise`.
macro_rules! with_bytes {
    ($array:expr, $at:ident => $then:expr, _ => $otherwise:expr) => {{
        use arrow::array::AsArray;
        use arrow::datatypes::DataType::*;
        macro_rules! run {
            ($typed:expr) => {{
                let typed = $typed;
                let $at = |row: usize| -> &[u8] { typed.value(row).as_ref() };
                $then
            }};
        }
        match $array.data_type() {
            Utf8 => run!($array.as_string::<i32>()),
            LargeUtf8 => run!($array.as_string::<i64>()),
            Utf8View => run!($array.as_string_view()),
            Binary => run!($array.as_binary::<i32>()),
            LargeBinary => run!($array.as_binary::<i64>()),
            BinaryView => run!($array.as_binary_view()),
            FixedSizeBinary(_) => run!($array.as_fixed_size_binary()),
            _ => $otherwise,
        }
    }};
}
pub(crate) use with_bytes;

/// Lets go of the text that an array of views shares with others but does not use.
pub fn compact(array: arrow::array::ArrayRef) -> arrow::array::ArrayRef {
    use arrow::array::AsArray;
    if let Some(views) = array.as_string_view_opt() {
        std::sync::Arc::new(views.gc())
    } else if let Some(views) = array.as_binary_view_opt() {
        std::sync::Arc::new(views.gc())
    } else {
        array
    }
}
