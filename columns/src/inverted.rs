//! The inverted index of a column of lists: for each element, the rows whose list holds it.
//!
//! ```text
//! header │ posting lists │ pages of the directory │ root of the directory
//! ```
//!
//! The header locates the root, which locates the pages, which locate the lists. Each part is read
//! and checked alone, so a look-up reads little more than the one list that it wants. The lists are
//! Roaring bitmaps, and the directory is MessagePack. The key `None` lists the rows that are null.

use arrow::array::{Array, AsArray, GenericListArray, OffsetSizeTrait};
use arrow::datatypes::DataType;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use crate::Value;
use crate::coded::Meaning;
use crate::encodings::dictionary::Dictionary;
use crate::encodings::frame::Frame;
use crate::lanes::Lanes;

/// The format's name and version.
const MAGIC: &[u8; 8] = b"FULMARi1";

/// The magic, then the root's offset, length and checksum.
pub const HEADER_BYTES: u64 = 24;

const PAGE_ENTRIES: usize = 512;

#[derive(Debug, thiserror::Error)]
#[error("the index is damaged, or in another format")]
pub struct Damaged;

/// Where a part lies, and its CRC-32.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Extent {
    pub offset: u64,
    pub length: u32,
    checksum: u32,
    /// How many rows a posting list has. Zero for other parts.
    pub rows: u32,
}

impl Extent {
    pub fn of_root(header: &[u8]) -> Result<Self, Damaged> {
        let fields = || {
            let (offset, rest) = header.strip_prefix(MAGIC)?.split_first_chunk()?;
            let (length, checksum) = rest.split_first_chunk()?;
            let (offset, length) = (u64::from_le_bytes(*offset), u32::from_le_bytes(*length));
            Some(Self {
                offset,
                length,
                checksum: u32::from_le_bytes(*checksum.first_chunk()?),
                rows: 0,
            })
        };
        fields().ok_or(Damaged)
    }

    fn check<'a>(&self, bytes: &'a [u8]) -> Result<&'a [u8], Damaged> {
        (crc32fast::hash(bytes) == self.checksum).then_some(bytes).ok_or(Damaged)
    }

    /// The root or a page, given the bytes at this extent.
    pub fn directory(&self, bytes: &[u8]) -> Result<Directory, Damaged> {
        rmp_serde::from_slice(self.check(bytes)?).map_err(|_| Damaged)
    }

    /// A posting list, given the bytes at this extent.
    pub fn posting_list(&self, bytes: &[u8]) -> Result<RoaringBitmap, Damaged> {
        RoaringBitmap::deserialize_from(self.check(bytes)?).map_err(|_| Damaged)
    }
}

/// Keys in order. A page gives each one's list; the root gives the page that starts with it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Directory(Vec<(Option<Value>, Extent)>);

impl Directory {
    /// The last entry that does not come after `key`, and whether it is that key's own.
    pub fn floor(&self, key: Option<&Value>) -> Option<(Extent, bool)> {
        let after = self.0.partition_point(|(entry, _)| entry.as_ref() <= key);
        let (entry, extent) = &self.0[after.checked_sub(1)?];
        Some((*extent, entry.as_ref() == key))
    }

    pub fn memory_bytes(&self) -> usize {
        size_of_val(&self.0[..])
    }
}

/// Whether columns of this type are indexed: lists of integers or of strings.
pub fn covers(data_type: &DataType) -> bool {
    let (DataType::List(item) | DataType::LargeList(item)) = data_type else { return false };
    item.data_type().is_integer() || item.data_type().is_string()
}

/// Whether every part of a stored index passes its checksum.
pub fn is_sound(index: &[u8]) -> bool {
    let part = |at: &Extent| {
        index
            .get(at.offset as usize..)
            .and_then(|rest| rest.get(..at.length as usize))
            .ok_or(Damaged)
    };
    let check = || {
        let root = Extent::of_root(index)?;
        for (_, page) in root.directory(part(&root)?)?.0 {
            for (_, list) in page.directory(part(&page)?)?.0 {
                list.check(part(&list)?)?;
            }
        }
        Ok::<_, Damaged>(())
    };
    check().is_ok()
}

