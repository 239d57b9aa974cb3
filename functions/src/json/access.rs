//! Functions that read the value at a path: `f(document, step, …)`.
//!
//! datafusion-functions-json does the parsing. Its own functions are not registered: some give
//! unions or dictionaries, take only some types of step, or make NULL of a cast that should fail.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, StringArray};
use datafusion::arrow::compute::{cast, concat, is_null, nullif};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::Result;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion_functions_json::udfs;

use crate::arguments::{
    Coerced, is_constant_call, or_as_given, refuse_misfits, result_of, without_dictionary,
};
use crate::with_one_nan;

/// The library gathers its results behind 32-bit offsets, and panics when those run out.
const CALL_BYTES_MAX: usize = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum JsonAccess {
    /// `->`
    Json,
    /// `->>`
    Text,
    Integer,
    Float,
    Boolean,
    Exists,
    Type,
    Length,
    Keys,
}

impl JsonAccess {
    pub(super) const ALL: [Self; 9] = [
        Self::Json,
        Self::Text,
        Self::Integer,
        Self::Float,
        Self::Boolean,
        Self::Exists,
        Self::Type,
        Self::Length,
        Self::Keys,
    ];

    pub fn of(function: &ScalarUDF) -> Option<Self> {
        function.inner().downcast_ref::<Function>().map(|function| function.0)
    }

    pub(super) fn function(self) -> Arc<ScalarUDF> {
        static FUNCTIONS: LazyLock<[Arc<ScalarUDF>; 9]> = LazyLock::new(|| {
            let signature = || Signature::user_defined(Volatility::Immutable);
            JsonAccess::ALL.map(|access| Arc::new(Function(access, signature()).into()))
        });
        FUNCTIONS[self as usize].clone()
    }

    fn name(self) -> &'static str {
        match self {
            Self::Json => "json_extract_path",
            Self::Text => "json_extract_path_text",
            Self::Integer => "json_get_int",
            Self::Float => "json_get_float",
            Self::Boolean => "json_get_bool",
            Self::Exists => "json_exists",
            Self::Type => "json_typeof",
            Self::Length => "json_length",
            Self::Keys => "json_keys",
        }
    }

    fn data_type(self) -> DataType {
        match self {
            Self::Json | Self::Text | Self::Type => DataType::Utf8,
            Self::Integer | Self::Length => DataType::Int64,
            Self::Float => DataType::Float64,
            Self::Boolean | Self::Exists => DataType::Boolean,
            Self::Keys => DataType::new_list(DataType::Utf8, true),
        }
    }

    fn parser(self) -> Arc<ScalarUDF> {
        match self {
            Self::Json | Self::Type => udfs::json_get_json_udf(),
            // The library's own integers go through a float if they have a point.
            Self::Text | Self::Integer => udfs::json_as_text_udf(),
            Self::Float => udfs::json_get_float_udf(),
            Self::Boolean => udfs::json_get_bool_udf(),
            Self::Exists => udfs::json_contains_udf(),
            Self::Length => udfs::json_length_udf(),
            Self::Keys => udfs::json_object_keys_udf(),
        }
    }

    /// `call` lends its settings.
    pub(super) fn read(
        self,
        documents: &ArrayRef,
        path: &[ColumnarValue],
        call: &ScalarFunctionArgs,
    ) -> Result<ArrayRef> {
        let rows = documents.len();
        if rows > 1 && text_bytes(documents) > CALL_BYTES_MAX {
            let half = |start: usize, length: usize| {
                let path = path.iter().map(|step| match step {
                    ColumnarValue::Array(steps) => steps.slice(start, length).into(),
                    constant => constant.clone(),
                });
                self.read(&documents.slice(start, length), &Vec::from_iter(path), call)
            };
            return Ok(concat(&[&half(0, rows / 2)?, &half(rows / 2, rows - rows / 2)?])?);
        }
        // The library takes a step that differs from row to row only by itself.
        let (mut within, mut rest) = (documents.clone(), path);
        while rest.len() > 1 && !is_constant_call(rest) {
            (within, rest) = (Self::Json.read(&within, &rest[..1], call)?, &rest[1..]);
        }
        let args = [&[ColumnarValue::Array(within)], rest].concat();
        let field = |data_type| Arc::new(Field::new("", data_type, true));
        let parser = self.parser();
        let types = Vec::from_iter(args.iter().map(ColumnarValue::data_type));
        let found = parser.inner().invoke_with_args(ScalarFunctionArgs {
            return_field: field(parser.return_type(&types)?),
            arg_fields: types.into_iter().map(field).collect(),
            args,
            number_rows: rows,
            config_options: call.config_options.clone(),
        });
        let found = found?.into_array(rows)?;
        Ok(match self {
            Self::Exists => nullif(&found, &is_null(documents)?)?,
            Self::Length => cast(&found, &DataType::Int64)?,
            Self::Float => with_one_nan(found),
            Self::Integer => {
                let values = found.as_string::<i32>().iter();
                Arc::new(Int64Array::from_iter(values.map(|value| integer(value?))))
            }
            Self::Type => {
                let values = found.as_string::<i32>().iter();
                Arc::new(StringArray::from_iter(values.map(|value| value.map(type_name))))
            }
            _ => found,
        })
    }
}

