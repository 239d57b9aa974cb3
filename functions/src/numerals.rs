//! Numbers with more digits than a float keeps, and exact comparisons of decimals with any number.

use std::sync::{Arc, LazyLock};

use bigdecimal::num_bigint::BigInt;
use bigdecimal::{BigDecimal, RoundingMode, Signed, Zero};
use datafusion::arrow::array::AsArray;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{
    DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType, Field, FieldRef, i256,
};
use datafusion::common::config::ConfigOptions;
use datafusion::common::utils::take_function_args;
use datafusion::common::{Result, ScalarValue, exec_datafusion_err, internal_err, plan_err};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, lit,
};

/// `numeral('0.12345678901234567891')` is that number as a `DOUBLE`, with its digits still at hand.
pub const NUMERAL: &str = "numeral";

/// Every float can be written out in fewer bytes, and longer numbers are slow to read.
const NUMBER_BYTES_MAX: usize = 2048;

/// No decimal reaches ten to this power, or tells its inverse from zero.
const MAGNITUDE_MAX: i64 = 256;

pub(crate) fn functions() -> impl Iterator<Item = Arc<ScalarUDF>> {
    Nearest::ALL.map(Nearest::function).into_iter().chain([Arc::new(Numeral::new(false).into())])
}

/// The digits and the sign, if the expression is a numeral.
pub fn numeral_text(expr: &Expr) -> Option<String> {
    match expr {
        Expr::ScalarFunction(call) if call.name() == NUMERAL => {
            Some(call.args.first()?.as_literal()?.try_as_str()??.to_owned())
        }
        Expr::Negative(inner) => {
            let text = numeral_text(inner)?;
            Some(text.strip_prefix('-').map_or_else(|| format!("-{text}"), str::to_owned))
        }
        _ => None,
    }
}

/// Whether the float that is nearest to this number prints as the same number.
pub fn survives_as_float(text: &str) -> bool {
    let printed = text.parse::<f64>().ok().and_then(|float| read(&format!("{float:e}")));
    printed.is_some() && printed == read(text)
}

/// The number as a decimal of no more digits than it needs, if there is one.
pub fn exact_decimal(text: &str) -> Option<ScalarValue> {
    let number = read(text)?;
    let scale = number.fractional_digit_count().max(0);
    let precision = u8::try_from((magnitude(&number).max(0) + scale).max(1)).ok()?;
    let data_type = match precision {
        ..=DECIMAL128_MAX_PRECISION => DataType::Decimal128(precision, scale as i8),
        _ if precision <= DECIMAL256_MAX_PRECISION => DataType::Decimal256(precision, scale as i8),
        _ => return None,
    };
    Nearest::Equal.to(text, &data_type).ok()
}

/// A number beyond every decimal's range is brought to its edge, since `1e999999999` is short.
fn read(text: &str) -> Option<BigDecimal> {
    let number: BigDecimal = (text.len() <= NUMBER_BYTES_MAX).then(|| text.parse().ok())??;
    let size = magnitude(&number);
    Some(match size.clamp(-MAGNITUDE_MAX, MAGNITUDE_MAX) {
        edge if edge == size => number,
        edge => BigDecimal::new(number.into_bigint_and_scale().0.signum(), -edge),
    })
}

/// The digits before the point.
fn magnitude(number: &BigDecimal) -> i64 {
    (number.digits() as i64).saturating_sub(number.fractional_digit_count())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Numeral {
    signature: Signature,
    /// Whether the session reads every number with a point as a decimal.
    is_decimal: bool,
}

impl Numeral {
    fn new(is_decimal: bool) -> Self {
        Self { signature: Signature::any(1, Volatility::Immutable), is_decimal }
    }

    fn value(&self, digits: Option<&ScalarValue>) -> Result<ScalarValue> {
        let digits = digits.and_then(ScalarValue::try_as_str).flatten().unwrap_or_default();
        let decimal = self.is_decimal.then(|| exact_decimal(digits)).flatten();
        match decimal.or_else(|| Some(digits.parse::<f64>().ok()?.into())) {
            Some(value) => Ok(value),
            None => plan_err!("`{NUMERAL}` takes a number in quotes"),
        }
    }
}

impl ScalarUDFImpl for Numeral {
    fn name(&self) -> &str {
        NUMERAL
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn with_updated_config(&self, config: &ConfigOptions) -> Option<ScalarUDF> {
        Some(Self::new(config.sql_parser.parse_float_as_decimal).into())
    }

    /// As that of a literal, but two numerals that make one float have two names.
    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        let digits = args.first().and_then(Expr::as_literal);
        Ok(match (digits.and_then(ScalarValue::try_as_str).flatten(), self.value(digits)) {
            (Some(text), Ok(value)) if survives_as_float(text) => lit(value).to_string(),
            (text, _) => text.unwrap_or(NUMERAL).to_owned(),
        })
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("the type depends on the digits")
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(Field::new(NUMERAL, self.value(args.scalar_arguments[0])?.data_type(), false).into())
    }

    fn simplify(&self, args: Vec<Expr>, _: &SimplifyContext) -> Result<ExprSimplifyResult> {
        Ok(ExprSimplifyResult::Simplified(lit(self.value(args[0].as_literal())?)))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let digits = ScalarValue::try_from_array(&args.args[0].to_array(1)?, 0)?;
        Ok(self.value(Some(&digits))?.into())
    }
}

/// Finds the value of a decimal type that can stand for a number in a comparison, so that neither
/// side is rounded. For `DECIMAL(3, 1)`:
///
/// ```text
/// d < 1.25    is   d < 1.3       Above
/// d <= 1.25   is   d <= 1.2      Below
/// d = 1.25    is   d = 100.0     Equal
/// d < 1e30    is   d < 100.0
/// ```
///
/// No value of the type is as large as `100.0`, but its integer has room for that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Nearest {
    Below,
    Equal,
    Above,
}

