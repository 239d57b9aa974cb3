//! Divides a merge into stripes: ranges of keys that different threads can merge.

use std::cmp::Reverse;
use std::sync::Arc;

use datafusion::common::Result;
use fulmar_catalog::{Definition, SortKey, Zone};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::{Either, Itertools};

use super::overlap::{Member, are_lone};
use super::span::Span;
use super::{Keyed, Split};
use crate::Segment;
use crate::files::ZoneTest;
use crate::filter::{Connective, Filter, Tree};
use crate::pruning::Pruning;
use crate::scan::open::Pieces;
use crate::scan::tasks::TaskId;
use crate::scan::{Crew, Run, ScanSpec, Shard};

/// How many windows a stripe of a large table has.
const WINDOWS_PER_STRIPE_MAX: u64 = 8;

/// Finding a delta's row in a base costs about as much as merging this many rows.
const BASE_ROWS_PER_DELTA_MIN: u64 = 2;

#[derive(Debug)]
pub(in crate::scan) struct Stripes {
    /// A scan of the members' deltas, which has the key's columns and applies the tests of them.
    pub(super) reader: Arc<Run>,
    /// In log order.
    pub(super) members: Vec<Member>,
    /// Where the key's columns stand in the table, in the order that they are merged by.
    pub(super) order: Vec<usize>,
    pub(super) spans: Vec<Span>,
    pub(super) on_merged: Arc<Filter>,
}

/// A span to read, and the same as a filter: for Parquet's pages, and for rows in another order.
pub(super) struct Reach {
    span: Span,
    filter: Filter,
}

/// The members that one stripe reads, by number.
pub(super) struct Cast {
    /// Large files with no key in common, whose rows stay in place unless a delta touches them.
    pub(super) base: Vec<usize>,
    /// The others, in log order, each with about how many rows it has in the stripe.
    pub(super) deltas: Vec<(usize, u64)>,
}

impl Run {
    /// Of the segments that the tests of keys have left: those that can be scanned as they are, and
    /// the merge of the others.
    pub(in crate::scan) fn plan_merge(
        &self,
        segments: Vec<(usize, Segment)>,
        split: Split,
    ) -> (Vec<(usize, Segment)>, Keyed) {
        let definition = &self.spec.definition;
        let sort_by = commonest_order(definition, &segments);
        let members = segments.into_iter().map(|(_, it)| Member::new(it, definition, &sort_by));
        let mut members = members.collect_vec();
        let ours = spans_of_shard(&members, &self.spec.shard);
        members.retain(|member| ours.iter().any(|span| member.span.meets(span)));
        let are_lone = are_lone(&members);
        let (lone, members): (Vec<_>, Vec<_>) =
            members.into_iter().zip(are_lone).partition_map(|(member, is_lone)| {
                let is_ours = ours.iter().any(|span| span.covers(&member.span));
                match is_lone && self.settings.lone_files && is_ours {
                    true => Either::Left(member.segment),
                    false => Either::Right(member),
                }
            });
        self.metrics.lone_files.add(lone.len());
        let lone = lone.into_iter().filter(|file| self.wants(file, &self.filter));
        let order = sort_by.iter().filter_map(|key| definition.position(key.column)).collect();
        let keyed = match members.is_empty() {
            true => Keyed::Nothing,
            false => Keyed::Striped(Arc::new(Stripes::new(self, members, order, &ours, split))),
        };
        (lone.enumerate().collect(), keyed)
    }
}

/// The table's order, unless most of its rows have yet to be compacted into that.
fn commonest_order(definition: &Definition, segments: &[(usize, Segment)]) -> Vec<SortKey> {
    let own = &definition.layout.sort_by[..];
    let files = segments.iter().map(|(_, it)| it).filter(|it| matches!(it, Segment::File(_)));
    let (alike, others): (Vec<_>, Vec<_>) =
        files.filter(|file| file.sort_by().len() == own.len()).partition(|it| it.sort_by() == own);
    let rows = |files: &[&Segment]| files.iter().map(|file| file.rows()).sum::<u64>();
    let largest = others.iter().max_by_key(|file| file.rows());
    largest.filter(|_| rows(&others) > rows(&alike)).map_or(own, |file| file.sort_by()).to_vec()
}

/// In order. Only files decide, since processes hold the same memtable in different runs.
fn spans_of_shard(members: &[Member], shard: &Shard) -> Vec<Span> {
    if *shard == Shard::Whole {
        return vec![Span::all()];
    }
    let Some((_, count)) = shard.key_ranges().next() else { return Vec::new() };
    let files = members.iter().filter_map(|member| Some((&member.span, member.file()?.rows)));
    let rows: u64 = files.clone().map(|(_, rows)| rows).sum();
    let spans = Span::all().divide(files, (rows / count as u64).max(1));
    let ours = shard.key_ranges().filter_map(|(index, _)| {
        let span = spans.get(index)?.clone();
        Some(if index + 1 == count { Span { from: span.from, ..Span::all() } } else { span })
    });
    ours.collect()
}

