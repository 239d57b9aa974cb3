//! A hash of a row that is the same in every process.
//!
//! DataFusion's own hashes are not, and they confuse some rows, such as those that differ only in
//! which column is null.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt64Array};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use datafusion::common::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};
use twox_hash::XxHash64;

pub(super) fn of_bytes(bytes: &[u8]) -> u64 {
    XxHash64::oneshot(0, bytes)
}

pub(super) fn of_rows(columns: &[ArrayRef]) -> Result<UInt64Array> {
    let fields = columns.iter().map(|column| SortField::new(column.data_type().clone()));
    let rows = RowConverter::new(fields.collect())?.convert_columns(columns)?;
    Ok(UInt64Array::from_iter_values(rows.iter().map(|row| of_bytes(row.data()))))
}

/// The expression that hashes these columns.
pub(super) fn call(columns: Vec<Expr>) -> Expr {
    if columns.is_empty() {
        return lit(0_u64);
    }
    ScalarUDF::from(RowHash(Signature::variadic_any(Volatility::Immutable))).call(columns)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct RowHash(Signature);

impl ScalarUDFImpl for RowHash {
    fn name(&self) -> &str {
        "row_hash"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::UInt64)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let columns = args.args.into_iter().map(|column| column.into_array(args.number_rows));
        Ok(ColumnarValue::Array(Arc::new(of_rows(&columns.collect::<Result<Vec<_>>>()?)?)))
    }
}
