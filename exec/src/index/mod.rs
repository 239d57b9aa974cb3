//! Finds rows through inverted indexes.
//!
//! An index covers one column of one part of a file, and is stored beside the data. It can always be
//! made again from the file, so the catalog does not list it: whoever finds it missing or damaged
//! builds it anew. A run of the memtable builds its own in memory.

mod stored;

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use bytes::Bytes;
use datafusion::common::{Result, exec_datafusion_err};
use fulmar_columns::Value;
use fulmar_columns::inverted::{Damaged, Directory, Extent, HEADER_BYTES};
use roaring::{MultiOps, RoaringBitmap};

use self::stored::index_path;
pub use self::stored::{INDEX_FOLDER, indexes_of};
pub(crate) use self::stored::{count_in_file, expect_look_up, look_up_in_file, note_miss};
use crate::ColumnCache;
use crate::cache::{ColumnKey, Item, Weigh};
use crate::files::FileReader;
use crate::filter::{Connective, Membership};

/// Called when a posting list has to come from the disk.
pub(crate) type BeforeWaiting<'a> = &'a (dyn Fn() + Sync);

/// Where an index's bytes are.
enum Index<'a> {
    Memory(&'a Bytes),
    Stored { files: &'a FileReader, cache: &'a ColumnCache, key: ColumnKey },
}

pub(crate) async fn look_up_in_memory(
    index: &Bytes,
    test: &Membership,
    rows: u32,
) -> Result<Arc<RoaringBitmap>> {
    let found = Index::Memory(index).look_up(test, rows, &|| ()).await;
    found.map_err(|damaged| exec_datafusion_err!("{damaged}"))
}

impl Index<'_> {
    /// The rows, of all `rows`, for which the test is true.
    async fn look_up(
        &self,
        test: &Membership,
        rows: u32,
        waits: BeforeWaiting<'_>,
    ) -> Result<Arc<RoaringBitmap>, Damaged> {
        let root = self.root().await?;
        let mut lists = Vec::with_capacity(test.elements.len());
        for element in &test.elements {
            lists.push(self.posting_list(&root, Some(element), waits).await?);
        }
        let each = lists.iter().map(Arc::as_ref);
        let found = match (&lists[..], test.connective) {
            ([only], _) => only.clone(),
            (_, Connective::And) => Arc::new(each.intersection()),
            (_, Connective::Or) => Arc::new(each.union()),
        };
        if !test.negated {
            return Ok(found);
        }
        let mut others = RoaringBitmap::new();
        others.insert_range(0..rows);
        Ok(Arc::new(others - &*found - &*self.posting_list(&root, None, waits).await?))
    }

    async fn posting_list(
        &self,
        root: &Directory,
        key: Option<&Value>,
        waits: BeforeWaiting<'_>,
    ) -> Result<Arc<RoaringBitmap>, Damaged> {
        let Some(list) = self.locate(root, key).await? else { return Ok(Arc::default()) };
        self.part(list.offset, list.length.into(), waits, |bytes| list.posting_list(bytes)).await
    }

    async fn root(&self) -> Result<Arc<Directory>, Damaged> {
        let read = || async {
            self.directory(*self.part(0, HEADER_BYTES, &|| (), Extent::of_root).await?).await
        };
        let Self::Stored { cache, key, .. } = *self else { return read().await };
        match cache.get(key, Item::IndexRoot) {
            Some(root) => Ok(root),
            None => Ok(cache.insert(key, Item::IndexRoot, Box::pin(read()).await?)),
        }
    }

    async fn locate(
        &self,
        root: &Directory,
        key: Option<&Value>,
    ) -> Result<Option<Extent>, Damaged> {
        let (page, _) = root.floor(key).ok_or(Damaged)?;
        Ok(self.directory(page).await?.floor(key).and_then(|(list, own)| own.then_some(list)))
    }

    async fn directory(&self, at: Extent) -> Result<Arc<Directory>, Damaged> {
        self.part(at.offset, at.length.into(), &|| (), |bytes| at.directory(bytes)).await
    }

    async fn part<T: Weigh>(
        &self,
        offset: u64,
        length: u64,
        waits: BeforeWaiting<'_>,
        parse: impl FnOnce(&[u8]) -> Result<T, Damaged>,
    ) -> Result<Arc<T>, Damaged> {
        let range = offset..offset.checked_add(length).ok_or(Damaged)?;
        match *self {
            Self::Memory(bytes) => {
                parse(bytes.get(range.start as usize..range.end as usize).ok_or(Damaged)?)
                    .map(Arc::new)
            }
            Self::Stored { files, cache, key } => {
                let item = Item::IndexPart { offset, length };
                if let Some(known) = cache.get(key, item) {
                    return Ok(known);
                }
                let bytes = Box::pin(files.read_own(
                    &index_path(key.file, key.column, key.first_row),
                    range,
                    waits,
                ))
                .await;
                Ok(cache.insert(key, item, Arc::new(parse(&bytes.map_err(|_| Damaged)?)?)))
            }
        }
    }
}

impl Weigh for Extent {
    fn weight(&self) -> usize {
        size_of::<Self>()
    }
}

impl Weigh for AtomicU32 {
    fn weight(&self) -> usize {
        size_of::<Self>()
    }
}

impl Weigh for Directory {
    fn weight(&self) -> usize {
        self.memory_bytes()
    }
}

impl Weigh for RoaringBitmap {
    fn weight(&self) -> usize {
        // Each 65,536 rows have a container of their own.
        self.serialized_size() + 48 * self.statistics().n_containers as usize
    }
}

impl Weigh for Bytes {
    fn weight(&self) -> usize {
        self.len()
    }
}
