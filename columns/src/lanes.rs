//! Codes side by side in whole bytes, as the kernels take them.

use std::borrow::Cow;
use std::fmt::Debug;

use fearless_simd::{Simd, SimdInt, SimdIntElement};

/// An unsigned integer that holds one code.
pub(crate) trait Lane: SimdIntElement + Into<u64> + Debug + Send + Sync + 'static {
    type Vector<S: Simd>: SimdInt<S, Element = Self>;

    /// Cuts a code to this width.
    fn cut(code: u64) -> Self;

    fn wrap(codes: Cow<'_, [Self]>) -> Lanes<'_>;

    #[inline(always)]
    fn code(self) -> u64 {
        self.into()
    }
}

macro_rules! lane {
    ($lane:ty, $vector:ident, $variant:ident) => {
        impl Lane for $lane {
            type Vector<S: Simd> = S::$vector;

            #[inline(always)]
            fn cut(code: u64) -> Self {
                code as Self
            }

            fn wrap(codes: Cow<'_, [Self]>) -> Lanes<'_> {
                Lanes::$variant(codes)
            }
        }
    };
}
lane!(u8, u8s, U8);
lane!(u16, u16s, U16);
lane!(u32, u32s, U32);
lane!(u64, u64s, U64);

/// Some codes, all of one width.
#[derive(Debug)]
pub(crate) enum Lanes<'a> {
    U8(Cow<'a, [u8]>),
    U16(Cow<'a, [u16]>),
    U32(Cow<'a, [u32]>),
    U64(Cow<'a, [u64]>),
}

/// Runs `$then` with `$codes` bound to the slice in `$lanes`, whatever its width.
macro_rules! with_lanes {
    ($lanes:expr, $codes:ident => $then:expr) => {
        match $lanes {
            $crate::lanes::Lanes::U8($codes) => $then,
            $crate::lanes::Lanes::U16($codes) => $then,
            $crate::lanes::Lanes::U32($codes) => $then,
            $crate::lanes::Lanes::U64($codes) => $then,
        }
    };
}
pub(crate) use with_lanes;

/// Runs `$then` with `$lane` naming the narrowest type that holds `$code_count` codes.
macro_rules! with_width {
    ($code_count:expr, $lane:ident => $then:expr) => {{
        macro_rules! run {
            ($chosen:ty) => {{
                type $lane = $chosen;
                $then
            }};
        }
        match $crate::lanes::bits_for($code_count) {
            ..=8 => run!(u8),
            9..=16 => run!(u16),
            17..=32 => run!(u32),
            _ => run!(u64),
        }
    }};
}
pub(crate) use with_width;

/// The bits that tell this many codes apart.
pub(crate) fn bits_for(code_count: u64) -> u32 {
    u64::BITS - code_count.saturating_sub(1).leading_zeros()
}

/// Compiles `$body` for each set of vector instructions, and runs the best that this CPU has.
/// Only what is inlined into it gains.
macro_rules! vectorized {
    ($body:expr) => {
        fearless_simd::dispatch!(fearless_simd::Level::new(), _simd => $body)
    };
    ($simd:ident => $body:expr) => {
        fearless_simd::dispatch!(fearless_simd::Level::new(), $simd => $body)
    };
}
pub(crate) use vectorized;

/// `items.iter().map(convert).collect()`, but sure to be inlined into [`vectorized`].
#[inline(always)]
pub(crate) fn map<T: Copy, U>(items: &[T], mut convert: impl FnMut(T) -> U) -> Vec<U> {
    let mut converted = Vec::with_capacity(items.len());
    for (slot, &item) in converted.spare_capacity_mut().iter_mut().zip(items) {
        slot.write(convert(item));
    }
    // SAFETY: the capacity is at least `items.len()`, and the loop wrote that many.
    unsafe { converted.set_len(items.len()) };
    converted
}
