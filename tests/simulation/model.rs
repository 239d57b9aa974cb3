//! What the clients did and saw, and whether one history explains it all.
//!
//! Each writer has rows of its own, and makes one write at a time. So its rows go through a sequence
//! of states, which is known except for whether the writes that were left in doubt happened. Some
//! choice of those must explain every read: it shows a state from after the last write that was
//! acknowledged before it began, and from before any that began after it ended.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

/// One writer's rows: a value for each id.
pub type Rows = BTreeMap<i64, i64>;

#[derive(Clone, Debug)]
pub enum Edit {
    /// These ids, with the value zero.
    Insert(Range<i64>),
    /// The rows whose id leaves this remainder when divided by three.
    Delete(i64),
    /// Adds one to the value of the same rows.
    Update(i64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// With the number of rows that it affected.
    Acknowledged(u64),
    InDoubt,
}

/// Writes that were refused are left out, so that no read can show them.
#[derive(Clone, Debug)]
pub struct Write {
    pub edits: Vec<Edit>,
    pub ticks: Range<u64>,
    pub verdict: Verdict,
}

#[derive(Clone, Debug)]
pub struct Read {
    pub ticks: Range<u64>,
    /// By writer. `None` for rows that may be expiring.
    pub rows: Vec<Option<Rows>>,
}

#[derive(Debug, Default)]
pub struct History {
    /// By writer.
    pub writes: Vec<Vec<Write>>,
    pub reads: Vec<Read>,
}

/// How many of a writer's writes a read may have come after.
type Progress = RangeInclusive<usize>;

impl Edit {
    /// Returns the number of rows that it affects.
    fn apply(&self, rows: &mut Rows) -> u64 {
        let picked =
            |remainder| Vec::from_iter(rows.keys().copied().filter(|id| id % 3 == remainder));
        let ids = match self {
            Self::Insert(ids) => ids.clone().collect(),
            Self::Delete(remainder) | Self::Update(remainder) => picked(*remainder),
        };
        for id in &ids {
            match self {
                Self::Insert(_) => rows.insert(*id, 0),
                Self::Delete(_) => rows.remove(id),
                Self::Update(_) => rows.insert(*id, rows[id] + 1),
            };
        }
        ids.len() as u64
    }
}

impl History {
    pub fn check(&self) {
        let by_writer: Vec<_> = (0..self.writes.len()).map(|writer| self.explain(writer)).collect();
        for (at, read) in self.reads.iter().enumerate() {
            let progress = || self.writes.iter().zip(by_writer.iter().map(|reads| &reads[at]));
            // A read that shows a write also shows all that were acknowledged before that began.
            let shown = progress().filter_map(|(writes, seen)| writes[..*seen.start()].last());
            let latest = shown.map(|write| write.ticks.start).max().unwrap_or_default();
            let is_whole = progress().all(|(writes, seen)| *seen.end() >= done_by(writes, latest));
            assert!(is_whole, "a read shows a write without an earlier one: {read:?}");
            for (other_at, other) in self.reads[..at].iter().enumerate() {
                let is_ahead = |one: usize, another: usize| {
                    by_writer.iter().any(|reads| reads[one].start() > reads[another].end())
                };
                let disagree = is_ahead(at, other_at) && is_ahead(other_at, at);
                assert!(!disagree, "two reads saw writes in different orders: {read:?}, {other:?}");
            }
        }
    }

    /// For each read, how far this writer can have got.
    fn explain(&self, writer: usize) -> Vec<Progress> {
        let writes = &self.writes[writer];
        let doubts = writes.iter().filter(|write| write.verdict == Verdict::InDoubt).count();
        let explanations = (0..1 << doubts).filter_map(|landed| {
            let states = states(writes, landed)?;
            self.reads.iter().map(|read| progress(writes, &states, read, writer)).collect()
        });
        let widest = explanations.reduce(|one: Vec<Progress>, another| {
            let both = one.into_iter().zip(another);
            both.map(|(a, b)| *a.start().min(b.start())..=*a.end().max(b.end())).collect()
        });
        widest.unwrap_or_else(|| {
            let writes = writes.iter().map(|write| format!("{write:?}\n"));
            let reads = self.reads.iter().map(|r| format!("{:?} {:?}\n", r.ticks, r.rows[writer]));
            let lines: String = writes.chain(reads).collect();
            panic!("rows of writer {writer} are lost, doubled or torn:\n{lines}")
        })
    }
}

/// The rows at the start and after each write, if the bits of `landed` say which of those in doubt
/// happened. `None` if that contradicts a count.
fn states(writes: &[Write], mut landed: u32) -> Option<Vec<Rows>> {
    let mut states = vec![Rows::new()];
    for write in writes {
        let mut rows = states.last()?.clone();
        let count: u64 = write.edits.iter().map(|edit| edit.apply(&mut rows)).sum();
        match write.verdict {
            Verdict::Acknowledged(reported) if reported != count => return None,
            Verdict::Acknowledged(_) => states.push(rows),
            Verdict::InDoubt => {
                states.push(if landed & 1 == 1 { rows } else { states.last()?.clone() });
                landed >>= 1;
            }
        }
    }
    Some(states)
}

fn progress(writes: &[Write], states: &[Rows], read: &Read, writer: usize) -> Option<Progress> {
    let Some(rows) = &read.rows[writer] else { return Some(0..=writes.len()) };
    let begun = writes.partition_point(|write| write.ticks.start < read.ticks.end);
    let mut fits = (done_by(writes, read.ticks.start)..=begun).filter(|at| states[*at] == *rows);
    let (first, last) = (fits.next()?, fits.next_back());
    // A write that changed nothing leaves no sign that the read came after it.
    let same = states[..first].iter().rev().take_while(|state| *state == rows).count();
    Some(first - same..=last.unwrap_or(first))
}

/// How many writes there are, up to the last that was acknowledged before this tick.
fn done_by(writes: &[Write], tick: u64) -> usize {
    let is_done = |write: &Write| write.verdict != Verdict::InDoubt && write.ticks.end < tick;
    writes.iter().rposition(is_done).map_or(0, |at| at + 1)
}
