//! A query that is planned but for its parameters and its snapshot.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use fulmar_planner_rules::views::Journal;
use fulmar_planner_rules::{makes_decimals_of_floats, rewrite_expressions};
use fulmar_provider::parameter_index;

use super::clock::Clock;
use super::lifts::{Lift, Lifts};
use super::page::{self, Page};
use super::runner::Runner;
use super::shape::Shape;
use super::sources::Sources;
use super::{headings, places};
use crate::Result;
use crate::planning::Planner;
use crate::stack::{SHALLOW_DEPTH, poll_with_room};
use crate::syntax::Query;

/// Its parameters are the statement's own, then its lifted literals, then readings of the clock.
pub(super) struct Template {
    pub sources: Sources,
    pub clock: Clock,
    /// Whether some column is named after a lifted literal.
    has_headings: bool,
    page: Option<Page>,
    pub runner: Arc<Runner>,
    pub has_outline: AtomicBool,
}

/// Why a query has no template.
pub(super) enum Refusal {
    /// It may have one with these.
    Lifts(Vec<Lift>),
    /// It depends on something other than tables and the time.
    Unfit,
    /// Perhaps only for now, or for this user.
    Failed,
}

impl Template {
    pub async fn plan(
        planner: &Planner<'_>,
        parse: &(dyn Fn() -> Option<Query> + Sync),
        shape: &Shape,
        lifts: &Lifts,
    ) -> Result<Self, Refusal> {
        let query = parse().ok_or(Refusal::Failed)?;
        if query.depth > SHALLOW_DEPTH {
            return Err(Refusal::Unfit);
        }
        // If this fails, the lifts are not to blame.
        let ordinary = planner.again(planner.parameters().to_vec());
        let as_written = poll_with_room(ordinary.plan_unbound(query)).await;
        let as_written = as_written.map_err(|_| Refusal::Failed)?;
        let sources = Sources::of(&ordinary).ok_or(Refusal::Unfit)?;
        if let Some(lifts) = without_exact_floats(&as_written, planner, shape, lifts) {
            return Err(Refusal::Lifts(lifts));
        }

        let fewer = || lifts.fewer().map_or(Refusal::Unfit, Refusal::Lifts);
        let (mut query, own) = (parse().ok_or(Refusal::Failed)?, planner.parameters().len());
        let page = Page::of(&query, shape).filter(|_| lifts.each.contains(&Lift::Page));
        if let Some(page) = page {
            page.widen(&mut query, shape).ok_or(Refusal::Failed)?;
        }
        places::lift(&mut query, shape, &lifts.each, own);
        let mut values = shape.values(&lifts.each, planner);
        let (planner, mut clock) = (planner.again(values.clone()), Clock::default());
        let journal = Journal::default();
        let logical = poll_with_room(async {
            let plan = bind_unlifted(planner.plan_unbound(query).await?, shape, &lifts.each)?;
            planner.optimize_noting(clock.lift(plan, values.len(), &planner)?, &journal)
        });
        let logical = logical.await.map_err(|_| fewer())?;
        if journal.depends_on_values() {
            return Err(without_deciding(&journal, shape, lifts, own));
        }
        if let Some(lifts) = without_strays(&logical, shape, &lifts.each, own) {
            return Err(Refusal::Lifts(lifts));
        }
        if page.is_some() && !page::spares_other_rows(&logical) {
            return Err(Refusal::Lifts(lifts.without(|_, lift| lift == Lift::Page)));
        }

        let (ours, theirs) = (logical.schema().fields(), as_written.schema().fields());
        let has_headings =
            ours.iter().zip(theirs).any(|(ours, theirs)| ours.name() != theirs.name());
        let is_named_alike = ours.len() == theirs.len()
            && ours.iter().zip(theirs).all(|(ours, theirs)| {
                !has_headings || headings::spell(ours.name(), own, &values) == *theirs.name()
            });
        if !is_named_alike {
            return Err(fewer());
        }
        values.extend(clock.values(&planner).flatten());
        let runner = Runner::new(logical, &planner, &values).await.map_err(|_| fewer())?;
        Ok(Self { sources, clock, has_headings, page, runner, has_outline: true.into() })
    }

