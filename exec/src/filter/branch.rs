//! A filter bound to the columns of one piece.
//!
//! Each branch sees only the rows that those before it left undecided. Branches that cannot fail go
//! first, in the order that has paid best so far. Those that can fail keep their written order, so
//! that none meets a row that its guard excludes.

use std::sync::Arc;

use datafusion::common::Result;
use fulmar_columns::{Coded, Demand, Intervals, Rows, Sample, Selection, Verdict};

use super::bound::{Bound, OnCodes};
use super::{Connective, Filter, Tree};
use crate::piece::Piece;
use crate::scan::{Cursor, Run};

#[derive(Debug)]
pub(crate) struct Branch {
    kind: Kind,
    pub(crate) rows_seen: usize,
    pub(crate) rows_kept: usize,
}

#[derive(Debug)]
enum Kind {
    Join(Connective, Vec<Branch>),
    If(Box<[Branch; 3]>),
    Leaf(Bound),
}

impl From<Tree<Bound>> for Branch {
    fn from(tree: Tree<Bound>) -> Self {
        let kind = match tree {
            Tree::Join(connective, children) => {
                Kind::Join(connective, children.into_iter().map(Self::from).collect())
            }
            Tree::If(parts) => Kind::If(Box::new(parts.map(Self::from))),
            Tree::Leaf(leaf) => Kind::Leaf(leaf),
        };
        Self { kind, rows_seen: 0, rows_kept: 0 }
    }
}

impl Branch {
    pub(crate) fn bind(filter: &Filter, piece: &Piece, run: &Run) -> Self {
        filter.map(&mut |leaf| Bound::new(leaf, piece, run)).into()
    }

    pub(crate) fn keeps_everything(&self) -> bool {
        matches!(&self.kind, Kind::Join(Connective::And, children) if children.is_empty())
    }

    pub(crate) fn may_fail(&self) -> bool {
        self.cost().is_infinite()
    }

    fn conjuncts(&self) -> &[Self] {
        match &self.kind {
            Kind::Join(Connective::And, all) => all,
            _ => std::slice::from_ref(self),
        }
    }

    /// The tests on codes that every kept row passes, each with its branch.
    pub(crate) fn required_codes(&self) -> impl Iterator<Item = (&OnCodes, &Self)> {
        self.conjuncts().iter().filter_map(|branch| Some((branch.on_codes()?, branch)))
    }

    /// The same, for an index of queries.
    pub(crate) fn demand(&self, sample: &mut Sample) -> Demand {
        Demand::new(self.required_codes().map(|(test, _)| (&test.column, &test.set)), sample)
    }

    /// Whether it has no other tests.
    pub(crate) fn is_all_codes(&self) -> bool {
        self.conjuncts().iter().all(|branch| branch.on_codes().is_some())
    }

    /// Whether zone maps show that it keeps every row of a block.
    pub(crate) fn keeps_block(&self, block: usize) -> bool {
        let keeps = |test: &OnCodes| test.column.judge_block(block, &test.set) == Verdict::All;
        self.conjuncts().iter().all(|branch| branch.on_codes().is_some_and(keeps))
    }

    /// Drops its required tests of these columns, which every row that it is given has passed.
    pub(crate) fn settle(&mut self, columns: &[Arc<Coded>]) {
        let is_settled = |branch: &Self| {
            let tested = branch.on_codes().map(|test| &test.column);
            tested.is_some_and(|tested| columns.iter().any(|one| Arc::ptr_eq(one, tested)))
        };
        if is_settled(self) {
            *self = Tree::EVERYTHING.into();
        } else if let Kind::Join(Connective::And, all) = &mut self.kind {
            all.retain(|branch| !is_settled(branch));
        }
    }

    /// Turns expressions into sets of codes at once, if they have no more values than `cells_max`.
    pub(crate) fn tabulate(&mut self, cells_max: usize, run: &Run) {
        match &mut self.kind {
            Kind::Join(_, all) => all.iter_mut().for_each(|one| one.tabulate(cells_max, run)),
            Kind::If(parts) => parts.iter_mut().for_each(|one| one.tabulate(cells_max, run)),
            // One that fails stays an expression, and fails again if a row reaches it.
            Kind::Leaf(leaf) => drop(leaf.tabulate(cells_max, run)),
        }
    }