/// Zero for text that has 32-bit offsets itself.
fn text_bytes(texts: &ArrayRef) -> usize {
    match (texts.as_string_view_opt(), texts.as_string_opt::<i64>()) {
        (Some(views), _) => views.total_bytes_len(),
        (_, Some(large)) => (large.offsets()[large.len()] - large.offsets()[0]) as usize,
        _ => 0,
    }
}

fn integer(text: &str) -> Option<i64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    whole.parse().ok().filter(|_| fraction.bytes().all(|digit| digit == b'0'))
}

fn type_name(value: &str) -> &'static str {
    match value.as_bytes().first() {
        Some(b'{') => "object",
        Some(b'[') => "array",
        Some(b'"') => "string",
        Some(b't' | b'f') => "boolean",
        Some(b'n') => "null",
        _ => "number",
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Function(JsonAccess, Signature);

impl Function {
    fn coerced(&self, types: &[DataType]) -> Coerced {
        if types.len() < 1 + usize::from(self.0 == JsonAccess::Exists) {
            return Err("takes a document, and then the keys and indexes of a path".into());
        }
        let coerced = |(at, given): (usize, &DataType)| match without_dictionary(given) {
            DataType::Null => Ok(DataType::Utf8),
            text if text.is_string() => Ok(text.clone()),
            other if at == 0 => Err(format!("reads text, not {other}; convert it with to_json")),
            DataType::UInt64 => Ok(DataType::UInt64),
            index if index.is_integer() => Ok(DataType::Int64),
            other => Err(format!("takes text or an integer for each step, not {other}; cast it")),
        };
        types.iter().enumerate().map(coerced).collect()
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        or_as_given(self.coerced(types), types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        refuse_misfits(self.name(), self.coerced(types))?;
        Ok(self.0.data_type())
    }

    /// A chain of steps becomes one call, which reads the document once.
    fn simplify(&self, mut args: Vec<Expr>, _: &SimplifyContext) -> Result<ExprSimplifyResult> {
        // Of a document that is there, `json_exists` is never null.
        if let Some(Expr::ScalarFunction(inner)) = args.first_mut()
            && JsonAccess::of(&inner.func) == Some(JsonAccess::Json)
            && self.0 != JsonAccess::Exists
        {
            let mut whole = std::mem::take(&mut inner.args);
            whole.extend(args.drain(1..));
            return Ok(ExprSimplifyResult::Simplified(self.0.function().call(whole)));
        }
        Ok(ExprSimplifyResult::Original(args))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        result_of(&call, |rows| {
            let documents = match &call.args[0] {
                ColumnarValue::Array(documents) => documents.clone(),
                // Views share one copy.
                ColumnarValue::Scalar(one) => {
                    one.cast_to(&DataType::Utf8View)?.to_array_of_size(rows)?
                }
            };
            self.0.read(&documents, &call.args[1..], &call)
        })
    }
}
