//! An index of queries, and not of rows: given a row, it says which queries want it.
//!
//! Take `q0: a = 12`, `q1: a >= 15 AND a < 17` and `q2: a >= 15 AND a < 22`. Their bounds cut `a`
//! into *places*, and places that the same queries want form a *class*:
//!
//! ```text
//! a       ..12   12   13..15   15..17   17..22   22..
//! class     0     1      0        2        3       0
//! queries        q0             q1 q2     q2
//! ```
//!
//! With several columns, each combination of their places has a class. So a row costs one look-up
//! for each column and one more, however many queries there are.

mod choice;
mod demand;
mod places;
mod sieve;

use std::ops::Range;
use std::sync::Arc;

pub use self::choice::Routing;
pub use self::demand::{Demand, Sample};
use self::places::Places;
use self::sieve::Sieve;
use crate::kernels::{filter, gather};
use crate::lanes::map;
use crate::selection::WORD_ROWS;
use crate::{CodeSet, Coded, Mask, Rows, Selection};

/// Beyond this many combinations of places, looking one up misses the second-level cache.
const CELLS_MAX: usize = 1 << 18;

/// That of the rows that no query wants.
const UNWANTED: u16 = 0;

#[derive(Debug)]
pub struct QueryIndex {
    sieve: Sieve,
    axes: Vec<Places>,
    class_of_cells: Vec<u16>,
    /// Those of each class in turn.
    queries: Vec<u32>,
    /// Where each class's queries start, and then where the last one's end.
    starts: Vec<u32>,
    wanted: CodeSet,
}

/// A class while the index is built: the rows of its parent that one more query wants.
#[derive(Clone, Copy)]
struct Split {
    parent: u32,
    query: u32,
    /// The latest class that was split off this one.
    child: u32,
}

impl QueryIndex {
    /// Indexes the tests that the queries have on these columns. `None` if that would take more
    /// than `steps_max`, each of which costs about what a row does.
    pub fn new(demands: &[&Demand], columns: &[Arc<Coded>], steps_max: usize) -> Option<Self> {
        let axes: Vec<_> =
            columns.iter().map(|column| Places::new(column, demands)).collect::<Option<_>>()?;
        let cells = axes.iter().try_fold(1usize, |cells, axis| cells.checked_mul(axis.count()))?;
        let mut steps_left = steps_max.checked_sub(cells).filter(|_| cells <= CELLS_MAX)?;
        let mut split_of_cells = vec![0; cells];
        let mut splits = vec![Split { parent: 0, query: u32::MAX, child: 0 }];
        for (query, demand) in (0..).zip(demands) {
            let wanted = cells_of(demand, &axes);
            steps_left = steps_left.checked_sub(wanted.len())?;
            for cell in wanted {
                let parent = split_of_cells[cell] as usize;
                if splits[splits[parent].child as usize].query != query {
                    splits[parent].child = splits.len() as u32;
                    splits.push(Split { parent: parent as u32, query, child: 0 });
                }
                split_of_cells[cell] = splits[parent].child;
            }
        }

        // Only the splits that still have a cell become classes.
        let mut class_of_splits = vec![UNWANTED; splits.len()];
        let (mut queries, mut starts) = (Vec::new(), vec![0, 0]);
        let mut class_of_cells = Vec::with_capacity(cells);
        for split in split_of_cells.into_iter().map(|split| split as usize) {
            if split != 0 && class_of_splits[split] == UNWANTED {
                class_of_splits[split] = u16::try_from(starts.len() - 1).ok()?;
                let lineage =
                    std::iter::successors(Some(split), |&at| Some(splits[at].parent as usize));
                queries.extend(lineage.take_while(|&at| at != 0).map(|at| splits[at].query));
                starts.push(queries.len() as u32);
            }
            class_of_cells.push(class_of_splits[split]);
        }
        let classes = starts.len() as u64 - 1;
        let wanted = CodeSet::new(std::iter::once(1..classes), classes);
        Some(Self {
            sieve: Sieve::new(demands, columns),
            axes,
            class_of_cells,
            queries,
            starts,
            wanted,
        })
    }

    /// Every class is below this.
    pub fn class_count(&self) -> usize {
        self.starts.len() - 1
    }

    /// How many pairs there are of a class and a query that wants it.
    pub fn pair_count(&self) -> usize {
        self.queries.len()
    }

    /// For each of so many queries, the classes that it wants.
    pub fn classes_by_query(&self, queries: usize) -> Vec<Vec<u16>> {
        let mut classes = vec![Vec::new(); queries];
        for class in (0..=u16::MAX).take(self.class_count()) {
            self.queries_of(class).iter().for_each(|&query| classes[query as usize].push(class));
        }
        classes
    }

    fn queries_of(&self, class: u16) -> &[u32] {
        let class = usize::from(class);
        &self.queries[self.starts[class] as usize..self.starts[class + 1] as usize]
    }

    /// Each row's class.
    pub fn classify(&self, rows: &Rows) -> Vec<u16> {
        let mut cells = Vec::new();
        self.axes.iter().for_each(|axis| axis.extend(rows, &mut cells));
        cells.resize(rows.len(), 0);
        let classes = &self.class_of_cells[..];
        map(&cells, |cell| classes[cell as usize])
    }

    /// The live rows of a window that any query wants, maybe with some others, and their classes.
    pub fn find(&self, window: Range<usize>, mask: Option<&Mask>) -> (Rows, Vec<u16>) {
        let mut selection = Selection::of(std::slice::from_ref(&window));
        mask.inspect(|mask| mask.apply(&mut selection));
        self.sieve.sift(&mut selection, window.end);
        // Classifying the rows in between as well is quicker than picking out most of them.
        let picks = 4 * selection.count() < 3 * window.len();
        let (rows, mut wanted) = if picks {
            let rows = Rows::marked(selection.clone());
            let all = Selection::of(std::slice::from_ref(&(0..rows.len())));
            (rows, all)
        } else {
            (Rows::Range(selection.start..window.end), Selection { start: 0, ..selection.clone() })
        };
        let mut classes = self.classify(&rows);
        classes.resize(rows.len().next_multiple_of(WORD_ROWS), UNWANTED);
        filter::keep(&classes, &self.wanted, &mut wanted.words);
        let count = wanted.count();
        if picks && 2 * count >= rows.len() {
            classes.truncate(rows.len());
            return (rows, classes);
        }
        let classes = gather::marked(&classes, &wanted, count);
        match picks {
            true => selection.keep(&wanted.into_mask(rows.len())),
            false => selection.words = wanted.words,
        }
        (Rows::marked(selection), classes)
    }

    /// Adds each row of a window to the lists of the queries that want it.
    pub fn route(&self, window: Range<usize>, lists: &mut [Vec<u32>]) {
        let (rows, classes) = self.find(window, None);
        let mut classes = classes.into_iter();
        rows.for_each(&mut |row| {
            for &query in self.queries_of(classes.next().unwrap_or(UNWANTED)) {
                lists[query as usize].push(row as u32);
            }
        });
    }
}

/// The combinations of places that a query wants.
fn cells_of(demand: &Demand, axes: &[Places]) -> Vec<usize> {
    axes.iter().fold(vec![0], |cells, axis| {
        let places = axis.wanted_by(demand);
        let within = |cell: usize| places.iter().map(move |place| cell * axis.count() + place);
        cells.into_iter().flat_map(within).collect()
    })
}
