//! What a materialized view stores, as worked out from its query.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::DATAFUSION_VERSION;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::utils::{conjunction, grouping_set_to_exprlist, split_conjunction};
use datafusion::logical_expr::{
    AggregateUDF, Distinct, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, lit,
};
use datafusion::optimizer::Optimizer;
use datafusion::optimizer::simplify_expressions::SimplifyExpressions;
use datafusion::prelude::ident;
use fulmar_catalog::Definition;
use fulmar_exec::files::map_leaves;
use fulmar_functions::{Resumed, Yield};

use super::buckets::Bucket;
use super::keyed;
use super::limits::check_plan;
use super::measure::{Fold, Measure, State, unwidened};
use super::path::{Path, Step};
use super::terms::{converted, is_constant, null_of, with_columns};
use crate::corrections::BothZeros;

/// A view's stored columns are its dimensions and then its states. Their expressions are of the
/// table's columns, without a qualifier.
#[derive(Debug)]
pub struct Shape {
    /// The terms that all hold for the rows that it has.
    pub(super) filter: Vec<Expr>,
    pub(super) dimensions: Vec<Expr>,
    /// For each dimension, if it rounds a time down.
    pub(super) buckets: Vec<Option<Bucket>>,
    /// The first counts rows. A view that has a row for each of the table's has none.
    pub(super) states: Vec<State>,
    /// False over an aggregating table, where the first state counts changes and means nothing.
    pub(super) counts_rows: bool,
    /// Whether its groups are the rows of an aggregating table.
    pub(super) has_every_key: bool,
    base: DFSchema,
    schema: SchemaRef,
    /// For each column of the view's query, the dimension that it is.
    outputs: Vec<Option<usize>>,
}

impl Shape {
    /// `analyzed` is the view's query. An error says why it cannot be materialized.
    pub fn of(analyzed: &LogicalPlan, state: &SessionState, base: &Definition) -> Result<Self> {
        check_plan(analyzed)?;
        // Queries have been through these by the time that they are compared with it.
        let rules =
            Optimizer::with_rules(vec![Arc::new(SimplifyExpressions::new()), Arc::new(BothZeros)]);
        let plan = rules.optimize(analyzed.clone(), state, |_, _| {})?;
        let Core { input, keys, calls, is_grouped, outputs } = Core::of(&plan)?;
        let path = Path::all(input, |_| true).pop().ok_or_else(|| {
            plan_datafusion_err!(
                "the query is too intricate to materialize; write it as one SELECT"
            )
        })?;
        let scope = &path.scope;

        let filter = path.steps.iter().flat_map(|step| match step {
            Step::Filter(predicate) => split_conjunction(predicate),
            Step::Join(_) => Vec::new(),
        });
        let filter = Vec::from_iter(filter.filter(|term| **term != lit(true)).cloned());
        let inlined =
            |exprs: &[Expr]| exprs.iter().map(|it| path.inline(it)).collect::<Result<Vec<_>>>();
        let keys = inlined(&keys)?;
        let (mut wanted, calls) = match base.is_aggregating() && !is_grouped {
            true => keyed::as_grouped(&keys, base, scope)?,
            false => (keys.clone(), inlined(calls)?),
        };
        let (is_grouped, mut states) = (is_grouped || base.is_aggregating(), Vec::new());
        for call in calls {
            let Expr::AggregateFunction(call) = call else {
                return plan_err!(
                    "`{call}` cannot be materialized; leave it to the view's readers"
                );
            };
            match Measure::of(&call, scope)? {
                Some(measure) => states.extend(measure.states()),
                None => wanted.extend(hidden_dimensions(&call, scope)?),
            }
        }
        let dimensions = distinct(wanted.into_iter().filter(|expr| !is_constant(expr)));
        if !is_grouped && dimensions.is_empty() {
            return plan_err!("a materialized view needs a column of its table; select one");
        }
        if base.is_aggregating() {
            keyed::check(base, scope, filter.iter().chain(&dimensions), &states)?;
        }
        let count = is_grouped.then(|| State::Folded(Fold::count_of_rows()));
        let position = |key: usize| dimensions.iter().position(|it| Some(it) == keys.get(key));
        let mut shape = Self {
            outputs: outputs.into_iter().map(|key| position(key?)).collect(),
            buckets: dimensions.iter().map(|dimension| Bucket::of(dimension, scope)).collect(),
            states: distinct(count.into_iter().chain(states)),
            counts_rows: !base.is_aggregating(),
            has_every_key: keyed::has_every_key(&dimensions, base),
            base: scope.clone(),
            schema: Arc::new(Schema::empty()),
            filter,
            dimensions,
        };
        shape.schema = shape.name_columns(plan.schema())?;
        Ok(shape)
    }

    /// The stored columns.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// Whether a stored row stands for a group of the table's rows, and not for one.
    pub fn is_grouped(&self) -> bool {
        !self.states.is_empty()
    }

