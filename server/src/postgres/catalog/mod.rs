//! `pg_catalog` and `information_schema`, as Postgres's tools expect them.
//!
//! A query that reads nothing else is answered here, from a small DataFusion session that holds only
//! what its user may see. It is first rewritten into what DataFusion can plan. No query of a user's
//! table comes this way, so no rewrite can change an answer about data.

mod emptiness;
mod expressions;
mod functions;
mod relations;
mod rewrite;
mod syntax;
mod tables;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{SQLOptions, SessionConfig, SessionContext};
use datafusion::sql::parser::Statement as Planned;
use datafusion::sql::sqlparser::ast::Statement;
use fulmar_database::{Error, ScalarValue, Supervised, safeguards};
use futures::TryStreamExt;
use tokio::runtime::{Builder, Runtime};
use tokio_util::task::AbortOnDropHandle;

use super::backend::Backend;
use super::cursor::Cursor;
use super::fault::{Fault, Result, code};
use super::values::{Decoder, arrow_type};
pub(super) use functions::is_function;
pub(super) use relations::is_name;
use rewrite::{Findings, NAME_END};
use tables::Snapshot;

pub(super) const DATABASE: &str = "fulmar";
pub(super) const SCHEMA: &str = "public";

/// Tools send up to some 6,000 bytes.
const QUERY_BYTES_MAX: usize = 64 << 10;
const MEMORY_BYTES_MAX: usize = 128 << 20;
const DURATION_MAX: Duration = Duration::from_secs(10);

/// These queries wait in no queue, so they all share one thread, whose stack suits the deepest.
static THREAD: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(1).thread_name("pg-catalog").thread_stack_size(256 << 20);
    builder.enable_time().build().expect("a thread can be started")
});

/// Ours, whose results can be larger than their arguments.
const GROWING: [&str; 2] = ["format", "quote_ident"];

static STATE: LazyLock<SessionState> = LazyLock::new(|| {
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(MEMORY_BYTES_MAX, 1.0).build_arc();
    let builder = SessionStateBuilder::new_with_default_features()
        .with_config(SessionConfig::new().with_target_partitions(1))
        .with_runtime_env(runtime.expect("it only sets a limit"));
    let mut state = builder.build();
    safeguards::install(&mut state).expect("a session takes any function");
    // In Postgres it gives rows, and here it would give one list.
    state.deregister_udf("generate_series").expect("a session gives up any function");
    state
});

/// A query of the catalog alone.
#[derive(Clone)]
pub(super) struct Query {
    text: Arc<str>,
    pub parameter_count: usize,
}

impl Query {
    pub fn recognise(text: &str, parameter_count: usize) -> Option<Self> {
        let mut query = (text.len() <= QUERY_BYTES_MAX).then(|| syntax::parse(text).ok())??;
        relations::reads_only_catalog(&mut query).then(|| {
            let is_asyncpg = text.starts_with("WITH RECURSIVE typeinfo_tree(");
            let asyncpg = "SELECT * FROM typeinfo_tree WHERE oid = ANY($1::oid[])";
            Self { text: if is_asyncpg { asyncpg } else { text }.into(), parameter_count }
        })
    }

    /// Without `values`, the parameters stay in the plan.
    async fn plan(
        &self,
        snapshot: Snapshot,
        values: Option<&[ScalarValue]>,
    ) -> Result<(SessionContext, LogicalPlan, Findings)> {
        let mut query = syntax::parse(&self.text)?;
        safeguards::check_lists(&query)?;
        let findings = rewrite::rewrite(&mut query, &snapshot, values)?;
        let state = SessionStateBuilder::new_from_existing(STATE.clone())
            .with_config(SessionConfig::new().with_target_partitions(1))
            .with_catalog_list(Arc::new(datafusion::catalog::MemoryCatalogProviderList::new()));
        let context = SessionContext::new_with_state(state.build());
        for name in &findings.tables {
            context.register_table(name.as_str(), snapshot.table(name)?)?;
        }
        functions::install(&context, snapshot);
        for name in GROWING {
            context.register_udf(safeguards::bounded_by_arguments(context.udf(name)?));
        }
        let statement = Planned::Statement(Box::new(Statement::Query(query)));
        let plan = context.state().statement_to_plan(statement).await?;
        let only_queries = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false);
        only_queries.verify_plan(&plan)?;
        safeguards::check_types(&plan)?;
        Ok((context, plan, findings))
    }
}

