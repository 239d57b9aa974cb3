//! Sums, differences and products of whole numbers, where the columns' bounds prove that none can
//! overflow. No row then needs a check, or more than 64 bits.

use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::encodings::frame::Frame;
use crate::kernels::filter;
use crate::lanes::{Lane, map, vectorized, with_lanes};
use crate::{CodeSet, Coded, Intervals, Rows, Selection};

/// A calculation on ordinals: integers, or decimals without their point.
#[derive(Clone, Debug)]
pub struct Arithmetic {
    node: Node,
    bounds: RangeInclusive<i64>,
}

#[derive(Clone, Debug)]
enum Node {
    Constant,
    Column(Arc<Coded>, Frame),
    Apply(Operation, Box<[Arithmetic; 2]>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Add,
    Subtract,
    Multiply,
}

/// Each constructor gives `None` if some value might not fit in 64 bits.
impl Arithmetic {
    pub fn constant(value: i128) -> Option<Self> {
        Self::new(Node::Constant, [value])
    }

    pub fn column(column: &Arc<Coded>) -> Option<Self> {
        let frame = column.summable_frame()?;
        // A null is computed with like a value, and its result then dropped.
        let ends = [frame.ordinal(0), frame.ordinal(frame.code_count - 1)];
        Self::new(Node::Column(column.clone(), frame.clone()), ends)
    }

    pub fn apply(operation: Operation, left: Self, right: Self) -> Option<Self> {
        let ends = |of: &Self| [*of.bounds.start(), *of.bounds.end()].map(i128::from);
        let ([a, b], [c, d]) = (ends(&left), ends(&right));
        let corners = [(a, c), (a, d), (b, c), (b, d)].map(|(left, right)| match operation {
            Operation::Add => left + right,
            Operation::Subtract => left - right,
            Operation::Multiply => left * right,
        });
        Self::new(Node::Apply(operation, Box::new([left, right])), corners)
    }

    fn new<const N: usize>(node: Node, ends: [i128; N]) -> Option<Self> {
        let (min, max) = (*ends.iter().min()?, *ends.iter().max()?);
        // The count of codes must fit, with one for null.
        let fits = max - min < (u64::MAX - 1).into();
        Some(Self { node, bounds: min.try_into().ok()?..=max.try_into().ok()? }).filter(|_| fits)
    }

    pub fn bounds(&self) -> &RangeInclusive<i64> {
        &self.bounds
    }

    pub fn has_nulls(&self) -> bool {
        match &self.node {
            Node::Constant => false,
            Node::Column(column, _) => column.has_nulls(),
            Node::Apply(_, operands) => operands.iter().any(Self::has_nulls),
        }
    }

    /// What the code zero would stand for.
    pub(crate) fn origin(&self) -> i128 {
        i128::from(*self.bounds.start()) - i128::from(self.has_nulls())
    }

    /// The codes of these results. That of null is not among them.
    pub fn codes_of(&self, results: &Intervals<i128>) -> CodeSet {
        let (first, last) = (i128::from(*self.bounds.start()), i128::from(*self.bounds.end()));
        let code = |result: i128| (result.clamp(first, last + 1) - self.origin()) as u64;
        let ranges = results.bounds().map(|(start, end)| {
            code(start.copied().unwrap_or(first))..code(end.copied().unwrap_or(last + 1))
        });
        CodeSet::new(ranges, code(last + 1))
    }

    /// Drops the selected rows whose results are not in the set.
    pub fn keep(&self, set: &CodeSet, selection: &mut Selection) {
        filter::keep_computed(|rows| self.codes(rows), set, selection);
    }

    /// Each row's distance from the origin, or zero where an operand is null.
    pub(crate) fn codes(&self, rows: &Rows) -> Vec<u64> {
        self.distances(rows, self.origin() as u64).0
    }

    /// Each row's result in two's complement, and a byte. Both are zero where an operand is null.
    pub fn results(&self, rows: &Rows) -> (Vec<u64>, Vec<u8>) {
        self.distances(rows, 0)
    }

    fn distances(&self, rows: &Rows, origin: u64) -> (Vec<u64>, Vec<u8>) {
        let mut valid = vec![u8::MAX; rows.len()];
        let mut codes = self.evaluate(rows, &mut valid);
        vectorized!(for (code, &valid) in codes.iter_mut().zip(&valid) {
            *code = code.wrapping_sub(origin) & valid as i8 as u64;
        });
        (codes, valid)
    }

    /// In two's complement.
    fn evaluate(&self, rows: &Rows, valid: &mut [u8]) -> Vec<u64> {
        match &self.node {
            Node::Constant => vec![*self.bounds.start() as u64; rows.len()],
            Node::Column(column, frame) => {
                with_lanes!(&column.codes.read(rows), codes => vectorized!(decode(codes, frame, valid)))
            }
            Node::Apply(operation, operands) => {
                let [mut left, right] = operands.each_ref().map(|one| one.evaluate(rows, valid));
                vectorized!(match operation {
                    Operation::Add => combine(&mut left, &right, u64::wrapping_add),
                    Operation::Subtract => combine(&mut left, &right, u64::wrapping_sub),
                    Operation::Multiply => combine(&mut left, &right, u64::wrapping_mul),
                });
                left
            }
        }
    }
}

#[inline(always)]
fn decode<L: Lane>(codes: &[L], frame: &Frame, valid: &mut [u8]) -> Vec<u64> {
    if frame.has_nulls {
        for (valid, code) in valid.iter_mut().zip(codes) {
            *valid &= if code.code() == 0 { 0 } else { u8::MAX };
        }
    }
    let (origin, step) = (frame.origin as u64, frame.step);
    map(codes, |code| origin.wrapping_add(code.code().wrapping_mul(step)))
}

#[inline(always)]
fn combine(left: &mut [u64], right: &[u64], operation: impl Fn(u64, u64) -> u64) {
    for (left, &right) in left.iter_mut().zip(right) {
        *left = operation(*left, right);
    }
}
