//! Answers queries from materialized views.
//!
//! ```text
//! view:   SELECT date_trunc('hour', t) AS h, k, count(*), sum(v) FROM plays GROUP BY h, k
//! query:  SELECT k, avg(v) FROM plays WHERE t >= '08:20' GROUP BY k
//!
//! SELECT k, sum(s) / sum(n) FROM (
//!   SELECT k, sum AS s, count AS n FROM parts          WHERE h >= '09:00'
//!   UNION ALL SELECT k, v, 1       FROM uncovered rows WHERE t >= '08:20'
//!   UNION ALL SELECT k, v, 1       FROM covered rows   WHERE t >= '08:20' AND t < '09:00'
//! ) GROUP BY k
//! ```
//!
//! The three scans choose their segments when they run, so the plan stays right as the view fills.
//! `shape` says what a view stores, `path` finds the scans beneath an operator, `answer` builds the
//! plan for one view, and `cost` chooses among those.

mod answer;
mod buckets;
mod calls;
mod cells;
mod cost;
mod implication;
mod journal;
mod keyed;
mod limits;
mod measure;
mod path;
mod ranges;
mod shape;
mod terms;
mod translate;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::datasource::DefaultTableSource;
use datafusion::logical_expr::{Aggregate, Expr, Join, LogicalPlan, TableScan};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use fulmar_exec::Settings;
use fulmar_provider::{TableView, views_of};

use answer::{Answer, Miss};
pub use journal::Journal;
use journal::Verdict;
use keyed::Merging;
use path::{Path, tested_side};
pub use shape::Shape;

#[derive(Debug, Default)]
pub(crate) struct UseViews {
    journal: Option<Journal>,
}

/// What the rows that a scan gives are wanted for.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Aggregate,
    /// `IN` and `EXISTS` ask only which rows there are, as `DISTINCT` does.
    Membership,
    Rows,
    /// Those of an aggregating table.
    MergedRows,
}

impl Purpose {
    fn takes(self, shape: &Shape) -> bool {
        match self {
            Self::Aggregate => true,
            Self::Membership => shape.is_grouped(),
            Self::Rows => !shape.is_grouped(),
            Self::MergedRows => shape.has_every_key,
        }
    }
}

impl OptimizerRule for UseViews {
    fn name(&self) -> &str {
        "use_views"
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let search = plan.apply_with_subqueries(|node| match node {
            LogicalPlan::TableScan(scan) if has_views(scan) => Ok(TreeNodeRecursion::Stop),
            _ => Ok(TreeNodeRecursion::Continue),
        })?;
        if search != TreeNodeRecursion::Stop {
            return Ok(Transformed::no(plan));
        }
        let is_on = Settings::of(&config.options()).view_rewriting;
        plan.transform_down_with_subqueries(|node| {
            let answered = if is_on { self.answered(&node)? } else { None };
            if let (None, LogicalPlan::TableScan(scan)) = (&answered, &node) {
                let reason = match is_on {
                    true => "it has groups, and the query needs single rows",
                    false => "fulmar.view_rewriting is off",
                };
                views(scan).iter().for_each(|view| self.refuse(view, reason.to_owned()));
            }
            Ok(answered.map_or(Transformed::no(node), Transformed::yes))
        })
    }
}

fn views(scan: &TableScan) -> Vec<TableView<'_>> {
    let source = scan.source.downcast_ref::<DefaultTableSource>();
    source.map(|source| views_of(source.table_provider.as_ref())).unwrap_or_default()
}

fn has_views(scan: &TableScan) -> bool {
    !views(scan).is_empty()
}

/// Whether the join computes something of floats, whose two zeros `DISTINCT` would make one.
fn may_tell_zeros_apart(join: &Join, side: &LogicalPlan) -> bool {
    let mut keys = join.on.iter().flat_map(|(left, right)| [left, right]);
    side.schema().fields().iter().any(|field| field.data_type().is_floating())
        && (join.filter.is_some() || keys.any(|key| key.try_as_col().is_none()))
}

