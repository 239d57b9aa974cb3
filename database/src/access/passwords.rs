//! Checks passwords without hashing the same one twice.

use std::fmt;
use std::num::NonZeroUsize;
use std::sync::Arc;

use fulmar_catalog::{Digest, Verifier};
use fulmar_realtime::StoreError;
use quick_cache::sync::Cache;
use subtle::ConstantTimeEq;
use tokio::sync::Semaphore;

use super::secrets::{derive, random, sign};
use crate::{Cause, Error, ErrorKind, Result};

const REMEMBERED_MAX: usize = 4096;

/// A hash takes a millisecond or two, so the last of these waits a few seconds at most.
const WAITING_MAX: usize = 1024;

pub(crate) struct Passwords {
    /// Never leaves this process.
    pub(super) key: Digest,
    /// Keyed digests of right passwords, by the stored key that they fit. A new password has a new
    /// stored key, so nothing needs to be forgotten.
    verified: Cache<Digest, Digest>,
    waiting: Semaphore,
    /// A quarter of the cores, so that guessing leaves the rest to queries.
    hashing: Arc<Semaphore>,
}

impl Passwords {
    pub fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        Self {
            key: random(),
            verified: Cache::new(REMEMBERED_MAX),
            waiting: Semaphore::new(WAITING_MAX),
            hashing: Arc::new(Semaphore::new(cores.div_ceil(4))),
        }
    }

    /// Only a right password is ever answered without the slow hash.
    pub(super) async fn fits(&self, verifier: &Verifier, password: &str) -> Result<bool> {
        let digest = sign(&self.key, &[&verifier.salt, password.as_bytes()].concat());
        let known = self.verified.get(&verifier.stored_key);
        if known.is_some_and(|known| known.ct_eq(&digest).into()) {
            return Ok(true);
        }
        let (password, salt) = (password.to_owned(), verifier.salt.clone());
        let derived = self.slowly(move || derive(&password, &salt)).await?;
        let fits = derived.stored_key.ct_eq(&verifier.stored_key).into();
        if fits {
            self.verified.insert(verifier.stored_key, digest);
        }
        Ok(fits)
    }

    /// Runs a slow hash in its turn, off the threads that run queries.
    pub(super) async fn slowly<T: Send + 'static>(
        &self,
        hash: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        let _place = self.waiting.try_acquire().map_err(|_| {
            let message = "too many passwords are waiting to be checked; try again shortly";
            Error::new(ErrorKind::Unavailable, message).because(Cause::Overloaded)
        })?;
        let turn = self.hashing.clone().acquire_owned().await.map_err(|_| StoreError::Closed)?;
        // The turn goes with the work, which outlives a caller who hangs up.
        let hashed = tokio::task::spawn_blocking(move || (hash(), drop(turn)).0);
        Ok(hashed.await.map_err(|_| StoreError::Closed)?)
    }
}

impl fmt::Debug for Passwords {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Passwords").finish_non_exhaustive()
    }
}
