//! A Parquet file's footer, and the cache that keeps footers.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Fields, IntervalUnit, Schema, TimeUnit};
use fulmar_catalog::Seal;
use futures::FutureExt;
use itertools::Itertools;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::{ConvertedType, Type as PhysicalType};
use parquet::basic::{Encoding, EncodingMask};
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader};
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::checksums::BlockSums;
use super::failure::Failure;
use super::metadata::{corrected, read_metadata, read_sealed_metadata};
use super::object::{Object, Stamp};
use super::types::map_leaves;

/// What a Parquet file says of itself.
#[derive(Debug)]
pub struct Footer {
    pub(super) arrow: ArrowReaderMetadata,
    /// The first leaf column of each top-level field, and then the number of leaves.
    leaf_starts: Vec<usize>,
    /// The leaves that hold intervals, though they decode as bytes.
    intervals: Vec<usize>,
    /// Only the database's own files have them.
    pub(super) sums: Option<BlockSums>,
}

impl Footer {
    pub fn new(metadata: Arc<ParquetMetaData>) -> Result<Self, ParquetError> {
        let leaves = metadata.file_metadata().schema_descr().columns().iter();
        let intervals =
            leaves.positions(|leaf| leaf.converted_type() == ConvertedType::INTERVAL).collect();
        let metadata = Arc::new(corrected(Arc::unwrap_or_clone(metadata))?);
        let arrow = ArrowReaderMetadata::try_new(metadata, ArrowReaderOptions::new())?;
        let schema = arrow.parquet_schema();
        let roots: Vec<_> =
            (0..schema.num_columns()).map(|leaf| schema.get_column_root_idx(leaf)).collect();
        // A group without leaves has no Arrow field, so fields are counted by their leaves.
        let starts = (0..roots.len()).filter(|&leaf| leaf == 0 || roots[leaf - 1] != roots[leaf]);
        let leaf_starts: Vec<_> = starts.chain([roots.len()]).collect();
        if leaf_starts.len() != arrow.schema().fields().len() + 1 {
            return Err(ParquetError::General("its columns do not match its schema".into()));
        }
        Ok(Self { arrow, leaf_starts, intervals, sums: None })
    }

    pub(super) async fn read(object: &Object, seal: Option<Seal>) -> Result<Self, Failure> {
        let (metadata, sums) = match seal {
            Some(seal) => {
                read_sealed_metadata(object, seal).await.map(|(it, sums)| (it, Some(sums)))?
            }
            None => (read_metadata(object).await?, None),
        };
        let footer = catch_unwind(AssertUnwindSafe(|| Self::new(Arc::new(metadata))));
        Ok(Self { sums, ..footer.map_err(Failure::panicked)?? })
    }

    /// This footer with the places and bounds of the file's pages, if it has any.
    pub(super) async fn with_page_index(&self, object: &Object) -> Result<Self, Failure> {
        let mut reader = ParquetMetaDataReader::new_with_metadata(self.metadata().clone())
            .with_page_index_policy(PageIndexPolicy::Optional);
        let reading = async {
            match object.clone() {
                Object::Local(file) => reader.read_page_indexes(&file)?,
                Object::Remote(mut file) => reader.load_page_index(&mut file).await?,
            }
            let indexed = Self::new(Arc::new(reader.finish()?))?;
            let (intervals, sums) = (self.intervals.clone(), self.sums.clone());
            Ok::<_, ParquetError>(Self { intervals, sums, ..indexed })
        };
        Ok(AssertUnwindSafe(reading).catch_unwind().await.map_err(Failure::panicked)??)
    }

    pub(super) fn metadata(&self) -> &ParquetMetaData {
        self.arrow.metadata()
    }

    /// Whether every value of a field is a key into a dictionary that is small beside its rows.
    pub(super) fn has_small_dictionaries(&self, field: usize) -> bool {
        /// As stored. That is about two thousand short strings.
        const BYTES_MAX: i64 = 24 << 10;
        let is_small = |chunk: &ColumnChunkMetaData| {
            let keyed = |pages: &EncodingMask| {
                pages.is_only(Encoding::RLE_DICTIONARY) || pages.is_only(Encoding::PLAIN_DICTIONARY)
            };
            chunk.page_encoding_stats_mask().is_some_and(keyed)
                && chunk
                    .dictionary_page_offset()
                    .is_some_and(|start| chunk.data_page_offset() - start <= BYTES_MAX)
        };
        const GROUP_ROWS_MIN: u64 = 2048;
        field < self.fields().len()
            && self.rows() >= GROUP_ROWS_MIN * self.metadata().num_row_groups() as u64
            && self
                .metadata()
                .row_groups()
                .iter()
                .all(|group| is_small(group.column(self.leaves(field).start)))
    }

    pub fn rows(&self) -> u64 {
        self.metadata().file_metadata().num_rows() as u64
    }

    /// The top-level fields, in the types that they decode to unless told otherwise.
    pub fn fields(&self) -> &Fields {
        self.arrow.schema().fields()
    }

    pub(super) fn leaves(&self, field: usize) -> std::ops::Range<usize> {
        self.leaf_starts[field]..self.leaf_starts[field + 1]
    }

    /// Whether the field holds timestamps in the old 96-bit form, which has no unit or zone.
    pub(super) fn has_int96(&self, field: usize) -> bool {
        self.leaves(field).any(|leaf| self.is_int96(leaf))
    }

