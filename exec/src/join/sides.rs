//! Which side of a join gives the keys, and which scan is filtered by them.

use arrow::array::{Array, RecordBatch};
use datafusion::common::{JoinSide, NullEquality, Result};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use fulmar_columns::ValueSet;

use super::Plan;
use crate::ScanExec;
use crate::filter::{Connective, Filter, Tree, column_under, is_wider_integer};

/// A key costs about as much to look up as this many rows cost to join.
const ROWS_PER_KEY: u64 = 16;

/// The least and the most keys that are worth waiting for.
const KEYS_MAX: [u64; 2] = [256, 65_536];

/// So few rows are quicker to hash than to wait for.
const SMALL_ROWS: u64 = 4096;

/// Operators that pass on every row and column of their input.
const PASSING: [&str; 4] =
    ["CoalescePartitionsExec", "CooperativeExec", "FanOutExec", "RepartitionExec"];

#[derive(Clone, Copy, Debug)]
pub(super) struct Sides {
    /// The one that may turn out to be small.
    pub(super) small: JoinSide,
    /// With more rows, it is not.
    pub(super) rows_max: usize,
}

impl Sides {
    pub(super) fn choose(join: &HashJoinExec) -> Option<Self> {
        if join.null_aware
            || join.null_equality() == NullEquality::NullEqualsNull
            || join.children().iter().any(|side| side.boundedness().is_unbounded())
        {
            return None;
        }
        let (may_filter_left, may_filter_right) = join.join_type().on_lr_is_preserved();
        // The hash join waits for its left side anyway. It may need little of its right side under
        // a limit, and none if the left is small enough to be empty.
        let needs_right =
            join.fetch().is_none() && promise(join.left(), SMALL_ROWS).is_none_or(|it| it < 2);
        let options = [
            may_filter_left.then_some(JoinSide::Right).filter(|_| needs_right),
            may_filter_right.then_some(JoinSide::Left),
        ];
        let weighed = options.into_iter().flatten().filter_map(|small| {
            let sides = Self { small, rows_max: 0 };
            let (small, large) = sides.inputs(join);
            let (scan, _) = sides.keys(join).find_map(|(_, key)| column_in_scan(large, key))?;
            let rows_max =
                (scan.spec().estimated_rows / ROWS_PER_KEY).clamp(KEYS_MAX[0], KEYS_MAX[1]);
            Some((promise(small, rows_max)?, Self { rows_max: rows_max as usize, ..sides }))
        });
        weighed.max_by_key(|(promise, _)| *promise).map(|(_, sides)| sides)
    }

    /// The small side, and the other.
    pub(super) fn inputs(self, join: &HashJoinExec) -> (&Plan, &Plan) {
        self.arrange(join.left(), join.right())
    }

    pub(super) fn in_order(self, small: Plan, large: Plan) -> Vec<Plan> {
        <[_; 2]>::from(self.arrange(small, large)).into()
    }

    fn keys(
        self,
        join: &HashJoinExec,
    ) -> impl Iterator<Item = (&PhysicalExprRef, &PhysicalExprRef)> {
        join.on().iter().map(move |(left, right)| self.arrange(left, right))
    }

    fn arrange<T>(self, first: T, second: T) -> (T, T) {
        if self.small == JoinSide::Left { (first, second) } else { (second, first) }
    }

    /// Has the large side's scan skip rows that match none of the small side's `rows`.
    pub(super) fn narrow(self, join: &HashJoinExec, rows: &[RecordBatch]) {
        let (_, large) = self.inputs(join);
        let tests = self.keys(join).filter_map(|(own, other)| {
            let (scan, position) = column_in_scan(large, other)?;
            Filter::at_least_keeping(scan.spec(), position, values_of(own, rows)?)
        });
        if let Some(scan) = scan_under(large) {
            scan.look_up(Tree::join(Connective::And, tests));
        }
    }
}

/// How likely a side is to have no more than `rows_max` rows. `None` if it surely has more.
fn promise(side: &Plan, rows_max: u64) -> Option<u8> {
    let Some(spec) = scan_under(side).map(ScanExec::spec) else { return Some(1) };
    let first = spec.definition.layout.sort_by.first().map(|key| key.column);
    let seeks = |predicate: &PhysicalExprRef| {
        let columns = collect_columns(predicate);
        columns.iter().any(|it| spec.definition.columns.get(it.index()).map(|it| it.id) == first)
    };
    match &spec.predicate {
        _ if spec.estimated_rows <= rows_max => Some(3),
        Some(predicate) if first.is_some() && seeks(predicate) => Some(2),
        Some(_) => Some(1),
        None => None,
    }
}

fn passes_rows(plan: &Plan) -> Option<&Plan> {
    let passes = PASSING.contains(&plan.name()) || plan.downcast_ref::<ProjectionExec>().is_some();
    (passes && plan.fetch().is_none()).then(|| plan.children()[0])
}

fn scan_under(plan: &Plan) -> Option<&ScanExec> {
    match plan.downcast_ref::<ScanExec>() {
        Some(scan) => scan.spec().limit.is_none().then_some(scan),
        None => scan_under(passes_rows(plan)?),
    }
}

/// The scan that `key`, over the plan's output, is a column of, and where that stands in its table.
pub fn column_in_scan<'a>(plan: &'a Plan, key: &PhysicalExprRef) -> Option<(&'a ScanExec, usize)> {
    let (index, cast) = column_under(key)?;
    if cast.is_some_and(|to| !is_wider_integer(plan.schema().field(index).data_type(), to)) {
        return None;
    }
    match (passes_rows(plan), plan.downcast_ref::<ProjectionExec>()) {
        (Some(input), Some(projection)) => column_in_scan(input, &projection.expr()[index].expr),
        (Some(input), None) => column_in_scan(input, key),
        (None, _) => scan_under(plan).map(|scan| (scan, scan.spec().projection[index])),
    }
}

/// `None` if they fail, which the join will report if it meets them.
fn values_of(key: &PhysicalExprRef, rows: &[RecordBatch]) -> Option<ValueSet> {
    let arrays = rows.iter().map(|batch| key.evaluate(batch)?.into_array(batch.num_rows()));
    let arrays: Vec<_> = arrays.collect::<Result<_>>().ok()?;
    ValueSet::of_arrays(arrays.iter().map(|array| array.as_ref() as &dyn Array))
}