/// The stored form of the index of an array whose type it [`covers`].
pub fn build(array: &dyn Array) -> Vec<u8> {
    let mut writer = Writer(vec![0; HEADER_BYTES as usize]);
    let nulls = array.nulls().map(|nulls| !nulls.inner());
    let nulls = nulls.iter().flat_map(|nulls| nulls.set_indices_u32());
    let mut entries = vec![(None, writer.rows(nulls))];
    match array.as_list_opt::<i32>() {
        Some(lists) => invert(lists, &mut writer, &mut entries),
        None => invert(array.as_list::<i64>(), &mut writer, &mut entries),
    }
    let pages = entries.chunks(PAGE_ENTRIES);
    let root: Vec<_> = pages.map(|page| (page[0].0.clone(), writer.directory(page))).collect();
    let Extent { offset, length, checksum, .. } = writer.directory(&root);
    let header = [MAGIC, &offset.to_le_bytes()[..], &length.to_le_bytes(), &checksum.to_le_bytes()];
    writer.0[..HEADER_BYTES as usize].copy_from_slice(&header.concat());
    writer.0
}

/// Sorts the rows by their elements' codes, by counting, and writes each code's rows.
fn invert<O: OffsetSizeTrait>(
    lists: &GenericListArray<O>,
    writer: &mut Writer,
    entries: &mut Vec<(Option<Value>, Extent)>,
) {
    let offsets = lists.offsets();
    let (first, end) = (offsets[0].as_usize(), offsets[lists.len()].as_usize());
    let elements = lists.values().slice(first, end - first);
    let dense = Frame::fit(&elements).filter(|frame| frame.code_count <= elements.len() as u64);
    let coded = dense.map(|frame| (frame.encode(&elements), Meaning::Frame(frame))).or_else(|| {
        let (dictionary, codes) = Dictionary::build(&elements, usize::MAX)?;
        Some((codes, Meaning::Dictionary(dictionary)))
    });
    let Some((codes, meaning)) = coded else { return };

    let mut starts = vec![0; meaning.code_count() as usize];
    codes.iter().for_each(|&code| starts[code as usize] += 1);
    starts.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
    let (mut ends, mut rows) = (starts.clone(), vec![0; codes.len()]);
    for row in (0..lists.len()).filter(|&row| lists.is_valid(row)) {
        for &code in &codes[offsets[row].as_usize() - first..offsets[row + 1].as_usize() - first] {
            rows[ends[code as usize]] = row as u32;
            ends[code as usize] += 1;
        }
    }

    let used: Vec<_> = (0..starts.len()).filter(|&code| starts[code] < ends[code]).collect();
    let values = meaning.values(&Lanes::U64(used.iter().map(|&code| code as u64).collect()));
    for (at, code) in used.into_iter().enumerate() {
        // A null element matches nothing.
        if let Some(value) = Value::at(&values, at) {
            let repeats = rows[starts[code]..ends[code]].chunk_by(|a, b| a == b);
            entries.push((Some(value), writer.rows(repeats.map(|same| same[0]))));
        }
    }
}

struct Writer(Vec<u8>);

impl Writer {
    fn rows(&mut self, ascending: impl Iterator<Item = u32>) -> Extent {
        let mut rows = RoaringBitmap::from_sorted_iter(ascending).expect("the rows ascend");
        rows.optimize();
        let part = self.part(|bytes| rows.serialize_into(bytes).expect("memory takes any write"));
        Extent { rows: rows.len() as u32, ..part }
    }

    fn directory(&mut self, entries: &[(Option<Value>, Extent)]) -> Extent {
        self.part(|bytes| rmp_serde::encode::write(bytes, entries).expect("memory takes any write"))
    }

    fn part(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Extent {
        let offset = self.0.len();
        write(&mut self.0);
        let part = &self.0[offset..];
        Extent {
            offset: offset as u64,
            length: part.len() as u32,
            checksum: crc32fast::hash(part),
            rows: 0,
        }
    }
}
