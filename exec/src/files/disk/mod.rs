//! Keeps blocks of remote files on a local disk, so that a second read needs no request.
//! What the disk fails to keep or to give back is fetched again.

mod block;

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use fulmar_catalog::{DataFile, FileId};
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{DefaultHashBuilder, OptionsBuilder, Weighter};
use tokio::task::spawn_blocking;
use twox_hash::XxHash64;

use self::block::{Block, BlockKey, Folder, parse_name};
use super::failure::Failure;
use super::object::Stamp;
use crate::CacheStatistics;

/// A bucket sends this in a small part of the time that a request takes to begin.
const BLOCK_BYTES: u64 = 256 << 10;
/// What a file's size is rounded up to on most disks.
const PAGE_BYTES: u64 = 4096;
/// Within the folder that the user names, whose own permissions and files are left alone.
const FOLDER: &str = "fulmar-blocks";

/// Blocks of remote files in a local folder, up to a number of bytes.
pub struct DiskCache {
    blocks: Cache<BlockKey, Arc<Block>, ByBytes>,
    folder: Arc<Folder>,
    hits: AtomicU64,
    misses: AtomicU64,
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<BlockKey, Arc<Block>> for ByBytes {
    fn weight(&self, _: &BlockKey, block: &Arc<Block>) -> u64 {
        block.stored_bytes.max(1).next_multiple_of(PAGE_BYTES)
    }
}

impl DiskCache {
    /// Takes over the blocks that an earlier process left, as far as they fit.
    pub fn open(parent: &Path, capacity_bytes: u64) -> io::Result<Self> {
        let path = std::path::absolute(parent)?.join(FOLDER);
        DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
        fs::set_permissions(&path, Permissions::from_mode(0o700))?;
        let (next_serial, is_closed, has_warned) = Default::default();
        let folder = Arc::new(Folder { path, next_serial, is_closed, has_warned });
        let options = OptionsBuilder::new()
            .shards(1)
            .estimated_items_capacity((capacity_bytes / BLOCK_BYTES).clamp(16, 1 << 20) as usize)
            .weight_capacity(capacity_bytes)
            .build()
            .expect("both capacities are set");
        let (hasher, lifecycle) = (DefaultHashBuilder::default(), DefaultLifecycle::default());
        let blocks = Cache::with_options(options, ByBytes, hasher, lifecycle);
        let cache = Self { blocks, folder, hits: 0.into(), misses: 0.into() };
        for entry in fs::read_dir(&cache.folder.path)? {
            let entry = entry?;
            if let Some((key, serial)) = entry.file_name().to_str().and_then(parse_name) {
                let (folder, stored_bytes) = (cache.folder.clone(), entry.metadata()?.len());
                folder.next_serial.fetch_max(serial.saturating_add(1), Relaxed);
                cache.blocks.insert(key, Arc::new(Block { folder, key, serial, stored_bytes }));
            }
        }
        Ok(cache)
    }

    /// Hits and misses count blocks.
    pub fn statistics(&self) -> CacheStatistics {
        CacheStatistics {
            capacity_bytes: self.blocks.capacity(),
            used_bytes: self.blocks.weight(),
            entries: self.blocks.len() as u64,
            hits: self.hits.load(Relaxed),
            misses: self.misses.load(Relaxed),
        }
    }

    /// Erases the blocks of all other files.
    pub fn keep_only(&self, is_wanted: impl Fn(FileId) -> bool) {
        self.blocks.retain(|key, _| is_wanted(key.file));
    }

    pub(super) fn of(self: &Arc<Self>, file: &DataFile) -> OnDisk {
        let Stamp { etag, modified_ns, .. } = Stamp::of_registered(file).unwrap_or_default();
        let (name, etag) = (file.name(), etag.unwrap_or_default());
        let described = format!("{name}\n{}\n{etag}\n{modified_ns}", file.bytes);
        let contents = XxHash64::oneshot(0, described.as_bytes());
        OnDisk { cache: self.clone(), file: file.id, contents, bytes: file.bytes }
    }

