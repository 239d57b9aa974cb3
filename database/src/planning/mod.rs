//! Turns queries into running plans.

mod checkpoints;
mod constants;
mod deferred;
mod information;
mod lists;
mod names;
mod ordered;
mod over_rows;
mod past;
mod past_table;
mod size;
mod stored;
mod transform;
mod types;
mod views;

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use chrono::{DateTime, Utc};
use datafusion::catalog::TableProvider;
use datafusion::common::alias::AliasGenerator;
use datafusion::common::config::ConfigOptions;
use datafusion::common::{ScalarValue, TableReference};
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::execution::{FunctionRegistry, SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::{LogicalPlan, PlanType, ToStringifiedPlan};
use datafusion::optimizer::OptimizerConfig;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::sql::parser::{ExplainStatement, Statement as Parsed};
use datafusion::sql::planner::SqlToRel;
use datafusion::sql::sqlparser::ast;
use fulmar_catalog::{Catalog, Change, Rights, Scope, Table, Version};
use fulmar_exec::SharedSnapshot;
use fulmar_functions::supervision;
use fulmar_provider::{Batches, Requester, Tables};
use fulmar_realtime::{Snapshot, Transaction};
use futures::StreamExt;
use parking_lot::Mutex;

use crate::access::Standing;
use crate::activity::Ticket;
use crate::catalog::{CATALOG, PUBLIC, SYSTEM};
use crate::database::Shared;
use crate::files::Files;
use crate::guard::execute_stream;
use crate::limits::VIEW_DEPTH;
use crate::settings::Context;
use crate::stack::SHALLOW_DEPTH;
use crate::syntax::{self, Explain, Query, Relation};
use crate::transaction::State;
use crate::{Cause, Error, Outside, Result, User, system};
pub(crate) use checkpoints::with_checkpoints;
pub(crate) use constants::plan_constant;
pub(crate) use deferred::with_distinct_names;
use information::INFORMATION_SCHEMA;
pub use lists::check_lists;
pub use names::stored_name;
use names::{Names, Sources};
pub(crate) use over_rows::OverRows;
pub use size::check_types;
pub(crate) use stored::plan_over;
pub(crate) use transform::Transform;
pub(crate) use types::{column_type, type_text};

/// A query with this many expressions takes some milliseconds to plan.
const QUICK_TERMS_MAX: usize = 300;

/// All that one statement sees: one version of the database, its session's settings, and its
/// parameters.
pub(crate) struct Planner<'a> {
    pub database: &'a Shared,
    pub context: Arc<Context>,
    pub standing: Standing,
    /// For a statement that is stopped through the rows that it reads.
    pub ticket: Option<&'a Arc<Ticket>>,
    /// For any statement of a session.
    pub statement: Option<&'a Ticket>,
    pub outside: Option<&'a Outside>,
    snapshot: Arc<Snapshot>,
    /// The versions that its `AS OF`s name.
    earlier: Mutex<Vec<Arc<Snapshot>>>,
    parameters: Vec<ScalarValue>,
    has_samples: bool,
    started: DateTime<Utc>,
    aliases: Arc<AliasGenerator>,
    /// Whether its providers may outlive it, and so must catch up with the log by themselves.
    is_kept: bool,
    /// Whether it has met a query that may take long to plan.
    is_large: AtomicBool,
    /// All that it has looked up.
    sources: Mutex<Vec<Source>>,
    /// The rights that it has relied on, unless its user has them all.
    pub needs: Mutex<Vec<(Scope, Rights)>>,
}

/// Something that a query reads.
#[derive(Clone)]
pub(crate) enum Source {
    /// A table or a view.
    Named(String),
    /// One that is read with `AS OF`.
    Past { name: String, version: Version },
    /// Files, a table of the system, or a function whose value was taken while planning.
    Other,
}

impl<'a> Planner<'a> {
    /// Without a user, it is for the program that opened the database, which may do anything.
    pub async fn new(
        database: &'a Shared,
        context: Arc<Context>,
        user: Option<&User>,
        transactions: State,
        latest: Arc<Snapshot>,
    ) -> Result<Self> {
        let (standing, snapshot) = Standing::new(user, transactions, latest).await?;
        let (started, aliases) = (Utc::now(), Arc::default());
        Ok(Self {
            database,
            context,
            standing,
            ticket: None,
            statement: None,
            outside: None,
            snapshot,
            earlier: Mutex::default(),
            parameters: Vec::new(),
            has_samples: false,
            started,
            aliases,
            is_kept: true,
            is_large: false.into(),
            sources: Mutex::default(),
            needs: Mutex::default(),
        })
    }

