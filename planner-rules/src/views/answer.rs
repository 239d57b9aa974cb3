//! Builds the plan that answers an operator from one view, or says why the view cannot.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DFSchemaRef, DataFusionError, Result, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::utils::{disjunction, grouping_set_to_exprlist};
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, Filter, Join, JoinConstraint, LogicalPlan, Projection,
    TableScanBuilder, Union, lit,
};
use datafusion::prelude::ident;
use fulmar_provider::TableView;

use super::Shape;
use super::buckets::{Bucket, Label};
use super::calls::Calls;
use super::implication::Test;
use super::path::{Joining, Path, Step};
use super::ranges::{Bound, Split};
use super::terms::{as_field, folded, is_constant, is_null};
use super::translate::{Place, Role, Slot, Translator, has_parameter, lacking, slot_name};

/// Why a view cannot answer, in words that follow "as".
pub(super) struct Miss(pub String);

impl From<DataFusionError> for Miss {
    fn from(error: DataFusionError) -> Self {
        Self(error.strip_backtrace())
    }
}

fn cannot_tell(expr: &Expr, usage: &str) -> Miss {
    Miss(format!("it cannot tell `{}`, which the query {usage}", expr.human_display()))
}

pub(super) struct Answer {
    pub plan: LogicalPlan,
    /// If there are any, the plan is no good, but one for these parameters' values might be.
    pub trusted: BTreeSet<String>,
    /// The filter on the stored rows.
    pub of_parts: Vec<Expr>,
    /// The length of the buckets that may have to be read from the table.
    pub ragged_ns: Option<i128>,
    /// Whether the view saves working out some expression.
    pub is_computed: bool,
}

/// `top` is an aggregate, a projection or a scan, and `path` leads from it to the view's table.
pub(super) fn answer(
    top: &LogicalPlan,
    path: &Path,
    view: &TableView,
    shape: &Shape,
) -> Result<Answer, Miss> {
    let parts = view.parts();
    let mut translator = Translator {
        shape,
        scope: &path.scope,
        stored: parts.schema(),
        slots: Vec::new(),
        is_extended: false,
        partial: BTreeSet::new(),
        trusted: BTreeSet::new(),
    };
    let filters = path.filters()?;
    let mut division = Division::of(&filters, &mut translator)?;
    let steps = path.steps.iter().map(|step| translate_step(step, &mut translator));
    let steps = steps.collect::<Result<Vec<_>, _>>()?;
    let place = if steps.is_empty() { Place::EveryRow } else { Place::SomeRows };
    let output = Output::of(top, path, &mut translator, place)?;
    for at in translator.partial.clone() {
        let (bucket, stored) = bucket_at(at, &translator)?;
        Bound::where_defined(bucket, &stored).into_iter().for_each(|split| division.add(split));
    }

    let Translator { slots, trusted, stored, .. } = translator;
    let stored = Arc::new(DFSchema::try_from(stored)?);
    let of_parts = division.of_parts.into_iter().map(|term| folded(term, stored.clone()));
    let of_parts = of_parts.collect::<Result<Vec<_>>>()?;
    let ragged = disjunction(division.ragged).map(|it| folded(it, path.scope.clone().into()));
    let ragged = ragged.transpose()?.filter(|it| *it != lit(false) && !is_null(it));

    let table = path.scan.table_name.table();
    let branch = |name: &str, provider, filters: Vec<Expr>, of_slot: fn(&Slot) -> &Expr| {
        scan(name, provider, filters, path.scan.fetch, &slots, of_slot)
    };
    let mut branches = vec![
        branch(view.name(), parts, of_parts.clone(), |slot| &slot.of_parts)?,
        branch(table, view.uncovered(), filters.clone(), |slot| &slot.of_rows)?,
    ];
    if let Some(ragged) = &ragged {
        let filters = std::iter::once(ragged.clone()).chain(filters).collect();
        branches.push(branch(table, view.covered(), filters, |slot| &slot.of_rows)?);
    }
    let mut plan = LogicalPlan::Union(Union::try_new(branches)?);
    if shape.is_grouped() && steps.iter().any(|step| matches!(step, Step::Join(_))) {
        plan = merged(plan, &slots)?;
    }
    let plan = steps.into_iter().try_fold(plan, apply_step)?;
    let is_computed = |slot: &Slot| !matches!(slot.of_rows, Expr::Column(_) | Expr::Literal(..));
    Ok(Answer {
        plan: output.over(plan, top.schema())?,
        trusted,
        of_parts,
        ragged_ns: ragged.and(division.ragged_ns),
        is_computed: slots.iter().any(is_computed),
    })
}

/// A scan's filter, shared out between the view's parts and the rows that those stand for.
#[derive(Default)]
struct Division {
    of_parts: Vec<Expr>,
    /// A covered row is read from the table if it passes any of these.
    ragged: Vec<Expr>,
    ragged_ns: Option<i128>,
}

