//! Functions that can make a huge value from a small one, held to a limit.
//!
//! No memory pool hears of what a function allocates, and an allocation that fails ends the process.
//! So the size of the result is worked out first.

mod call;
mod concatenation;
mod effort;
mod growth;
mod patterns;
mod string_agg;
mod types;

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, exec_err};
use datafusion::functions::{core, encoding, regex, string, unicode};
use datafusion::functions_nested as nested;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    BinaryExpr, Cast, ColumnarValue, Documentation, Expr, ExprSchemable, Operator, ReturnFieldArgs,
    ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TryCast,
};

use self::call::Call;
use self::effort::Effort;
pub(crate) use self::patterns::is_quick_like;
pub use self::string_agg::bounded_string_agg;
pub use self::types::{TYPE_DEPTH_MAX, check_type_depth, check_type_width};
use crate::supervision;

/// For one call: a constant, or the values of one batch of rows together.
const RESULT_MIB_MAX: usize = 128;

/// The functions whose results are nested more deeply than their arguments.
const NESTING: [&str; 7] =
    ["array_repeat", "arrays_zip", "make_array", "map", "map_entries", "named_struct", "struct"];

/// Roughly the bytes that a call adds to its arguments.
type Growth = fn(&Call) -> Result<f64>;

#[derive(Debug)]
struct Bounded {
    inner: Arc<ScalarUDF>,
    growth: Growth,
}

static BY_NAME: LazyLock<HashMap<String, Arc<ScalarUDF>>> = LazyLock::new(|| {
    let growths: &[(Arc<ScalarUDF>, Growth)] = &[
        (string::repeat(), |call| Ok(call.products(call.numbers(1)?, call.lengths(0)?))),
        (unicode::lpad(), |call| call.total(1)),
        (unicode::rpad(), |call| call.total(1)),
        (string::replace(), growth::replaced),
        (regex::regexp_replace(), growth::replaced_by_pattern),
        (regex::regexp_match(), growth::captured),
        (regex::regexp_like(), |_| Ok(0.0)),
        (regex::regexp_count(), |call| growth::rehearse(call, 3).map(|()| 0.0)),
        (regex::regexp_instr(), |call| growth::rehearse(call, 4).map(|()| 0.0)),
        (string::levenshtein(), |_| Ok(0.0)),
        (encoding::encode(), |call| Ok(call.bytes(0))),
        // The two bytes of `%+` make 35.
        (crate::times::to_char(), |call| Ok(17.0 * call.bytes(1))),
        (string::concat(), growth::joined),
        (string::concat_ws(), growth::joined_with_separator),
        (concatenation::function(), growth::joined),
        (core::overlay(), growth::joined),
        (nested::make_array::make_array_udf(), growth::joined),
        (nested::concat::array_concat_udf(), growth::joined),
        (nested::concat::array_append_udf(), growth::joined),
        (nested::concat::array_prepend_udf(), growth::joined),
        (nested::arrays_zip::arrays_zip_udf(), growth::joined),
        (nested::string::array_to_string_udf(), growth::separated),
        (nested::replace::array_replace_all_udf(), growth::replaced_items),
        (nested::replace::array_replace_n_udf(), growth::replaced_items),
        (nested::repeat::array_repeat_udf(), |call| {
            Ok(call.products(call.numbers(1)?, call.item_bytes(0)?))
        }),
        (nested::resize::array_resize_udf(), |call| {
            Ok(call.products(call.numbers(1)?, call.item_bytes(2)?))
        }),
        (nested::range::range_udf(), growth::series),
        (nested::range::gen_series_udf(), growth::series),
    ];
    let bounded = growths.iter().cloned().map(|(inner, growth)| {
        (inner.name().to_owned(), Arc::new(ScalarUDF::from(Bounded { inner, growth })))
    });
    bounded.collect()
});

fn effort_of(name: &str) -> Effort {
    match name {
        "levenshtein" => effort::compared,
        "regexp_like" | "regexp_match" => |call| effort::searched(call, 2),
        "regexp_count" | "regexp_replace" => |call| effort::searched_through(call, 3),
        "regexp_instr" => |call| effort::searched_through(call, 4),
        _ => |_| Ok(Vec::new()),
    }
}

