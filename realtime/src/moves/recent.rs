//! The moves that a delete under way may still have to follow.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use fulmar_catalog::{TableId, Version};
use parking_lot::Mutex;

use super::Move;

/// What [`Keeping::Latest`] keeps. A trace that is not in memory holds a temporary file open.
const MOVES_MAX: usize = 128;
const MEMORY_BYTES_MAX: usize = 128 << 20;

/// How long the moves that a [`Watch`] asks for are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Keeping {
    /// As long as it lasts, which must not be up to a client.
    All,
    /// Until there have been very many since.
    Latest,
}

/// Moves are kept while this lasts.
#[derive(Debug)]
pub struct Watch {
    recent: Arc<Recent>,
    key: (Keeping, u64),
    _written_keys: Arc<Version>,
}

#[derive(Debug, Default)]
pub(super) struct Recent(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    /// From old to new, with the memory that each takes.
    moves: VecDeque<(Arc<Move>, usize)>,
    /// The number that the next move gets.
    next: u64,
    /// How many watches there are of each kind, by the first move that they need.
    watches: BTreeMap<(Keeping, u64), usize>,
}

impl Recent {
    pub fn watch(self: &Arc<Self>, keeping: Keeping, written_keys: Arc<Version>) -> Watch {
        let mut state = self.0.lock();
        let key = (keeping, state.next);
        *state.watches.entry(key).or_default() += 1;
        Watch { recent: self.clone(), key, _written_keys: written_keys }
    }

    pub fn add(&self, committed: Move) {
        let bytes = committed.trace.memory_bytes();
        let mut state = self.0.lock();
        state.moves.push_back((Arc::new(committed), bytes));
        state.next += 1;
        state.forget_unwatched();
    }

    /// From old to new.
    pub fn of(&self, table: TableId) -> Vec<Arc<Move>> {
        let moves = &self.0.lock().moves;
        moves.iter().filter(|(one, _)| one.table == table).map(|(one, _)| one.clone()).collect()
    }
}

impl State {
    fn forget_unwatched(&mut self) {
        let mut total = 0;
        let latest = self.moves.iter().rev().take(MOVES_MAX).take_while(|(_, bytes)| {
            total += bytes;
            total <= MEMORY_BYTES_MAX
        });
        let latest = latest.count();
        let needed = self.watches.keys().map(|&(keeping, first)| match keeping {
            Keeping::All => (self.next - first) as usize,
            Keeping::Latest => latest.min((self.next - first) as usize),
        });
        let kept = needed.max().unwrap_or(0);
        self.moves.drain(..self.moves.len().saturating_sub(kept));
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut state = self.recent.0.lock();
        if let Some(others) = state.watches.remove(&self.key).map(|count| count - 1) {
            state.watches.extend((others > 0).then_some((self.key, others)));
        }
        state.forget_unwatched();
    }
}
