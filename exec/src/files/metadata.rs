//! Reads a file's Parquet metadata, and corrects what the decoder would get wrong.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytes::Bytes;
use fulmar_catalog::Seal;
use parquet::basic::{ConvertedType, LogicalType};
use parquet::errors::ParquetError;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{
    FileMetaData, FooterTail, ParquetMetaData, ParquetMetaDataBuilder, ParquetMetaDataReader,
};
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use super::checksums::BlockSums;
use super::failure::Failure;
use super::object::Object;

/// A list takes two levels, so this is more than any table's column has.
const LEVELS_MAX: usize = 100;
/// The parser recurses once for each level of nesting, which takes as few as 7 bytes of the file.
/// It gets a stack to match; only the pages that it touches cost memory.
const STACK_BYTES_PER_BYTE: usize = 1024;
const STACK_BYTES_MAX: usize = 1 << 30;

pub(super) async fn read_metadata(object: &Object) -> Result<ParquetMetaData, Failure> {
    let size = object.bytes();
    parse_tail(object, object.fetch(size.saturating_sub(object.tail_bytes())..size).await?).await
}

pub(super) async fn read_sealed_metadata(
    object: &Object,
    seal: Seal,
) -> Result<(ParquetMetaData, BlockSums), Failure> {
    let tail = object.fetch(seal.body_bytes..object.bytes()).await?;
    let sums = BlockSums::of_tail(&tail, seal)?;
    Ok((parse_tail(object, tail).await?, sums))
}

/// `tail` is the end of the file. More is read if the footer is longer.
async fn parse_tail(object: &Object, tail: Bytes) -> Result<ParquetMetaData, Failure> {
    let size = object.bytes();
    let ending = tail.last_chunk().and_then(|ending| FooterTail::try_new(ending).ok());
    let Some(ending) = ending else {
        return Err(Failure::other(
            "it is not a Parquet file, or it has not been written to its end",
        ));
    };
    if ending.is_encrypted_footer() {
        return Err(Failure::other("it is encrypted; write it again without encryption"));
    }
    let (length, end) = (ending.metadata_length(), size - FOOTER_SIZE as u64);
    let encoded =
        match (tail.len().checked_sub(length + FOOTER_SIZE), end.checked_sub(length as u64)) {
            (Some(start), _) => tail.slice(start..start + length),
            (None, Some(start)) => object.fetch(start..end).await?,
            (None, None) => return Err(Failure::damaged("its footer is longer than itself")),
        };
    let parse = || {
        let metadata =
            ParquetMetaDataReader::decode_metadata(&encoded).map_err(Failure::damaged)?;
        if is_deeper_than(metadata.file_metadata().schema(), LEVELS_MAX) {
            return Err(Failure::other(format_args!(
                "a column is nested more than {LEVELS_MAX} levels deep; flatten it"
            )));
        }
        Ok(metadata)
    };
    let stack_bytes = length.saturating_mul(STACK_BYTES_PER_BYTE).min(STACK_BYTES_MAX);
    let parse = || stacker::maybe_grow(stack_bytes, stack_bytes, parse);
    catch_unwind(AssertUnwindSafe(parse)).map_err(Failure::panicked)?
}

fn is_deeper_than(node: &Type, levels: usize) -> bool {
    node.is_group()
        && (levels == 0 || node.get_fields().iter().any(|child| is_deeper_than(child, levels - 1)))
}

/// The metadata with its true row count, and with its leaves [`retyped`].
///
/// Some writers count no rows in a file whose row groups have some, and then none would be read.
pub(super) fn corrected(metadata: ParquetMetaData) -> Result<ParquetMetaData, ParquetError> {
    let mut counts = metadata.row_groups().iter().map(|group| group.num_rows());
    let rows = counts.try_fold(0_i64, |sum, rows| sum.checked_add(rows).filter(|_| rows >= 0));
    let rows = rows.ok_or_else(|| ParquetError::General("its row counts are wrong".into()))?;
    let file = metadata.file_metadata();
    let is_mistyped =
        file.schema_descr().columns().iter().any(|leaf| {
            matches!(leaf.converted_type(), ConvertedType::INTERVAL | ConvertedType::JSON)
        });
    if file.num_rows() == rows && !is_mistyped {
        return Ok(metadata);
    }
    let file = FileMetaData::new(
        file.version(),
        rows,
        file.created_by().map(str::to_owned),
        file.key_value_metadata().cloned(),
        Arc::new(SchemaDescriptor::new(retyped(&file.schema_descr().root_schema_ptr())?)),
        file.column_orders().cloned(),
    );
    Ok(ParquetMetaDataBuilder::new(file).set_row_groups(metadata.row_groups().to_vec()).build())
}

/// The decoder drops an interval's months, so intervals are read as their twelve bytes. It does
/// not check that JSON is UTF-8, so JSON is read as a string.
fn retyped(node: &TypePtr) -> Result<TypePtr, ParquetError> {
    let info = node.get_basic_info();
    let leaf = || {
        Type::primitive_type_builder(info.name(), node.get_physical_type())
            .with_repetition(info.repetition())
    };
    Ok(Arc::new(match (node.as_ref(), info.converted_type()) {
        (Type::GroupType { fields, .. }, _) => {
            let fields = fields.iter().map(retyped).collect::<Result<_, _>>()?;
            Type::GroupType { basic_info: info.clone(), fields }
        }
        (Type::PrimitiveType { type_length, .. }, ConvertedType::INTERVAL) => {
            leaf().with_length(*type_length).build()?
        }
        (_, ConvertedType::JSON) => leaf().with_logical_type(Some(LogicalType::String)).build()?,
        _ => return Ok(node.clone()),
    }))
}
