//! Plans the leaves that another session's plan has left to us.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, TableSource};

use super::{Planner, size};
use crate::database::Call;
use crate::outside::{Deferred, Subject};
use crate::syntax::{Relation, Statement};
use crate::{Error, ParamValues, Prepared, Result};

impl Planner<'_> {
    /// The same plan, with each deferred leaf planned for this statement's version.
    pub(super) fn adopt<'a>(&'a self, plan: &'a LogicalPlan) -> Call<'a, LogicalPlan> {
        Box::pin(async move {
            let mut sources = HashMap::new();
            plan.apply_with_subqueries(|node| {
                if let LogicalPlan::TableScan(scan) = node {
                    sources.insert(address(&scan.source), scan.source.clone());
                }
                Ok(TreeNodeRecursion::Continue)
            })?;
            let mut planned = HashMap::new();
            for (address, source) in sources {
                if let Some(deferred) = Deferred::behind(&source, self.database)? {
                    planned.insert(address, provider_as_source(self.provide(&deferred).await?));
                }
            }
            let adopted = plan.clone().transform_up_with_subqueries(|node| {
                let LogicalPlan::TableScan(scan) = &node else {
                    return node.recompute_schema().map(Transformed::yes);
                };
                let Some(source) = planned.get(&address(&scan.source)).cloned() else {
                    return Ok(Transformed::no(node));
                };
                let (name, projection) = (scan.table_name.clone(), scan.projection.clone());
                let filters = scan.filters.clone();
                let scan = LogicalPlanBuilder::scan_with_filters(name, source, projection, filters);
                scan?.build().map(Transformed::yes)
            })?;
            size::check(&adopted.data, &[])?;
            Ok(adopted.data)
        })
    }

    async fn provide(&self, deferred: &Deferred) -> Result<Arc<dyn TableProvider>> {
        match &deferred.subject {
            Subject::Table(name) => {
                let table = self.named(name).await?;
                deferred.check_columns(&table.schema())?;
                Ok(table)
            }
            Subject::Query(statement, parameters) => {
                let plan = self.plan_nested(statement, parameters).await?;
                deferred.check_columns(self.analyze(plan.clone())?.schema().as_arrow())?;
                Ok(Arc::new(ViewTable::new(with_distinct_names(plan)?, None)))
            }
        }
    }

    pub async fn named(&self, name: &TableReference) -> Result<Arc<dyn TableProvider>> {
        self.resolve(name, &Relation::Named, &[]).await
    }

    /// A query with parameters and an outside of its own, as part of this statement.
    pub async fn plan_nested(
        &self,
        statement: &Prepared,
        parameters: &ParamValues,
    ) -> Result<LogicalPlan> {
        let Statement::Query(query) = statement.clone().parse()? else {
            return Err(Error::invalid("only a query can be part of a data frame"));
        };
        let mut nested = self.again(statement.bind(parameters)?);
        nested.outside = statement.outside().map(Arc::as_ref);
        let plan = nested.plan_query(query).await?;
        self.sources.lock().extend(nested.sources.into_inner());
        self.needs.lock().extend(nested.needs.into_inner());
        self.earlier.lock().extend(nested.earlier.into_inner());
        self.is_large.fetch_or(nested.is_large.into_inner(), Relaxed);
        Ok(plan)
    }
}

/// An alias names the second of two columns `id` as `id:1`.
pub(crate) fn with_distinct_names(plan: LogicalPlan) -> Result<LogicalPlan> {
    Ok(LogicalPlanBuilder::from(plan).alias("query")?.build()?)
}

fn address(source: &Arc<dyn TableSource>) -> usize {
    Arc::as_ptr(source).addr()
}
