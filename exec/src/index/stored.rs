//! The index files: their names, and how a missing one is made.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use arrow::array::ArrayRef;
use bytes::Bytes;
use datafusion::common::Result;
use fulmar_catalog::{ColumnId, FileId};
use fulmar_columns::inverted::{self, Extent};
use object_store::ObjectStoreExt;
use roaring::RoaringBitmap;

use super::{BeforeWaiting, Index, look_up_in_memory};
use crate::Storage;
use crate::cache::{ColumnKey, Item};
use crate::filter::Membership;
use crate::scan::parts;

/// The folder of a database that holds its indexes. Each name starts with the id of its file.
pub const INDEX_FOLDER: &str = "indexes";

/// Where an index is kept, under the database's root.
pub(super) fn index_path(file: FileId, column: ColumnId, first_row: u64) -> String {
    format!("{INDEX_FOLDER}/{:032x}-{column}-{first_row}.postings", file.0)
}

/// The path and contents of each index that a file's column should have, given all its rows.
pub fn indexes_of(file: FileId, column: ColumnId, lists: &ArrayRef) -> Vec<(String, Bytes)> {
    let index = |part: std::ops::Range<u64>| {
        let lists = lists.slice(part.start as usize, (part.end - part.start) as usize);
        (index_path(file, column, part.start), inverted::build(&lists).into())
    };
    parts(lists.len() as u64).map(index).collect()
}

/// How many rows of one part of a file pass a test of one element, if its index is at hand. Only
/// the directory is read.
pub(crate) async fn count_in_file(
    storage: &Storage,
    key: ColumnKey,
    test: &Membership,
) -> Option<u32> {
    let ([element], false) = (&test.elements[..], test.negated) else { return None };
    let index = Index::Stored { files: &storage.files, cache: &storage.cache, key };
    let list = index.locate(&*index.root().await.ok()?, Some(element)).await.ok()?;
    Some(list.map_or(0, |list| list.rows))
}

/// Notes that a look-up in one of a scan's `indexes` had to wait for the disk. One that keeps doing
/// so is read whole in the background, if all of them together would fit in memory. The attempts
/// grow rarer, in case they do not.
pub(crate) fn note_miss(storage: &Storage, key: ColumnKey, indexes: usize) {
    const WARMED_AT: [u32; 3] = [3, 100, 3000];
    let Storage { files, cache, .. } = storage;
    let fresh = || cache.insert(key, Item::IndexMisses, Arc::new(AtomicU32::new(0)));
    let misses = cache.get(key, Item::IndexMisses).unwrap_or_else(fresh);
    if WARMED_AT.contains(&misses.fetch_add(1, Relaxed).wrapping_add(1)) {
        let path = index_path(key.file, key.column, key.first_row);
        files.warm(&path, cache.capacity_bytes() / 2 / indexes as u64);
    }
}

/// Has the posting lists that a test will need of one part of a local file fetched meanwhile.
pub(crate) async fn expect_look_up(storage: &Storage, key: ColumnKey, test: &Membership) {
    let Storage { files, cache, .. } = storage;
    let index = Index::Stored { files, cache, key };
    let Ok(root) = index.root().await else { return };
    for element in &test.elements {
        if let Ok(Some(Extent { offset, length, .. })) = index.locate(&root, Some(element)).await
            && !cache.holds(key, Item::IndexPart { offset, length: length.into() })
        {
            let path = index_path(key.file, key.column, key.first_row);
            files.expect_read(&path, offset..offset + u64::from(length));
        }
    }
}

/// The rows of one part of a file for which the test is true. `read` gives the part's lists.
pub(crate) async fn look_up_in_file(
    storage: &Storage,
    key: ColumnKey,
    test: &Membership,
    rows: u32,
    waits: BeforeWaiting<'_>,
    read: impl Future<Output = Result<ArrayRef>>,
) -> Result<Arc<RoaringBitmap>> {
    let Storage { files, cache, .. } = storage;
    if let Ok(found) = (Index::Stored { files, cache, key }).look_up(test, rows, waits).await {
        return Ok(found);
    }
    // The header has no checksum of its own, so it may be what was damaged.
    cache.remove(key, Item::IndexPart { offset: 0, length: inverted::HEADER_BYTES });
    cache.remove(key, Item::IndexRoot);
    let mut saved = false;
    let build = async {
        let index = Bytes::from(inverted::build(&read.await?));
        let path = index_path(key.file, key.column, key.first_row).into();
        // A reader that may not write keeps the index in its cache instead.
        saved = files.objects().put(&path, index.clone().into()).await.is_ok();
        Ok(index)
    };
    let index = Box::pin(cache.load(key, Item::WholeIndex, build)).await?;
    if saved {
        cache.remove(key, Item::WholeIndex);
    }
    look_up_in_memory(&index, test, rows).await
}
