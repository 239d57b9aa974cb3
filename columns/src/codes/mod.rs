//! The ways to lay out one code for each row. In all of them any row is quick to reach.

mod flat;
mod packed;
mod runs;
mod split;

use std::borrow::Cow;
use std::fmt::Debug;

use self::flat::Flat;
use self::packed::Packed;
use self::runs::Runs;
use self::split::Split;
use crate::lanes::{Lanes, bits_for, with_width};
use crate::{CodeSet, Encoding, Rows};

/// A code for each row of a column.
pub(crate) trait Codes: Debug + Send + Sync {
    fn name(&self) -> &'static str;

    fn memory_bytes(&self) -> usize;

    /// How many of its bytes a filter reads.
    fn filtered_bytes(&self) -> usize {
        self.memory_bytes()
    }

    fn at(&self, row: usize) -> u64;

    fn is_below(&self, row: usize, code: u64) -> bool {
        self.at(row) < code
    }

    fn read(&self, rows: &Rows) -> Lanes<'_>;

    /// The top bits of these rows' codes and how far they are shifted, if those are stored apart.
    fn tops(&self, _: &Rows) -> Option<(Cow<'_, [u16]>, u32)> {
        None
    }

    /// Clears the bits of the rows whose codes are not in the set. `first_row` is that of the first
    /// bit, and starts a word.
    fn keep(&self, set: &CodeSet, first_row: usize, words: &mut [u64]);
}

/// Judging a run costs about as much as comparing this many bytes of codes.
const RUN_COST_BYTES: usize = 64;

/// Lays out codes that are all below `code_count`.
pub(crate) fn lay_out(codes: &[u64], code_count: u64, encoding: Encoding) -> Box<dyn Codes> {
    let bits = bits_for(code_count);
    let runs_pay = || {
        let runs = codes.windows(2).filter(|pair| pair[0] != pair[1]).count();
        runs * RUN_COST_BYTES <= codes.len() * (bits.div_ceil(8) as usize).next_power_of_two()
    };
    match encoding {
        Encoding::BitPacked if bits <= Packed::BITS_MAX => Box::new(Packed::new(codes, bits)),
        Encoding::Runs => with_width!(code_count, L => Box::new(Runs::<L>::new(codes))),
        Encoding::Adaptive if runs_pay() => lay_out(codes, code_count, Encoding::Runs),
        _ if (17..=24).contains(&bits) => Box::new(Split::<u8, u32>::new(codes, bits)),
        _ if (33..=48).contains(&bits) => Box::new(Split::<u32, u64>::new(codes, bits)),
        _ => with_width!(code_count, L => Box::new(Flat::<L>::new(codes.iter().copied()))),
    }
}
