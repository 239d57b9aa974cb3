//! The codes that a filter keeps.

use std::ops::Range;
use std::sync::OnceLock;

use arrow::array::BooleanArray;

use crate::Intervals;

/// Above this many codes, a table of them would cost more to fill than a search per row.
const TABLE_CODES_MAX: u64 = 1 << 22;

/// Some of the codes of one column, or of the cells of one grid.
#[derive(Debug)]
pub struct CodeSet {
    pub(crate) codes: Intervals<u64>,
    code_count: u64,
    table: OnceLock<Vec<u8>>,
    nibbles: OnceLock<[[u8; 16]; 2]>,
}

impl CodeSet {
    /// The ranges come in order, and end at `code_count` or before.
    pub(crate) fn new(ranges: impl IntoIterator<Item = Range<u64>>, code_count: u64) -> Self {
        let codes = Intervals::of_sorted(ranges);
        Self { codes, code_count, table: OnceLock::new(), nibbles: OnceLock::new() }
    }

    /// The codes whose verdict is true, given one for each code.
    pub fn of_verdicts(verdicts: &BooleanArray) -> Self {
        let truths = crate::selection::truths(verdicts);
        let ranges = truths.set_slices().map(|(start, end)| start as u64..end as u64);
        Self::new(ranges, verdicts.len() as u64)
    }

    /// From the lowest code in the set to the highest.
    pub(crate) fn span(&self) -> Range<u64> {
        let ends = self.codes.ranges().next().zip(self.codes.ranges().next_back());
        ends.map_or(0..0, |(first, last)| first.start..last.end)
    }

    /// One byte for each code, which is not zero if the code is in the set.
    pub(crate) fn table(&self) -> Option<&[u8]> {
        let fill = || {
            let mut table = vec![0; self.code_count as usize];
            for range in self.codes.ranges() {
                table[range.start as usize..range.end as usize].fill(1);
            }
            table
        };
        (self.code_count <= TABLE_CODES_MAX).then(|| self.table.get_or_init(fill).as_slice())
    }

    /// A bit for each code, for columns whose codes are bytes.
    pub(crate) fn nibbles(&self) -> &[[u8; 16]; 2] {
        self.nibbles.get_or_init(|| {
            let mut nibbles = [[0; 16]; 2];
            for code in self.codes.ranges().flatten().map(|code| code as usize) {
                nibbles[code / 128][code % 16] |= 1 << (code / 16 % 8);
            }
            nibbles
        })
    }
}
