//! Splits a range of times into whole buckets, which a view has, and ragged ends, which it has not.
//!
//! ```text
//! t >= 08:20 AND t < 11:45     view:  h > 08:59:59.999 AND h < 11:00
//!                              table: t <= 08:59:59.999 OR t >= 11:00, and the range itself
//! ```
//!
//! A bound may be a parameter, so the cuts are functions of it. They are folded while planning if
//! it is a literal, and else when a scan is bound. Either way an aligned end comes to `false`.

use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::datatypes::TimeUnit::{Microsecond, Millisecond, Nanosecond, Second};
use datafusion::common::{DFSchema, Result, ScalarValue, internal_datafusion_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, lit,
};

use super::buckets::{Bucket, Label, source_of, tick_ns};
use super::cells::{Cells, DAY_NS};
use super::terms::is_constant;

/// `date_bin` has a value for the times between these, about 1800 and 2190.
const BINNED_NS: [i128; 2] = [-170 * 365 * DAY_NS, 220 * 365 * DAY_NS];

/// One end of a range.
pub(super) struct Bound {
    pub source: Expr,
    value: Expr,
    is_lower: bool,
    /// Whether the range begins or ends just after the value, and not at it.
    is_after: bool,
}

/// What one end asks of the view's rows, and which of the table's it leaves to be read.
pub(super) struct Split {
    pub whole: Expr,
    pub ragged: Expr,
}

impl Bound {
    pub fn of(term: &Expr, scope: &DFSchema) -> Option<Self> {
        let Expr::BinaryExpr(binary) = term else { return None };
        let (time, operator, value) = match is_constant(&binary.right) {
            true => (&binary.left, binary.op, &binary.right),
            false => (&binary.right, binary.op.swap()?, &binary.left),
        };
        let (is_lower, is_after) = match operator {
            Operator::GtEq => (true, false),
            Operator::Gt => (true, true),
            Operator::Lt => (false, false),
            Operator::LtEq => (false, true),
            _ => return None,
        };
        let source = source_of(time, scope).clone();
        is_constant(value).then(|| Self { source, value: *value.clone(), is_lower, is_after })
    }

    /// `stored` is the view's column for the bucket.
    pub fn split(&self, bucket: &Bucket, stored: Expr) -> Split {
        let Split { whole, ragged } = self.divide(bucket, stored);
        Split { whole, ragged: self.ask(bucket, Question::IsRagged).and(ragged) }
    }

    /// Takes the rows for which a partial bucket is null from the table.
    pub fn where_defined(bucket: &Bucket, stored: &Expr) -> [Split; 2] {
        [true, false].map(|is_lower| {
            let instant = BINNED_NS[usize::from(!is_lower)] as i64;
            let value = lit(ScalarValue::TimestampNanosecond(Some(instant), None));
            let bound = Self { source: bucket.source.clone(), value, is_lower, is_after: false };
            let Split { whole, ragged } = bound.divide(bucket, stored.clone());
            Split {
                whole,
                ragged: if is_lower { ragged.or(bucket.source.clone().is_null()) } else { ragged },
            }
        })
    }

    fn divide(&self, bucket: &Bucket, stored: Expr) -> Split {
        let (point, time) = (self.ask(bucket, Question::WhereRowsEnd), bucket.time.clone());
        let label = match (bucket.label, self.ask(bucket, Question::WhereBucketsEnd)) {
            (Label::Start, point) => point,
            (_, point) => bucket.applied_to(point),
        };
        match self.is_lower {
            true => Split { whole: stored.gt(label), ragged: time.lt_eq(point) },
            false => Split { whole: stored.lt(label), ragged: time.gt_eq(point) },
        }
    }

    fn ask(&self, bucket: &Bucket, question: Question) -> Expr {
        let cut = Cut {
            question,
            cells: bucket.cells.clone(),
            tick_ns: bucket.tick_ns,
            time_type: bucket.time_type.clone(),
            is_lower: self.is_lower,
            is_after: self.is_after,
            signature: Signature::any(1, Volatility::Immutable),
        };
        ScalarUDF::from(cut).call(vec![self.value.clone()])
    }
}

/// A bound beyond the calendar has no buckets near it, and leaves all rows to the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Question {
    /// The nearest time that lies outside the range's whole buckets, or null if it has none.
    WhereBucketsEnd,
    /// The same, or else the furthest time that there is.
    WhereRowsEnd,
    IsRagged,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Cut {
    question: Question,
    cells: Cells,
    tick_ns: i128,
    time_type: DataType,
    is_lower: bool,
    is_after: bool,
    signature: Signature,
}

impl Cut {
    fn answer(&self, bound: &ScalarValue) -> Option<ScalarValue> {
        use ScalarValue::*;
        let ticks = match *bound {
            Date32(days) => days.map(i64::from),
            TimestampSecond(ticks, _) | TimestampMillisecond(ticks, _) => ticks,
            TimestampMicrosecond(ticks, _) | TimestampNanosecond(ticks, _) => ticks,
            _ => return None,
        };
        let null = || ScalarValue::try_new_null(&self.return_type(&[]).ok()?).ok();
        let Some(ticks) = ticks else { return null() };
        let edge_ns = i128::from(ticks) * tick_ns(&bound.data_type())? + i128::from(self.is_after);
        // Rounded up to a time that the column could hold.
        let edge_ns = edge_ns + (-edge_ns).rem_euclid(self.tick_ns);
        let ticks = match (self.question, self.cells.boundary_ns(edge_ns, self.is_lower)) {
            (Question::IsRagged, cut_ns) => return Some((cut_ns != Some(edge_ns)).into()),
            (_, Some(cut_ns)) => cut_ns / tick_ns(&self.time_type)? - i128::from(self.is_lower),
            (Question::WhereBucketsEnd, None) => return null(),
            (Question::WhereRowsEnd, None) if self.is_lower => i128::MAX,
            (Question::WhereRowsEnd, None) => i128::MIN,
        };
        let ticks = Some(ticks.clamp(i64::MIN.into(), i64::MAX.into()) as i64);
        Some(match self.time_type.clone() {
            DataType::Timestamp(Second, zone) => TimestampSecond(ticks, zone),
            DataType::Timestamp(Millisecond, zone) => TimestampMillisecond(ticks, zone),
            DataType::Timestamp(Microsecond, zone) => TimestampMicrosecond(ticks, zone),
            DataType::Timestamp(Nanosecond, zone) => TimestampNanosecond(ticks, zone),
            _ => Date32(Some(ticks?.clamp(i32::MIN.into(), i32::MAX.into()) as i32)),
        })
    }
}

impl ScalarUDFImpl for Cut {
    fn name(&self) -> &str {
        match (self.question, self.is_lower) {
            (Question::IsRagged, _) => "splits_bucket",
            (_, true) => "before_whole_buckets",
            (_, false) => "after_whole_buckets",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(match self.question {
            Question::WhereBucketsEnd | Question::WhereRowsEnd => self.time_type.clone(),
            Question::IsRagged => DataType::Boolean,
        })
    }

    /// Its argument is the same for every row.
    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let bound = match &args.args[0] {
            ColumnarValue::Scalar(bound) => bound.clone(),
            ColumnarValue::Array(bounds) if bounds.is_empty() => bounds.data_type().try_into()?,
            ColumnarValue::Array(bounds) => ScalarValue::try_from_array(bounds, 0)?,
        };
        let answer =
            self.answer(&bound).ok_or_else(|| internal_datafusion_err!("{bound:?} is not a time"));
        Ok(answer?.into())
    }
}