    fn is_int96(&self, leaf: usize) -> bool {
        self.arrow.parquet_schema().column(leaf).physical_type() == PhysicalType::INT96
    }

    /// The field's type, with `replace`'s answer for each leaf that it gives one for.
    fn type_with(&self, field: usize, replace: impl Fn(usize) -> Option<DataType>) -> DataType {
        let mut leaves = self.leaves(field);
        map_leaves(self.fields()[field].data_type(), &mut |leaf| {
            leaves.next().and_then(&replace).unwrap_or_else(|| leaf.clone())
        })
    }

    /// The type that the field decodes to, with `timestamp` for each 96-bit timestamp.
    pub(super) fn type_with_int96_as(&self, field: usize, timestamp: &DataType) -> DataType {
        self.type_with(field, |leaf| self.is_int96(leaf).then(|| timestamp.clone()))
    }

    /// The type of the field's values, taking its 96-bit timestamps to be in `unit`.
    pub fn value_type(&self, field: usize, unit: TimeUnit) -> DataType {
        self.type_with(field, |leaf| match self.intervals.binary_search(&leaf) {
            Ok(_) => Some(DataType::Interval(IntervalUnit::MonthDayNano)),
            Err(_) => self.is_int96(leaf).then_some(DataType::Timestamp(unit, None)),
        })
    }

    /// The type that holds the field's values best. Spark's timestamps are microseconds, and
    /// often lie beyond the years 1677 to 2262 that nanoseconds reach.
    pub fn natural_type(&self, field: usize) -> DataType {
        let mut keys = self.metadata().file_metadata().key_value_metadata().into_iter().flatten();
        if keys.any(|pair| pair.key.starts_with("org.apache.spark.")) {
            return self.value_type(field, TimeUnit::Microsecond);
        }
        let interval = DataType::Interval(IntervalUnit::MonthDayNano);
        self.type_with(field, |leaf| {
            self.intervals.binary_search(&leaf).ok().map(|_| interval.clone())
        })
    }

    /// About how much memory the rows take as Arrow arrays.
    pub fn decoded_bytes(&self) -> u64 {
        /// Stands in for the length of strings whose writer did not record it.
        const STRING_BYTES: i64 = 16;
        let chunks = self.metadata().row_groups().iter().flat_map(|group| group.columns());
        let sizes = chunks.map(|chunk| {
            let each = |bytes: i64| chunk.num_values().saturating_mul(bytes);
            match chunk.column_type() {
                PhysicalType::BOOLEAN => chunk.num_values() / 8,
                PhysicalType::INT32 | PhysicalType::FLOAT => each(4),
                PhysicalType::INT64 | PhysicalType::INT96 | PhysicalType::DOUBLE => each(8),
                PhysicalType::FIXED_LEN_BYTE_ARRAY => {
                    each(chunk.column_descr().type_length().into())
                }
                PhysicalType::BYTE_ARRAY => {
                    let guess = chunk.uncompressed_size().max(each(STRING_BYTES));
                    each(4).saturating_add(chunk.unencoded_byte_array_data_bytes().unwrap_or(guess))
                }
            }
        });
        sizes.fold(0, i64::saturating_add).max(0) as u64
    }

    /// The reader's view of the file, decoding to `fields` instead of its own.
    pub(super) fn decoding_to(
        &self,
        fields: Vec<FieldRef>,
    ) -> Result<ArrowReaderMetadata, Failure> {
        if fields[..] == self.fields()[..] {
            return Ok(self.arrow.clone());
        }
        let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
        Ok(ArrowReaderMetadata::try_new(self.arrow.metadata().clone(), options)?)
    }
}

/// Names a footer by the file's contents, so that it serves every table and query that reads it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct FooterKey {
    pub(super) file: String,
    pub(super) stamp: Option<Stamp>,
    pub(super) has_page_index: bool,
}

#[derive(Clone)]
pub(super) struct FooterWeighter;

impl Weighter<FooterKey, (Arc<Footer>, u64)> for FooterWeighter {
    fn weight(&self, _: &FooterKey, (_, bytes): &(Arc<Footer>, u64)) -> u64 {
        *bytes
    }
}

/// Keeps footers up to a number of bytes.
#[derive(Debug)]
pub(super) struct FooterCache(Cache<FooterKey, (Arc<Footer>, u64), FooterWeighter>);

impl FooterCache {
    pub(super) fn new(capacity_bytes: u64) -> Self {
        const TYPICAL_BYTES: u64 = 64 << 10;
        let entries = (capacity_bytes / TYPICAL_BYTES) as usize;
        Self(Cache::with_weighter(entries, capacity_bytes, FooterWeighter))
    }

    /// Readers that want the same footer at once share one `read`.
    pub(super) async fn get_or_read(
        &self,
        key: &FooterKey,
        read: impl Future<Output = Result<Footer, Failure>>,
    ) -> Result<Arc<Footer>, Failure> {
        /// What the Arrow schema and the reader's tree add for each leaf column.
        const LEAF_BYTES: usize = 400;
        let weighed = async {
            let footer = read.await?;
            let leaves = footer.arrow.parquet_schema().num_columns();
            let sums = footer.sums.as_ref().map_or(0, BlockSums::memory_bytes);
            let bytes =
                footer.metadata().memory_size() + sums + leaves * LEAF_BYTES + key.file.len();
            Ok::<_, Failure>((Arc::new(footer), bytes as u64))
        };
        Ok(self.0.get_or_insert_async(key, weighed).await?.0)
    }
}