impl Division {
    fn of(filters: &[Expr], translator: &mut Translator) -> Result<Self, Miss> {
        let shape = translator.shape;
        let (ours, theirs) = (Test::all(filters), Test::all(&shape.filter));
        let mut trusted = Vec::new();
        for term in shape.filter.iter().filter(|term| !ours.implies(&Test::of(term))) {
            let count = trusted.len();
            trusted.extend(filters.iter().filter(|filter| could_imply(filter, term)));
            if trusted.len() == count {
                let term = term.human_display();
                return Err(Miss(format!(
                    "it has only rows with `{term}`, and the query needs others"
                )));
            }
        }
        let mut division = Self::default();
        for term in filters.iter().filter(|term| !theirs.implies(&Test::of(term))) {
            // With its values, such a term may prove to be the view's own.
            let may_be_implied = shape.filter.iter().any(|own| translator.could_become(term, own));
            if let Ok(of_parts) = translator.value(term, Place::Parts) {
                division.of_parts.push(of_parts);
            } else if !division.split(term, translator)? {
                let deciding =
                    if may_be_implied { vec![term] } else { switches(term, translator.scope)? };
                if deciding.is_empty() {
                    return Err(cannot_tell(term, "filters on"));
                }
                trusted.extend(deciding);
            }
        }
        trusted.into_iter().try_for_each(|term| translator.trust(term).map(drop))?;
        Ok(division)
    }

    /// False unless the term bounds a time that the view rounds.
    fn split(&mut self, term: &Expr, translator: &mut Translator) -> Result<bool> {
        let Some(bound) = Bound::of(term, translator.scope) else { return Ok(false) };
        let lengths = translator.shape.buckets.iter().enumerate().filter_map(|(at, bucket)| {
            let bucket = bucket
                .as_ref()
                .filter(|it| it.source == bound.source && it.label != Label::Part)?;
            Some((bucket.cells.typical_length_ns(), at))
        });
        let Some((length_ns, at)) = lengths.min() else { return Ok(false) };
        let (bucket, stored) = bucket_at(at, translator)?;
        translator.partial.extend(bucket.is_partial.then_some(at));
        self.add(bound.split(bucket, stored));
        self.ragged_ns = self.ragged_ns.max(Some(length_ns));
        Ok(true)
    }

    /// It goes first, so that no other term is evaluated for a group outside the range.
    fn add(&mut self, split: Split) {
        self.of_parts.insert(0, split.whole);
        self.ragged.push(split.ragged);
    }
}

/// Whether a term with parameters might imply the other, were they literals.
fn could_imply(term: &Expr, other: &Expr) -> bool {
    let columns = term.column_refs();
    has_parameter(term) && !columns.is_empty() && columns.is_subset(&other.column_refs())
}

/// The tests of parameters alone, which may turn the term off: `$1 = ''` in `$1 = '' OR k = $2`.
fn switches<'a>(term: &'a Expr, scope: &DFSchema) -> Result<Vec<&'a Expr>> {
    let mut found = Vec::new();
    term.apply(|part| {
        if !is_constant(part) {
            return Ok(TreeNodeRecursion::Continue);
        }
        if has_parameter(part) && part.get_type(scope)? == DataType::Boolean {
            found.push(part);
        }
        Ok(TreeNodeRecursion::Jump)
    })?;
    Ok(found)
}

/// A dimension that rounds a time, and its stored column.
fn bucket_at<'a>(at: usize, translator: &Translator<'a>) -> Result<(&'a Bucket, Expr)> {
    let shape = translator.shape;
    let stored = translator.stored_column(at, &shape.dimensions[at].get_type(translator.scope)?);
    Ok((shape.buckets[at].as_ref().ok_or_else(lacking)?, stored))
}

fn translate_step<'a>(step: &Step<'a>, translator: &mut Translator) -> Result<Step<'a>, Miss> {
    let mut value = |expr: &Expr, usage| {
        translator.value(expr, Place::SomeRows).map_err(|_| cannot_tell(expr, usage))
    };
    let joining = match step {
        Step::Filter(predicate) => return Ok(Step::Filter(value(predicate, "filters on")?)),
        Step::Join(joining) => joining,
    };
    let on = joining
        .on
        .iter()
        .map(|(left, right)| Ok((value(left, "joins on")?, value(right, "joins on")?)));
    let on = on.collect::<Result<_, Miss>>()?;
    let filter = joining.filter.as_ref().map(|filter| value(filter, "joins on")).transpose()?;
    translator.is_extended |= joining.extends();
    Ok(Step::Join(Joining { on, filter, other: joining.other.clone(), ..*joining }))
}

fn apply_step(plan: LogicalPlan, step: Step) -> Result<LogicalPlan> {
    Ok(match step {
        Step::Filter(predicate) => LogicalPlan::Filter(Filter::try_new(predicate, plan.into())?),
        Step::Join(Joining { join, is_left, other, on, filter }) => {
            let (left, right) = if is_left { (plan.into(), other) } else { (other, plan.into()) };
            let Join { join_type, null_equality, null_aware, .. } = *join;
            let constraint = JoinConstraint::On;
            LogicalPlan::Join(Join::try_new(
                left,
                right,
                on,
                filter,
                join_type,
                constraint,
                null_equality,
                null_aware,
            )?)
        }
    })
}

