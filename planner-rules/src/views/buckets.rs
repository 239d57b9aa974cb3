//! Recognises the expressions that round a time, and works out a coarser one from a finer.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable, cast};
use fulmar_functions::keeps_instant;

use super::cells::{Cells, Clock, DAY_NS, HOUR_NS, SECOND_NS, Step};
use super::terms::{beneath, converted};

/// The first Monday of 1970 was its fifth day.
const WEEKS: Step = Step::Even { length_ns: 7 * DAY_NS, origin_ns: 4 * DAY_NS };

/// An origin further from 1970 than this could overflow for the times in [`super::ranges`].
const ORIGIN_NS_MAX: i128 = 70 * 365 * DAY_NS;

/// An expression that is the same for all the times in a cell.
#[derive(Clone, Debug)]
pub(super) struct Bucket {
    expr: Expr,
    /// Its operand, and that one's type.
    pub time: Expr,
    pub time_type: DataType,
    /// The operand without the casts that keep its instant.
    pub source: Expr,
    /// The distance between neighbouring values of the source.
    pub tick_ns: i128,
    pub cells: Cells,
    pub label: Label,
    /// Whether it is null for times that are too far off, as `date_bin` is.
    pub is_partial: bool,
}

/// What the expression gives for a cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Label {
    Start,
    Date,
    Year,
    /// A number that other cells have too.
    Part,
}

pub(super) fn tick_ns(data_type: &DataType) -> Option<i128> {
    Some(match data_type {
        DataType::Date32 => DAY_NS,
        DataType::Timestamp(TimeUnit::Second, _) => SECOND_NS,
        DataType::Timestamp(TimeUnit::Millisecond, _) => 1_000_000,
        DataType::Timestamp(TimeUnit::Microsecond, _) => 1_000,
        DataType::Timestamp(TimeUnit::Nanosecond, _) => 1,
        _ => return None,
    })
}

fn zone_of(data_type: &DataType) -> Option<&std::sync::Arc<str>> {
    if let DataType::Timestamp(_, zone) = data_type { zone.as_ref() } else { None }
}

fn shares_instants(from: &DataType, to: &DataType) -> bool {
    keeps_instant(zone_of(from).map(|zone| &**zone), zone_of(to).map(|zone| &**zone))
}

pub(super) fn source_of<'a>(time: &'a Expr, scope: &DFSchema) -> &'a Expr {
    beneath(time, scope, |from, to| {
        let is_finer = tick_ns(from).zip(tick_ns(to)).is_some_and(|(from, to)| from >= to);
        is_finer && shares_instants(from, to)
    })
}

impl Bucket {
    pub fn of(expr: &Expr, scope: &DFSchema) -> Option<Self> {
        let (time, step, label, is_local) = match expr {
            Expr::Cast(to) if *to.field.data_type() == DataType::Date32 => {
                (to.expr.as_ref(), Step::every(DAY_NS), Label::Date, true)
            }
            Expr::ScalarFunction(call) => {
                let [setting, time, rest @ ..] = call.args.as_slice() else { return None };
                let unit = || Some(setting.as_literal()?.try_as_str()??.to_lowercase());
                let (step, label, is_local) = match call.name() {
                    "date_bin" => (bins(setting.as_literal()?, rest.first())?, Label::Start, false),
                    "date_trunc" => truncation(&unit()?)?,
                    "date_part" => part(&unit()?)?,
                    _ => return None,
                };
                (time, step, label, is_local)
            }
            _ => return None,
        };
        let (time_type, source) = (time.get_type(scope).ok()?, source_of(time, scope));
        let tick = tick_ns(&source.get_type(scope).ok()?)?;
        let (is_aligned, has_origin) = match step {
            Step::Even { length_ns, origin_ns } => {
                (length_ns % tick == 0 && origin_ns % tick == 0, origin_ns != 0)
            }
            Step::Months(_) => (true, false),
        };
        let clock = if is_local { Clock::of(zone_of(&time_type))? } else { Clock::UTC };
        let is_binned = matches!(expr, Expr::ScalarFunction(call) if call.name() == "date_bin");
        is_aligned.then_some(Self {
            expr: expr.clone(),
            time: time.clone(),
            source: source.clone(),
            tick_ns: tick,
            cells: Cells { step, clock },
            is_partial: is_binned && (has_origin || tick_ns(&time_type)? > 1),
            time_type,
            label,
        })
    }

