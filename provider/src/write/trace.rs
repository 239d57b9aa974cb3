//! Where each row of some new files came from, so that a delete that raced their writing can follow.

use std::collections::BTreeMap;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use arrow::array::UInt64Array;
use arrow::datatypes::ToByteSlice;
use bytes::Bytes;
use datafusion::common::{Result, exec_datafusion_err};
use fulmar_catalog::{Definition, FileId, RoaringBitmap};
use fulmar_exec::address_column;
use fulmar_realtime::Trace;
use parking_lot::Mutex;
use tempfile::SpooledTempFile;

/// Enough for an ordinary flush, which so needs no temporary file.
const MEMORY_BYTES_MAX: usize = 16 << 20;

/// The addresses of each file's rows, one file after another.
#[derive(Debug)]
pub(super) struct Origins(Mutex<Spool>);

#[derive(Debug)]
struct Spool {
    addresses: SpooledTempFile,
    /// With how many rows each has.
    files: Vec<(FileId, usize)>,
}

impl Origins {
    pub fn new() -> Arc<Self> {
        let addresses = SpooledTempFile::new(MEMORY_BYTES_MAX);
        Arc::new(Self(Mutex::new(Spool { addresses, files: Vec::new() })))
    }

    /// It may block.
    pub fn add(&self, file: FileId, rows: &UInt64Array) -> Result<()> {
        self.add_bytes(file, rows.values().to_byte_slice())
    }

    /// As [`Self::add`], for what [`Self::bytes_at`] has given.
    pub fn add_bytes(&self, file: FileId, bytes: &[u8]) -> Result<()> {
        let Spool { addresses, files } = &mut *self.0.lock();
        files.push((file, bytes.len() / size_of::<u64>()));
        addresses.write_all(bytes).map_err(|error| {
            exec_datafusion_err!("cannot write a temporary file: {error}; make room in TMPDIR")
        })
    }

    /// The file at this position, with its addresses. It may block, and no file may be added after.
    pub fn bytes_at(&self, position: usize) -> Result<Option<(FileId, Bytes)>> {
        let Spool { addresses, files } = &mut *self.0.lock();
        let Some(&(file, rows)) = files.get(position) else { return Ok(None) };
        let before: usize = files[..position].iter().map(|(_, rows)| rows).sum();
        addresses.seek(SeekFrom::Start((before * size_of::<u64>()) as u64))?;
        let mut bytes = vec![0; rows * size_of::<u64>()];
        addresses.read_exact(&mut bytes)?;
        Ok(Some((file, bytes.into())))
    }
}

impl Trace for Origins {
    fn find(&self, is_wanted: &dyn Fn(u64) -> bool) -> io::Result<BTreeMap<FileId, RoaringBitmap>> {
        let Spool { addresses, files } = &mut *self.0.lock();
        addresses.seek(SeekFrom::Start(0))?;
        let (mut found, mut bytes) = (BTreeMap::new(), Vec::new());
        for (file, rows) in files {
            bytes.resize(*rows * size_of::<u64>(), 0);
            addresses.read_exact(&mut bytes)?;
            let origins = bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word));
            let wanted = (0_u32..).zip(origins).filter(|(_, address)| is_wanted(*address));
            let wanted: RoaringBitmap = wanted.map(|(row, _)| row).collect();
            if !wanted.is_empty() {
                found.insert(*file, wanted);
            }
        }
        Ok(found)
    }

    fn memory_bytes(&self) -> usize {
        let Spool { addresses, files } = &*self.0.lock();
        let rows: usize = files.iter().map(|(_, rows)| rows).sum();
        if addresses.is_rolled() { 0 } else { rows * size_of::<u64>() }
    }
}

/// The definition with one more column, in which a file can store addresses. It has no key, so that
/// every delta keeps its own.
pub(super) fn with_address_column(definition: &Definition) -> Definition {
    let mut definition = definition.clone();
    definition.key.clear();
    definition.add_column(address_column().field);
    definition
}
