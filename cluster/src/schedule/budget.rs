//! Bounds the requests that are sent beyond a query's shards, so that they cannot feed an overload.

/// What each shard earns.
const EXTRA_REQUESTS_PER_SHARD: f64 = 0.05;
/// What can be saved up, beyond one query's earnings.
const SAVINGS_MAX: f64 = 16.0;
/// How many times later than usual a request must be to get the last of the budget.
const PATIENCE_MAX: f64 = 2.5;

/// A token bucket. Each hedge, split and probe takes a token, as does rereading rows that were dropped.
#[derive(Debug)]
pub(super) struct Budget {
    tokens: f64,
}

impl Default for Budget {
    fn default() -> Self {
        Self { tokens: SAVINGS_MAX }
    }
}

impl Budget {
    pub fn earn(&mut self, shards: usize) {
        let earned = self.tokens + shards as f64 * EXTRA_REQUESTS_PER_SHARD;
        self.tokens = earned.min(capacity(shards)).max(self.tokens);
    }

    pub fn top_up(&mut self, requests: usize) {
        self.tokens = self.tokens.max(SAVINGS_MAX.min(requests as f64));
    }

    pub fn spend(&mut self, requests: usize) {
        self.tokens -= requests as f64;
    }

    /// By what to multiply the thresholds of a query of so many shards, if a token is left.
    ///
    /// Three requests in ten pass the 70th percentile, and would use up a budget of one in twenty.
    /// So the threshold rises as the bucket drains, which keeps tokens for the true stragglers.
    pub fn patience(&self, shards: usize) -> Option<f64> {
        let drained = (1.0 - self.tokens / capacity(shards)).max(0.0);
        (self.tokens >= 1.0).then_some(1.0 + (PATIENCE_MAX - 1.0) * drained)
    }

    /// The tokens in the bucket's upper half, which may go to what is useful but not urgent.
    pub fn spare(&self, shards: usize) -> usize {
        (self.tokens - capacity(shards) / 2.0) as usize
    }
}

fn capacity(shards: usize) -> f64 {
    SAVINGS_MAX + shards as f64 * EXTRA_REQUESTS_PER_SHARD
}