    /// The same rounding of another time.
    pub fn applied_to(&self, time: Expr) -> Expr {
        let mut expr = self.expr.clone();
        match &mut expr {
            Expr::Cast(cast) => *cast.expr = time,
            Expr::ScalarFunction(call) => call.args[1] = time,
            _ => {}
        }
        expr
    }

    /// What `coarse` is for the times for which this one is `value`, if that settles it.
    pub fn coarsened(&self, value: Expr, coarse: &Self) -> Option<Expr> {
        if self.source != coarse.source || !self.cells.lie_within(&coarse.cells) {
            return None;
        }
        let (start, start_type) = match (self.label, &coarse.time_type) {
            (Label::Start, _) => (value, self.time_type.clone()),
            (Label::Date, DataType::Timestamp(unit, zone)) => {
                let local = DataType::Timestamp(*unit, None);
                let midnight = cast(value, local.clone());
                if coarse.label != Label::Start && zone.as_ref() == zone_of(&self.time_type) {
                    return Some(coarse.applied_to(midnight));
                }
                // Where clocks are changed, a day may have no midnight, or two.
                matches!(self.cells.clock, Clock::Fixed { .. }).then_some(())?;
                let zoned = DataType::Timestamp(*unit, zone_of(&self.time_type).cloned());
                (converted(midnight, &local, &zoned), zoned)
            }
            _ => return None,
        };
        let start = shares_instants(&start_type, &coarse.time_type)
            .then(|| converted(start, &start_type, &coarse.time_type))?;
        Some(coarse.applied_to(start))
    }
}

/// With whether it goes by the clock of the time's own zone.
fn truncation(unit: &str) -> Option<(Step, Label, bool)> {
    let (step, is_local) = match unit {
        "microsecond" => (Step::every(1_000), false),
        "millisecond" => (Step::every(1_000_000), false),
        "second" => (Step::every(SECOND_NS), false),
        "minute" => (Step::every(60 * SECOND_NS), false),
        "hour" => (Step::every(HOUR_NS), true),
        "day" => (Step::every(DAY_NS), true),
        "week" => (WEEKS, true),
        "month" => (Step::Months(1), true),
        "quarter" => (Step::Months(3), true),
        "year" => (Step::Months(12), true),
        _ => return None,
    };
    Some((step, Label::Start, is_local))
}

fn part(unit: &str) -> Option<(Step, Label, bool)> {
    let within = match unit {
        "doy" | "dow" | "isodow" => "day",
        "isoyear" => "week",
        "minute" | "hour" | "day" | "week" | "month" | "quarter" | "year" => unit,
        _ => return None,
    };
    Some((truncation(within)?.0, if unit == "year" { Label::Year } else { Label::Part }, true))
}

fn bins(stride: &ScalarValue, origin: Option<&Expr>) -> Option<Step> {
    let ScalarValue::IntervalMonthDayNano(Some(stride)) = stride else { return None };
    let origin_ns = match origin.map(Expr::as_literal) {
        None => 0,
        Some(Some(ScalarValue::TimestampNanosecond(Some(origin), _))) => i128::from(*origin),
        Some(_) => return None,
    };
    let length_ns = i128::from(stride.days) * DAY_NS + i128::from(stride.nanoseconds);
    match (stride.months, length_ns, origin_ns) {
        (1.., 0, 0) => Some(Step::Months(stride.months.into())),
        (0, 1.., _) if origin_ns.abs() <= ORIGIN_NS_MAX => {
            Some(Step::Even { length_ns, origin_ns })
        }
        _ => None,
    }
}
