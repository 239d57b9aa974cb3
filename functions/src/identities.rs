//! Functions that return their argument, each for the sake of something that it does on the way.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};

use crate::bounded::is_quick_like;
use crate::{array_bytes, supervision};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Identity {
    /// Fails if the statement is to stop, or if the process has no room for more such values.
    Counted,
    /// Shows a cast in the name of its column, which DataFusion would name after its operand.
    NamedCast,
    /// Fails for a pattern that `LIKE` could take long over. A kept plan then gives way to a fresh
    /// one, which matches it in a way that can be stopped.
    QuickPattern,
}

impl Identity {
    pub(crate) const ALL: [Self; 3] = [Self::Counted, Self::NamedCast, Self::QuickPattern];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Counted => "counted",
            Self::NamedCast => "named_cast",
            Self::QuickPattern => "quick_pattern",
        }
    }

    pub fn function(self) -> Arc<ScalarUDF> {
        static FUNCTIONS: LazyLock<[Arc<ScalarUDF>; 3]> = LazyLock::new(|| {
            let signature = || Signature::any(1, Volatility::Immutable);
            Identity::ALL.map(|kind| Arc::new(Function(kind, signature()).into()))
        });
        FUNCTIONS[self as usize].clone()
    }

    pub fn of(self, argument: Expr) -> Expr {
        self.function().call(vec![argument])
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Function(Identity, Signature);

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        Ok(match (self.0, args) {
            (Identity::NamedCast, [cast]) => cast.to_string(),
            (_, [value]) => format!("{}({})", self.name(), value.schema_name()),
            _ => self.name().to_owned(),
        })
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(args.arg_fields[0].clone())
    }

    fn simplify(&self, mut args: Vec<Expr>, _: &SimplifyContext) -> Result<ExprSimplifyResult> {
        Ok(match self.0 {
            Identity::NamedCast => ExprSimplifyResult::Simplified(args.swap_remove(0)),
            _ => ExprSimplifyResult::Original(args),
        })
    }

    fn invoke_with_args(&self, mut args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let value = args.args.swap_remove(0);
        match (self.0, &value) {
            (Identity::NamedCast, _) => {}
            (Identity::Counted, _) => {
                supervision::check()?;
                supervision::claim(match &value {
                    ColumnarValue::Array(values) => array_bytes(values),
                    ColumnarValue::Scalar(value) => value.size(),
                })?;
            }
            (Identity::QuickPattern, ColumnarValue::Scalar(pattern)) => check_pattern(pattern)?,
            (Identity::QuickPattern, ColumnarValue::Array(patterns)) => {
                for row in 0..patterns.len() {
                    check_pattern(&ScalarValue::try_from_array(patterns, row)?)?;
                }
            }
        }
        Ok(value)
    }
}

fn check_pattern(pattern: &ScalarValue) -> Result<()> {
    match pattern.try_as_str().flatten().is_none_or(is_quick_like) {
        true => Ok(()),
        false => exec_err!("the pattern is too long for a kept plan"),
    }
}
