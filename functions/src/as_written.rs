//! A function that returns its argument, and so hides it from DataFusion's simplifier.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::{DataType, FieldRef, TimeUnit};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::interval_arithmetic::Interval;
use datafusion::logical_expr::preimage::PreimageResult;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::sort_properties::{ExprProperties, SortProperties};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};

#[derive(Debug, PartialEq, Eq, Hash)]
struct AsWritten(Signature);

/// `as_written(x)` is `x`, but no rewrite of the enclosing expression looks into it.
pub fn as_written() -> Arc<ScalarUDF> {
    static FUNCTION: LazyLock<Arc<ScalarUDF>> =
        LazyLock::new(|| Arc::new(AsWritten(Signature::any(1, Volatility::Immutable)).into()));
    FUNCTION.clone()
}

/// Whether a cast between timestamps with these zones keeps the number that is stored. It does not
/// when a local time is given a zone other than UTC.
pub fn keeps_instant(from: Option<&str>, to: Option<&str>) -> bool {
    from.is_some() || matches!(to, None | Some("UTC" | "+00:00" | "Etc/UTC"))
}

impl ScalarUDFImpl for AsWritten {
    fn name(&self) -> &str {
        "as_written"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(args.arg_fields[0].clone())
    }

    fn invoke_with_args(&self, mut args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(args.args.swap_remove(0))
    }

    fn output_ordering(&self, inputs: &[ExprProperties]) -> Result<SortProperties> {
        Ok(inputs[0].sort_properties)
    }

    /// Turns a comparison with a timestamp of a finer unit into a range of the column itself, so
    /// that zone maps still apply. For a column of seconds, `t >= 1.5 s` becomes `t >= 2 s`, and
    /// `t = 1.5 s` the empty range from 2 s to 2 s.
    fn preimage(
        &self,
        args: &[Expr],
        literal: &Expr,
        context: &SimplifyContext,
    ) -> Result<PreimageResult> {
        let ([Expr::Cast(cast)], Expr::Literal(literal, _)) = (args, literal) else {
            return Ok(PreimageResult::None);
        };
        let column_type = context.get_data_type(&cast.expr)?;
        let (DataType::Timestamp(coarse, from), DataType::Timestamp(fine, to)) =
            (&column_type, literal.data_type())
        else {
            return Ok(PreimageResult::None);
        };
        let ratio = ticks_per_second(fine) / ticks_per_second(*coarse);
        let ScalarValue::Int64(Some(ticks)) = literal.cast_to(&DataType::Int64)? else {
            return Ok(PreimageResult::None);
        };
        if ratio <= 1 || !keeps_instant(from.as_deref(), to.as_deref()) {
            return Ok(PreimageResult::None);
        }
        let end = ticks.div_euclid(ratio) + 1;
        let start = if ticks % ratio == 0 { end - 1 } else { end };
        let bound = |ticks: i64| match coarse {
            TimeUnit::Second => ScalarValue::TimestampSecond(Some(ticks), from.clone()),
            TimeUnit::Millisecond => ScalarValue::TimestampMillisecond(Some(ticks), from.clone()),
            TimeUnit::Microsecond => ScalarValue::TimestampMicrosecond(Some(ticks), from.clone()),
            TimeUnit::Nanosecond => ScalarValue::TimestampNanosecond(Some(ticks), from.clone()),
        };
        let interval = Box::new(Interval::try_new(bound(start), bound(end))?);
        Ok(PreimageResult::Range { expr: cast.expr.as_ref().clone(), interval })
    }
}

fn ticks_per_second(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    }
}