/// The types of the parameters, and the columns.
pub(super) async fn describe(
    query: &Query,
    backend: &mut Backend,
) -> Result<(Vec<Decoder>, SchemaRef)> {
    let supervised = backend.session.supervise_planning(&query.text)?;
    let (query, snapshot) = (query.clone(), Snapshot::take(backend, &query.text).await?);
    let description = on_thread(&supervised, async move {
        let (_, plan, mut findings) = query.plan(snapshot, None).await?;
        let inferred: HashMap<_, _> = plan.get_parameter_types().unwrap_or_default();
        let parameters = (1..=query.parameter_count).map(|number| {
            let name = format!("${number}");
            let cast = findings.parameter_types.remove(&name);
            let cast =
                cast.and_then(|sent| Some(Decoder { wanted: arrow_type(&sent, "UTC")?, sent }));
            let inferred = inferred.get(&name).cloned().flatten();
            cast.unwrap_or_else(|| Decoder::of(&inferred.unwrap_or(DataType::Utf8)))
        });
        Ok((parameters.collect(), as_named(plan.schema().as_arrow())))
    })
    .await?;
    supervised.forget();
    Ok(description)
}

pub(super) async fn run(
    query: &Query,
    values: Vec<ScalarValue>,
    backend: &mut Backend,
) -> Result<Cursor> {
    let supervised = backend.session.supervise(&query.text)?;
    let (query, snapshot) = (query.clone(), Snapshot::take(backend, &query.text).await?);
    let (schema, batches, findings) = on_thread(&supervised, async move {
        let (context, plan, findings) = query.plan(snapshot, Some(&values)).await?;
        let plan = context.state().create_physical_plan(&plan).await?;
        let mut stream = safeguards::execute_stream(plan, context.task_ctx())?;
        let (schema, mut batches, mut bytes) = (as_named(&stream.schema()), Vec::new(), 0);
        while let Some(batch) = stream.try_next().await? {
            bytes += batch.get_array_memory_size();
            if bytes > MEMORY_BYTES_MAX {
                return Err(too_much(format_args!("{MEMORY_BYTES_MAX} bytes of rows")));
            }
            batches.push(batch);
            tokio::task::yield_now().await;
        }
        Ok((schema, batches, findings))
    })
    .await?;
    supervised.finish(batches.iter().map(|batch| batch.num_rows() as u64).sum());
    for (name, value, is_local) in findings.settings {
        backend.settings.set(&backend.session, &name, Some(&value), is_local)?;
    }
    Ok(Cursor::of_batches("SELECT", schema, batches))
}

async fn on_thread<T: Send + 'static>(
    supervised: &Supervised,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let work = tokio::time::timeout(DURATION_MAX, AbortOnDropHandle::new(THREAD.spawn(work)));
    // The record takes the message, and the client the SQLSTATE too.
    let mut fault = None;
    let outcome = supervised.run(async {
        let outcome =
            work.await.unwrap_or_else(|_| Ok(Err(too_much(format_args!("{DURATION_MAX:?}")))));
        outcome?.map_err(|own| Error::invalid(&fault.insert(own).message))
    });
    let outcome = outcome.await;
    outcome.map_err(|error| fault.unwrap_or_else(|| error.into()))
}

fn too_much(limit: std::fmt::Arguments) -> Fault {
    let message = format!("a query of the catalog may take at most {limit}; ask for less");
    Fault::new(code::PROGRAM_LIMIT_EXCEEDED, message)
}

/// Drops what was added to the columns' names to tell them apart.
fn as_named(schema: &Schema) -> SchemaRef {
    let fields = schema.fields().iter().map(|field| {
        field.as_ref().clone().with_name(field.name().split(NAME_END).next().unwrap_or_default())
    });
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}
