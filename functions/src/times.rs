//! Functions of time that Postgres's users expect: `date`, `timezone`, and a `to_char` that does not
//! take their patterns for plain text.

use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::utils::take_function_args;
use datafusion::common::{Result, ScalarValue, exec_err, internal_err, plan_err};
use datafusion::functions::datetime;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    self as logical, ColumnarValue, Documentation, Expr, ReturnFieldArgs, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use crate::{respell, respelt};

pub(crate) fn functions() -> [Arc<ScalarUDF>; 2] {
    [
        Arc::new(Date(Signature::any(1, Volatility::Immutable)).into()),
        Arc::new(TimeZone(Signature::any(2, Volatility::Immutable)).into()),
    ]
}

pub(crate) fn to_char() -> Arc<ScalarUDF> {
    Arc::new(ToChar(datetime::to_char()).into())
}

/// `date(x)` is `CAST(x AS DATE)`.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Date(Signature);

impl ScalarUDFImpl for Date {
    fn name(&self) -> &str {
        "date"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Date32)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [time] = take_function_args(self.name(), args.args)?;
        let time = respell(&time.into_array(args.number_rows)?, &DataType::Date32)?;
        ColumnarValue::from(time).cast_to(&DataType::Date32, None)
    }

    /// A scan has a short cut for the cast.
    fn simplify(&self, args: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        let [time] = take_function_args(self.name(), args)?;
        let from = context.get_data_type(&time)?;
        let time = respelt(time, &from, &DataType::Date32)?;
        Ok(ExprSimplifyResult::Simplified(logical::cast(time, DataType::Date32)))
    }
}

/// `timezone(zone, t)` is `t AT TIME ZONE zone`. Of an instant it gives the time on that zone's
/// clocks, and of a local time the instant at which they show it.
///
/// DataFusion would only relabel an instant, which a client that has its own zone cannot see.
#[derive(Debug, PartialEq, Eq, Hash)]
struct TimeZone(Signature);

fn zone_named(name: Option<&ScalarValue>) -> Result<Arc<str>> {
    match name.and_then(ScalarValue::try_as_str).flatten() {
        Some(name) if name.eq_ignore_ascii_case("UTC") => Ok("UTC".into()),
        Some(name) if name.parse::<Tz>().is_ok() => Ok(name.into()),
        _ => plan_err!("AT TIME ZONE needs a zone in quotes, such as 'Asia/Tokyo' or '+09:00'"),
    }
}

impl ScalarUDFImpl for TimeZone {
    fn name(&self) -> &str {
        "timezone"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("the type depends on the zone")
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let [_, time] = take_function_args(self.name(), args.arg_fields)?;
        let zone = zone_named(args.scalar_arguments[0])?;
        let data_type = match time.data_type() {
            DataType::Timestamp(unit, Some(_)) => DataType::Timestamp(*unit, None),
            DataType::Timestamp(unit, None) => DataType::Timestamp(*unit, Some(zone)),
            DataType::Null => DataType::Timestamp(TimeUnit::Nanosecond, Some(zone)),
            other => {
                return plan_err!(
                    "AT TIME ZONE cannot take {other}; cast it to TIMESTAMPTZ if it is an \
                     instant, or to TIMESTAMP if it is a local time"
                );
            }
        };
        Ok(Field::new(self.name(), data_type, time.is_nullable()).into())
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [zone, time] = take_function_args(self.name(), &args.args)?;
        let (ColumnarValue::Scalar(zone), DataType::Timestamp(unit, Some(_))) =
            (zone, time.data_type())
        else {
            return time.cast_to(args.return_type(), None);
        };
        let there =
            time.cast_to(&DataType::Timestamp(unit, Some(zone_named(Some(zone))?)), None)?;
        let args = ScalarFunctionArgs { args: vec![there], ..args };
        datetime::to_local_time().inner().invoke_with_args(args)
    }
}

/// DataFusion's would give the text `YYYY-MM-DD` for every row.
#[derive(Debug, PartialEq, Eq, Hash)]
struct ToChar(Arc<ScalarUDF>);

impl ScalarUDFImpl for ToChar {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn aliases(&self) -> &[String] {
        self.0.aliases()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [time, patterns] = take_function_args(self.name(), &args.args)?;
        let patterns = cast(&patterns.to_array(1)?, &DataType::Utf8)?;
        let mut patterns = patterns.as_string::<i32>().iter().flatten();
        // A duration takes the name of a style.
        if !matches!(time.data_type(), DataType::Duration(_))
            && let Some(plain) = patterns.find(|it| !it.is_empty() && !it.contains('%'))
        {
            return exec_err!(
                "the pattern `{plain:.80}` has no field; `to_char` takes those of strftime, such \
                 as '%Y-%m-%d %H:%M:%S' for 'YYYY-MM-DD HH24:MI:SS'"
            );
        }
        self.0.inner().invoke_with_args(args)
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.0.documentation()
    }
}