    /// For a statement that runs at once.
    pub fn for_statement(self, parameters: Vec<ScalarValue>) -> Self {
        Self { parameters, is_kept: false, ..self }
    }

    /// A planner of the same version and settings, with other parameters.
    pub fn again(&self, parameters: Vec<ScalarValue>) -> Self {
        let (context, snapshot) = (self.context.clone(), self.snapshot.clone());
        Self {
            context,
            standing: self.standing.clone(),
            snapshot,
            earlier: Mutex::default(),
            parameters,
            aliases: Arc::default(),
            is_large: false.into(),
            sources: Mutex::default(),
            needs: Mutex::default(),
            ..*self
        }
    }

    pub fn parameters(&self) -> &[ScalarValue] {
        &self.parameters
    }

    /// The value of `$1`, `$2`, …
    pub fn parameter(&self, name: &str) -> Option<&ScalarValue> {
        self.parameters.get(name.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1)?)
    }

    pub fn snapshot(&self) -> &Arc<Snapshot> {
        &self.snapshot
    }

    pub fn sources(&self) -> Vec<Source> {
        self.sources.lock().clone()
    }

    pub fn catalog(&self) -> &Catalog {
        &self.snapshot.catalog
    }

    /// The table that a program's call names, without SQL's quotes to say how.
    pub fn stored_name(&self, name: &str) -> String {
        stored_name(name, |name| self.is_taken(name))
    }

    pub fn is_taken(&self, name: &str) -> bool {
        is_taken(self.catalog(), name)
    }

    /// A table that is to be changed.
    pub fn table(&self, name: &str) -> Result<&Table> {
        self.catalog().table_named(name).ok_or_else(|| match self.catalog().view(name) {
            Some(_) => Error::invalid(format!("`{name}` is a view, and this needs a table")),
            None => self.missing(name),
        })
    }

    pub fn requester(&self) -> Requester {
        self.standing.requester(&self.database.fence)
    }

    /// The way to write and to reach files: within the caller's transaction and allowed paths.
    pub fn tables(&self) -> Tables {
        Tables { requester: self.requester(), ..self.database.tables.clone() }
    }

    /// As [`Self::tables`], for a write that may bring the table new columns.
    pub fn tables_for(&self, table: &Table) -> Tables {
        let mut tables = self.tables();
        tables.requester.may_add_columns = table.definition.options.new_columns
            && self.standing.rights(&Scope::Table(table.id)).contains(Rights::ADMIN);
        tables
    }

    /// Makes all the changes or none.
    pub async fn commit(&self, changes: Vec<Change>) -> Result<()> {
        if !changes.is_empty() {
            let transaction = Transaction { changes, ..Transaction::default() };
            self.tables().submit(transaction).await?;
        }
        Ok(())
    }

    /// Whether planning the query could take much of the stack.
    pub fn is_deep(&self, query: &Query) -> bool {
        let is_view = |name: &TableReference| self.catalog().view(name.table()).is_some();
        let is_past = |relation: &Relation| matches!(relation, Relation::Past(_));
        query.depth > SHALLOW_DEPTH
            || query.relations.iter().any(|(name, it)| is_view(name) || is_past(it))
    }

    /// The parameters stay in the plan, as placeholders with types.
    pub async fn plan_unbound(&self, query: Query) -> Result<LogicalPlan> {
        self.plan_within(query, &[]).await
    }

    pub async fn plan_query(&self, query: Query) -> Result<LogicalPlan> {
        let plan = self.plan_unbound(query).await?;
        match self.parameters.is_empty() {
            true => Ok(plan),
            false => Ok(plan.with_param_values(self.parameters.clone())?),
        }
    }

    /// `views` names the views that this query is part of, outermost first.
    pub async fn plan_view(&self, query: &str, views: &[&str]) -> Result<LogicalPlan> {
        VIEW_DEPTH.check(views.len())?;
        Box::pin(self.plan_within(syntax::parse_query(query)?, views)).await
    }

    async fn plan_within(&self, query: Query, views: &[&str]) -> Result<LogicalPlan> {
        let outside = self.outside.filter(|_| views.is_empty());
        if let Some(plan) = outside.and_then(|outside| outside.query.as_ref()) {
            return self.adopt(plan).await;
        }
        check_lists(&query.syntax)?;
        self.is_large
            .fetch_or(query.terms > QUICK_TERMS_MAX || query.depth > SHALLOW_DEPTH, Relaxed);
        // A name that fails to resolve may be that of a WITH query, so its error waits for its use.
        let mut sources = HashMap::with_capacity(query.relations.len());
        for (name, relation) in query.relations {
            let provider = match outside.and_then(|outside| outside.tables.get(&name)) {
                Some(plan) => Ok(Arc::new(ViewTable::new(self.adopt(plan).await?, None)) as _),
                None => self.resolve(&name, &relation, views).await,
            };
            sources.insert(name, provider.map(provider_as_source));
        }
        let names = Names { outside, ..self.names(sources) };
        let statement = ast::Statement::Query(query.syntax);
        let plan = self.compute(|| {
            SqlToRel::new(&names).sql_statement_to_plan_with_context(statement, &mut names.scope())
        })?;
        size::check(&plan, &self.parameters)?;
        Ok(plan)
    }

    /// Does a step of planning, such that it can be stopped and holds up no other statement.
    fn compute<T>(&self, step: impl FnOnce() -> T) -> T {
        let step = || if self.is_large.load(Relaxed) { supervision::aside(step) } else { step() };
        match self.ticket {
            Some(ticket) => ticket.within(step),
            // A query is polled within its ticket.
            None => step(),
        }
    }

    async fn computed<F: Future>(&self, step: F) -> F::Output {
        let mut step = pin!(step);
        poll_fn(|context| self.compute(|| step.as_mut().poll(context))).await
    }

    /// A table or a view. It may be kept: each scan of it sees the newest rows.
    pub async fn provider(&self, name: &str) -> Result<Arc<dyn TableProvider>> {
        self.resolve(&TableReference::bare(self.stored_name(name)), &Relation::Named, &[]).await
    }

    fn names(&self, sources: Sources) -> Names<'_> {
        Names {
            context: &self.context,
            sources,
            parameters: &self.parameters,
            now: self.started,
            reads: Some(&self.sources),
            outside: None,
        }
    }

    async fn resolve(
        &self,
        reference: &TableReference,
        relation: &Relation,
        views: &[&str],
    ) -> Result<Arc<dyn TableProvider>> {
        let name = reference.table();
        if let Relation::Past(as_of) = relation {
            return Box::pin(self.resolve_past(name, as_of, views)).await;
        }
        let is_ours = is_public(reference);
        let is_named = is_ours && *relation == Relation::Named;
        self.sources.lock().push(if is_named {
            Source::Named(name.to_owned())
        } else {
            Source::Other
        });
        if let Relation::Files(options) = relation {
            let patterns = [name.to_owned()];
            return Box::pin(async {
                Files::find(self, &patterns, options).await?.provider().await
            })
            .await;
        }
        if !is_ours {
            let table = match (reference.catalog().unwrap_or(CATALOG), reference.schema()) {
                (CATALOG, Some(SYSTEM)) => system::table(self, name)?,
                (CATALOG, Some(INFORMATION_SCHEMA)) => {
                    Box::pin(self.information_table(name, views)).await?
                }
                _ => None,
            };
            return table.ok_or_else(|| no_such_table(&reference.to_string()));
        }
        self.require(name, Rights::READ)?;
        if self.catalog().view(name).is_none() {
            let (tables, table) = (&self.database.tables, self.table(name)?);
            return Ok(if self.is_kept {
                tables.table_provider(table)?
            } else {
                tables.scan_provider(table)
            });
        }
        if views.contains(&name) {
            return Err(Error::invalid(format!("the view `{name}` would read itself")));
        }
        let plan = self
            .plan_named_view(name, &[views, &[name]].concat())
            .await
            .map_err(|cause| cause.within(format_args!("the view `{name}`")))?;
        Ok(Arc::new(ViewTable::new(plan, None)))
    }

    /// Settles the plan's types.
    pub fn analyze(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let state = &self.context.state;
        let (analyzer, options) = (state.analyzer(), state.config_options());
        Ok(self.compute(|| analyzer.execute_and_check(plan, options, |_, _| {}))?)
    }

    pub fn optimize(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let (optimizer, plan) = (self.context.state.optimizer(), self.analyze(plan)?);
        Ok(self.compute(|| optimizer.optimize(plan, self, |_, _| {}))?)
    }

    /// The same batches, until the statement is stopped.
    pub fn watched(&self, batches: Batches) -> Batches {
        match self.ticket {
            Some(ticket) => ticket.watch(batches).boxed(),
            None => batches,
        }
    }

    /// Optimizes a plan and starts it.
    pub async fn execute(&self, plan: LogicalPlan) -> Result<SendableRecordBatchStream> {
        self.execute_with(&self.context.state, plan).await
    }

    async fn execute_with(
        &self,
        state: &SessionState,
        plan: LogicalPlan,
    ) -> Result<SendableRecordBatchStream> {
        let plan = self.plan_physical_with(state, plan).await?;
        let plan = self.pinned(plan, &self.shared_snapshot())?;
        let spread = self.computed(self.spread(&plan)).await?;
        self.run(spread.unwrap_or(plan))
    }

    /// Optimizes a plan, for [`Self::start`].
    pub async fn plan_physical(&self, plan: LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        self.plan_physical_with(&self.context.state, plan).await
    }

    async fn plan_physical_with(
        &self,
        state: &SessionState,
        plan: LogicalPlan,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let plan = self.optimize(plan)?;
        Ok(self.computed(state.query_planner().create_physical_plan(&plan, state)).await?)
    }

    pub fn start(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        snapshot: SharedSnapshot,
    ) -> Result<SendableRecordBatchStream> {
        self.run(self.pinned(plan, &snapshot)?)
    }

    fn run(&self, plan: Arc<dyn ExecutionPlan>) -> Result<SendableRecordBatchStream> {
        let batches = self.compute(|| execute_stream(plan, self.context.task.clone()))?;
        Ok(Box::pin(RecordBatchStreamAdapter::new(batches.schema(), self.watched(batches.boxed()))))
    }

    /// Has every scan read this snapshot, however late it starts.
    pub fn pinned(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        snapshot: &SharedSnapshot,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        crate::pin::pinned(plan, &self.database.tables.storage, snapshot)
    }

    pub async fn explain(&self, explain: Explain) -> Result<SendableRecordBatchStream> {
        let query = Arc::new(self.plan_query(explain.query).await?);
        // DataFusion checks the options while it plans a statement, so it is given a stand-in.
        let stand_in = ast::Statement::Query(syntax::parse_query("SELECT 1")?.syntax);
        let statement = Box::new(Parsed::Statement(Box::new(stand_in)));
        let statement = Parsed::Explain(ExplainStatement { options: explain.options, statement });
        let mut plan =
            SqlToRel::new(&Names::without_tables(&self.context)).statement_to_plan(statement)?;
        match &mut plan {
            LogicalPlan::Explain(explain) => {
                explain.stringified_plans =
                    vec![query.to_stringified(PlanType::InitialLogicalPlan)];
                explain.plan = query.clone();
            }
            LogicalPlan::Analyze(analyze) => analyze.input = query.clone(),
            _ => unreachable!("EXPLAIN plans to one of those"),
        }
        let spread = Box::pin(self.state_for_spread(&query)).await?;
        let is_pinned = spread.is_some();
        let mut state = spread.unwrap_or_else(|| self.context.state.clone());
        state.mark_start_execution();
        let plan = self.computed(state.create_physical_plan(&plan)).await?;
        let plan = if is_pinned { plan } else { self.pinned(plan, &self.shared_snapshot())? };
        self.with_view_notes(&query, execute_stream(plan, self.context.task.clone())?)
    }
}