    fn on_codes(&self) -> Option<&OnCodes> {
        if let Kind::Leaf(Bound::Codes(test)) = &self.kind { Some(test) } else { None }
    }

    /// The candidate rows, less those that `skip` rules out for the tests on codes.
    pub(crate) fn narrow(
        &self,
        candidates: Intervals<usize>,
        skip: &impl Fn(&OnCodes, &Intervals<usize>) -> Intervals<usize>,
    ) -> Intervals<usize> {
        match &self.kind {
            Kind::Join(Connective::And, children) => {
                // An earlier column of the sort key has fewer stretches, and makes later ones cheap.
                let mut children: Vec<_> = children.iter().collect();
                children.sort_by_key(|child| {
                    child.on_codes().and_then(|test| test.column.stretches()).unwrap_or(usize::MAX)
                });
                children.iter().fold(candidates, |left, child| child.narrow(left, skip))
            }
            Kind::Join(Connective::Or, children) => {
                let each = children.iter().map(|child| child.narrow(candidates.clone(), skip));
                each.fold(Intervals::EMPTY, |all, one| all.union(&one))
            }
            Kind::Leaf(Bound::Codes(test)) => skip(test, &candidates),
            Kind::Leaf(_) | Kind::If(_) => candidates,
        }
    }

    /// Drops the selected rows for which the filter is not true.
    pub(crate) fn keep(
        &mut self,
        piece: &Piece,
        selection: &mut Selection,
        run: &Run,
    ) -> Result<()> {
        let seen = if self.keeps_everything() { 0 } else { selection.count() };
        if seen == 0 {
            return Ok(());
        }
        if let Kind::Join(connective, children) = &mut self.kind {
            children.sort_by(|a, b| a.rank(*connective).total_cmp(&b.rank(*connective)));
        }
        let kept_by = |branch: &mut Self, rows: &Selection| -> Result<Selection> {
            let mut kept = rows.clone();
            branch.keep(piece, &mut kept, run).map(|()| kept)
        };
        match &mut self.kind {
            Kind::Join(Connective::And, children) => {
                children.iter_mut().try_for_each(|child| child.keep(piece, selection, run))?;
            }
            Kind::Join(Connective::Or, children) => {
                let mut undecided = selection.clone();
                for child in children {
                    undecided.remove(&kept_by(child, &undecided)?);
                }
                selection.remove(&undecided);
            }
            Kind::If(parts) => {
                let [condition, then, otherwise] = &mut **parts;
                let chosen = kept_by(condition, selection)?;
                selection.remove(&chosen);
                otherwise.keep(piece, selection, run)?;
                selection.add(&kept_by(then, &chosen)?);
            }
            Kind::Leaf(leaf) => leaf.keep(piece, selection, seen, run)?,
        }
        self.rows_seen += seen;
        self.rows_kept += selection.count();
        Ok(())
    }

    /// Those of the cursor's rows that are live, and for which the filter is true.
    pub(crate) fn among(&mut self, rows: &Rows, cursor: &Cursor) -> Result<Rows> {
        let mut selection = rows.to_selection();
        if matches!(rows, Rows::Range(_)) {
            cursor.piece.drop_deleted(&mut selection);
        }
        self.keep(&cursor.piece, &mut selection, &cursor.run)?;
        Ok(Rows::marked(selection))
    }

    /// The cost of each row that it settles. Infinite, and so left in order, if it can fail.
    fn rank(&self, among: Connective) -> f32 {
        let kept = (self.rows_kept + 1) as f32 / (self.rows_seen + 2) as f32;
        let settled = if among == Connective::And { 1.0 - kept } else { kept };
        self.cost() / settled.max(f32::EPSILON)
    }

    fn cost(&self) -> f32 {
        match &self.kind {
            Kind::Join(_, children) => children.iter().map(Self::cost).sum(),
            Kind::If(parts) => parts.iter().map(Self::cost).sum(),
            Kind::Leaf(leaf) => leaf.cost(),
        }
    }
}
