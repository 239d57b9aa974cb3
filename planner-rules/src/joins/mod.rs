//! Chooses how a cluster runs a join, from what a sample says of its sides.
//!
//! ```text
//! lookup         one side has a few rows      its keys filter the other side's scan
//! broadcast      one side is small            every worker gets all of it
//! copartitioned  both are in buckets by key   each worker reads the same buckets of both
//! preshuffled    one is                       the other's rows go to the workers of their buckets
//! shuffle        neither                      both sides' rows go where the hash of their key says
//! coordinator    nothing else is possible     both sides come to the node that took the query
//! ```
//!
//! The first that is right for the join, and that its sizes allow, is taken.

mod buckets;
mod join;

pub use buckets::Division;
use datafusion::common::JoinSide;
use fulmar_exec::{JoinStrategy, Settings};
pub use fulmar_provider::bucketed;
pub use join::{Evidence, Join, Side};

/// A stage has at most so many parts for each worker, so that the faster ones can take more.
pub const PARTS_PER_WORKER: usize = 4;

/// A strategy, and what it needs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    /// If the small side may also be sent to the workers, they do the joining.
    LookUp {
        small: JoinSide,
        is_sent: bool,
    },
    Broadcast {
        small: JoinSide,
    },
    /// By the join's `key`th pair of keys. A side that `moves` is not stored in these buckets.
    Buckets {
        key: usize,
        buckets: u32,
        moves: Option<JoinSide>,
    },
    Shuffle {
        width: usize,
    },
    Coordinator,
}

/// A method, and the words with which `EXPLAIN` justifies it.
#[derive(Clone, Debug, PartialEq)]
pub struct Choice {
    pub method: Method,
    pub reason: String,
}

/// `fulmar.join_strategy` goes first, whatever the estimates say, unless it is impossible.
pub fn choose(join: &Join, workers: usize, settings: &Settings) -> Choice {
    let forced = settings.join_strategy;
    let rule = |is_forced| Rule { join, workers, settings, is_forced };
    let mut tries = [(forced, true)].into_iter().chain(JoinStrategy::ALL.map(|it| (it, false)));
    let found = tries.find_map(|(strategy, is_forced)| {
        let (method, why) = rule(is_forced).apply(strategy)?;
        let remark = match forced {
            JoinStrategy::Auto => String::new(),
            _ if is_forced => ", as fulmar.join_strategy asks".to_owned(),
            _ => format!(", since {forced} is not possible"),
        };
        let sizes = format!("left {}, right {}", join.left, join.right);
        Some(Choice { method, reason: format!("{strategy}{remark}: {why} ({sizes})") })
    });
    found.expect("the coordinator can run any join")
}

/// Into how many parts so many rows are shuffled.
pub fn shuffle_width(rows: u64, workers: usize, settings: &Settings) -> usize {
    let most = workers.max(1) * PARTS_PER_WORKER;
    rows.div_ceil(settings.shuffle_rows.max(1)).clamp(1, most as u64) as usize
}

struct Rule<'a> {
    join: &'a Join,
    workers: usize,
    settings: &'a Settings,
    is_forced: bool,
}

impl Rule<'_> {
    fn apply(&self, strategy: JoinStrategy) -> Option<(Method, String)> {
        match strategy {
            JoinStrategy::Auto => None,
            JoinStrategy::LookUp => self.look_up(),
            JoinStrategy::Broadcast => self.broadcast(),
            JoinStrategy::CoPartitioned => self.co_partitioned(),
            JoinStrategy::PreShuffled => self.pre_shuffled(),
            JoinStrategy::Shuffle => self.join.may_divide().then(|| {
                let width = self.width();
                (Method::Shuffle { width }, format!("both sides go by hash into {width} parts"))
            }),
            JoinStrategy::Coordinator => {
                let why = match self.join.is_null_aware {
                    true => "NOT IN needs all of its subquery in one place",
                    false => "both sides come to this node",
                };
                Some((Method::Coordinator, why.to_owned()))
            }
        }
    }

    fn look_up(&self) -> Option<(Method, String)> {
        let small = self.smaller_side(self.settings.lookup_keys, |small| {
            self.join.side(small.negate()).can_seek && self.join.may_drop_unmatched(small.negate())
        })?;
        let method = Method::LookUp { small, is_sent: self.join.may_send(small) };
        Some((method, format!("the few keys of the {small} side filter the scan of the other")))
    }

    fn broadcast(&self) -> Option<(Method, String)> {
        let small = self.smaller_side(u64::MAX, |small| self.join.may_send(small))?;
        Some((Method::Broadcast { small }, format!("the {small} side is small enough to send")))
    }

    fn co_partitioned(&self) -> Option<(Method, String)> {
        let pairs = self.join.left.divisions.iter().zip(&self.join.right.divisions);
        let common = pairs.map(|(left, right)| Some((*left)?.in_common_with((*right)?)));
        let (key, buckets) = self.finest(common)?;
        let why = format!("both sides are stored in {buckets} buckets of the key");
        Some((Method::Buckets { key, buckets, moves: None }, why))
    }

    fn pre_shuffled(&self) -> Option<(Method, String)> {
        self.join.by_size().into_iter().rev().find_map(|stays| {
            let (key, buckets) = self.finest(self.join.side(stays).divisions.iter().copied())?;
            let why = format!(
                "the {stays} side is stored in {buckets} buckets of the key, so only the other moves"
            );
            Some((Method::Buckets { key, buckets, moves: Some(stays.negate()) }, why))
        })
    }

    /// The key with most buckets, unless they would keep fewer workers busy than a shuffle.
    fn finest(&self, keys: impl Iterator<Item = Option<Division>>) -> Option<(usize, u32)> {
        let least = if self.is_forced { 1 } else { self.width().min(self.workers) };
        let counts = keys.enumerate().filter_map(|(key, it)| Some((key, it?.buckets())));
        let finest = counts.max_by_key(|&(_, buckets)| buckets);
        finest.filter(|&(_, buckets)| self.join.may_divide() && buckets as usize >= least)
    }

    fn smaller_side(&self, rows_max: u64, suits: impl Fn(JoinSide) -> bool) -> Option<JoinSide> {
        let is_small = |side: &Side| match side.evidence {
            _ if !side.can_hold => false,
            Evidence::Overflowed => false,
            Evidence::Estimated if self.is_forced => true,
            _ => {
                side.rows <= rows_max.min(self.settings.broadcast_rows)
                    && side.bytes <= self.settings.broadcast_bytes
            }
        };
        self.join.by_size().into_iter().find(|&it| is_small(self.join.side(it)) && suits(it))
    }

    fn width(&self) -> usize {
        let rows = self.join.left.rows.saturating_add(self.join.right.rows);
        shuffle_width(rows, self.workers, self.settings)
    }
}
