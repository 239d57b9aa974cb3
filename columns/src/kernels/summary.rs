//! Counts, sums and extremes of a column, taken on its codes and turned into values at the end.

use std::sync::Arc;

use arrow::array::ArrayRef;

use crate::lanes::{Lane, Lanes, vectorized, with_lanes};
use crate::mask::LiveSummaries;
use crate::{Arithmetic, BLOCK_ROWS, Coded, Mask, Rows, roll_up};

/// What one group has seen. No field can overflow in fewer than 2^32 rows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Summary {
    /// Of the values that are not null.
    pub(crate) count: u64,
    /// Of the low and the high 32 bits of the codes.
    low_sum: u64,
    high_sum: u64,
    /// One less where there are nulls, so that their code, zero, wraps round and never wins.
    pub(crate) min: u64,
    pub(crate) max: u64,
}

impl Summary {
    const EMPTY: Self = Self { count: 0, low_sum: 0, high_sum: 0, min: u64::MAX, max: 0 };

    pub(crate) fn of(codes: &[u64], has_nulls: bool) -> Self {
        let mut summary = [Self::EMPTY];
        match has_nulls {
            true => update::<_, true, true>(&mut summary, codes, None),
            false => update::<_, false, true>(&mut summary, codes, None),
        }
        summary[0]
    }

    #[inline(always)]
    fn add<L: Lane, const NULLS: bool>(&mut self, lane: L) {
        let code = lane.code();
        self.count += u64::from(!NULLS || code != 0);
        self.low_sum += code & u64::from(u32::MAX);
        self.high_sum += code >> 32;
    }

    fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.low_sum += other.low_sum;
        self.high_sum += other.high_sum;
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
    }
}

/// Summarises one column for each of a number of groups.
#[derive(Debug)]
pub struct Summaries {
    source: Source,
    extremes: bool,
    groups: Vec<Summary>,
    /// Set once a block has had deleted rows.
    live_blocks: Option<LiveSummaries>,
}

#[derive(Clone, Debug)]
enum Source {
    Column(Arc<Coded>),
    Computed(Arithmetic),
}

impl Summaries {
    pub const BYTES_PER_GROUP: usize = size_of::<Summary>();

    pub fn new(column: Arc<Coded>, groups: usize) -> Self {
        Self::of(Source::Column(column), groups)
    }

    /// It gives counts and sums, and takes no blocks.
    pub fn of_arithmetic(arithmetic: Arithmetic, groups: usize) -> Self {
        Self::of(Source::Computed(arithmetic), groups)
    }

    fn of(source: Source, groups: usize) -> Self {
        Self { source, extremes: false, groups: vec![Summary::EMPTY; groups], live_blocks: None }
    }

    pub fn has_nulls(&self) -> bool {
        match &self.source {
            Source::Column(column) => column.has_nulls(),
            Source::Computed(arithmetic) => arithmetic.has_nulls(),
        }
    }

    fn column(&self) -> &Arc<Coded> {
        let Source::Column(column) = &self.source else { unreachable!("only sums are computed") };
        column
    }

    /// Makes later updates serve [`Self::mins`] and [`Self::maxes`] too.
    pub fn track_extremes(&mut self) {
        self.extremes = true;
    }

    /// Adds each row to its group, or all to the only one.
    pub fn update(&mut self, rows: &Rows, groups: Option<&[u32]>) {
        let lanes = match &self.source {
            Source::Column(column) => column.codes.read(rows),
            Source::Computed(arithmetic) => Lanes::U64(arithmetic.codes(rows).into()),
        };
        let (has_nulls, summaries) = (self.has_nulls(), &mut self.groups[..]);
        with_lanes!(&lanes, codes => match (has_nulls, self.extremes) {
            (false, false) => update::<_, false, false>(summaries, codes, groups),
            (false, true) => update::<_, false, true>(summaries, codes, groups),
            (true, false) => update::<_, true, false>(summaries, codes, groups),
            (true, true) => update::<_, true, true>(summaries, codes, groups),
        });
    }

