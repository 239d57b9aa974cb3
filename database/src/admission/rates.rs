//! Each user's rate limit.

use std::collections::HashMap;
use std::num::NonZero;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::RwLock;

use crate::{Cause, Error, ErrorKind, Result};

/// All of a user's sessions share one allowance, of which a second's worth can be saved up.
#[derive(Debug, Default)]
pub(crate) struct Rates {
    by_user: RwLock<HashMap<String, (NonZero<u32>, DefaultDirectRateLimiter)>>,
    refused: AtomicU64,
}

impl Rates {
    /// Counts one statement, or refuses it.
    pub fn spend(&self, user: &str, rate: NonZero<u32>) -> Result<()> {
        let wait = |limiter: &DefaultDirectRateLimiter| {
            limiter.check().err().map(|until| until.wait_time_from(limiter.clock().now()))
        };
        let by_user = self.by_user.read();
        let wait = match by_user.get(user) {
            Some((known, limiter)) if *known == rate => wait(limiter),
            _ => {
                drop(by_user);
                let mut by_user = self.by_user.write();
                let fresh = || (rate, RateLimiter::direct(Quota::per_second(rate)));
                let entry = by_user.entry(user.to_owned()).or_insert_with(fresh);
                if entry.0 != rate {
                    *entry = fresh();
                }
                wait(&entry.1)
            }
        };
        let Some(wait) = wait else { return Ok(()) };
        self.refused.fetch_add(1, Relaxed);
        let message = format!(
            "`{user}` is over the rate limit of {rate} statements a second; try again in {} ms",
            wait.as_millis() + 1
        );
        Err(Error::new(ErrorKind::Unavailable, message).because(Cause::RateLimited).retry_in(wait))
    }

    pub fn refused(&self) -> u64 {
        self.refused.load(Relaxed)
    }
}
