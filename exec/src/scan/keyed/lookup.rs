//! Finds a few keys by binary search in each segment, on the thread that starts the scan.
//!
//! A segment that lacks them costs a search, and no piece, cursor or filter is made for it.

use std::ops::Range;
use std::sync::Arc;

use datafusion::common::Result;
use fulmar_catalog::{ColumnDefinition, DataFile};
use fulmar_columns::{Column, Encoding, Rows, ValueSet, Verdict};
use itertools::Itertools;

use super::deltas::{Deltas, Keys};
use super::{Keyed, Reading};
use crate::Segment;
use crate::cache::Item;
use crate::deleted::Deleted;
use crate::filter::{Connective, Filter, Tree};
use crate::merge::Groups;
use crate::piece::Piece;
use crate::scan::open::key;
use crate::scan::{Run, Shard, parts};

/// More values or ranges than this are better left to the filter's kernels, on all cores.
const INTERVALS_MAX: usize = 256;

/// So are more rows than one in this many of those that a thread merges at once.
const FOUND_SHARE: usize = 8;

/// The values of one of the key's columns that the filter keeps.
struct Test<'a> {
    column: &'a ColumnDefinition,
    set: &'a ValueSet,
    /// How many they are, unless some are ranges.
    points: Option<usize>,
}

impl<'a> Test<'a> {
    fn of(run: &'a Run, position: usize) -> Option<Self> {
        let set = run.filter.values_of(position)?;
        let bounds = || set.values.bounds();
        let intervals = bounds().take(INTERVALS_MAX + 1).count();
        let are_points = || {
            bounds().all(|(start, end)| start.zip(end).is_some_and(|(it, end)| it.next() == *end))
        };
        (intervals <= INTERVALS_MAX).then(|| Self {
            column: run.column(position),
            set,
            points: are_points().then(|| intervals + usize::from(set.holds_null())),
        })
    }

    fn is(&self, conjunct: &Filter) -> bool {
        let Tree::Leaf(leaf) = conjunct else { return false };
        leaf.values().is_some_and(|(_, set)| std::ptr::eq(set, self.set))
    }

    fn judge(&self, file: &DataFile) -> Verdict {
        self.set.judge(file.zone_of(self.column), self.column.field.data_type())
    }

    /// Adds those of some ascending rows that pass.
    fn seek(&self, column: &Column, mut rows: Range<usize>, found: &mut Vec<Range<usize>>) {
        if self.set.holds_null() {
            found.push(column.null_rows(rows.clone()));
        }
        for (start, end) in self.set.values.bounds() {
            let passing = column.rows_between(rows.clone(), start, end);
            rows.start = passing.end;
            found.push(passing);
        }
    }
}

struct Search<'a> {
    run: &'a Run,
    tests: Vec<Test<'a>>,
    /// What is left to test of the rows that are found.
    rest: Arc<Filter>,
    /// Kept from one segment to the next, for their room.
    ranges: [Vec<Range<usize>>; 2],
}

/// Rows of one part of a segment.
struct Hit {
    segment: Segment,
    part: Range<u64>,
    rows: Rows,
}

impl Hit {
    fn has_unique_keys(&self) -> bool {
        self.rows.len() == 1 || matches!(&self.segment, Segment::File(file) if file.has_unique_keys)
    }
}

