//! Plans a view's query as it was meant when it was written, and keeps the plan.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{ScalarValue, TableReference};
use datafusion::datasource::empty::EmptyTable;
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, TableScan, ident, lit,
};
use fulmar_catalog::{CatalogError, Definition, MaterializedView, TableId, ViewQuery};
use fulmar_planner_rules::views::Shape;
use fulmar_provider::PlannedView;
use quick_cache::sync::Cache;

use crate::database::Shared;
use crate::planning::{is_public, plan_over};
use crate::settings::{self, Context};
use crate::stack::with_room;
use crate::syntax::{Relation, parse_query};
use crate::{Error, Result};

const PLANS_MAX: usize = 1024;

/// By a view's id and its table's revision.
#[derive(Debug)]
pub(crate) struct ViewPlans(Cache<(TableId, u32), Arc<Plans>>);

#[derive(Debug)]
pub(crate) struct Plans {
    /// Transactions may give one revision different columns.
    base: Arc<Definition>,
    /// Its one scan is of a stand-in for the table.
    written: LogicalPlan,
    /// The view can be read by name even if this has failed.
    pub analyzed: Result<Arc<PlannedView>>,
}

impl ViewPlans {
    pub fn new() -> Self {
        Self(Cache::new(PLANS_MAX))
    }
}

impl Shared {
    pub fn plans_of(&self, view: &MaterializedView, base: &Arc<Definition>) -> Result<Arc<Plans>> {
        let (cache, key) = (&self.view_plans.0, (view.id, base.revision));
        let is_right = |kept: &Arc<Plans>| Arc::ptr_eq(&kept.base, base) || kept.base == *base;
        if let Some(kept) = cache.get(&key).filter(is_right) {
            return Ok(kept);
        }
        let plans = Arc::new(Plans::new(self, &view.name, &view.query, base)?);
        cache.insert(key, plans.clone());
        Ok(plans)
    }

    /// The view's plan, if its parts are what that would make.
    pub fn current_plan(
        &self,
        view: &MaterializedView,
        base: &Arc<Definition>,
    ) -> Result<Arc<PlannedView>> {
        let planned = self.plans_of(view, base)?.analyzed.clone()?;
        match is_stored_as(view, shape_of(&planned)) {
            true => Ok(planned),
            false => Err(Error::invalid("it is about to be built again")),
        }
    }
}

impl Plans {
    pub(super) fn new(
        database: &Shared,
        name: &str,
        query: &ViewQuery,
        base: &Arc<Definition>,
    ) -> Result<Self> {
        let mut context = database.context.clone();
        // A later release may have fewer settings.
        let is_known = |name: &str| settings::find(database.context.options(), name).is_ok();
        for (name, value) in query.settings.iter().filter(|(name, _)| is_known(name)) {
            context = database.contexts.changed(&context, name, Some(value))?;
        }
        with_room(|| {
            let table = as_known_to(name, query, base)?;
            let written = plan_over(&context, parse_query(&query.text)?, |read, relation| {
                let is_own = is_public(read) && read.table() == query.table;
                if is_own && *relation == Relation::Named {
                    return Ok(table.clone());
                }
                Err(Error::invalid(format!(
                    "a materialized view reads one table as it is now, and `{read}` is not that; \
                     name the table itself, or use CREATE VIEW"
                )))
            })?;
            let analyzed = analyze(&context, written.clone(), base);
            Ok(Self { base: base.clone(), written, analyzed })
        })
    }

    /// The query, reading this provider of its table.
    pub fn over(&self, table: Arc<dyn TableProvider>) -> Result<LogicalPlan> {
        let plan = self.written.clone().transform_up_with_subqueries(|node| match node {
            LogicalPlan::TableScan(scan) => {
                let source = provider_as_source(table.clone());
                Ok(Transformed::yes(LogicalPlan::TableScan(TableScan { source, ..scan })))
            }
            other => Ok(Transformed::no(other)),
        });
        Ok(plan?.data)
    }

    pub(super) fn written(&self) -> &LogicalPlan {
        &self.written
    }
}

pub(crate) fn shape_of(planned: &PlannedView) -> &Shape {
    planned.shape().expect("a view's analysis is its shape")
}

pub(super) fn is_stored_as(view: &MaterializedView, shape: &Shape) -> bool {
    let (stored, wanted) = (&view.stored.columns, shape.schema());
    let stored = stored.iter().map(|column| column.field.data_type());
    view.stamp == Some(shape.stamp()) && stored.eq(wanted.fields().iter().map(|it| it.data_type()))
}

fn analyze(context: &Context, plan: LogicalPlan, base: &Definition) -> Result<Arc<PlannedView>> {
    let state = &context.state;
    let query = state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})?;
    check_ignores_reader(&query)?;
    let analysis = Arc::new(Shape::of(&query, state, base)?);
    Ok(Arc::new(PlannedView { query, analysis }))
}

/// Other functions take their time zone when they are planned.
fn check_ignores_reader(plan: &LogicalPlan) -> Result<()> {
    let is_found = plan.exists(|node| {
        let [input] = node.inputs()[..] else { return Ok(false) };
        let is_text = |arg: &Expr| arg.get_type(input.schema()).is_ok_and(|it| it.is_string());
        let reads_zone = |part: &Expr| {
            Ok(matches!(part, Expr::ScalarFunction(call)
                if call.name() == "to_unixtime" && call.args.iter().any(is_text)))
        };
        Ok(node.expressions().iter().any(|expr| expr.exists(reads_zone).unwrap_or(true)))
    })?;
    match is_found {
        true => Err(Error::invalid(
            "`to_unixtime` of text depends on the reader's time zone; pass it `to_timestamp(…)`",
        )),
        false => Ok(()),
    }
}

/// A stand-in for the table, with the columns that it had when the query was written.
fn as_known_to(view: &str, query: &ViewQuery, base: &Definition) -> Result<Arc<dyn TableProvider>> {
    let table = Arc::new(EmptyTable::new(base.schema()));
    let now = base.columns.iter().map(|column| (column.id, column.field.name()));
    if now.eq(query.columns.iter().map(|column| (column.id, &column.name))) {
        return Ok(table);
    }
    let columns = query.columns.iter().map(|column| {
        let value = match base.position(column.id) {
            Some(at) => ident(base.columns[at].field.name()),
            // `EXCEPT` may name it.
            None if !column.is_used => lit(ScalarValue::Null),
            None => {
                let (view, what) = (view.to_owned(), column.name.clone());
                return Err(CatalogError::ViewNeeds { view, what }.into());
            }
        };
        Ok(value.alias(&column.name))
    });
    let plan = presented(&query.table, table, columns.collect::<Result<_>>()?)?;
    Ok(Arc::new(ViewTable::new(plan, None)))
}

/// These expressions over a table, under its name.
pub(crate) fn presented(
    name: &str,
    table: Arc<dyn TableProvider>,
    columns: Vec<Expr>,
) -> datafusion::common::Result<LogicalPlan> {
    let name = TableReference::bare(name);
    let scan = LogicalPlanBuilder::scan(name.clone(), provider_as_source(table), None)?;
    scan.project(columns)?.alias(name)?.build()
}
