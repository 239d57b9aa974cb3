//! Two-sided tests of the treatment's mean less the control's.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, plan_err};
use statrs::distribution::{ContinuousCDF, Normal, StudentsT};

use super::arms::{self, Arm, Conclude};
use super::{figure_fields, figures};
use crate::declared::{About, Aggregate, Call, Start, as_boolean, as_double};

const CONFIDENCE: f64 = 0.95;

/// Beyond this, the library loses more digits than further degrees of freedom would change.
const DEGREES_MAX: f64 = 1e7;

const WELCH: [&str; 8] =
    ["control", "treatment", "difference", "low", "high", "t", "degrees", "p_value"];
const PROPORTION: [&str; 7] = ["control", "treatment", "difference", "low", "high", "z", "p_value"];

pub(super) static WELCH_TEST: Aggregate = Aggregate {
    about: About {
        usage: "welch_test(value, is_treatment [, confidence])",
        meaning: "Welch's t-test of a number, between the rows where a boolean is false and true.",
        coerce: |types| coerce(types, as_double),
    },
    result: |_| DataType::Struct(figure_fields(&WELCH)),
    state: arms::state,
    prepare: |call| prepare(call, welch),
};

pub(super) static PROPORTION_TEST: Aggregate = Aggregate {
    about: About {
        usage: "proportion_test(is_success, is_treatment [, confidence])",
        meaning: "The z-test of how often one boolean is true, between the rows where another is \
                  false and true.",
        coerce: |types| coerce(types, as_boolean),
    },
    result: |_| DataType::Struct(figure_fields(&PROPORTION)),
    state: arms::state,
    prepare: |call| prepare(call, proportion),
};

fn coerce(
    types: &[DataType],
    as_value: fn(&DataType) -> Option<DataType>,
) -> Option<Vec<DataType>> {
    let each = [as_value, as_boolean, as_double].into_iter().zip(types);
    let coerced: Vec<_> = each.map(|(coerce, of)| coerce(of)).collect::<Option<_>>()?;
    (2..=3).contains(&types.len()).then_some(coerced)
}

fn prepare(call: &Call, conclude: Conclude) -> Result<Start> {
    if call.types.len() < 3 {
        return Ok(arms::start(conclude, CONFIDENCE));
    }
    match call.constant(2, "confidence")? {
        ScalarValue::Float64(Some(level)) if 0.0 < level && level < 1.0 => {
            Ok(arms::start(conclude, level))
        }
        _ => plan_err!("the confidence of `{}` must be between 0 and 1, such as 0.99", call.name),
    }
}

fn welch(groups: &[[Arm; 2]], confidence: f64) -> ArrayRef {
    let test = |arms: &[Arm; 2]| {
        let [control, treatment] = arms.map(|arm| arm.mean());
        let variances = arms.map(|arm| arm.variance() / arm.count);
        let (difference, variance) = (treatment - control, variances[0] + variances[1]);
        let share = |arm: usize| (variances[arm] / variance).powi(2) / (arms[arm].count - 1.0);
        let (t, degrees) = (difference / variance.sqrt(), 1.0 / (share(0) + share(1)));
        let (margin, p_value) = match StudentsT::new(0.0, 1.0, degrees.min(DEGREES_MAX)) {
            Ok(chance) if t.is_finite() && degrees.is_finite() => {
                (critical(&chance, confidence) * variance.sqrt(), 2.0 * chance.sf(t.abs()))
            }
            _ => (f64::NAN, f64::NAN),
        };
        let (low, high) = (difference - margin, difference + margin);
        [control, treatment, difference, low, high, t, degrees, p_value]
    };
    figures(&WELCH, &Vec::from_iter(groups.iter().map(test)))
}

/// The statistic pools the arms, as if they did not differ. The interval does not.
fn proportion(groups: &[[Arm; 2]], confidence: f64) -> ArrayRef {
    let (chance, width) = (Normal::standard(), critical(&Normal::standard(), confidence));
    let test = |arms: &[Arm; 2]| {
        let [m, n] = arms.map(|arm| arm.count);
        let [control, treatment] = arms.map(|arm| (arm.mean() * arm.count).round() / arm.count);
        let (difference, pooled) = (treatment - control, (control * m + treatment * n) / (m + n));
        let z = difference / (pooled * (1.0 - pooled) * (1.0 / m + 1.0 / n)).sqrt();
        let variance = control * (1.0 - control) / m + treatment * (1.0 - treatment) / n;
        let margin = width * variance.sqrt();
        let p_value = if z.is_finite() { 2.0 * chance.sf(z.abs()) } else { f64::NAN };
        [control, treatment, difference, difference - margin, difference + margin, z, p_value]
    };
    figures(&PROPORTION, &Vec::from_iter(groups.iter().map(test)))
}

/// The statistic that leaves `confidence` between itself and its negative. It is found by halving,
/// which ends after a fixed number of steps for any degrees of freedom.
fn critical(chance: &impl ContinuousCDF<f64, f64>, confidence: f64) -> f64 {
    let (mut low, mut high) = (1e-20_f64, 1e20_f64);
    for _ in 0..56 {
        let middle = (low * high).sqrt();
        *if 2.0 * chance.sf(middle) > 1.0 - confidence { &mut low } else { &mut high } = middle;
    }
    high
}
