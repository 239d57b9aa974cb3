//! Checksums of the database's own data files, which every read verifies.
//!
//! The Parquet library writes none, so ours lie between the page indexes and the footer, where
//! no other reader looks:
//!
//! ```text
//! pages and page indexes │ a CRC-32 of each 8 KiB of those │ footer
//!                        └─ the tail, whose place and CRC-32 the catalog holds ─┘
//! ```

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use fulmar_catalog::Seal;
use parquet::errors::ParquetError;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::FooterTail;

use super::failure::Failure;

/// A read is rounded out to whole blocks, and the sums are a two-thousandth of the file.
const BLOCK_BYTES: u64 = 8192;
const SUM_BYTES: usize = size_of::<u32>();

/// Puts checksums into a finished Parquet file.
pub fn seal(file: &mut Vec<u8>) -> Result<Seal, ParquetError> {
    let ending = file.last_chunk().ok_or_else(|| ParquetError::EOF("no footer".into()))?;
    let body_bytes = file.len() - FOOTER_SIZE - FooterTail::try_new(ending)?.metadata_length();
    let blocks = file[..body_bytes].chunks(BLOCK_BYTES as usize);
    let sums: Vec<_> = blocks.flat_map(|block| crc32fast::hash(block).to_le_bytes()).collect();
    file.reserve_exact(sums.len());
    file.splice(body_bytes..body_bytes, sums);
    Ok(Seal { body_bytes: body_bytes as u64, tail_crc: crc32fast::hash(&file[body_bytes..]) })
}

/// The checksums of all that comes before a file's tail.
#[derive(Clone, Debug)]
pub(super) struct BlockSums {
    body_bytes: u64,
    sums: Arc<[u32]>,
}

impl BlockSums {
    /// Checks the tail, and takes them from it.
    pub(super) fn of_tail(tail: &[u8], seal: Seal) -> Result<Self, Failure> {
        let blocks = seal.body_bytes.div_ceil(BLOCK_BYTES) as usize;
        let sums = tail.as_chunks::<SUM_BYTES>().0.get(..blocks);
        let sums = sums.filter(|_| crc32fast::hash(tail) == seal.tail_crc);
        let sums = sums.ok_or_else(|| Failure::damaged("its footer fails its checksum"))?;
        let sums = sums.iter().copied().map(u32::from_le_bytes).collect();
        Ok(Self { body_bytes: seal.body_bytes, sums })
    }

    pub(super) fn body_bytes(&self) -> u64 {
        self.body_bytes
    }

    pub(super) fn memory_bytes(&self) -> usize {
        size_of_val(&self.sums[..])
    }

    /// From `offset` to the end of its block. Empty past the last block.
    pub(super) fn rest_of_block(&self, offset: u64) -> Range<u64> {
        offset..(offset + 1).next_multiple_of(BLOCK_BYTES).min(self.body_bytes).max(offset)
    }

    /// The whole blocks that hold these bytes.
    pub(super) fn blocks_of(&self, wanted: &Range<u64>) -> Result<Range<u64>, Failure> {
        if wanted.end > self.body_bytes {
            return Err(Failure::damaged("it points past its pages"));
        }
        let end = wanted.end.next_multiple_of(BLOCK_BYTES).min(self.body_bytes);
        Ok(wanted.start / BLOCK_BYTES * BLOCK_BYTES..end)
    }

    /// The `wanted` bytes, given what was read of [`Self::blocks_of`] them.
    pub(super) fn checked(&self, wanted: &Range<u64>, blocks: Bytes) -> Result<Bytes, Failure> {
        let Range { start, end } = self.blocks_of(wanted)?;
        if blocks.len() as u64 != end - start {
            return Err(Failure::damaged("it is cut short"));
        }
        for (number, block) in (start / BLOCK_BYTES..).zip(blocks.chunks(BLOCK_BYTES as usize)) {
            if crc32fast::hash(block) != self.sums[number as usize] {
                let offset = number * BLOCK_BYTES;
                return Err(Failure::damaged(format_args!(
                    "the block at byte {offset} fails its checksum"
                )));
            }
        }
        Ok(blocks.slice((wanted.start - start) as usize..(wanted.end - start) as usize))
    }
}
