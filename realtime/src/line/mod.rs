//! Keeps a table's `DELETE`s and `UPDATE`s in their order of arrival.
//!
//! All who are in a line look for their rows at once. Then each waits only until the one before it
//! has *queued* its record, and sees whether what those ahead have done bears on what it found:
//!
//! ```text
//! A: SET a = 2 WHERE a = 1   finds ─ queues ─────────── synced
//! B: SET b = 0 WHERE a = 7   finds ─ unaffected, queues ─ synced, with A
//! C: DELETE WHERE a = 2      finds ─ matches A's rows, so waits ─ corrects ─ queues ─ synced
//! ```
//!
//! B has counted on A's record. So the two are in one [`Chain`], and if A's fails then so does B's.
//! Both keep their places, and try again in order.

mod link;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use arrow::array::RecordBatch;
use fulmar_catalog::{Table, Version};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{Store, Transaction};
pub use link::Link;
use link::{Chain, Effect};

/// A statement starts once no more than this are ahead of it, since it must look at each of them.
const AHEAD_MAX: usize = 255;

/// By the table's name, which is known before the statement has a snapshot. None is empty.
#[derive(Debug, Default)]
pub(crate) struct Lines(Mutex<BTreeMap<String, VecDeque<Arc<Entry>>>>);

#[derive(Debug)]
struct Entry {
    /// Ascending within a line.
    number: u64,
    progress: watch::Sender<Progress>,
}

#[derive(Debug, Default)]
struct Progress {
    has_left: bool,
    /// Those behind may go on while this is unbroken.
    chain: Option<Arc<Chain>>,
    /// Of the last record that it queued.
    effect: Option<Arc<Effect>>,
}

/// Shared by a statement and its record, which goes on to the log even if the statement is dropped.
#[derive(Debug)]
struct Presence {
    lines: Arc<Lines>,
    table: String,
    entry: Arc<Entry>,
}

/// A statement's place in its table's line. Dropping it leaves the line.
#[derive(Debug)]
pub struct InLine {
    presence: Arc<Presence>,
    /// Those that were ahead when it started, from first to last.
    ahead: Vec<Arc<Entry>>,
}

/// A place whose statement has yet to start.
#[derive(Debug)]
pub struct Arrival(Arc<Presence>);

/// What the statements ahead of one have done, or are about to.
#[derive(Debug)]
pub struct Ahead {
    chain: Arc<Chain>,
    effects: Vec<Arc<Effect>>,
}

impl Store {
    /// Takes the last place in the line of the table with this name.
    pub fn line_up(&self, table: String) -> Arrival {
        let mut lines = self.lines.0.lock();
        let line = lines.entry(table.clone()).or_default();
        let number = line.back().map_or(0, |last| last.number + 1);
        let entry = Arc::new(Entry { number, progress: watch::Sender::default() });
        line.push_back(entry.clone());
        Arrival(Arc::new(Presence { lines: self.lines.clone(), table, entry }))
    }
}

impl Arrival {
    /// Waits until few enough are ahead. The statement takes its snapshot after this.
    pub async fn start(self) -> InLine {
        loop {
            let last_too_many = {
                let lines = self.0.lines.0.lock();
                let line = &lines[&self.0.table];
                let rank = self.0.entry.rank_in(line);
                if rank <= AHEAD_MAX {
                    let ahead = line.range(..rank).cloned().collect();
                    return InLine { presence: self.0.clone(), ahead };
                }
                line[rank - AHEAD_MAX - 1].clone()
            };
            last_too_many.until_gone().await;
        }
    }
}

impl InLine {
    pub fn is_first(&self) -> bool {
        self.ahead.iter().all(|entry| entry.progress.borrow().has_left)
    }

    /// Waits until all who are ahead have left, so that a snapshot has all that they did.
    pub async fn until_first(&self) -> Ahead {
        for entry in self.ahead.iter().rev() {
            entry.until_gone().await;
        }
        self.seen(Arc::default())
    }

    /// Waits until all who are ahead have left or have queued their records.
    pub async fn until_next(&self) -> Ahead {
        for entry in self.ahead.iter().rev() {
            if let Some(chain) = entry.until_passed().await {
                return self.seen(chain);
            }
        }
        self.seen(Arc::default())
    }

    /// Has `transaction`, which rests on what is `ahead`, let the next go on once it is queued.
    /// `may_merge` says that its rows may merge with others, and so do not show what the table gets.
    pub fn link(
        &self,
        ahead: Ahead,
        table: &Table,
        may_merge: bool,
        transaction: &mut Transaction,
    ) {
        let effect = Effect::of(table, may_merge, transaction);
        transaction.link = Some(Arc::new(Link::new(self.presence.clone(), ahead.chain, effect)));
    }

    /// For a statement that has nothing to commit. Lets the next go on, waits for those ahead, and
    /// says whether they did no more than was seen. If they did more, the chain has broken, and
    /// nobody behind has committed.
    pub async fn pass(&self, ahead: Ahead) -> bool {
        self.presence.entry.progress.send_modify(|own| own.chain = Some(ahead.chain));
        let now = self.until_first().await.effects;
        now.iter().map(Arc::as_ptr).eq(ahead.effects.iter().map(Arc::as_ptr))
    }

    fn seen(&self, chain: Arc<Chain>) -> Ahead {
        let effects = self.ahead.iter().filter_map(|entry| entry.progress.borrow().effect.clone());
        Ahead { chain, effects: effects.collect() }
    }
}

impl Ahead {
    /// Whether they may have changed rows in a way that this version does not show.
    pub fn has_changes_after(&self, version: Version) -> bool {
        self.effects.iter().any(|effect| effect.may_follow(version))
    }

    /// The rows that they have written after `version`, if those are known and if they have left
    /// alone the rows that `own` deletes.
    pub fn rows_beside(
        &self,
        version: Version,
        table: &Table,
        own: &Transaction,
    ) -> Option<Vec<RecordBatch>> {
        let mut rows = Vec::new();
        for effect in self.effects.iter().filter(|effect| effect.may_follow(version)) {
            rows.extend_from_slice(effect.rows_beside(table, own)?);
        }
        Some(rows)
    }
}

impl Entry {
    fn rank_in(&self, line: &VecDeque<Arc<Self>>) -> usize {
        line.partition_point(|other| other.number < self.number)
    }

    async fn until_gone(&self) {
        self.progress.subscribe().wait_for(|progress| progress.has_left).await.ok();
    }

    /// Waits until it lets others go on. Returns the chain that they must join, unless it has left.
    async fn until_passed(&self) -> Option<Arc<Chain>> {
        let is_passed = |progress: &Progress| {
            progress.has_left || progress.chain.as_ref().is_some_and(|chain| !chain.is_broken())
        };
        let mut changes = self.progress.subscribe();
        let progress = changes.wait_for(is_passed).await.ok()?;
        progress.chain.clone().filter(|_| !progress.has_left)
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        let mut lines = self.lines.0.lock();
        if let Some(line) = lines.get_mut(&self.table) {
            line.remove(self.entry.rank_in(line));
            if line.is_empty() {
                lines.remove(&self.table);
            }
        }
        drop(lines);
        self.entry.progress.send_modify(|progress| progress.has_left = true);
    }
}
