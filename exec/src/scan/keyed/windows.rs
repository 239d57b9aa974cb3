//! Merges one stripe, a window of keys at a time.
//!
//! A window ends where the first of its sources has given its quota, which bounds its memory. Its
//! deltas are grouped by key. Then the base passes by: rows that have one of those keys are masked
//! and join their groups, and the others go on in their own encodings.
//!
//! ```text
//! base     a 1   b 2   c 3   d 4   ─►   a 1   (masked)   c 3   d 4
//! deltas   b 5   e 6   b 1         ─►   b 8   e 6
//! ```

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use datafusion::common::Result;
use fulmar_columns::{Rows, find_keys};
use futures::future::try_join_all;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;

use super::deltas::{Deltas, Keys};
use super::source::Source;
use super::span::Span;
use super::stripes::{Cast, Stripes};
use crate::deleted::Deleted;
use crate::merge::Groups;
use crate::paced;
use crate::piece::Piece;
use crate::scan::Run;
use crate::scan::open::Pieces;

/// A small source may be dense in one place, so each may fill one in this many of a window's rows.
const QUOTA_SHARE_MIN: usize = 16;

/// Wide rows make a window shorter.
const WINDOW_BYTES_MAX: u64 = 64 << 20;

/// The rows of the stripe with this number.
pub(super) fn pieces(run: Arc<Run>, stripes: Arc<Stripes>, number: usize) -> Pieces {
    let span = stripes.spans[number].clone();
    let Cast { base, deltas } = stripes.cast(&span);
    let files = deltas.iter().filter_map(|&(member, _)| stripes.members[member].file());
    let row_bytes = files.map(|file| file.decoded_bytes / file.rows).max().unwrap_or(0).max(1);
    let window = run.settings.merge_rows.min((WINDOW_BYTES_MAX / row_bytes) as usize);
    let total: u64 = deltas.iter().map(|(_, rows)| rows).sum();
    let reach = stripes.reach(span.clone());
    let sources = deltas.into_iter().map(|(member, rows)| {
        let share = (window as u64 * rows / total.max(1)) as usize;
        Source::new(&stripes, member, &reach, share.max(window / QUOTA_SHARE_MIN))
    });
    let sources = sources.collect();
    let stripe = Stripe { run, stripes, base, sources, rest: Some(span), window: None };
    // Steps that give no rows take time too.
    let steps = paced(stream::try_unfold(stripe, Stripe::step).boxed());
    steps.try_filter_map(|piece| std::future::ready(Ok(piece))).boxed()
}

struct Stripe {
    run: Arc<Run>,
    stripes: Arc<Stripes>,
    base: Vec<usize>,
    sources: Vec<Source>,
    /// The keys that no window has had yet.
    rest: Option<Span>,
    window: Option<Window>,
}

struct Window {
    /// Each with its member's number, and where its rows are in `groups`.
    deltas: Vec<(usize, Deltas, Range<usize>)>,
    /// For each row of the deltas, the number of its key.
    groups: Vec<u32>,
    /// None if there are no deltas.
    keys: Vec<ArrayRef>,
    /// Each with its member's number.
    base: BoxStream<'static, Result<(usize, Piece)>>,
}

impl Stripe {
    async fn step(mut self) -> Result<Option<(Option<Piece>, Self)>> {
        let piece = match self.window.take() {
            Some(mut window) => match window.base.try_next().await? {
                Some((member, piece)) => {
                    let piece = window.mask(member, piece, &self.run, &self.stripes)?;
                    self.window = Some(window);
                    Some(piece)
                }
                None => window.merge(&self.run, &self.stripes)?,
            },
            None => {
                let Some(rest) = self.rest.take() else { return Ok(None) };
                if !self.stripes.may_match(&self.run, &rest)? {
                    return Ok(None);
                }
                self.window = Some(self.open_window(rest).await?);
                None
            }
        };
        Ok(Some((piece, self)))
    }

    async fn open_window(&mut self, mut span: Span) -> Result<Window> {
        let stripes = self.stripes.clone();
        let order = &stripes.order[..];
        let frontiers = self.sources.iter_mut().map(|source| source.frontier(order)).collect_vec();
        if let Some(frontier) = try_join_all(frontiers).await?.into_iter().flatten().min() {
            let to = std::mem::replace(&mut span.to, frontier.clone());
            self.rest = Some(Span { from: frontier, to });
        }
        let (mut members, mut all) = (Vec::new(), Vec::new());
        for source in &mut self.sources {
            for piece in source.take_below(&span.to, order).await? {
                all.extend(Deltas::of(&stripes.reader, piece)?);
                members.resize(all.len(), source.member);
            }
        }
        let (mut groups, mut keys) = (Vec::new(), Vec::new());
        if !all.is_empty() {
            let (distinct, of_deltas) = self.run.group(&all, order)?;
            (groups, keys) = (of_deltas.into_numbers(), distinct.columns);
        }
        let mut end = 0;
        let deltas = members.into_iter().zip(all).map(|(member, deltas)| {
            let rows = end..end + deltas.rows.len();
            end = rows.end;
            (member, deltas, rows)
        });
        let deltas = deltas.collect();
        let meeting = self.base.iter().copied();
        let meeting = meeting.filter(|&member| stripes.members[member].span.meets(&span));
        let (meeting, reach) = (meeting.collect_vec(), stripes.reach(span));
        let base = stream::iter(meeting)
            .flat_map(move |member| stripes.read(member, &reach).map_ok(move |it| (member, it)));
        Ok(Window { deltas, groups, keys, base: base.boxed() })
    }
}

impl Window {
    /// A piece of the base, without the rows that have deltas, which become deltas themselves.
    fn mask(
        &mut self,
        member: usize,
        mut piece: Piece,
        run: &Run,
        stripes: &Stripes,
    ) -> Result<Piece> {
        let columns = stripes.order.iter().map(|&at| piece.column(at).as_ref()).collect_vec();
        let mut found = find_keys(&columns, piece.rows.clone(), &self.keys)?;
        let part_rows = columns[0].rows();
        found.retain(|&(row, _)| piece.mask().is_none_or(|mask| mask.is_live(row as usize)));
        if !found.is_empty() {
            run.metrics.base_rows_masked.add(found.len());
            let rows = found.iter().map(|&(row, _)| row);
            let hidden = Deleted::with(piece.deleted.as_deref(), rows.clone(), part_rows);
            piece.deleted = Some(Arc::new(hidden));
            let touched = Deltas { piece: piece.clone(), rows: Rows::Listed(rows.collect()) };
            let mut values = stripes.reader.spec.projection.clone();
            values.retain(|position| !stripes.order.contains(position));
            let first = self.groups.len();
            self.groups.extend(found.iter().map(|&(_, key)| key));
            self.deltas.push((member, touched.detached(&values), first..self.groups.len()));
        }
        piece.restrict(&stripes.on_merged);
        Ok(piece)
    }

    fn merge(mut self, run: &Run, stripes: &Stripes) -> Result<Option<Piece>> {
        let Some(count) = self.keys.first().map(|keys| keys.len()) else { return Ok(None) };
        run.metrics.key_ranges_merged.add(1);
        self.deltas.sort_by_key(|(member, ..)| *member);
        let (mut all, mut numbers) = (Vec::new(), Vec::with_capacity(self.groups.len()));
        for (_, deltas, rows) in self.deltas {
            all.push(deltas);
            numbers.extend_from_slice(&self.groups[rows]);
        }
        let keys = Keys { order: &stripes.order, columns: self.keys };
        run.merge(&all, &keys, &Groups::new(numbers, count), stripes.on_merged.clone()).map(Some)
    }
}