impl UseViews {
    fn answered(&self, node: &LogicalPlan) -> Result<Option<LogicalPlan>> {
        Ok(match node {
            LogicalPlan::Aggregate(aggregate) => {
                let mut paths = Path::all(&aggregate.input, has_views);
                paths.retain(|path| path.scan.fetch.is_none());
                self.cheapest(node, &paths, Purpose::Aggregate)
            }
            LogicalPlan::TableScan(scan)
                if views(scan).iter().any(|view| view.base().is_aggregating()) =>
            {
                let Some(merging) = Merging::of(scan, views(scan)[0].base()) else {
                    return Ok(None);
                };
                let paths = Path::all(merging.aggregate.inputs()[0], has_views);
                let answered = self.cheapest(&merging.aggregate, &paths, Purpose::MergedRows);
                answered.map(|answered| merging.finish(answered)).transpose()?
            }
            LogicalPlan::Projection(_) | LogicalPlan::TableScan(_) => {
                let mut paths = Path::all(node, has_views);
                paths.retain(|path| path.steps.is_empty());
                self.cheapest(node, &paths, Purpose::Rows)
            }
            LogicalPlan::Join(join) => {
                let Some(is_left) = tested_side(join) else { return Ok(None) };
                let side = if is_left { &join.left } else { &join.right };
                let paths = Path::all(side, has_views);
                let keys = Vec::from_iter(side.schema().columns().into_iter().map(Expr::Column));
                if keys.is_empty()
                    || may_tell_zeros_apart(join, side)
                    || paths.is_empty()
                    || paths.iter().any(|it| it.scan.fetch.is_some())
                {
                    return Ok(None);
                }
                let distinct =
                    LogicalPlan::Aggregate(Aggregate::try_new(side.clone(), keys, Vec::new())?);
                self.cheapest(&distinct, &paths, Purpose::Membership).map(|answered| {
                    let mut join = join.clone();
                    *if is_left { &mut join.left } else { &mut join.right } = Arc::new(answered);
                    LogicalPlan::Join(join)
                })
            }
            _ => None,
        })
    }

    fn cheapest(&self, top: &LogicalPlan, paths: &[Path], purpose: Purpose) -> Option<LogicalPlan> {
        let mut candidates = Vec::new();
        for path in paths {
            for view in views(path.scan) {
                match candidate(top, path, &view, purpose) {
                    Ok(found) => {
                        candidates.extend(found.map(|(cost, answer)| (cost, answer, view)))
                    }
                    Err(Miss(reason)) => self.refuse(&view, reason),
                }
            }
        }
        candidates.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut chosen: Option<(LogicalPlan, TableView)> = None;
        for (_, answer, view) in candidates {
            match &chosen {
                Some((_, best)) => {
                    self.refuse(&view, format!("{} is cheaper to read", best.name()))
                }
                None if answer.trusted.is_empty() => {
                    let verdict = Verdict::Used { is_ragged: answer.ragged_ns.is_some() };
                    self.note(&view, verdict);
                    chosen = Some((answer.plan, view));
                }
                None => {
                    self.refuse(&view, "that depends on the values of parameters".to_owned());
                    if let Some(journal) = &self.journal {
                        journal.note_deciding(answer.trusted);
                    }
                }
            }
        }
        chosen.map(|(plan, _)| plan)
    }

    fn refuse(&self, view: &TableView, reason: String) {
        self.note(view, Verdict::Unused(reason));
    }

    fn note(&self, view: &TableView, verdict: Verdict) {
        if let Some(journal) = &self.journal {
            journal.note(view.name(), verdict);
        }
    }
}

/// An answer and its cost, if the view is of a kind that serves the purpose.
fn candidate(
    top: &LogicalPlan,
    path: &Path,
    view: &TableView,
    purpose: Purpose,
) -> Result<Option<(f64, Answer)>, Miss> {
    let planned = view.planned()?;
    let Some(shape) = planned.shape::<Shape>().filter(|shape| purpose.takes(shape)) else {
        return Ok(None);
    };
    let answer = answer::answer(top, path, view, shape)?;
    let cost = cost::share(view, shape, &answer, path, purpose);
    Ok(Some((cost.ok_or_else(|| Miss("the table is cheaper to read".to_owned()))?, answer)))
}
