//! What is remembered of writes that came with an idempotency key.
//!
//! ```text
//! bundle | bundle | … | bundle | loose receipts
//! ```
//!
//! New receipts are loose. Once there are enough, they become a sorted bundle, which never changes
//! and so is saved once, apart from the checkpoints. Only a writer ever loads one. All of this
//! follows from the log alone, so every process makes the same bundles.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use ring::digest::{Context, SHA256};
use rpds::RedBlackTreeMapSync as Map;
use serde::{Deserialize, Serialize};

use crate::stored::{FormatError, seal, unseal};
use crate::{TableId, Version};

/// A key counts for this long after its write.
pub const RECEIPT_LIFE: Duration = Duration::from_secs(24 * 60 * 60);
/// At least this many of a database's newest keys are kept.
pub const RECEIPTS_KEPT: usize = BUNDLE_RECEIPTS * BUNDLES_MAX;

const BUNDLE_RECEIPTS: usize = 1 << 14;
const BUNDLES_MAX: usize = 64;
/// 16 bits a receipt, with which about one absent key in 200 passes a bundle's filter.
const FILTER_WORDS: usize = BUNDLE_RECEIPTS / 4;
const MAGIC: &[u8; 4] = b"FKEY";

/// 128 bits of the SHA-256 of a table's id and an idempotency key. A stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ReceiptKey(u64, u64);

/// A write's key, and what a retry is to be told. A stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub key: ReceiptKey,
    /// A digest of what was sent.
    pub contents: u64,
    pub rows: u64,
}

/// A receipt, and the second since 1970 in which it was committed. A stored format.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Dated(Receipt, u64);

/// A copy shares all that is unchanged.
#[derive(Clone, Debug, Default)]
pub struct Receipts {
    /// From old to new.
    bundles: Arc<Vec<Arc<Bundle>>>,
    loose: Map<ReceiptKey, Dated>,
}

#[derive(Debug)]
pub struct Bundle {
    /// That of the record that filled it.
    pub version: Version,
    second: u64,
    body: OnceLock<Body>,
}

#[derive(Debug)]
struct Body {
    /// In order of key.
    receipts: Vec<Dated>,
    /// A Bloom filter, with all of a key's bits in one word.
    filter: Box<[u64]>,
}

/// [`Receipts`] as a checkpoint holds them: with the names of the bundles, but not their contents.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct StoredReceipts {
    bundles: Vec<(Version, u64)>,
    loose: Vec<Dated>,
}

impl ReceiptKey {
    pub fn new(table: TableId, key: &str) -> Self {
        let mut context = Context::new(&SHA256);
        context.update(&table.0.to_le_bytes());
        context.update(key.as_bytes());
        let digest = context.finish();
        let (words, _) = digest.as_ref().as_chunks();
        Self(u64::from_le_bytes(words[0]), u64::from_le_bytes(words[1]))
    }

    /// Its word of a filter, and its bits there.
    fn place(self) -> (usize, u64) {
        let bits = (0..4).fold(0, |bits, part| bits | 1 << (self.1 >> (6 * part) & 63));
        (self.0 as usize % FILTER_WORDS, bits)
    }
}

impl Receipts {
    /// The receipt that has this key and still counts. The bundles must have been loaded.
    pub fn find(&self, key: ReceiptKey, now: SystemTime) -> Option<Receipt> {
        let (word, bits) = key.place();
        let in_bundles = || {
            let bodies = self.bundles.iter().rev().map(|bundle| bundle.body.get());
            let bodies =
                bodies.map(|body| body.expect("bundles are loaded before keys are sought"));
            bodies.filter(|body| body.filter[word] & bits == bits).find_map(|body| {
                let found = body.receipts.binary_search_by_key(&key, |dated| dated.0.key);
                body.receipts.get(found.ok()?)
            })
        };
        let Dated(receipt, second) = self.loose.get(&key).or_else(in_bundles)?;
        is_alive(*second, second_of(now)).then_some(*receipt)
    }

    /// Takes in the receipts of the record at `version`, and lets go of what has expired by then.
    pub fn add(&mut self, receipts: &[Receipt], version: Version, committed_at: SystemTime) {
        let now = second_of(committed_at);
        for receipt in receipts {
            self.loose.insert_mut(receipt.key, Dated(*receipt, now));
        }
        if self.loose.size() >= BUNDLE_RECEIPTS {
            let body = Body::new(std::mem::take(&mut self.loose).values().copied().collect());
            let bundle = Bundle { version, second: now, body: body.into() };
            Arc::make_mut(&mut self.bundles).push(Arc::new(bundle));
        }
        while let Some(oldest) = self.bundles.first()
            && (self.bundles.len() > BUNDLES_MAX || !is_alive(oldest.second, now))
        {
            Arc::make_mut(&mut self.bundles).remove(0);
        }
    }

    /// From old to new.
    pub fn bundles(&self) -> &[Arc<Bundle>] {
        &self.bundles
    }
}

impl Bundle {
    pub fn is_loaded(&self) -> bool {
        self.body.get().is_some()
    }

    /// `None` if it has not been loaded.
    pub fn encode(&self) -> Option<Result<Vec<u8>, FormatError>> {
        Some(seal(MAGIC, &(self.version, &self.body.get()?.receipts)))
    }

    /// Takes its contents from what [`Self::encode`] gave.
    pub fn load(&self, bytes: &[u8]) -> Result<(), FormatError> {
        let (version, receipts): (Version, _) = unseal(MAGIC, bytes)?;
        if version != self.version {
            return Err(FormatError::damaged(format!("it holds the keys of version {version}")));
        }
        self.body.get_or_init(|| Body::new(receipts));
        Ok(())
    }
}

impl Body {
    fn new(receipts: Vec<Dated>) -> Self {
        let mut filter = vec![0; FILTER_WORDS].into_boxed_slice();
        for (word, bits) in receipts.iter().map(|dated| dated.0.key.place()) {
            filter[word] |= bits;
        }
        Self { receipts, filter }
    }
}

impl From<&Receipts> for StoredReceipts {
    fn from(receipts: &Receipts) -> Self {
        let bundles = receipts.bundles.iter().map(|bundle| (bundle.version, bundle.second));
        Self { bundles: bundles.collect(), loose: receipts.loose.values().copied().collect() }
    }
}

impl From<StoredReceipts> for Receipts {
    fn from(stored: StoredReceipts) -> Self {
        let unloaded =
            |(version, second)| Arc::new(Bundle { version, second, body: OnceLock::new() });
        Self {
            bundles: Arc::new(stored.bundles.into_iter().map(unloaded).collect()),
            loose: stored.loose.into_iter().map(|dated| (dated.0.key, dated)).collect(),
        }
    }
}

fn second_of(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
}

fn is_alive(second: u64, now: u64) -> bool {
    now.saturating_sub(second) <= RECEIPT_LIFE.as_secs()
}
