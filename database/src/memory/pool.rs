//! The memory that running queries share.
//!
//! DataFusion's fair pool divides it among the operators that can spill. But it lets their sum pass
//! the limit when new ones start while others hold a larger share, and it lets one large query leave
//! nothing for the small ones.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytesize::ByteSize;
use datafusion::common::{Result, resources_err};
use datafusion::execution::memory_pool::{
    FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};

/// One part in this many is kept for operators that need little.
const KEPT_SHARE: usize = 16;

/// Little is one part in this many of what is kept.
const LITTLE_SHARE: usize = 16;

/// A few times what a merge holds of each spilled file, for rows of a hundred bytes.
const SPILL_READER_BYTES: usize = 8 << 20;

#[derive(Debug)]
pub(crate) struct QueryMemory {
    limit_bytes: usize,
    kept_bytes: usize,
    reserved_bytes: AtomicUsize,
    shares: FairSpillPool,
}

impl QueryMemory {
    pub fn new(limit_bytes: usize) -> Self {
        let kept_bytes = limit_bytes / KEPT_SHARE;
        let shares = FairSpillPool::new(limit_bytes - kept_bytes);
        Self { limit_bytes, kept_bytes, reserved_bytes: 0.into(), shares }
    }

    /// Left to itself, a merge opens files until the pool is empty, and the grouping that reads it
    /// then fails for want of a few kilobytes.
    pub fn spills_merged_at_once(&self, partitions: usize) -> usize {
        (self.limit_bytes / partitions.max(1) / SPILL_READER_BYTES).max(2)
    }
}

impl MemoryPool for QueryMemory {
    fn name(&self) -> &str {
        "fulmar"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.shares.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.shares.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.reserved_bytes.fetch_add(bytes, Relaxed);
        self.shares.grow(reservation, bytes);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.reserved_bytes.fetch_sub(bytes, Relaxed);
        self.shares.shrink(reservation, bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let wanted = reservation.size().saturating_add(bytes);
        let is_little = wanted <= self.kept_bytes / LITTLE_SHARE;
        let most = if is_little { self.limit_bytes } else { self.limit_bytes - self.kept_bytes };
        let add = |held: usize| held.checked_add(bytes).filter(|&sum| sum <= most);
        if self.reserved_bytes.fetch_update(Relaxed, Relaxed, add).is_ok() {
            if is_little {
                self.shares.grow(reservation, bytes);
                return Ok(());
            }
            if self.shares.try_grow(reservation, bytes).is_ok() {
                return Ok(());
            }
            self.reserved_bytes.fetch_sub(bytes, Relaxed);
        }
        let (name, wanted) = (reservation.consumer().name(), ByteSize(wanted as u64));
        resources_err!("{name} needs {wanted}, and {self}")
    }

    fn reserved(&self) -> usize {
        self.reserved_bytes.load(Relaxed)
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.limit_bytes)
    }
}

impl fmt::Display for QueryMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (held, limit) = (ByteSize(self.reserved() as u64), ByteSize(self.limit_bytes as u64));
        write!(f, "queries hold {held} of {limit}")
    }
}