    fn load(&self, key: BlockKey) -> Option<Bytes> {
        let block = self.blocks.get(&key)?;
        let read = block.read();
        if read.is_none() {
            self.blocks.remove(&key);
        }
        read
    }

    fn save(&self, key: BlockKey, bytes: &[u8]) {
        let (folder, stored_bytes) = (self.folder.clone(), (bytes.len() + size_of::<u32>()) as u64);
        let serial = folder.next_serial.fetch_add(1, Relaxed);
        let block = Block { folder, key, serial, stored_bytes };
        match block.write(bytes) {
            Ok(()) => self.blocks.insert(key, Arc::new(block)),
            Err(error) if !self.folder.has_warned.swap(true, Relaxed) => {
                let folder = self.folder.path.display();
                tracing::warn!(%error, %folder, "cannot write to the disk cache; reading without it");
            }
            Err(_) => {}
        }
    }
}

impl Drop for DiskCache {
    fn drop(&mut self) {
        self.folder.is_closed.store(true, Relaxed);
    }
}

impl std::fmt::Debug for DiskCache {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.statistics().fmt(f)
    }
}

/// One file's share of the cache.
#[derive(Clone)]
pub(super) struct OnDisk {
    cache: Arc<DiskCache>,
    file: FileId,
    contents: u64,
    bytes: u64,
}

impl OnDisk {
    /// Reads what it has of `range`, and calls `fetch` once for each run of blocks that it lacks.
    pub(super) async fn read<F: Future<Output = Result<Bytes, Failure>>>(
        &self,
        range: Range<u64>,
        fetch: impl Fn(Range<u64>) -> F,
    ) -> Result<Bytes, Failure> {
        if range.is_empty() || range.end > self.bytes {
            return fetch(range).await;
        }
        let (first, end) = (range.start / BLOCK_BYTES, range.end.div_ceil(BLOCK_BYTES));
        let this = self.clone();
        let load = move || Vec::from_iter((first..end).map(|it| this.cache.load(this.key(it))));
        let held = spawn_blocking(load).await.map_err(Failure::other)?;
        let (mut pieces, mut number) = (Vec::new(), first);
        for run in held.chunk_by(both_missing) {
            let numbers = number..number + run.len() as u64;
            number = numbers.end;
            if let Some(block) = &run[0] {
                self.cache.hits.fetch_add(1, Relaxed);
                pieces.push(block.clone());
                continue;
            }
            self.cache.misses.fetch_add(run.len() as u64, Relaxed);
            let wanted = numbers.start * BLOCK_BYTES..self.bytes.min(numbers.end * BLOCK_BYTES);
            let fetched = fetch(wanted.clone()).await?;
            if fetched.len() as u64 != wanted.end - wanted.start {
                return Err(Failure::damaged("it is cut short"));
            }
            pieces.push(fetched.clone());
            let this = self.clone();
            let save = move || {
                for (number, block) in numbers.zip(fetched.chunks(BLOCK_BYTES as usize)) {
                    this.cache.save(this.key(number), block);
                }
            };
            spawn_blocking(save).await.map_err(Failure::other)?;
        }
        let whole = if pieces.len() == 1 { pieces.swap_remove(0) } else { pieces.concat().into() };
        let start = (range.start - first * BLOCK_BYTES) as usize;
        Ok(whole.slice(start..start + (range.end - range.start) as usize))
    }

    pub(super) fn erase(&self) {
        for number in 0..self.bytes.div_ceil(BLOCK_BYTES) {
            self.cache.blocks.remove(&self.key(number));
        }
    }

    fn key(&self, number: u64) -> BlockKey {
        BlockKey { file: self.file, contents: self.contents, number }
    }
}

fn both_missing(one: &Option<Bytes>, next: &Option<Bytes>) -> bool {
    one.is_none() && next.is_none()
}
