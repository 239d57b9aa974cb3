//! Bounds the connections that are logged in, and keeps any one user from taking them all.

use std::collections::HashMap;
use std::sync::Arc;

use fulmar_database::{Cause, Error, ErrorKind, Result, UserId};
use parking_lot::Mutex;

pub(crate) struct Seats {
    most: usize,
    by_user: Mutex<HashMap<UserId, usize>>,
}

/// It is free again once this is dropped.
pub(crate) struct Seat(Arc<Seats>, UserId);

impl Seats {
    pub fn new(most: usize) -> Arc<Self> {
        Arc::new(Self { most, by_user: Mutex::default() })
    }

    pub fn take(self: &Arc<Self>, user: UserId, is_superuser: bool) -> Result<Seat> {
        let most = self.most;
        let (share, kept) = (most - most / 4, most.div_ceil(100).min(most.saturating_sub(1)));
        let mut by_user = self.by_user.lock();
        let (taken, own) = (by_user.values().sum::<usize>(), by_user.get(&user).copied());
        let problem = if taken >= most {
            format!("the server has its limit of {most} connections")
        } else if !is_superuser && own >= Some(share) {
            format!("one user may have {share} of the server's {most} connections")
        } else if !is_superuser && taken + kept >= most {
            format!("the last {kept} of the server's {most} connections are for superusers")
        } else {
            *by_user.entry(user).or_default() += 1;
            return Ok(Seat(self.clone(), user));
        };
        let message = format!("{problem}; try again, or raise --max-connections");
        Err(Error::new(ErrorKind::Unavailable, message).because(Cause::Overloaded))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut by_user = self.0.by_user.lock();
        if let Some(own @ 2..) = by_user.remove(&self.1) {
            by_user.insert(self.1, own - 1);
        }
    }
}