    pub async fn start(
        &self,
        planner: &Planner<'_>,
        shape: &Shape,
        lifts: &[Lift],
    ) -> Option<SendableRecordBatchStream> {
        let mut values = shape.values(lifts, planner);
        let written = values.len();
        for reading in self.clock.values(planner) {
            values.push(reading.ok()?);
        }
        let mut batches = self.runner.start(planner, &values).await.ok()??;
        if let Some(page) = self.page {
            batches = page::cut(batches, page.rows(shape)?);
        }
        match self.has_headings {
            true => headings::rename(batches, planner.parameters().len(), &values[..written]),
            false => Some(batches),
        }
    }
}

/// A parameter that stands where no literal is lifted, as in `round(x, $1)`, is part of the key.
fn bind_unlifted(plan: LogicalPlan, shape: &Shape, lifts: &[Lift]) -> Result<LogicalPlan> {
    let unlifted = shape.literals.iter().zip(lifts).filter(|(_, lift)| lift.is_in_key());
    let unlifted: Vec<_> =
        unlifted.filter_map(|(it, _)| Some((it.parameter?, &it.value))).collect();
    let bind = |expr: Expr| {
        let found = unlifted.iter().find(|(index, _)| parameter_index(&expr) == Some(*index));
        Ok(found
            .map_or(Transformed::no(expr), |(_, value)| Transformed::yes(lit((*value).clone()))))
    };
    let bound = plan.transform_up_with_subqueries(|node| {
        let bound = rewrite_expressions(node, |expr| expr.transform_up(bind))?;
        if unlifted.is_empty() { Ok(bound) } else { bound.map_data(LogicalPlan::recompute_schema) }
    });
    Ok(bound?.data)
}

/// `None` unless a float is lifted whose digits could decide the type of a decimal.
fn without_exact_floats(
    plan: &LogicalPlan,
    planner: &Planner,
    shape: &Shape,
    lifts: &Lifts,
) -> Option<Vec<Lift>> {
    let is_float = |index: usize| shape.literals[index].value.data_type().is_floating();
    let fewer = lifts.without(|index, lift| lift.is_lifted() && is_float(index));
    let matters = || {
        let bound = plan.clone().with_param_values(planner.parameters().to_vec());
        bound.and_then(|plan| makes_decimals_of_floats(&plan)).unwrap_or(true)
    };
    (fewer != lifts.each && matters()).then_some(fewer)
}

/// A literal that decides whether a materialized view can be used is part of the key. A reading of
/// the clock cannot be.
fn without_deciding(journal: &Journal, shape: &Shape, lifts: &Lifts, own: usize) -> Refusal {
    let lifted = Vec::from_iter(shape.lifted(&lifts.each));
    let fewer = lifts.without(|index, lift| {
        let added = || Some(own + lifted.iter().position(|&one| one == index)?);
        let parameter = shape.literals[index].parameter.or_else(added);
        lift.is_lifted() && parameter.is_some_and(|at| journal.depends_on(&format!("${}", at + 1)))
    });
    if fewer == lifts.each { Refusal::Unfit } else { Refusal::Lifts(fewer) }
}

/// `None` if each literal that was lifted for a scan's sake has ended up only in scans.
fn without_strays(
    plan: &LogicalPlan,
    shape: &Shape,
    lifts: &[Lift],
    own: usize,
) -> Option<Vec<Lift>> {
    let (lifted, mut fewer) = (Vec::from_iter(shape.lifted(lifts)), lifts.to_vec());
    let mut note = |part: &Expr| {
        let index = parameter_index(part).and_then(|index| lifted.get(index.checked_sub(own)?));
        if let Some(&index) = index.filter(|&&index| lifts[index] == Lift::IntoScans) {
            fewer[index] = Lift::IfItVaries;
        }
        Ok(TreeNodeRecursion::Continue)
    };
    let walked = plan.apply_with_subqueries(|node| match node {
        LogicalPlan::TableScan(_) => Ok(TreeNodeRecursion::Continue),
        _ => node.apply_expressions(|expr| expr.apply(&mut note)),
    });
    (walked.is_ok() && fewer != lifts).then_some(fewer)
}
