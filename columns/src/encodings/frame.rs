//! Frame of reference: numbers as counts of equal steps from their minimum.
//!
//! `[530, 500, 510]` has the origin `500`, the step `10` and the codes `[3, 0, 1]`. With nulls, the
//! origin lies a step lower, which frees the code zero for them.

use arrow::array::{Array, ArrayData, ArrayRef, make_array};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::datatypes::DataType;

use crate::lanes::{Lane, Lanes, map, vectorized, with_lanes};
use crate::ordinal::{Ordinal, natives, with_native};

/// A code stands for the value whose ordinal is `origin + code * step`.
#[derive(Clone, Debug)]
pub(crate) struct Frame {
    pub(crate) data_type: DataType,
    pub(crate) origin: i128,
    pub(crate) step: u64,
    pub(crate) code_count: u64,
    pub(crate) has_nulls: bool,
}

impl Frame {
    /// `None` if the values are not numbers, are all null, or lie too far apart.
    pub(crate) fn fit(array: &dyn Array) -> Option<Self> {
        with_native!(array.data_type(), N => Self::fit_natives::<N>(array), _ => None)
    }

    fn fit_natives<N: Ordinal>(array: &dyn Array) -> Option<Self> {
        let values = natives::<N>(array);
        let valid = |row: &usize| array.nulls().is_none_or(|nulls| nulls.is_valid(*row));
        let present: Vec<N>;
        let values = if array.null_count() > 0 {
            present = (0..values.len()).filter(valid).map(|row| values[row]).collect();
            &present[..]
        } else {
            &values[..]
        };
        let ordinals = values.iter().map(|value| value.ordinal());
        let (min, max) = (ordinals.clone().min()?, ordinals.clone().max()?);
        let reach = u64::try_from(max.checked_sub(min)?).ok()?;
        let mut step = reach.max(1);
        for ordinal in ordinals {
            if step == 1 {
                break;
            }
            step = greatest_common_divisor((ordinal - min) as u64, step);
        }
        let has_nulls = array.null_count() > 0;
        Some(Self {
            data_type: array.data_type().clone(),
            origin: min.checked_sub(i128::from(step) * i128::from(has_nulls))?,
            step,
            code_count: (reach / step).checked_add(1 + u64::from(has_nulls))?,
            has_nulls,
        })
    }

    /// The codes of the array that the frame was fitted to.
    pub(crate) fn encode(&self, array: &dyn Array) -> Vec<u64> {
        let first = u64::from(self.has_nulls);
        let min = self.ordinal(first);
        let code = |ordinal: i128| {
            let distance = ordinal.wrapping_sub(min) as u64;
            first.wrapping_add(if self.step == 1 { distance } else { distance / self.step })
        };
        let mut codes = with_native!(
            array.data_type(),
            N => map(&natives::<N>(array), |value| code(value.ordinal())),
            _ => unreachable!("frames are fitted only to numbers")
        );
        if let Some(nulls) = array.nulls() {
            codes.iter_mut().zip(nulls).for_each(|(code, valid)| *code *= u64::from(valid));
        }
        codes
    }

    #[inline(always)]
    pub(crate) fn ordinal(&self, code: u64) -> i128 {
        self.origin.wrapping_add(i128::from(code).wrapping_mul(self.step.into()))
    }

    /// The lowest code that stands for `ordinal` or more; `code_count` if none does.
    pub(crate) fn first_at_least(&self, ordinal: i128) -> u64 {
        let distance = ordinal.saturating_sub(self.origin).max(0) as u128;
        let steps = if self.step == 1 { distance } else { distance.div_ceil(self.step.into()) };
        steps.clamp(self.has_nulls.into(), self.code_count.into()) as u64
    }

    pub(crate) fn values(&self, lanes: &Lanes) -> ArrayRef {
        with_lanes!(lanes, codes => self.decode(codes))
    }

    fn decode<L: Lane>(&self, codes: &[L]) -> ArrayRef {
        let values = with_native!(
            &self.data_type,
            N => Buffer::from_vec(self.natives::<L, N>(codes)),
            _ => unreachable!("frames are fitted only to numbers")
        );
        let nulls = self.has_nulls.then(|| {
            let valid = |row: usize| codes[row].code() != 0;
            NullBuffer::new(arrow::buffer::BooleanBuffer::collect_bool(codes.len(), valid))
        });
        let data = ArrayData::builder(self.data_type.clone()).len(codes.len());
        make_array(data.add_buffer(values).nulls(nulls).build().expect("one value for each code"))
    }

    fn natives<L: Lane, N: Ordinal>(&self, codes: &[L]) -> Vec<N> {
        let frame = self.clone();
        vectorized!(map(codes, |code| N::from_ordinal(frame.ordinal(code.code()))))
    }
}

/// Quick where `b` already divides `a`.
pub fn greatest_common_divisor(mut a: u64, mut b: u64) -> u64 {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}
