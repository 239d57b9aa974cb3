//! Things that clients refer to by a random name, and that they may forget to give back.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use fulmar_database::UserId;
use parking_lot::Mutex;

/// A name that cannot be guessed.
pub(super) fn random_name() -> Bytes {
    format!("{:032x}", rand::random::<u128>()).into()
}

/// Each user has a budget, so that nobody's leak evicts what belongs to another.
pub(super) struct Leases<T> {
    budget: usize,
    state: Mutex<State<T>>,
}

struct State<T> {
    leases: HashMap<Bytes, Lease<T>>,
    spent: HashMap<UserId, usize>,
}

struct Lease<T> {
    value: Arc<T>,
    owner: UserId,
    cost: usize,
    used_at: Instant,
}

impl<T> Leases<T> {
    pub fn new(budget: usize) -> Self {
        Self { budget, state: Mutex::new(State { leases: HashMap::new(), spent: HashMap::new() }) }
    }

    /// Adds or replaces a lease, and makes room by ending those that its owner used least lately.
    pub fn put(&self, name: Bytes, owner: UserId, cost: usize, value: T) {
        // Declared before the lock is taken, so that they are dropped after it is released.
        let mut ended = Vec::new();
        let mut state = self.state.lock();
        ended.extend(state.remove(&name));
        while state.spent.get(&owner).is_some_and(|spent| spent + cost > self.budget) {
            let owned = state.leases.iter().filter(|(_, lease)| lease.owner == owner);
            let oldest = owned.min_by_key(|(_, lease)| (lease.is_in_use(), lease.used_at));
            let Some(name) = oldest.map(|(name, _)| name.clone()) else { break };
            ended.extend(state.remove(&name));
        }
        *state.spent.entry(owner).or_default() += cost;
        state
            .leases
            .insert(name, Lease { value: value.into(), owner, cost, used_at: Instant::now() });
    }

    /// Renews a lease. With an `owner`, anyone else's is as good as missing.
    pub fn get(&self, name: &[u8], owner: Option<UserId>) -> Option<Arc<T>> {
        let mut state = self.state.lock();
        let lease =
            state.leases.get_mut(name).filter(|it| owner.is_none_or(|id| id == it.owner))?;
        lease.used_at = Instant::now();
        Some(lease.value.clone())
    }

    pub fn take(&self, name: &[u8], owner: UserId) -> Option<Arc<T>> {
        let mut state = self.state.lock();
        state.leases.get(name).filter(|lease| lease.owner == owner)?;
        state.remove(name)
    }

    /// Ends the leases that have been idle for too long.
    pub fn expire(&self, idle_max: impl Fn(&T) -> Duration) {
        let (mut expired, mut ended, now) = (Vec::new(), Vec::new(), Instant::now());
        let mut state = self.state.lock();
        for (name, lease) in &mut state.leases {
            if lease.is_in_use() {
                lease.used_at = now;
            } else if now - lease.used_at > idle_max(&lease.value) {
                expired.push(name.clone());
            }
        }
        ended.extend(expired.iter().filter_map(|name| state.remove(name)));
    }
}

impl<T> Lease<T> {
    fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.value) > 1
    }
}

impl<T> State<T> {
    fn remove(&mut self, name: &[u8]) -> Option<Arc<T>> {
        let lease = self.leases.remove(name)?;
        let spent = self.spent.remove(&lease.owner).unwrap_or(lease.cost) - lease.cost;
        if spent > 0 {
            self.spent.insert(lease.owner, spent);
        }
        Some(lease.value)
    }
}