impl Nearest {
    const ALL: [Self; 3] = [Self::Below, Self::Equal, Self::Above];

    fn function(self) -> Arc<ScalarUDF> {
        static FUNCTIONS: LazyLock<[Arc<ScalarUDF>; 3]> = LazyLock::new(|| {
            let signature = || Signature::any(2, Volatility::Immutable);
            Nearest::ALL.map(|side| Arc::new(NearestDecimal(side, signature()).into()))
        });
        FUNCTIONS[self as usize].clone()
    }

    /// What stands for `number`, which may be a float, a decimal or text.
    pub fn of(self, number: Expr, decimal: &DataType) -> Result<Expr> {
        let number = numeral_text(&number).map_or(number, lit);
        Ok(match number {
            Expr::Literal(value, _) => lit(self.to_value(&value, decimal)?),
            other => self.function().call(vec![other, lit(ScalarValue::try_new_null(decimal)?)]),
        })
    }

    fn to_value(self, number: &ScalarValue, decimal: &DataType) -> Result<ScalarValue> {
        match cast(&number.to_array()?, &DataType::Utf8)?.as_string::<i32>().iter().next() {
            Some(Some(text)) => self.to(text.trim(), decimal),
            _ => ScalarValue::try_new_null(decimal),
        }
    }

    fn to(self, text: &str, decimal: &DataType) -> Result<ScalarValue> {
        use DataType::{Decimal32, Decimal64, Decimal128, Decimal256};
        let (Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale)) = *decimal
        else {
            return plan_err!("{decimal} is not a decimal type");
        };
        let beyond = BigInt::from(10).pow(precision.into());
        let units = match (read(text), text.parse::<f64>()) {
            (Some(number), _) => {
                let mode =
                    if self == Self::Above { RoundingMode::Ceiling } else { RoundingMode::Floor };
                let rounded = number.with_scale_round(scale.into(), mode);
                match self == Self::Equal && !(&rounded - &number).is_zero() {
                    true => beyond,
                    false => rounded.into_bigint_and_scale().0.clamp(-beyond.clone(), beyond),
                }
            }
            (None, Ok(f64::NEG_INFINITY)) => -beyond,
            (None, Ok(float)) if !float.is_finite() => beyond,
            _ => return Err(exec_datafusion_err!("cannot compare a decimal with '{text:.80}'")),
        };
        let units = i256::from_string(&units.to_string());
        let narrow = units.map(i256::as_i128);
        Ok(match decimal {
            Decimal32(..) => ScalarValue::Decimal32(narrow.map(|it| it as i32), precision, scale),
            Decimal64(..) => ScalarValue::Decimal64(narrow.map(|it| it as i64), precision, scale),
            Decimal128(..) => ScalarValue::Decimal128(narrow, precision, scale),
            _ => ScalarValue::Decimal256(units, precision, scale),
        })
    }
}

/// Its second argument is a null of the decimal type.
#[derive(Debug, PartialEq, Eq, Hash)]
struct NearestDecimal(Nearest, Signature);

impl ScalarUDFImpl for NearestDecimal {
    fn name(&self) -> &str {
        ["decimal_below", "decimal_equal", "decimal_above"][self.0 as usize]
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[1].clone())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let [number, example] = take_function_args(self.name(), args.arg_fields)?;
        Ok(Field::new(self.name(), example.data_type().clone(), number.is_nullable()).into())
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let nearest = |number: &ScalarValue| self.0.to_value(number, args.return_type());
        Ok(match &args.args[0] {
            ColumnarValue::Scalar(number) => nearest(number)?.into(),
            ColumnarValue::Array(numbers) if numbers.is_empty() => {
                cast(numbers, args.return_type())?.into()
            }
            ColumnarValue::Array(numbers) => {
                let each = (0..numbers.len())
                    .map(|row| nearest(&ScalarValue::try_from_array(numbers, row)?));
                ScalarValue::iter_to_array(each.collect::<Result<Vec<_>>>()?)?.into()
            }
        })
    }
}
