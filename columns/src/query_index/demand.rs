//! What one query asks of a row's codes, and about how many rows that keeps.

use std::ops::Range;
use std::sync::Arc;

use crate::lanes::{Lane, with_lanes};
use crate::{CodeSet, Coded, Intervals, Rows};

/// Enough to tell a test that keeps one row in a hundred from one that keeps one in ten.
const SAMPLE_ROWS: usize = 256;

/// Tests that a row must all pass, with at most one for each column.
#[derive(Debug)]
pub struct Demand {
    pub(super) tests: Vec<Test>,
}

#[derive(Debug)]
pub(super) struct Test {
    pub(super) column: Arc<Coded>,
    pub(super) codes: Intervals<u64>,
    /// Of the rows, estimated.
    pub(super) share: f32,
}

impl Demand {
    pub fn new<'a>(
        all: impl IntoIterator<Item = (&'a Arc<Coded>, &'a CodeSet)>,
        sample: &mut Sample,
    ) -> Self {
        let mut tests: Vec<Test> = Vec::new();
        for (column, set) in all {
            match tests.iter_mut().find(|known| Arc::ptr_eq(&known.column, column)) {
                Some(known) => known.codes = known.codes.intersection(&set.codes),
                None => tests.push(Test {
                    column: column.clone(),
                    codes: set.codes.clone(),
                    share: 1.0,
                }),
            }
        }
        tests.iter_mut().for_each(|test| test.share = sample.share(&test.column, &test.codes));
        Self { tests }
    }

    /// About what share of the rows pass, if the columns are independent.
    pub fn share(&self) -> f32 {
        self.tests.iter().map(|test| test.share).product()
    }

    pub(super) fn on(&self, column: &Arc<Coded>) -> Option<&Test> {
        self.tests.iter().find(|test| Arc::ptr_eq(&test.column, column))
    }

    /// The columns that any of them tests.
    pub fn columns<'a>(demands: impl IntoIterator<Item = &'a Self>) -> Vec<Arc<Coded>> {
        let mut columns = Vec::new();
        for test in demands.into_iter().flat_map(|demand| &demand.tests) {
            if !columns.iter().any(|known| Arc::ptr_eq(known, &test.column)) {
                columns.push(test.column.clone());
            }
        }
        columns
    }
}

/// Some evenly spread rows, and their sorted codes in each column that has been asked about.
#[derive(Debug)]
pub struct Sample {
    rows: Rows,
    columns: Vec<(Arc<Coded>, Vec<u64>)>,
}

impl Sample {
    pub fn of(rows: Range<usize>) -> Self {
        // An odd step does not fall in with data that repeats at a power of two.
        let step = (rows.len() / SAMPLE_ROWS) | 1;
        let rows = rows.step_by(step).map(|row| row as u32);
        Self { rows: Rows::Listed(rows.collect()), columns: Vec::new() }
    }

    fn share(&mut self, column: &Arc<Coded>, set: &Intervals<u64>) -> f32 {
        let known = self.columns.iter().position(|(known, _)| Arc::ptr_eq(known, column));
        let at = known.unwrap_or_else(|| {
            let mut codes: Vec<_> = with_lanes!(&column.codes.read(&self.rows), codes => {
                codes.iter().map(|code| code.code()).collect()
            });
            codes.sort_unstable();
            self.columns.push((column.clone(), codes));
            self.columns.len() - 1
        });
        let codes = &self.columns[at].1;
        let below = |bound: u64| codes.partition_point(|&code| code < bound);
        let hits: usize = set.ranges().map(|range| below(range.end) - below(range.start)).sum();
        if hits > 0 {
            return hits as f32 / codes.len() as f32;
        }
        let width: u64 = set.ranges().map(|range| range.end - range.start).sum();
        (width as f32 / column.code_count as f32).min(0.5 / codes.len().max(1) as f32)
    }
}
