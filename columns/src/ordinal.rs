//! Every fixed-width value as an integer that sorts the way the value does.
//!
//! Integers, decimals, dates and times are their own ordinals. A float's is its bits, arranged in
//! IEEE total order: `-NaN < -∞ < -0.0 < 0.0 < ∞ < NaN`.

use arrow::datatypes::ArrowNativeType;

/// A native type whose values map one to one onto ordered integers.
pub(crate) trait Ordinal: ArrowNativeType {
    fn ordinal(self) -> i128;

    /// The value whose ordinal, cut to this type's width, is `ordinal`.
    fn from_ordinal(ordinal: i128) -> Self;
}

macro_rules! integer_ordinal {
    ($($native:ty),*) => {$(
        impl Ordinal for $native {
            #[inline(always)]
            fn ordinal(self) -> i128 {
                self as i128
            }

            #[inline(always)]
            fn from_ordinal(ordinal: i128) -> Self {
                ordinal as Self
            }
        }
    )*};
}
integer_ordinal!(i8, i16, i32, i64, i128, u8, u16, u32, u64);

macro_rules! float_ordinal {
    ($native:ty, $signed:ty) => {
        impl Ordinal for $native {
            #[inline(always)]
            fn ordinal(self) -> i128 {
                let bits = self.to_bits() as $signed;
                (if bits < 0 { bits ^ <$signed>::MAX } else { bits }) as i128
            }

            #[inline(always)]
            fn from_ordinal(ordinal: i128) -> Self {
                let bits = ordinal as $signed;
                Self::from_bits((if bits < 0 { bits ^ <$signed>::MAX } else { bits }) as _)
            }
        }
    };
}
float_ordinal!(f32, i32);
float_ordinal!(f64, i64);

/// Runs `$then` with `$native` naming the [`Ordinal`] type that stores `$data_type`, or else
/// `$otherwise`.
macro_rules! with_native {
    ($data_type:expr, $native:ident => $then:expr, _ => $otherwise:expr) => {{
        use arrow::datatypes::DataType::*;
        macro_rules! run {
            ($chosen:ty) => {{
                type $native = $chosen;
                $then
            }};
        }
        match $data_type {
            Int8 => run!(i8),
            Int16 => run!(i16),
            Int32 | Date32 | Time32(_) | Decimal32(..) => run!(i32),
            Int64 | Date64 | Time64(_) | Timestamp(..) | Duration(_) | Decimal64(..) => run!(i64),
            Decimal128(..) => run!(i128),
            UInt8 => run!(u8),
            UInt16 => run!(u16),
            UInt32 => run!(u32),
            UInt64 => run!(u64),
            Float32 => run!(f32),
            Float64 => run!(f64),
            _ => $otherwise,
        }
    }};
}
pub(crate) use with_native;

/// The values of a fixed-width array, whatever logical type wraps them.
pub(crate) fn natives<N: Ordinal>(
    array: &dyn arrow::array::Array,
) -> arrow::buffer::ScalarBuffer<N> {
    let data = array.to_data();
    arrow::buffer::ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}