/// One branch of the union.
fn scan(
    name: &str,
    provider: Arc<dyn TableProvider>,
    filters: Vec<Expr>,
    fetch: Option<usize>,
    slots: &[Slot],
    of_slot: fn(&Slot) -> &Expr,
) -> Result<Arc<LogicalPlan>> {
    let schema = provider.schema();
    let columns = slots.iter().flat_map(|slot| of_slot(slot).column_refs());
    let columns = columns.map(|column| Ok(schema.index_of(&column.name)?));
    let columns = columns.collect::<Result<BTreeSet<_>>>()?;
    let name = TableReference::bare(name);
    let scan = TableScanBuilder::new(name, provider_as_source(provider))
        .with_projection(Some(Vec::from_iter(columns)))
        .with_filters(filters)
        .with_fetch(fetch)
        .build()?;
    let exprs =
        slots.iter().enumerate().map(|(at, slot)| of_slot(slot).clone().alias(slot_name(at)));
    let projection = Projection::try_new(exprs.collect(), LogicalPlan::TableScan(scan).into())?;
    Ok(LogicalPlan::Projection(projection).into())
}

/// The union with one row for each group. A join then has few, and the scans do the aggregating.
fn merged(union: LogicalPlan, slots: &[Slot]) -> Result<LogicalPlan> {
    let (mut keys, mut calls) = (Vec::new(), Vec::new());
    for (at, slot) in slots.iter().enumerate() {
        match &slot.role {
            Role::Key => keys.push(ident(slot_name(at))),
            Role::Folded(function) => {
                calls.push(function.call(vec![ident(slot_name(at))]).alias(slot_name(at)));
            }
            Role::Unmergeable => return Ok(union),
        }
    }
    // Without keys there would be a row even for no rows.
    if keys.is_empty() {
        return Ok(union);
    }
    Ok(LogicalPlan::Aggregate(Aggregate::try_new(union.into(), keys, calls)?))
}

/// What is done with the union's rows, after any steps.
struct Output {
    /// Keys and calls.
    aggregate: Option<(Vec<Expr>, Vec<Expr>)>,
    /// One for each column of the result.
    columns: Vec<Expr>,
}

impl Output {
    fn of(
        top: &LogicalPlan,
        path: &Path,
        translator: &mut Translator,
        place: Place,
    ) -> Result<Self, Miss> {
        let mut value = |expr: &Expr, usage| {
            let expr = path.inline(expr)?;
            translator.value(&expr, place).map_err(|_| cannot_tell(&expr, usage))
        };
        let LogicalPlan::Aggregate(aggregate) = top else {
            let columns =
                top.schema().columns().into_iter().map(|it| value(&Expr::Column(it), "reads"));
            return Ok(Self { aggregate: None, columns: columns.collect::<Result<_, _>>()? });
        };
        let old_keys = grouping_set_to_exprlist(&aggregate.group_expr)?;
        let name = |at: usize| format!("__key_{at}");
        let new_keys = old_keys
            .iter()
            .enumerate()
            .map(|(at, key)| Ok(value(key, "groups by")?.alias(name(at))));
        let new_keys = new_keys.collect::<Result<Vec<_>, Miss>>()?;
        let mut columns = Vec::from_iter((0..new_keys.len()).map(|at| ident(name(at))));
        let keys = match &aggregate.group_expr[..] {
            [sets @ Expr::GroupingSet(_)] => {
                columns.push(ident(Aggregate::INTERNAL_GROUPING_ID));
                let renamed = sets.clone().map_children(|key| {
                    let at = old_keys.iter().position(|old| **old == key);
                    Ok(Transformed::yes(at.map_or(key, |at| new_keys[at].clone())))
                });
                vec![renamed?.data]
            }
            _ => new_keys,
        };
        let mut calls = Calls::default();
        for call in &aggregate.aggr_expr {
            let call = path.inline(call)?;
            let result = translator.aggregate(&call, &mut calls, place);
            columns.push(result.map_err(|_| cannot_tell(&call, "asks for"))?);
        }
        Ok(Self { aggregate: Some((keys, calls.named())), columns })
    }

    /// A plan with just the names, types and nullability of `wanted`.
    fn over(self, mut plan: LogicalPlan, wanted: &DFSchemaRef) -> Result<LogicalPlan> {
        if let Some((keys, calls)) = self.aggregate {
            plan = LogicalPlan::Aggregate(Aggregate::try_new(plan.into(), keys, calls)?);
        }
        let columns = self.columns.into_iter().zip(wanted.iter());
        let columns =
            columns.map(|(expr, (table, field))| as_field(expr, plan.schema(), table, field));
        let columns = columns.collect::<Result<_>>()?;
        Ok(LogicalPlan::Projection(Projection::try_new(columns, plan.into())?))
    }
}
