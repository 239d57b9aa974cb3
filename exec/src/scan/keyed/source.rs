//! One segment's deltas within a stripe, handed out in the order of their keys.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::compute::take;
use datafusion::common::Result;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::deltas::Deltas;
use super::span::{Bound, Mark, first_row_at, key_at};
use super::stripes::{Reach, Stripes};
use crate::files::sort_order;
use crate::filter::Filter;
use crate::piece::Piece;
use crate::scan::open::Pieces;

pub(super) struct Source {
    pub(super) member: usize,
    /// About how many rows it may add to a window.
    quota: usize,
    /// `None` once all are read, which closes a file.
    unread: Option<Pieces>,
    /// None is empty.
    held: VecDeque<Piece>,
}

impl Source {
    pub(super) fn new(
        stripes: &Arc<Stripes>,
        member: usize,
        reach: &Arc<Reach>,
        quota: usize,
    ) -> Self {
        let mut pieces = stripes.read(member, reach);
        if !stripes.members[member].is_sorted {
            let sorted = stream::once(sorted(stripes.clone(), pieces));
            pieces = sorted.try_filter_map(|piece| std::future::ready(Ok(piece))).boxed();
        }
        Self { member, quota, unread: Some(pieces), held: VecDeque::new() }
    }

    /// The bound just above the key at which it has given its quota. `None` if it ends before.
    pub(super) async fn frontier(&mut self, order: &[usize]) -> Result<Option<Bound>> {
        while self.held.iter().map(|piece| piece.rows.len()).sum::<usize>() <= self.quota {
            if !self.read().await? {
                return Ok(None);
            }
        }
        let mut rows = self.quota;
        for piece in &self.held {
            if rows < piece.rows.len() {
                let mut bound = key_at(piece, order, piece.rows.start + rows);
                bound.push(Mark::Beyond);
                return Ok(Some(bound));
            }
            rows -= piece.rows.len();
        }
        Ok(None)
    }

    /// All its rows that are below a bound, and have not been given yet.
    pub(super) async fn take_below(
        &mut self,
        bound: &[Mark],
        order: &[usize],
    ) -> Result<Vec<Piece>> {
        let mut taken = Vec::new();
        while (!self.held.is_empty() || self.read().await?)
            && let Some(mut piece) = self.held.pop_front()
        {
            let end = first_row_at(bound, &piece, order);
            if end < piece.rows.end {
                let mut later = piece.clone();
                (later.rows.start, piece.rows.end) = (end, end);
                self.held.push_front(later);
                taken.extend((!piece.rows.is_empty()).then_some(piece));
                break;
            }
            taken.push(piece);
        }
        Ok(taken)
    }

    /// Holds one more piece, if there is one.
    async fn read(&mut self) -> Result<bool> {
        let Some(unread) = &mut self.unread else { return Ok(false) };
        match unread.try_next().await? {
            Some(piece) => self.held.push_back(piece),
            None => self.unread = None,
        }
        Ok(self.unread.is_some())
    }
}

/// The rows that the pieces' filters keep, as one piece in the stripes' order.
async fn sorted(stripes: Arc<Stripes>, mut pieces: Pieces) -> Result<Option<Piece>> {
    let (reader, mut all) = (&stripes.reader, Vec::new());
    while let Some(piece) = pieces.try_next().await? {
        let deltas = Deltas::of(reader, piece)?;
        all.extend(deltas.map(|deltas| deltas.detached(&reader.spec.projection)));
    }
    if all.is_empty() {
        return Ok(None);
    }
    let keys = reader.gather_each(&all, &stripes.order)?.into_iter().map(|key| (key, false));
    let positions = &reader.spec.projection;
    let mut arrays = reader.gather_each(&all, positions)?;
    if let Some(order) = sort_order(&keys.collect_vec())? {
        arrays = arrays.iter().map(|array| take(array, &order, None)).try_collect()?;
    }
    Ok(Some(Piece::plain(positions, arrays, Deltas::count(&all), Arc::new(Filter::EVERYTHING))))
}
