//! Cracking: an index that a column grows, a chunk at a time, because queries keep asking it for a
//! few of its rows.
//!
//! A chunk's index lists its rows in order of code, and notes every sixteenth code as a fence. A
//! look-up finds the fences on either side of the wanted codes, and gives the rows between them.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::lanes::{Lane, map, with_lanes};
use crate::{CodeSet, Coded, Rows};

/// A row's place in its chunk then takes two bytes.
const CHUNK_ROWS: usize = 1 << 16;
const FENCE_ROWS: usize = 16;

/// One or two selective scans may be chance.
const SELECTIVE_SCANS_MIN: u32 = 3;

#[derive(Debug, Default)]
pub(crate) struct Cracks {
    selective_scans: AtomicU32,
    chunks: OnceLock<Box<[OnceLock<Chunk>]>>,
}

#[derive(Debug)]
struct Chunk {
    /// Within the chunk, in order of code.
    rows: Vec<u16>,
    fences: Vec<u64>,
}

impl Cracks {
    /// All that the index will take, from the moment that it is begun.
    pub(crate) fn memory_bytes(&self) -> usize {
        const CHUNK_BYTES: usize = CHUNK_ROWS * 2 + CHUNK_ROWS / FENCE_ROWS * 8;
        self.chunks.get().map_or(0, |chunks| chunks.len() * CHUNK_BYTES)
    }
}

impl Chunk {
    fn new<L: Lane>(codes: &[L]) -> Self {
        let mut rows: Vec<_> = (0..=u16::MAX).take(codes.len()).collect();
        let mut sorted = rows.clone();
        let varying = codes.iter().fold(0, |bits, code| bits | code.code() ^ codes[0].code());
        // A radix sort, a byte at a time, which passes over the bytes that all codes share.
        for shift in (0..u64::BITS).step_by(8).filter(|shift| (varying >> shift) as u8 != 0) {
            let digit = |code: &L| (code.code() >> shift) as u8 as usize;
            let mut next = [0; 256];
            codes.iter().for_each(|code| next[digit(code)] += 1);
            next.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
            for &row in &rows {
                let place = &mut next[digit(&codes[row as usize])];
                sorted[*place] = row;
                *place += 1;
            }
            std::mem::swap(&mut rows, &mut sorted);
        }
        let fences = rows.iter().step_by(FENCE_ROWS).map(|&row| codes[row as usize].code());
        Self { fences: fences.collect(), rows }
    }

    /// Every row with one of the codes, and a few more.
    fn around(&self, codes: Range<u64>) -> &[u16] {
        let below = self.fences.partition_point(|&fence| fence < codes.start);
        let within =
            self.fences[below..].iter().take(2).filter(|&&fence| fence < codes.end).count();
        let end = match within {
            2 => self.fences.partition_point(|&fence| fence < codes.end),
            few => below + few,
        };
        &self.rows[below.saturating_sub(1) * FENCE_ROWS..self.rows.len().min(end * FENCE_ROWS)]
    }
}

impl Coded {
    /// Notes that a scan of the column kept few rows. Returns whether it should now be cracked.
    pub fn note_selective_scan(&self) -> bool {
        self.rows >= CHUNK_ROWS / 4
            && self.cracks.selective_scans.fetch_add(1, Relaxed) >= SELECTIVE_SCANS_MIN - 1
    }

    /// Indexes one more chunk, if one is left and `may` agrees.
    pub fn crack(&self, may: impl FnOnce() -> bool) -> bool {
        let empty = || (0..self.rows.div_ceil(CHUNK_ROWS)).map(|_| OnceLock::new()).collect();
        let chunks = self.cracks.chunks.get();
        let next =
            chunks.map_or(Some(0), |chunks| chunks.iter().position(|one| one.get().is_none()));
        let Some(next) = next.filter(|_| may()) else { return false };
        self.cracks.chunks.get_or_init(empty)[next].get_or_init(|| {
            let rows = Rows::Range(next * CHUNK_ROWS..self.rows.min((next + 1) * CHUNK_ROWS));
            with_lanes!(&self.codes.read(&rows), codes => Chunk::new(codes))
        });
        true
    }

    /// In order, each of `rows` whose code is in the set. `None` if the index does
    /// not cover them, or finds more than `found_max`.
    pub fn look_up(&self, set: &CodeSet, rows: Range<usize>, found_max: usize) -> Option<Vec<u32>> {
        let first = rows.start / CHUNK_ROWS;
        let chunks = &self.cracks.chunks.get()?[first..rows.end.div_ceil(CHUNK_ROWS)];
        chunks.last()?.get()?;
        let (mut stretches, mut count) = (Vec::new(), 0);
        for (chunk, start) in chunks.iter().zip((first * CHUNK_ROWS..).step_by(CHUNK_ROWS)) {
            for codes in set.codes.ranges() {
                let stretch = chunk.get()?.around(codes);
                count += stretch.len().max(1);
                (count <= found_max).then(|| stretches.push((start, stretch)))?;
            }
        }
        let mut found = Vec::with_capacity(count);
        for (start, stretch) in stretches {
            let all = stretch.iter().map(|&row| start + row as usize);
            found.extend(all.filter(|row| rows.contains(row)).map(|row| row as u32));
        }
        // Sorting costs more than reading, so the rows that only share a fence go first.
        let codes = map(&found, |row| self.codes.at(row as usize));
        let mut codes = codes.iter();
        found.retain(|_| codes.next().is_some_and(|code| set.codes.contains(code)));
        found.sort_unstable();
        found.dedup();
        Some(found)
    }
}