impl Run {
    /// All the scan's rows, if they are few and can be sought in memory.
    pub(in crate::scan) fn look_up(
        &self,
        segments: impl Iterator<Item = Segment>,
        reading: Reading,
    ) -> Result<Option<Keyed>> {
        let Some(mut search) = Search::new(self) else { return Ok(None) };
        let (mut hits, mut count) = (Vec::new(), 0);
        let (mut files_scanned, mut files_pruned) = (0, 0);
        for segment in segments {
            if let Segment::File(file) = &segment {
                // Nothing here would notice that a registered file has changed.
                if !file.is_owned() {
                    return Ok(None);
                }
                if self.zone_maps && search.tests.iter().any(|it| it.judge(file) == Verdict::None) {
                    files_pruned += 1;
                    continue;
                }
                files_scanned += 1;
            }
            let part_rows = matches!(segment, Segment::File(_)).then(|| parts(segment.rows()));
            let whole = part_rows.is_none().then(|| 0..segment.rows());
            for part in part_rows.into_iter().flatten().chain(whole) {
                let Some(rows) = search.rows_of(&segment, &part) else { return Ok(None) };
                count += rows.len();
                if count > self.settings.merge_rows.div_ceil(FOUND_SHARE) {
                    return Ok(None);
                } else if !rows.is_empty() {
                    hits.push(Hit { segment: segment.clone(), part, rows });
                }
            }
        }
        let merges = reading == Reading::Merged
            && (hits.len() > 1 || !hits.iter().all(Hit::has_unique_keys));
        let mut positions = self.positions(&search.rest);
        if merges {
            positions.extend(self.spec.definition.key_positions());
            positions.sort_unstable();
            positions.dedup();
        }
        let all = hits.into_iter().map(|hit| search.deltas(hit, &positions));
        let Some(mut all) = all.collect::<Option<Vec<_>>>() else { return Ok(None) };
        let found = match all.len() {
            0 => Keyed::Nothing,
            // A sum that overflows may be that of a key which the rest of the filter excludes. The
            // general merge tests that first, and else reports it.
            _ if merges => match search.merged(&all) {
                Ok(piece) => Keyed::Found(piece),
                Err(_) => return Ok(None),
            },
            1 => Keyed::Found(in_place(all.remove(0))),
            _ => Keyed::Found(search.joined(&all, &positions)?),
        };
        self.metrics.key_seeks.add(1);
        self.metrics.files_scanned.add(files_scanned);
        self.metrics.files_pruned.add(files_pruned);
        Ok(Some(found))
    }
}

impl<'a> Search<'a> {
    /// `None` unless the filter limits the first column of the table's order.
    fn new(run: &'a Run) -> Option<Self> {
        let (definition, settings) = (&run.spec.definition, &run.settings);
        // Shards must agree on how they read, whatever each has in its cache.
        if !(settings.key_seeks && settings.seeks) || run.spec.shard != Shard::Whole {
            return None;
        }
        let tests = definition.key_positions().filter_map(|at| Test::of(run, at)).collect_vec();
        let leading = definition.layout.sort_by.first()?.column;
        tests.iter().find(|test| test.column.id == leading)?;
        let conjuncts = run.filter.conjuncts().iter();
        let rest = conjuncts.filter(|conjunct| !tests.iter().any(|test| test.is(conjunct)));
        let rest = Arc::new(Tree::join(Connective::And, rest.cloned()));
        Some(Self { run, tests, rest, ranges: Default::default() })
    }

