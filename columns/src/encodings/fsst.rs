//! FSST: strings that seldom repeat, each compressed alone with a shared table of fragments.

use std::fmt;

use arrow::array::{Array, ArrayRef, LargeBinaryArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use fsst::Compressor;

use crate::Rows;
use crate::strings::with_bytes;

/// The compressor trains on some kilobytes, so a spread of this many rows is plenty.
const SAMPLE_ROWS: usize = 2048;

pub struct Fsst {
    pub(crate) data_type: DataType,
    compressor: Compressor,
    bytes: Vec<u8>,
    /// Where each row's bytes start, and where the last one's end.
    offsets: Vec<u32>,
    nulls: Option<NullBuffer>,
}

impl Fsst {
    /// `None` if the values are not strings or binaries of varying length, or are too many bytes.
    pub(crate) fn compress(array: &dyn Array) -> Option<Self> {
        if matches!(array.data_type(), DataType::FixedSizeBinary(_)) {
            return None;
        }
        with_bytes!(array, at => Self::compress_rows(array, &at), _ => None)
    }

    fn compress_rows<'a>(array: &dyn Array, at: &dyn Fn(usize) -> &'a [u8]) -> Option<Self> {
        let text = |row: usize| if array.is_valid(row) { at(row) } else { &[] };
        // Nulls go first, or a regular step could meet nothing else.
        let present = (0..array.len()).map(text).filter(|text| !text.is_empty());
        let step = (array.len() - array.null_count()) / SAMPLE_ROWS + 1;
        let compressor = Compressor::train(&present.step_by(step).collect());
        let mut bytes: Vec<u8> = Vec::new();
        let mut offsets = Vec::with_capacity(array.len() + 1);
        offsets.push(0);
        for text in (0..array.len()).map(text) {
            bytes.reserve(2 * text.len() + size_of::<u64>());
            // SAFETY: at worst each byte is escaped into two, and there is room for that. The
            // call returns how many bytes it wrote.
            unsafe {
                let written = compressor.compress_into(text, bytes.spare_capacity_mut());
                bytes.set_len(bytes.len() + written);
            }
            offsets.push(u32::try_from(bytes.len()).ok()?);
        }
        bytes.shrink_to_fit();
        let (data_type, nulls) = (array.data_type().clone(), array.nulls().cloned());
        Some(Self { data_type, compressor, bytes, offsets, nulls })
    }

    pub(crate) fn rows(&self) -> usize {
        self.offsets.len() - 1
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        // The compressor's hash table and its table of byte pairs.
        const COMPRESSOR_BYTES: usize = 170 << 10;
        COMPRESSOR_BYTES + self.bytes.len() + size_of_val(&self.offsets[..]) + self.rows() / 8
    }

    /// The bytes that each symbol stands for, padded, and how many they are.
    pub(crate) fn symbols(&self) -> impl Iterator<Item = ([u8; 8], usize)> {
        let (symbols, lengths) = (self.compressor.symbol_table(), self.compressor.symbol_lengths());
        let bytes = symbols.iter().map(|symbol| symbol.to_u64().to_le_bytes());
        bytes.zip(lengths.iter().map(|&length| length.into()))
    }

    /// A row as it is compressed.
    #[inline(always)]
    pub(crate) fn symbols_of(&self, row: usize) -> &[u8] {
        &self.bytes[self.offsets[row] as usize..self.offsets[row + 1] as usize]
    }

    /// `None` for a null.
    pub(crate) fn text(&self, row: usize) -> Option<Vec<u8>> {
        let is_valid = self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        is_valid.then(|| match self.symbols_of(row) {
            [] => Vec::new(),
            symbols => self.compressor.decompressor().decompress(symbols),
        })
    }

    pub(crate) fn take(&self, rows: &Rows) -> ArrayRef {
        let decompressor = self.compressor.decompressor();
        let mut text: Vec<u8> = Vec::new();
        let mut ends = Vec::with_capacity(rows.len() + 1);
        ends.push(0);
        rows.for_each(&mut |row| {
            let bytes = self.symbols_of(row);
            if !bytes.is_empty() {
                text.reserve(decompressor.max_decompression_capacity(bytes));
                let written = decompressor.decompress_into(bytes, text.spare_capacity_mut());
                // SAFETY: the call initialised that many bytes of the spare capacity.
                unsafe { text.set_len(text.len() + written) };
            }
            ends.push(text.len() as i64);
        });
        text.shrink_to_fit();
        let nulls = self.nulls.as_ref().map(|nulls| rows.nulls_in(nulls));
        let array = LargeBinaryArray::new(OffsetBuffer::new(ends.into()), text.into(), nulls);
        // Validating all the text in one go is quicker than validating each view.
        let array = match self.data_type {
            DataType::Utf8View => cast(&array, &DataType::LargeUtf8),
            _ => Ok(std::sync::Arc::new(array) as ArrayRef),
        };
        array.and_then(|array| cast(&array, &self.data_type)).expect("the values had this type")
    }
}

impl fmt::Debug for Fsst {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fsst").field("rows", &self.rows()).finish_non_exhaustive()
    }
}
