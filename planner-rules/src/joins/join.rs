//! What is known of a join, and which ways of dividing it keep its answer.

use std::fmt;

use datafusion::common::{JoinSide, JoinType};

use super::Division;

/// A join on equal keys.
#[derive(Clone, Debug)]
pub struct Join {
    pub kind: JoinType,
    /// Whether it is a `NOT IN`, where one null on the right decides for every row on the left.
    pub is_null_aware: bool,
    pub nulls_match: bool,
    /// Whether workers can evaluate its keys and its filter.
    pub can_leave: bool,
    pub left: Side,
    pub right: Side,
}

#[derive(Clone, Debug)]
pub struct Side {
    pub rows: u64,
    pub bytes: u64,
    pub evidence: Evidence,
    /// Whether it can be read before the rest of the query.
    pub can_hold: bool,
    /// Whether workers can each compute a share of it.
    pub can_spread: bool,
    /// Whether one of its keys is a column of a scan, which could be given values to find.
    pub can_seek: bool,
    /// For each key, how most of its table's files are divided by it.
    pub divisions: Vec<Option<Division>>,
}

/// Where a side's size comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    Estimated,
    /// All of it has been read.
    Counted,
    /// It was taken for small, and reading it showed otherwise.
    Overflowed,
}

impl Join {
    pub fn side(&self, side: JoinSide) -> &Side {
        if side == JoinSide::Left { &self.left } else { &self.right }
    }

    /// The smaller first. One that has been read goes first anyway, or that would be wasted.
    pub(super) fn by_size(&self) -> [JoinSide; 2] {
        let rank = |side: &Side| (side.evidence != Evidence::Counted, side.rows);
        match rank(&self.right) < rank(&self.left) {
            true => [JoinSide::Right, JoinSide::Left],
            false => [JoinSide::Left, JoinSide::Right],
        }
    }

    /// Whether each worker may join all of this side to a share of the other. Not if the join gives
    /// rows of this side by whether any row of the other matches, which no worker would know.
    pub(super) fn may_send(&self, side: JoinSide) -> bool {
        use JoinType::{Inner, Left, LeftAnti, LeftMark, LeftSemi};
        let is_right =
            matches!(self.seen_from(side.negate()), Inner | Left | LeftSemi | LeftAnti | LeftMark);
        is_right && self.can_leave && !self.is_null_aware && self.side(side.negate()).can_spread
    }

    /// Whether the rows of this side that match nothing play no part in the answer.
    pub(super) fn may_drop_unmatched(&self, side: JoinSide) -> bool {
        use JoinType::{Full, Left, LeftAnti, LeftMark};
        let keeps_them = matches!(self.seen_from(side), Left | Full | LeftAnti | LeftMark);
        !keeps_them && !self.is_null_aware && !self.nulls_match
    }

    /// Whether each worker may join the rows of some keys.
    pub(super) fn may_divide(&self) -> bool {
        self.can_leave && self.left.can_spread && self.right.can_spread && !self.is_null_aware
    }

    /// Its kind, were this side the left.
    fn seen_from(&self, side: JoinSide) -> JoinType {
        if side == JoinSide::Left { self.kind } else { self.kind.swap() }
    }
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.evidence {
            Evidence::Estimated => write!(f, "about {} rows", self.rows),
            Evidence::Counted => write!(f, "{} rows", self.rows),
            Evidence::Overflowed => f.write_str("found too large to send"),
        }
    }
}