    /// The live rows of a part that pass the tests. `None` if it is not in memory, or too many of
    /// its rows would have to be read.
    fn rows_of(&mut self, segment: &Segment, part: &Range<u64>) -> Option<Rows> {
        let (run, [ranges, narrowed]) = (self.run, &mut self.ranges);
        let column = |test: &Test| column_of(run, segment, part, test.column);
        // A scan leaves a column out of the cache if the file's zone settles its test.
        let is_settled = |test: &Test| matches!(segment, Segment::File(file) if test.judge(file) == Verdict::All);
        ranges.clear();
        ranges.push(0..(part.end - part.start) as usize);
        let (order, mut sought) = (segment.sort_by(), 0);
        for key in order {
            let Some(test) = self.tests.iter().find(|it| it.column.id == key.column) else { break };
            let is_sought = !is_settled(test);
            if is_sought {
                let column = column(test)?;
                ranges.drain(..).for_each(|rows| test.seek(&column, rows, narrowed));
                ranges.extend(narrowed.drain(..).filter(|rows| !rows.is_empty()));
            }
            sought += 1;
            // The next column ascends only within one value of this.
            let are_apart = test.points.is_some_and(|points| is_sought || points == 1);
            if !are_apart || !(1..=INTERVALS_MAX).contains(&ranges.len()) {
                break;
            }
        }
        if ranges.iter().map(Range::len).sum::<usize>() > run.settings.merge_rows {
            return None;
        }
        let mut rows = match &ranges[..] {
            [only] => Rows::Range(only.clone()),
            all => Rows::Listed(all.iter().cloned().flatten().map(|row| row as u32).collect()),
        };
        let is_sought = |test: &Test| order[..sought].iter().any(|it| it.column == test.column.id);
        for test in &self.tests {
            if !rows.is_empty() && !is_sought(test) && !is_settled(test) {
                rows = rows.pick(test.set.holds(&column(test)?.take(&rows)).set_indices());
            }
        }
        let deleted = match segment {
            _ if rows.is_empty() => None,
            Segment::Memory(segment) => segment.mask(),
            Segment::File(file) => Deleted::of_file(file, part, &run.storage.cache),
        };
        let Some(deleted) = deleted else { return Some(rows) };
        let mut selection = rows.to_selection();
        deleted.mask.apply(&mut selection);
        Some(selection.rows())
    }

    /// `None` if a column is not in memory.
    fn deltas(&self, Hit { segment, part, rows }: Hit, positions: &[usize]) -> Option<Deltas> {
        let column = |&at: &usize| column_of(self.run, &segment, &part, self.run.column(at));
        let columns: Vec<_> = positions.iter().map(column).collect::<Option<_>>()?;
        let all = 0..(part.end - part.start) as usize;
        Some(Deltas { piece: Piece::new(positions, columns, all, self.rest.clone()), rows })
    }

    /// Deltas are wanted unmerged only by an aggregate, which groups by the codes of key columns.
    fn joined(self, all: &[Deltas], positions: &[usize]) -> Result<Piece> {
        let run = self.run;
        let columns =
            positions.iter().zip(run.gather_each(all, positions)?).map(|(&at, values)| {
                let is_key = run.spec.definition.is_key(run.column(at).id);
                let encoding = if is_key { Encoding::Adaptive } else { Encoding::Plain };
                Arc::new(Column::encode(&values, encoding))
            });
        Ok(Piece::new(positions, columns, 0..Deltas::count(all), self.rest))
    }

    fn merged(self, all: &[Deltas]) -> Result<Piece> {
        let definition = &self.run.spec.definition;
        let order = definition.layout.sort_by.iter();
        let order = order.filter_map(|key| definition.position(key.column)).collect_vec();
        let pinned = self.tests.iter().filter(|test| test.points == Some(1)).count();
        let (keys, groups) = match pinned == order.len() {
            true => (Keys::first_of(&all[0], &order), Groups::new(vec![0; Deltas::count(all)], 1)),
            false => self.run.group(all, &order)?,
        };
        self.run.merge(all, &keys, &groups, self.rest)
    }
}

fn column_of(
    run: &Run,
    segment: &Segment,
    part: &Range<u64>,
    column: &ColumnDefinition,
) -> Option<Arc<Column>> {
    match segment {
        Segment::Memory(segment) => Some(segment.column(column)),
        Segment::File(_) if !run.settings.column_cache => None,
        Segment::File(file) => run.storage.cache.get(key(file, part, column), Item::Column),
    }
}

/// The rows, in the segment's own columns.
fn in_place(Deltas { mut piece, rows }: Deltas) -> Piece {
    match rows {
        Rows::Listed(rows) if rows.len() > 1 => {
            piece.allowed = Some(Arc::new(rows.into_iter().collect()));
        }
        Rows::Listed(rows) => piece.rows = rows[0] as usize..rows[0] as usize + 1,
        Rows::Range(rows) => piece.rows = rows,
        Rows::Marked(selection, _) => return in_place(Deltas { piece, rows: selection.rows() }),
    }
    piece
}
