//! Arithmetic that fails when its result does not fit its type.
//!
//! These are functions, not operators with a flag, because a function keeps its meaning when it
//! is folded to a constant, serialized, or passed through FFI.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Datum};
use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::datatypes::{
    DataType, Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type, Field, FieldRef,
};
use datafusion::arrow::error::ArrowError;
use datafusion::common::{Result, exec_datafusion_err, internal_err, plan_err};
use datafusion::logical_expr::binary::BinaryTypeCoercer;
use datafusion::logical_expr::{
    ColumnarValue, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility,
};
use datafusion::physical_expr_common::datum::apply;

/// An operation on integers or decimals, whose arguments have been coerced as for its operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Checked {
    Add,
    Subtract,
    Multiply,
    Divide,
    Negate,
}

impl Checked {
    pub(crate) const ALL: [Self; 5] =
        [Self::Add, Self::Subtract, Self::Multiply, Self::Divide, Self::Negate];

    /// The checked form of a binary operator.
    pub fn of(operator: Operator) -> Option<Self> {
        Self::ALL.into_iter().find(|checked| checked.operator() == Some(operator))
    }

    pub fn function(self) -> Arc<ScalarUDF> {
        static FUNCTIONS: LazyLock<[Arc<ScalarUDF>; 5]> =
            LazyLock::new(|| Checked::ALL.map(|checked| Arc::new(checked.into())));
        FUNCTIONS[self as usize].clone()
    }

    pub fn operator(self) -> Option<Operator> {
        match self {
            Self::Add => Some(Operator::Plus),
            Self::Subtract => Some(Operator::Minus),
            Self::Multiply => Some(Operator::Multiply),
            Self::Divide => Some(Operator::Divide),
            Self::Negate => None,
        }
    }

    fn compute(self, left: &dyn Datum, right: &dyn Datum) -> Result<ArrayRef, ArrowError> {
        let result = match self {
            Self::Add => numeric::add(left, right),
            Self::Subtract => numeric::sub(left, right),
            Self::Multiply => numeric::mul(left, right),
            Self::Divide => numeric::div(left, right),
            Self::Negate => numeric::neg(left.get().0),
        }?;
        check_precision(&result)?;
        Ok(result)
    }
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        match self {
            Self::Add => "checked_add",
            Self::Subtract => "checked_subtract",
            Self::Multiply => "checked_multiply",
            Self::Divide => "checked_divide",
            Self::Negate => "checked_negate",
        }
    }

    fn signature(&self) -> &Signature {
        static SIGNATURES: LazyLock<[Signature; 2]> =
            LazyLock::new(|| [1, 2].map(|count| Signature::any(count, Volatility::Immutable)));
        &SIGNATURES[usize::from(*self != Self::Negate)]
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        match (self.operator(), types) {
            (Some(operator), [left, right]) => {
                BinaryTypeCoercer::new(left, &operator, right).get_result_type()
            }
            (None, [only]) => Ok(only.clone()),
            _ => plan_err!("{} cannot take {} arguments", self.name(), types.len()),
        }
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let types: Vec<_> = args.arg_fields.iter().map(|arg| arg.data_type().clone()).collect();
        let nullable = args.arg_fields.iter().any(|arg| arg.is_nullable());
        Ok(Arc::new(Field::new(self.name(), self.return_type(&types)?, nullable)))
    }

    fn is_strict(&self) -> bool {
        true
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (Some(left), Some(right)) = (args.args.first(), args.args.last()) else {
            return internal_err!("{} was called without arguments", self.name());
        };
        apply(left, right, |left, right| {
            self.compute(left, right).map_err(|error| match error {
                ArrowError::ArithmeticOverflow(cause) => {
                    let cause = cause.trim_start_matches("Overflow happened on: ");
                    let error = exec_datafusion_err!(
                        "arithmetic overflow in {}: {cause}; cast to a wider type, such as \
                         DECIMAL(38, 0) or DOUBLE",
                        args.return_type()
                    );
                    ArrowError::ExternalError(Box::new(error))
                }
                other => other,
            })
        })
    }
}

/// Fails on a decimal with more digits than its type has, which would be shown cut short.
pub(crate) fn check_precision(array: &dyn Array) -> Result<(), ArrowError> {
    match *array.data_type() {
        DataType::Decimal32(digits, _) => {
            array.as_primitive::<Decimal32Type>().validate_decimal_precision(digits)
        }
        DataType::Decimal64(digits, _) => {
            array.as_primitive::<Decimal64Type>().validate_decimal_precision(digits)
        }
        DataType::Decimal128(digits, _) => {
            array.as_primitive::<Decimal128Type>().validate_decimal_precision(digits)
        }
        DataType::Decimal256(digits, _) => {
            array.as_primitive::<Decimal256Type>().validate_decimal_precision(digits)
        }
        _ => Ok(()),
    }
    .map_err(|_| ArrowError::ArithmeticOverflow("the result has too many digits".to_owned()))
}