impl Stripes {
    fn new(
        run: &Run,
        members: Vec<Member>,
        order: Vec<usize>,
        ours: &[Span],
        split: Split,
    ) -> Self {
        let Split { on_keys, on_merged } = split;
        let needed = run.positions(&on_merged).into_iter().chain(order.iter().copied());
        let spec = ScanSpec {
            projection: needed.sorted_unstable().dedup().collect(),
            limit: None,
            partitions: 1,
            use_indexes: false,
            ..ScanSpec::clone(&run.spec)
        };
        let (storage, settings) = (run.storage.clone(), run.settings.clone());
        let mut reader = Run::new(storage, Arc::new(spec), settings, Crew::default(), on_keys);
        reader.assign(members.iter().map(|member| member.segment.clone()).enumerate().collect());

        let sizes = members.iter().map(|member| (&member.span, member.segment.rows()));
        let rows: u64 = sizes.clone().map(|(_, rows)| rows).sum();
        let threads = (run.spec.partitions + run.crew.helpers) as u64;
        let window = run.settings.merge_rows.max(1) as u64;
        let most = window.saturating_mul(WINDOWS_PER_STRIPE_MAX);
        let rows_each = (rows / (4 * threads)).clamp(window, most);
        let spans = ours.iter().flat_map(|span| span.divide(sizes.clone(), rows_each)).collect();
        Self { reader: Arc::new(reader), members, order, spans, on_merged: Arc::new(on_merged) }
    }

    /// Whether the scan's filters could still keep one of a span's keys.
    pub(super) fn may_match(&self, run: &Run, span: &Span) -> Result<bool> {
        let dynamic = run.dynamic.as_ref().map(|dynamic| dynamic.current()).transpose()?;
        let dynamic = dynamic.map(|(_, dynamic)| Filter::clone(&dynamic));
        let both = Tree::join(Connective::And, dynamic.into_iter().chain([run.filter.clone()]));
        let pruning = Pruning::new(both, run.spec.definition.clone()).filter(|_| run.zone_maps);
        let Some(pruning) = pruning else { return Ok(true) };
        let zones = pruning.columns().iter().map(|&id| {
            let level = self.order.iter().position(|&position| run.column(position).id == id);
            level.map_or(Zone::UNKNOWN, |level| span.zone(level))
        });
        let zones = zones.collect_vec();
        Ok(pruning.may_match(&zones.iter().collect_vec()))
    }

    pub(super) fn cast(&self, span: &Span) -> Cast {
        let meeting = self.members.iter().enumerate().filter(|(_, it)| it.span.meets(span));
        let all = meeting.map(|(number, member)| {
            let first = self.spans.partition_point(|span| span.to <= member.span.from);
            let end = self.spans.partition_point(|span| span.from < member.span.to);
            (number, member.segment.rows().div_ceil((end - first) as u64))
        });
        let all = all.collect_vec();
        let (mut base, mut base_rows) = (Vec::<usize>::new(), 0);
        for &(number, rows) in all.iter().sorted_by_key(|(_, rows)| Reverse(*rows)) {
            let member = &self.members[number];
            let is_apart = |&other: &usize| !member.may_share_keys(&self.members[other]);
            if member.is_sorted && member.has_unique_keys() && base.iter().all(is_apart) {
                base.push(number);
                base_rows += rows;
            }
        }
        let delta_rows = all.iter().map(|(_, rows)| rows).sum::<u64>() - base_rows;
        if !self.reader.settings.base_masks || base_rows < delta_rows * BASE_ROWS_PER_DELTA_MIN {
            base.clear();
        }
        base.sort_unstable();
        let deltas = all.into_iter().filter(|(number, _)| base.binary_search(number).is_err());
        Cast { deltas: deltas.collect(), base }
    }

    pub(super) fn reach(&self, span: Span) -> Arc<Reach> {
        Arc::new(Reach { filter: span.filter(&self.reader.spec, &self.order), span })
    }

    /// A member's deltas that are within reach, in its own order.
    pub(super) fn read(self: &Arc<Self>, member: usize, reach: &Arc<Reach>) -> Pieces {
        // A task's address starts with the number of its segment.
        let before = |member: usize| {
            self.reader.tasks[0].partition_point(|task| task.address >> u32::BITS < member as u64)
        };
        let (reader, wanted) = (self.reader.clone(), reach.clone());
        let (stripes, reach) = (self.clone(), reach.clone());
        let pieces = stream::iter(before(member)..before(member + 1)).then(move |index| {
            let (reader, wanted) = (reader.clone(), wanted.filter.clone());
            async move { reader.pieces(TaskId { partition: 0, index }, wanted).await }
        });
        let pieces = pieces.try_flatten().map_ok(move |mut piece| {
            match stripes.members[member].is_sorted {
                true => piece.rows = reach.span.rows(&piece, &stripes.order),
                false => piece.restrict(&reach.filter),
            }
            piece
        });
        pieces.try_filter(|piece| std::future::ready(!piece.rows.is_empty())).boxed()
    }
}
