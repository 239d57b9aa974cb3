//! A query that is planned but for its parameters and its snapshot.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility};
use fulmar_catalog::{Catalog, Definition, TableId, Version};
use fulmar_provider::parameter_index;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::instance::{History, Physical};
use super::lift::lift;
use super::shape::Shape;
use crate::planning::{Planner, Source};
use crate::stack::{SHALLOW_DEPTH, poll_with_room};
use crate::syntax::Query;
use crate::{Error, ErrorKind, Result};

/// A table may grow or shrink by this factor before its joins are planned again.
const SIZE_DRIFT_MAX: u64 = 4;

/// Below this many rows, a table's size makes no difference to a plan.
const SMALL_TABLE_ROWS: u64 = 1 << 16;

pub(super) struct Template {
    /// Optimized.
    logical: LogicalPlan,
    /// The plan for few rows above the scans, and the plan for many.
    physical: [OnceCell<Physical>; 2],
    history: Arc<History>,
    sources: Vec<Planned>,
    /// What its user must be allowed to read.
    pub reads: Vec<Source>,
    /// The version of the catalog at which the sources were last found unchanged.
    checked: Mutex<Version>,
}

/// What a name stood for.
enum Planned {
    Table {
        name: String,
        id: TableId,
        definition: Arc<Definition>,
        rows: u64,
    },
    View {
        name: String,
        query: String,
    },
    /// Nothing in the catalog, so one of the query's own `WITH` queries.
    Local,
}

/// Why a query has no template.
pub(super) enum Refusal {
    /// It would have one with only these literals lifted.
    Lifts(Vec<bool>),
    /// It depends on the time, or on something other than tables.
    Unfit,
    /// Perhaps only for now.
    Failed,
}

impl Template {
    pub async fn plan(
        planner: &Planner<'_>,
        mut query: Query,
        shape: &Shape,
        lifts: &[bool],
    ) -> Result<Self, Refusal> {
        if query.depth > SHALLOW_DEPTH {
            return Err(Refusal::Unfit);
        }
        let lifted =
            || shape.literals.iter().zip(lifts).map(|(literal, &lifted)| (literal, lifted));
        if lifted().any(|(literal, lifted)| literal.is_parameter && !lifted) {
            return Err(Refusal::Unfit);
        }
        lift(&mut query, shape, lifts);
        let values =
            lifted().filter(|(_, lifted)| *lifted).map(|(literal, _)| literal.value.clone());
        let planner = planner.again(values.collect());
        let logical = async {
            let plan = planner.plan_unbound(query).await?;
            let is_timeless = !reads_the_clock(&plan)?;
            is_timeless.then(|| planner.optimize(plan)).transpose()
        };
        let none_lifted = || match lifts.contains(&true) {
            true => Refusal::Lifts(vec![false; lifts.len()]),
            false => Refusal::Failed,
        };
        let logical = poll_with_room(logical).await;
        // One user's lack of rights must not spoil the plan for others.
        let refusal = |error: Error| match error.kind() {
            ErrorKind::Forbidden | ErrorKind::Unavailable => Refusal::Failed,
            _ => none_lifted(),
        };
        let logical = logical.map_err(refusal)?.ok_or(Refusal::Unfit)?;

        let strays = strays(&logical);
        if !strays.is_empty() {
            let mut numbers = 0..;
            let stays =
                |&lifted: &bool| lifted && numbers.next().is_some_and(|n| !strays.contains(&n));
            return Err(Refusal::Lifts(lifts.iter().map(stays).collect()));
        }
        let sources =
            planner.sources().into_iter().map(|source| Planned::of(source, planner.catalog()));
        let template = Self {
            logical,
            physical: Default::default(),
            history: Arc::default(),
            reads: planner.sources(),
            sources: sources.collect::<Option<_>>().ok_or(Refusal::Unfit)?,
            checked: Mutex::new(planner.snapshot().catalog_version),
        };
        template.physical(&planner).await.map_err(|_| Refusal::Unfit)?;
        Ok(template)
    }

    /// Whether every name still stands for what it did.
    pub fn is_current(&self, planner: &Planner) -> bool {
        let (version, mut checked) = (planner.snapshot().catalog_version, self.checked.lock());
        if *checked != version && self.sources.iter().all(|one| one.holds_in(planner.catalog())) {
            *checked = version;
        }
        *checked == version
    }

    pub async fn start(
        &self,
        planner: &Planner<'_>,
        parameters: &[ScalarValue],
    ) -> Result<SendableRecordBatchStream> {
        self.physical(planner).await?.start(planner, parameters, &self.history)
    }

    async fn physical(&self, planner: &Planner<'_>) -> Result<&Physical> {
        let parallel = self.history.passes_many_rows();
        let plan = || Box::pin(Physical::plan(&self.logical, &planner.context, parallel));
        self.physical[usize::from(parallel)].get_or_try_init(plan).await
    }
}

impl Planned {
    fn of(source: Source, catalog: &Catalog) -> Option<Self> {
        let Source::Named(name) = source else { return None };
        Some(match catalog.table_named(&name) {
            Some(table) => {
                let rows = table.files.values().map(|file| file.rows).sum::<u64>();
                let (id, definition) = (table.id, table.definition.clone());
                Self::Table { name, id, definition, rows: rows.max(SMALL_TABLE_ROWS) }
            }
            None => match catalog.view(&name) {
                Some(query) => Self::View { query: query.to_owned(), name },
                None => Self::Local,
            },
        })
    }

    fn holds_in(&self, catalog: &Catalog) -> bool {
        let (Self::Table { name, .. } | Self::View { name, .. }) = self else { return true };
        match (self, Self::of(Source::Named(name.clone()), catalog)) {
            (Self::View { query, .. }, Some(Self::View { query: now, .. })) => *query == now,
            (
                Self::Table { id, definition, rows, .. },
                Some(Self::Table { id: same, definition: now, rows: grown, .. }),
            ) => {
                *id == same
                    && *definition == now
                    && grown.max(*rows) <= SIZE_DRIFT_MAX * grown.min(*rows)
            }
            _ => false,
        }
    }
}

fn for_each_expr(plan: &LogicalPlan, mut visit: impl FnMut(&LogicalPlan, &Expr)) -> Result<()> {
    plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expr| {
            expr.apply(|part| {
                visit(node, part);
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    Ok(())
}

/// Whether it calls a function such as `now`, which the optimizer would fold into the plan.
fn reads_the_clock(plan: &LogicalPlan) -> Result<bool> {
    let mut found = false;
    for_each_expr(plan, |_, expr| {
        found |= matches!(expr, Expr::ScalarFunction(call) if call.func.signature().volatility == Volatility::Stable);
    })?;
    Ok(found)
}

/// The indexes of the parameters that appear outside the filters of scans.
fn strays(plan: &LogicalPlan) -> Vec<usize> {
    let mut strays = Vec::new();
    let walked = for_each_expr(plan, |node, expr| {
        strays.extend(parameter_index(expr).filter(|_| !matches!(node, LogicalPlan::TableScan(_))));
    });
    walked.map_or(Vec::new(), |()| strays)
}
