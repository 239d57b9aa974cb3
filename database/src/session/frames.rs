//! Lets another DataFusion session build plans on this one's tables and queries, and runs them.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::common::format::ExplainFormat;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{DmlStatement, LogicalPlan, WriteOp};

use super::Session;
use super::run::without_panics;
use crate::database::Call;
use crate::outside::{Deferred, Subject};
use crate::planning::{is_public, with_distinct_names};
use crate::stack::poll_with_room;
use crate::{Command, Error, Outside, ParamValues, Prepared, Result, Rows, quote};

/// How a plan shows in `system.queries`.
const FRAME: &str = "SELECT * FROM data_frame";

impl Session {
    /// The session's functions and settings, as they now are.
    pub fn task_context(&self) -> Arc<TaskContext> {
        self.0.context.lock().task.clone()
    }

    /// The version that it reads in place of the newest.
    pub fn version(&self) -> Option<u64> {
        self.1.or(self.0.conduct.lock().version).map(|version| version.0)
    }

    /// A table or a view, as a leaf for a plan that [`Self::run_plan`] is to run.
    #[inline(never)]
    pub fn defer_table(&self, name: TableReference) -> Call<'_, Arc<dyn TableProvider>> {
        Box::pin(without_panics(poll_with_room(async move {
            let columns = self.planner_for(Command::Select).await?.named(&name).await?.schema();
            Ok(self.deferred(Subject::Table(name), columns.clone(), columns))
        })))
    }

    /// The same for a query. It is planned now for its columns, and again for each run.
    #[inline(never)]
    pub fn defer_query(
        &self,
        query: Prepared,
        parameters: ParamValues,
    ) -> Call<'_, Arc<dyn TableProvider>> {
        Box::pin(without_panics(poll_with_room(async move {
            let planner = self.planner_for(Command::Select).await?;
            let plan = planner.analyze(planner.plan_nested(&query, &parameters).await?)?;
            let columns = plan.schema().inner().clone();
            let schema = with_distinct_names(plan)?.schema().inner().clone();
            Ok(self.deferred(Subject::Query(query, parameters), columns, schema))
        })))
    }

    fn deferred(
        &self,
        subject: Subject,
        columns: SchemaRef,
        schema: SchemaRef,
    ) -> Arc<dyn TableProvider> {
        Arc::new(Deferred {
            database: Arc::downgrade(&self.0.database.0),
            subject,
            columns,
            schema,
        })
    }

    /// Runs a query, an `EXPLAIN` or an `INSERT` as a statement of this session, with all its rules.
    /// The plan should not have been optimized, since the corrections must come first.
    #[inline(never)]
    pub fn run_plan(&self, plan: LogicalPlan) -> Call<'_, Rows> {
        Box::pin(async move {
            if let Some(deferred) = self.whole_leaf(&plan)?
                && let Subject::Query(query, parameters) = &deferred.subject
            {
                // As a statement by itself, it can use the plan cache.
                let rows = self.execute(query, parameters.clone()).await?;
                return deferred.check_columns(&rows.schema()).map(|()| rows);
            }
            let verbose = |is_verbose| if is_verbose { "VERBOSE " } else { "" };
            let (opening, query) = match plan {
                LogicalPlan::Explain(it) => {
                    let options = (verbose(it.verbose), format_clause(&it.explain_format));
                    (format!("EXPLAIN {}{}", options.0, options.1), it.plan)
                }
                LogicalPlan::Analyze(it) => {
                    let options = (verbose(it.verbose), format_clause(&it.format));
                    (format!("EXPLAIN ANALYZE {}{}", options.0, options.1), it.input)
                }
                LogicalPlan::Dml(change) => (self.insert_opening(&change)?, change.input),
                query => (String::new(), query.into()),
            };
            let outside =
                Outside { query: Some(Arc::unwrap_or_clone(query)), ..Outside::default() };
            let statement = Prepared::new(&format!("{opening}{FRAME}"))?.using(outside);
            self.execute(&statement, ParamValues::List(Vec::new())).await
        })
    }

    /// The deferred leaf that the plan gives unchanged, if that is all that it does.
    fn whole_leaf(&self, mut plan: &LogicalPlan) -> Result<Option<Deferred>> {
        while let LogicalPlan::SubqueryAlias(alias) = plan {
            plan = &alias.input;
        }
        let LogicalPlan::TableScan(scan) = plan else { return Ok(None) };
        let all = 0..scan.source.schema().fields().len();
        let has_all = scan.projection.as_ref().is_none_or(|it| it.iter().copied().eq(all));
        match has_all && scan.filters.is_empty() && scan.fetch.is_none() {
            true => Deferred::behind(&scan.source, self.shared()),
            false => Ok(None),
        }
    }

    fn insert_opening(&self, change: &DmlStatement) -> Result<String> {
        if change.op != WriteOp::Insert(InsertOp::Append) {
            let what = format!("`{}` from a data frame", change.op);
            return Err(Error::unsupported(what, "append the rows, or write the change in SQL"));
        }
        match Deferred::behind(&change.target, self.shared())?.map(|target| target.subject) {
            Some(Subject::Table(name)) if is_public(&name) => {
                let (table, given) = (change.target.schema(), change.input.schema().fields());
                let has_names = given.iter().all(|it| table.fields().find(it.name()).is_some());
                let matching = if has_names { "BY NAME " } else { "" };
                Ok(format!("INSERT INTO {} {matching}", quote(name.table())))
            }
            _ => Err(Error::invalid(format!(
                "`{}` is not one of the database's tables, and only those can be written here",
                change.table_name
            ))),
        }
    }
}

fn format_clause(format: &ExplainFormat) -> String {
    if *format == ExplainFormat::Indent { String::new() } else { format!("FORMAT {format} ") }
}