/// Each replaces any of DataFusion's that has its name.
pub fn bounded_functions() -> impl Iterator<Item = Arc<ScalarUDF>> {
    // The optimizer makes IN lists only of DataFusion's own `make_array`.
    let named = BY_NAME.values().filter(|function| function.name() != "make_array");
    named.chain(patterns::functions()).cloned().chain(types::casts())
}

/// Also one that no session has by that name.
pub fn bounded_function(name: &str) -> Option<&'static Arc<ScalarUDF>> {
    BY_NAME.get(name)
}

/// Bounds a function whose result is about as large as all its arguments together.
pub fn bounded_by_arguments(inner: Arc<ScalarUDF>) -> ScalarUDF {
    Bounded { inner, growth: |call| Ok(call.each_bytes().sum()) }.into()
}

/// Bounds what is planned without asking the session for a function: `a || b`, `a ~ b`, `[a, b]` and
/// casts.
pub fn bound(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    match &expr {
        Expr::Cast(Cast { field, .. }) | Expr::TryCast(TryCast { field, .. }) => {
            check_type_width(field.data_type())?;
        }
        Expr::ScalarFunction(call) if NESTING.contains(&call.name()) => {
            // Any other fault is for the planner to report.
            expr.get_type(schema).map_or(Ok(()), |made| check_type_depth(&made))?;
        }
        _ => {}
    }
    Ok(with_bounded_function(expr))
}

fn with_bounded_function(expr: Expr) -> Transformed<Expr> {
    let (function, args) = match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::StringConcat, right }) => {
            (&BY_NAME[concatenation::NAME], vec![*left, *right])
        }
        Expr::ScalarFunction(call) => match BY_NAME.get(call.name()) {
            Some(bounded) if is_beneath(&call.func, bounded) && !call.args.iter().all(is_given) => {
                (bounded, call.args)
            }
            _ => return Transformed::no(Expr::ScalarFunction(call)),
        },
        other => return patterns::bound(other),
    };
    Transformed::yes(Expr::ScalarFunction(ScalarFunction::new_udf(function.clone(), args)))
}

fn is_beneath(function: &Arc<ScalarUDF>, bounded: &ScalarUDF) -> bool {
    bounded.inner().downcast_ref::<Bounded>().is_some_and(|bounded| bounded.inner == *function)
}

/// Whether it is a literal or a parameter.
fn is_given(expr: &Expr) -> bool {
    match expr {
        Expr::Cast(cast) => is_given(&cast.expr),
        _ => matches!(expr, Expr::Literal(..) | Expr::Placeholder(_)),
    }
}

fn fits(bytes: f64) -> bool {
    bytes <= (RESULT_MIB_MAX << 20) as f64
}

fn too_large<T>(name: &str, remedy: &str) -> Result<T> {
    exec_err!("`{name}` would make more than {RESULT_MIB_MAX} MiB at once; {remedy}")
}

impl ScalarUDFImpl for Bounded {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn aliases(&self) -> &[String] {
        self.inner.aliases()
    }

    fn signature(&self) -> &Signature {
        self.inner.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.inner.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.inner.return_type(types)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        self.inner.return_field_from_args(args)
    }

    fn is_strict(&self) -> bool {
        self.inner.inner().is_strict()
    }

    /// `concat` and `concat_ws` join their literals here, and put DataFusion's functions back.
    fn simplify(&self, args: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        let largest = args.iter().filter_map(Expr::as_literal).map(|value| value.size()).max();
        if !fits(largest.unwrap_or(0) as f64 * args.len() as f64) {
            return Ok(ExprSimplifyResult::Original(args));
        }
        Ok(match self.inner.simplify(args, context)? {
            ExprSimplifyResult::Simplified(expr) => {
                ExprSimplifyResult::Simplified(with_bounded_function(expr).data)
            }
            original => original,
        })
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let make_room = |call: &Call| match (self.growth)(call)? {
            bytes if fits(bytes) => supervision::claim(bytes as usize),
            _ => too_large(self.name(), call.remedy()),
        };
        let invoke = |args| self.inner.inner().invoke_with_args(args);
        effort::pace(args, effort_of(self.name()), make_room, invoke)
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.inner.documentation()
    }
}

impl PartialEq for Bounded {
    fn eq(&self, other: &Self) -> bool {
        self.inner == other.inner
    }
}

impl Eq for Bounded {}

impl Hash for Bounded {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.inner.hash(hasher);
    }
}