    /// How many of the stored columns are dimensions.
    pub fn dimensions(&self) -> usize {
        self.dimensions.len()
    }

    /// The stored column that holds a column of the view's query, if that is a dimension.
    pub fn stored_column(&self, output: usize) -> Option<usize> {
        *self.outputs.get(output)?
    }

    /// The stored columns to sort by if the user names none. Most queries ask for a range of times.
    pub fn default_order(&self) -> Vec<usize> {
        let is_sortable = |at: &usize| !self.schema.field(*at).data_type().is_nested();
        let all = (0..self.dimensions.len()).filter(|_| self.is_grouped());
        let mut order = Vec::from_iter(all.filter(is_sortable));
        order.sort_by_key(|&at| !self.schema.field(at).data_type().is_temporal());
        order
    }

    /// Differs between shapes whose stored rows mean different things.
    pub fn stamp(&self) -> String {
        let is_suspended = |state: &State| matches!(state, State::Suspended(..));
        // An accumulator's state is its own business, and may change with any major version.
        let version =
            DATAFUSION_VERSION.split('.').take(self.states.iter().any(is_suspended).into());
        let folds = self.states.iter().map(|state| match state {
            State::Folded(Fold { function, .. }) | State::Suspended(function, _) => function.name(),
        });
        let types = self.schema.fields().iter().map(|field| field.data_type().to_string());
        let words = ["1"].into_iter().chain(version).chain(folds).map(String::from).chain(types);
        Vec::from_iter(words).join(" ")
    }

    /// Makes stored rows out of the table's.
    pub fn rows(&self, base: LogicalPlan) -> Result<LogicalPlan> {
        let mut plan = LogicalPlanBuilder::new(base);
        if let Some(filter) = conjunction(self.filter.clone()) {
            plan = plan.filter(filter)?;
        }
        self.stored(plan, self.dimensions.clone(), self.calls_on_rows()?)
    }

    /// Makes one stored row out of all those of a group.
    pub fn merged(&self, parts: LogicalPlan) -> Result<LogicalPlan> {
        let mut columns = parts.schema().columns().into_iter().map(Expr::Column);
        let dimensions = columns.by_ref().take(self.dimensions.len()).collect();
        let calls = self.states.iter().zip(columns).map(|(state, column)| match state {
            State::Folded(fold) => Ok(fold.function.call(vec![column])),
            State::Suspended(function, arguments) => {
                let absent = arguments.iter().map(|argument| match is_constant(argument) {
                    true => Ok(argument.clone()),
                    false => null_of(&argument.get_type(&self.base)?),
                });
                resumed(function, Yield::State, column, absent.collect::<Result<_>>()?)
            }
        });
        let calls = calls.collect::<Result<_>>()?;
        self.stored(LogicalPlanBuilder::new(parts), dimensions, calls)
    }

    /// What each state is for some of the table's rows.
    pub(super) fn calls_on_rows(&self) -> Result<Vec<Expr>> {
        let calls = self.states.iter().map(|state| match state {
            State::Folded(fold) => Ok(fold.function.call(vec![fold.unit.clone()])),
            State::Suspended(function, arguments) => {
                resumed(function, Yield::State, lit(ScalarValue::Null), arguments.clone())
            }
        });
        calls.collect()
    }

    fn stored(
        &self,
        mut plan: LogicalPlanBuilder,
        dimensions: Vec<Expr>,
        calls: Vec<Expr>,
    ) -> Result<LogicalPlan> {
        let name = |at: usize| format!("__stored_{at}");
        let all = dimensions.into_iter().chain(calls).enumerate();
        let mut dimensions = Vec::from_iter(all.map(|(at, expr)| expr.alias(name(at))));
        let calls = dimensions.split_off(self.dimensions.len());
        plan = match (self.is_grouped(), dimensions.is_empty()) {
            (false, _) => plan.project(dimensions)?,
            (true, false) => plan.aggregate(dimensions, calls)?,
            // No rows must give no row, or it would be taken for a group.
            (true, true) => {
                plan.aggregate(dimensions, calls)?.filter(ident(name(0)).is_not_null())?
            }
        };
        let fields = plan.schema().fields().clone();
        let columns = fields.iter().zip(self.schema.fields()).map(|(made, stored)| {
            converted(ident(made.name()), made.data_type(), stored.data_type()).alias(stored.name())
        });
        plan.project(columns)?.build()
    }

