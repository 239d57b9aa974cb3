//! Finds a `DELETE`'s or an `UPDATE`'s rows, and does all but commit.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use fulmar_catalog::{Table, Version};
use fulmar_exec::{SharedSnapshot, TableSnapshots};
use fulmar_provider::{Batches, Excerpt, Findings, Replacement};
use fulmar_realtime::Ahead;
use futures::{StreamExt, TryStreamExt};

use super::query;
use crate::Result;
use crate::planning::Planner;
use crate::statements::insert::select;
use crate::syntax::Insert;

type Plan = Arc<dyn ExecutionPlan>;

pub(super) struct Search {
    table: Table,
    plan: Plan,
    /// Whether each row alone decides if it is found, so that the plan can run on any of them.
    is_row_by_row: bool,
    sets_key: bool,
    /// What the same plan has found in an earlier snapshot.
    earlier: Option<Findings>,
}

/// What a replacement was worked out from.
pub(super) struct Basis {
    pub table: Table,
    /// Whether its new rows may merge with others of an aggregating table.
    pub sets_key: bool,
    version: Version,
    /// Only of a search that goes row by row.
    plan: Option<Plan>,
    /// The same, and not of an aggregating table, whose rows have no addresses.
    findings: Option<Findings>,
}

impl Search {
    /// A failure here does not depend on the table's rows.
    pub async fn plan(planner: &Planner<'_>, change: &Insert) -> Result<Self> {
        let table = planner.writable(&change.table)?.clone();
        let assigned = select(&table.definition, &change.columns)?;
        let logical = query::plan(planner, &table, change.query.clone(), &assigned).await?;
        let is_plain = reads_single_rows(&logical)?;
        let plan = planner.plan_physical(logical).await?;
        let is_set = |at: usize| assigned.iter().any(|it| it.id == table.definition.columns[at].id);
        let sets_key = table.definition.key_positions().any(is_set);
        let is_row_by_row = is_plain && is_unbranched(&plan);
        Ok(Self { table, plan, is_row_by_row, sets_key, earlier: None })
    }

    /// Runs on the planner's snapshot.
    pub async fn run(self, planner: &Planner<'_>) -> Result<(Replacement, Box<Basis>)> {
        let Self { table, plan, is_row_by_row, sets_key, earlier } = self;
        let (tables, snapshot) = (planner.tables(), planner.snapshot());
        let (kept_plan, mut findings) = (is_row_by_row.then(|| plan.clone()), None);
        let mut matches = match earlier {
            Some(earlier) => {
                earlier.brought_up_to(snapshot, &table, |rows| Ok(start(planner, &plan, rows)?))?
            }
            None if is_row_by_row => start(planner, &plan, snapshot.clone())?,
            None => planner.start(plan, planner.shared_snapshot())?.boxed(),
        };
        let replacement = if table.definition.is_aggregating() {
            let run = |plan| async move { Ok(Box::pin(planner.execute(plan)).await?.boxed()) };
            Box::pin(tables.prepare_key_replacement(snapshot, &table, matches, run)).await?
        } else {
            if is_row_by_row {
                let bytes_max = tables.write_options.logged_bytes_max;
                let (kept, passing) = Findings::keep(snapshot.clone(), matches, bytes_max);
                (findings, matches) = (Some(kept), passing);
            }
            tables.prepare_replacement(snapshot, &table, matches).await?
        };
        let basis = Basis { table, sets_key, version: snapshot.version, plan: kept_plan, findings };
        Ok((replacement, Box::new(basis)))
    }
}

impl Basis {
    pub fn memory_bytes(&self) -> usize {
        self.findings.as_ref().map_or(0, Findings::memory_bytes)
    }

    /// Whether the search is sure to have given the same, had it come after those ahead.
    pub async fn is_unaffected(
        &self,
        planner: &Planner<'_>,
        replacement: &Replacement,
        ahead: &Ahead,
    ) -> bool {
        let Some(plan) = &self.plan else { return !ahead.has_changes_after(self.version) };
        match ahead.rows_beside(self.version, &self.table, &replacement.transaction) {
            Some(rows) if rows.is_empty() => true,
            // A correction meets the same failure, unless the row at fault has gone again.
            Some(rows) => !Box::pin(self.finds_any(planner, plan, &rows)).await.unwrap_or(true),
            None => false,
        }
    }

    async fn finds_any(
        &self,
        planner: &Planner<'_>,
        plan: &Plan,
        rows: &[RecordBatch],
    ) -> Result<bool> {
        for excerpt in Excerpt::of_rows(self.version, &self.table, rows)? {
            let mut found = start(planner, plan, excerpt)?;
            while let Some(batch) = found.try_next().await? {
                if batch.num_rows() > 0 {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// A search of `table`, as it is now, that reads only what is new in it.
    pub fn correction(self, table: &Table) -> Option<Search> {
        let is_same = table.id == self.table.id && table.definition == self.table.definition;
        let (plan, findings) = self.plan.zip(self.findings).filter(|_| is_same)?;
        let (table, earlier) = (table.clone(), Some(findings));
        Some(Search { table, plan, is_row_by_row: true, sets_key: self.sets_key, earlier })
    }
}

fn start(planner: &Planner, plan: &Plan, rows: Arc<dyn TableSnapshots>) -> Result<Batches> {
    Ok(planner.start(reset_plan_states(plan.clone())?, SharedSnapshot::of(rows))?.boxed())
}

/// Whether it has no join or subquery, and no condition that could judge a row differently twice.
fn reads_single_rows(plan: &LogicalPlan) -> Result<bool> {
    let walk = plan.apply_with_subqueries(|node| {
        let is_plain = match node {
            LogicalPlan::Filter(filter) => !filter.predicate.is_volatile(),
            LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => true,
            _ => matches!(node, LogicalPlan::TableScan(_)),
        };
        Ok(if is_plain { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
    });
    Ok(walk? != TreeNodeRecursion::Stop)
}

/// A join that a rule has brought in would have filters that belong to one run.
fn is_unbranched(plan: &Plan) -> bool {
    match plan.children()[..] {
        [] => true,
        [only] => is_unbranched(only),
        _ => false,
    }
}
