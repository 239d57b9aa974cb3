//! Functions that make JSON of a value, or tell whether text is JSON.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringViewArray,
};
use datafusion::arrow::compute::{cast, not, nullif};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::utils::take_function_args;
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use fulmar_formats::{TextStyle, TextWriter};

use super::JsonAccess;
use crate::arguments::{result_of, without_dictionary};

/// How much of a document an error quotes.
const QUOTED_CHARACTERS_MAX: usize = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum JsonConversion {
    /// Text becomes a JSON string.
    Write,
    /// `CAST(x AS JSON)`: text must be JSON already.
    Cast,
    TryCast,
    IsValid,
}

impl JsonConversion {
    pub(super) const ALL: [Self; 4] = [Self::Write, Self::Cast, Self::TryCast, Self::IsValid];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Write => "to_json",
            Self::Cast => "as_json",
            Self::TryCast => "try_as_json",
            Self::IsValid => "json_valid",
        }
    }

    pub(super) fn function(self) -> Arc<ScalarUDF> {
        static FUNCTIONS: LazyLock<[Arc<ScalarUDF>; 4]> = LazyLock::new(|| {
            JsonConversion::ALL.map(|conversion| {
                let signature = match conversion {
                    JsonConversion::IsValid => Signature::string(1, Volatility::Immutable),
                    _ => Signature::any(1, Volatility::Immutable),
                };
                Arc::new(Function(conversion, signature).into())
            })
        });
        FUNCTIONS[self as usize].clone()
    }

    fn apply(self, values: ArrayRef, call: &ScalarFunctionArgs) -> Result<ArrayRef> {
        if self == Self::Write || !without_dictionary(values.data_type()).is_string() {
            return written(values);
        }
        let texts = cast(&values, &DataType::Utf8View)?;
        let valid = validity(&texts, call)?;
        match (self, valid.iter().position(|is_valid| is_valid == Some(false))) {
            (Self::IsValid, _) => Ok(Arc::new(valid)),
            (Self::Cast, Some(row)) => {
                let text = texts.as_string_view().value(row);
                let start = String::from_iter(text.chars().take(QUOTED_CHARACTERS_MAX));
                exec_err!(
                    "the text that starts `{start}` is not JSON; correct it, use TRY_CAST, or make \
                     a JSON string of it with to_json"
                )
            }
            _ => Ok(nullif(&texts, &not(&valid)?)?),
        }
    }
}

/// Whether the first value in each text is all of it.
fn validity(texts: &ArrayRef, call: &ScalarFunctionArgs) -> Result<BooleanArray> {
    let values = JsonAccess::Json.read(texts, &[], call)?;
    let pairs = texts.as_string_view().iter().zip(values.as_string::<i32>());
    let is_whole = |(text, value): (Option<&str>, Option<&str>)| {
        Some(Some(text?.trim_matches([' ', '\t', '\n', '\r'])) == value)
    };
    Ok(pairs.map(is_whole).collect())
}

/// As an export writes them. It writes rows, so each value is cut out of its row's line.
fn written(values: ArrayRef) -> Result<ArrayRef> {
    let nulls = values.logical_nulls();
    let batch = RecordBatch::try_from_iter([("", values)])?;
    let lines = TextWriter::new(batch.schema(), TextStyle::JsonLines).write(&batch)?;
    let values = lines.lines().enumerate().map(|(row, line)| {
        let value = line.strip_prefix(r#"{"":"#)?.strip_suffix('}');
        value.filter(|_| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)))
    });
    Ok(Arc::new(StringViewArray::from_iter(values)))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Function(JsonConversion, Signature);

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(if self.0 == JsonConversion::IsValid { DataType::Boolean } else { DataType::Utf8View })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [values] = take_function_args(self.name(), &call.args)?;
        result_of(&call, |rows| self.0.apply(values.to_array(rows)?, &call))
    }
}