    /// The summary of a block's live rows, which are read once for all queries.
    fn of_live(&mut self, block: usize, mask: &Mask) -> Summary {
        let known = self.live_blocks.take().unwrap_or_else(|| mask.summaries_of(self.column()));
        let summary = *known[block].get_or_init(|| {
            let mut live = Self { extremes: true, ..Self::new(self.column().clone(), 1) };
            live.update(&mask.live_in(block * BLOCK_ROWS..(block + 1) * BLOCK_ROWS), None);
            live.groups[0]
        });
        self.live_blocks = Some(known);
        summary
    }

    /// Adds the rows of a block to one group, without reading them. Any `mask` is always the same.
    pub fn update_with_block(&mut self, block: usize, group: u32, mask: Option<&Mask>) {
        let added = match mask {
            Some(mask) => self.of_live(block, mask),
            None => self.column().landmarks.blocks[block].summary,
        };
        self.groups[group as usize].merge(&added);
    }

    /// Its groups taken as layers of `width`, and some of those added up.
    #[must_use]
    pub fn rolled_up(&self, layers: &[u16], width: usize) -> Self {
        let groups = roll_up(&self.groups, layers, vec![Summary::EMPTY; width], Summary::merge);
        Self { source: self.source.clone(), extremes: self.extremes, groups, live_blocks: None }
    }

    /// How many values that are not null the group has.
    pub fn count(&self, group: u32) -> u64 {
        self.groups[group as usize].count
    }

    /// The exact sums. `None` unless [`Coded::sums_on_codes`].
    pub fn sums(&self, groups: &[u32]) -> Option<Vec<i128>> {
        let (origin, step) = match &self.source {
            Source::Column(column) => {
                column.summable_frame().map(|frame| (frame.origin, frame.step))?
            }
            Source::Computed(arithmetic) => (arithmetic.origin(), 1),
        };
        let sum = |&group: &u32| {
            let Summary { count, low_sum, high_sum, .. } = self.groups[group as usize];
            let codes = (i128::from(high_sum) << 32) + i128::from(low_sum);
            origin * i128::from(count) + i128::from(step) * codes
        };
        Some(groups.iter().map(sum).collect())
    }

    /// The least values. That of a group without rows means nothing.
    pub fn mins(&self, groups: &[u32]) -> ArrayRef {
        let shift = u64::from(self.has_nulls());
        self.values(groups, |summary| if summary.count == 0 { 0 } else { summary.min + shift })
    }

    /// The greatest values. That of a group without rows means nothing.
    pub fn maxes(&self, groups: &[u32]) -> ArrayRef {
        self.values(groups, |summary| summary.max)
    }

    fn values(&self, groups: &[u32], code: impl Fn(&Summary) -> u64) -> ArrayRef {
        let codes = groups.iter().map(|&group| code(&self.groups[group as usize]));
        self.column().values(&Lanes::U64(codes.collect()))
    }
}

fn update<L: Lane, const NULLS: bool, const EXTREMES: bool>(
    summaries: &mut [Summary],
    codes: &[L],
    groups: Option<&[u32]>,
) {
    let Some(groups) = groups else {
        return vectorized!(reduce::<L, NULLS, EXTREMES>(&mut summaries[0], codes));
    };
    for (&group, &lane) in groups.iter().zip(codes) {
        let summary = &mut summaries[group as usize];
        summary.add::<L, NULLS>(lane);
        // New extremes soon become rare, so a branch beats a store.
        if EXTREMES {
            let shifted = lane.code().wrapping_sub(NULLS.into());
            if shifted < summary.min || lane.code() > summary.max {
                std::hint::cold_path();
                summary.min = summary.min.min(shifted);
                summary.max = summary.max.max(lane.code());
            }
        }
    }
}

#[inline(always)]
fn reduce<L: Lane, const NULLS: bool, const EXTREMES: bool>(total: &mut Summary, codes: &[L]) {
    let mut summary = *total;
    for &lane in codes {
        summary.add::<L, NULLS>(lane);
        if EXTREMES {
            summary.min = summary.min.min(lane.code().wrapping_sub(NULLS.into()));
            summary.max = summary.max.max(lane.code());
        }
    }
    *total = summary;
}