/// Gives the optimizer this statement's own time and aliases, which would otherwise take a copy of
/// the whole session.
impl OptimizerConfig for Planner<'_> {
    fn query_execution_start_time(&self) -> Option<DateTime<Utc>> {
        Some(self.started)
    }

    fn alias_generator(&self) -> &Arc<AliasGenerator> {
        &self.aliases
    }

    fn options(&self) -> Arc<ConfigOptions> {
        self.context.options().clone()
    }

    fn function_registry(&self) -> Option<&dyn FunctionRegistry> {
        Some(&self.context.state)
    }
}

pub(crate) fn is_public(reference: &TableReference) -> bool {
    reference.catalog().is_none_or(|catalog| catalog == CATALOG)
        && reference.schema().is_none_or(|schema| schema == PUBLIC)
}

pub(crate) fn is_taken(catalog: &Catalog, name: &str) -> bool {
    catalog.table_named(name).is_some() || catalog.view(name).is_some()
}

pub(crate) fn no_such_table(name: &str) -> Error {
    let remedy = match name.contains('/') || Files::has_known_extension(name) {
        true => "to read a file, put its path in single quotes",
        false => "SHOW TABLES lists those there are",
    };
    Error::invalid(format!("there is no table or view named `{name}`; {remedy}"))
        .because(Cause::NoSuchTable)
}