    /// Dimensions are named as the view names them, so that plans can be read.
    fn name_columns(&self, view: &DFSchema) -> Result<SchemaRef> {
        let mut taken = HashSet::new();
        let all = self.dimensions.iter().cloned().chain(self.calls_on_rows()?).enumerate();
        let fields = all.map(|(at, expr)| {
            let output = self.outputs.iter().position(|output| *output == Some(at));
            let mut name = match (output, &expr) {
                (Some(output), _) => view.field(output).name().clone(),
                _ if at == self.dimensions.len() => "count".to_owned(),
                (_, Expr::AggregateFunction(call)) => format!("{}_{at}", call.func.name()),
                _ => format!("dimension_{at}"),
            };
            while !taken.insert(name.to_lowercase()) {
                name.push('_');
            }
            let data_type = map_leaves(&expr.get_type(&self.base)?, &mut |leaf| match leaf {
                DataType::Dictionary(_, values) => values.as_ref().clone(),
                other => other.clone(),
            });
            Ok(Field::new(name, data_type, true))
        });
        Ok(Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?)))
    }
}

pub(super) fn resumed(
    function: &AggregateUDF,
    yields: Yield,
    state: Expr,
    arguments: Vec<Expr>,
) -> Result<Expr> {
    let resumed = Resumed::of(function, yields);
    let resumed =
        resumed.ok_or_else(|| plan_datafusion_err!("`{}` has no state", function.name()))?;
    Ok(resumed.call(std::iter::once(state).chain(arguments).collect()))
}

/// A call with `DISTINCT` needs no state if the view also groups by what it reads.
fn hidden_dimensions(call: &AggregateFunction, scope: &DFSchema) -> Result<Vec<Expr>> {
    let (name, params) = (call.func.name(), &call.params);
    if !params.distinct {
        let remedy = match name {
            "approx_median" | "approx_percentile_cont" | "approx_percentile_cont_with_weight" => {
                "use `kll_sketch`, `median` or `percentile_cont`"
            }
            "avg" => "keep the `sum` and the `count`, and divide them",
            "percentile_cont" => "order it upwards, and take the fraction from one",
            _ => "use `min`, `max` or an aggregate with DISTINCT",
        };
        return plan_err!(
            "a materialized view cannot keep this `{name}`, which cannot be put together from \
             parts in any order; {remedy}"
        );
    }
    let orders = params.order_by.iter().map(|order| &order.expr);
    let read = params.args.iter().chain(orders).chain(params.filter.as_deref());
    Ok(read.map(|expr| unwidened(expr, scope).clone()).collect())
}

fn distinct<T: PartialEq>(all: impl Iterator<Item = T>) -> Vec<T> {
    let mut found = Vec::new();
    for one in all {
        if !found.contains(&one) {
            found.push(one);
        }
    }
    found
}

/// The lowest step of a query that groups, or else all of it. The rest is done when it is read.
struct Core<'a> {
    input: &'a LogicalPlan,
    keys: Vec<Expr>,
    calls: &'a [Expr],
    is_grouped: bool,
    /// For each column at the top, the key that it is.
    outputs: Vec<Option<usize>>,
}

impl<'a> Core<'a> {
    fn of(plan: &'a LogicalPlan) -> Result<Self> {
        let columns = |plan: &LogicalPlan| {
            Vec::from_iter(plan.schema().columns().into_iter().map(Expr::Column))
        };
        let start = |input: &'a LogicalPlan, keys: Vec<Expr>, calls: &'a [Expr], is_grouped| {
            let outputs =
                (0..plan.schema().fields().len()).map(|at| (at < keys.len()).then_some(at));
            Self { input, outputs: outputs.collect(), keys, calls, is_grouped }
        };
        let Some(&input) = plan.inputs().first() else {
            return Ok(start(plan, columns(plan), &[], false));
        };
        let below = Self::of(input)?;
        // An order means nothing to a view, and nothing above it is stored.
        let is_settled = below.is_grouped || !std::ptr::eq(below.input, input);
        let key_of = |expr: &Expr| {
            let column = with_columns(expr.clone(), |it| Ok(Expr::Column(it.clone()))).ok()?;
            *below.outputs.get(input.schema().maybe_index_of_column(column.try_as_col()?)?)?
        };
        Ok(match plan {
            LogicalPlan::Aggregate(aggregate) if is_settled => {
                let keys = grouping_set_to_exprlist(&aggregate.group_expr)?.into_iter().map(key_of);
                let outputs =
                    keys.chain(std::iter::repeat(None)).take(plan.schema().fields().len());
                Self { outputs: outputs.collect(), ..below }
            }
            LogicalPlan::Projection(projection) if is_settled => {
                Self { outputs: projection.expr.iter().map(key_of).collect(), ..below }
            }
            _ if is_settled => below,
            LogicalPlan::Sort(_) => below,
            LogicalPlan::Aggregate(aggregate) => {
                let keys = grouping_set_to_exprlist(&aggregate.group_expr)?;
                start(input, keys.into_iter().cloned().collect(), &aggregate.aggr_expr, true)
            }
            LogicalPlan::Distinct(Distinct::All(_)) => start(input, columns(input), &[], true),
            _ => start(plan, columns(plan), &[], false),
        })
    }
}
