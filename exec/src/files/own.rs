//! Reads small parts of the files that the database keeps beside its data.

use std::fs::File;
use std::io::{self, BufReader};
use std::ops::Range;

use bytes::Bytes;
use datafusion::common::Result;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use parquet::file::reader::ChunkReader;

use super::failure::Failure;
use super::object::LocalFile;
use super::{Address, FileReader};

impl FileReader {
    /// Part of a file within the database. A local one is read on this thread, after a call of
    /// `before_waiting` if the bytes have to come from the disk.
    pub async fn read_own(
        &self,
        path: &str,
        range: Range<u64>,
        before_waiting: impl FnOnce(),
    ) -> Result<Bytes> {
        let read = async {
            let Some(Address::Local(root)) = self.root() else {
                return Ok(self.objects().get_range(&Path::from(path), range).await?);
            };
            let file = File::open(root.join(path))?;
            let (bytes, length) = (file.metadata()?.len(), range.end.saturating_sub(range.start));
            if range.end <= bytes {
                match system::read_from_memory(&file, range.start, length as usize) {
                    Attempt::Read(read) => return Ok(read.into()),
                    Attempt::WouldWait => before_waiting(),
                    Attempt::Unsupported => {}
                }
            }
            let file = LocalFile::new(bytes, file, None)?;
            Ok::<_, Failure>(file.get_bytes(range.start, length as usize)?)
        };
        read.await.map_err(|failure| failure.naming(path, false))
    }

    /// Brings a file within the database into the operating system's memory, in the background,
    /// unless it is larger than `bytes_max`.
    pub fn warm(&self, path: &str, bytes_max: u64) {
        let Some(Address::Local(root)) = self.root() else { return };
        let path = root.join(path);
        // Nothing depends on it, so a failure is not reported.
        tokio::task::spawn_blocking(move || -> io::Result<()> {
            let file = File::open(path)?;
            if file.metadata()?.len() <= bytes_max {
                io::copy(&mut BufReader::with_capacity(256 << 10, file), &mut io::sink())?;
            }
            Ok(())
        });
    }

    /// Has the operating system fetch part of a file within the database, in the background.
    pub fn expect_read(&self, path: &str, range: Range<u64>) {
        if let Some(Address::Local(root)) = self.root()
            && let Ok(file) = File::open(root.join(path))
        {
            system::advise(&file, range);
        }
    }
}

#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
enum Attempt {
    Read(Vec<u8>),
    WouldWait,
    Unsupported,
}

#[cfg(target_os = "linux")]
mod system {
    use std::io::IoSliceMut;

    use rustix::fs::{Advice, fadvise};
    use rustix::io::{Errno, ReadWriteFlags, preadv2};

    use super::{Attempt, File, Range};

    pub fn read_from_memory(file: &File, offset: u64, length: usize) -> Attempt {
        let mut bytes = vec![0; length];
        match preadv2(file, &mut [IoSliceMut::new(&mut bytes)], offset, ReadWriteFlags::NOWAIT) {
            Ok(read) if read == length => Attempt::Read(bytes),
            Ok(_) | Err(Errno::AGAIN) => Attempt::WouldWait,
            Err(_) => Attempt::Unsupported,
        }
    }

    pub fn advise(file: &File, range: Range<u64>) {
        // It is only advice.
        let _ =
            fadvise(file, range.start, (range.end - range.start).try_into().ok(), Advice::WillNeed);
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use super::{Attempt, File, Range};

    pub fn read_from_memory(_: &File, _: u64, _: usize) -> Attempt {
        Attempt::Unsupported
    }

    pub fn advise(_: &File, _: Range<u64>) {}
}
