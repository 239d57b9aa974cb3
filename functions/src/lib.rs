//! SQL functions: those for event data, those that are right where DataFusion's wrap round or lose
//! digits, and those that the planner's corrections are made of.

mod arguments;
mod arithmetic;
mod as_written;
mod bounded;
mod declared;
mod element;
mod events;
mod experiments;
mod extremes;
mod identities;
mod json;
mod numerals;
mod one_nan;
mod rollup;
mod series;
mod size;
mod sketches;
mod sliding;
mod spelling;
mod sum;
pub mod supervision;
mod times;
mod to_timestamp;

use std::sync::Arc;

use datafusion::logical_expr::{AggregateUDF, ScalarUDF, WindowUDF};

pub use arithmetic::Checked;
pub use as_written::{as_written, keeps_instant};
pub use bounded::{
    TYPE_DEPTH_MAX, bound, bounded_by_arguments, bounded_function, bounded_functions,
    bounded_string_agg, check_type_depth, check_type_width,
};
pub use element::gather_elements;
pub use extremes::float_extremes;
pub use identities::Identity;
pub use json::{JsonAccess, JsonConversion, JsonOperators};
pub use numerals::{NUMERAL, Nearest, exact_decimal, numeral_text, survives_as_float};
pub use one_nan::{one_nan, with_one_nan};
pub use rollup::{Resumed, Yield, as_result};
pub use series::{bucket_granule_ns, gap_filling};
pub use size::{array_bytes, batch_bytes};
pub use sketches::SketchKind;
pub use sliding::sliding_avg;
pub use spelling::{
    array_items, bytea, digits_of_floats, respell, respell_cast, respelt, with_seconds,
};
pub use sum::{ExactSum, exact_sum, exact_sum_state};

/// Every scalar function. A session that decodes our plans must have them too.
pub fn scalar_functions() -> Vec<Arc<ScalarUDF>> {
    let checked = Checked::ALL.map(Checked::function).into_iter();
    let ours = checked
        .chain([as_written(), as_result(), one_nan(), element::function()])
        .chain(spelling::functions());
    let ours = ours.chain(times::functions()).chain(numerals::functions());
    let ours = ours.chain(Identity::ALL.map(Identity::function));
    let ours =
        ours.chain(series::SCALARS.iter().chain(&experiments::SCALARS).map(|it| it.declare()));
    let ours = ours.chain(json::functions()).chain(sketches::functions());
    ours.chain(to_timestamp::functions()).chain(bounded_functions()).collect()
}

/// Every aggregate function. Each replaces any of DataFusion's that has its name.
pub fn aggregate_functions() -> Vec<Arc<AggregateUDF>> {
    let ours = [exact_sum(), sliding_avg(), bounded_string_agg()];
    let declared =
        [&events::AGGREGATES[..], &series::AGGREGATES, &experiments::AGGREGATES].concat();
    let declared = Vec::from_iter(declared.into_iter().map(|it| it.declare()));
    [ours.as_slice(), &declared, float_extremes(), sketches::aggregates(), Resumed::all()].concat()
}

/// The window functions that DataFusion lacks.
pub fn window_functions() -> Vec<Arc<WindowUDF>> {
    events::WINDOWS.iter().chain(&series::WINDOWS).map(|it| it.declare()).collect()
}
