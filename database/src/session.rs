//! Runs statements.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use parking_lot::Mutex;

use crate::database::Call;
use crate::planning::Planner;
use crate::settings::Context;
use crate::stack::poll_with_room;
use crate::statements::{export, insert, show, tables, views};
use crate::syntax::{self, Insert, Statement};
use crate::{Database, Error, ParamValues, Result, Rows, load};

/// Runs statements, and holds what `SET` has set. It may be shared between threads.
#[derive(Debug)]
pub struct Session {
    database: Database,
    context: Mutex<Arc<Context>>,
}

impl Session {
    pub(crate) fn new(database: Database) -> Self {
        Self { context: Mutex::new(database.0.context.clone()), database }
    }

    /// Runs one statement. A change has been made by the time this returns; a query runs as its
    /// rows are read. Dropping the future or the rows cancels it.
    pub async fn sql(&self, text: &str) -> Result<Rows> {
        self.sql_with(text, ParamValues::List(Vec::new())).await
    }

    /// Runs one statement with values for `$1`, `$2`, … (or `?`), or for `$name`.
    pub async fn sql_with(&self, text: &str, parameters: impl Into<ParamValues>) -> Result<Rows> {
        // A statement shares nothing that a panic could leave half changed.
        let run = AssertUnwindSafe(self.start(text, parameters.into()));
        run.catch_unwind().await.unwrap_or_else(|panic| Err(Error::panicked(panic.as_ref())))
    }

    #[inline(never)]
    fn start<'a>(&'a self, text: &'a str, parameters: ParamValues) -> Call<'a, Rows> {
        Box::pin(self.run(text, parameters))
    }

    async fn run(&self, text: &str, parameters: ParamValues) -> Result<Rows> {
        let (tokens, parameters) = syntax::scan(text, parameters)?;
        let context = self.context.lock().clone();
        let planner = Planner::new(&self.database.0, context).await?.for_statement(parameters);
        if let Some(rows) = self.database.0.plans.run(&planner, text, &tokens).await {
            return Ok(Rows::new(rows));
        }
        let statement = syntax::parse_tokens(text, tokens)?;
        let is_deep = match &statement {
            Statement::Query(query) | Statement::Insert(Insert { query, .. }) => {
                planner.is_deep(query)
            }
            _ => true,
        };
        let run = Box::pin(self.run_statement(statement, &planner));
        if is_deep { poll_with_room(run).await } else { run.await }
    }

    async fn run_statement(&self, statement: Statement, planner: &Planner<'_>) -> Result<Rows> {
        let database = &self.database.0;
        match statement {
            Statement::Query(query) => {
                Ok(Rows::new(planner.execute(planner.plan_query(query).await?).await?))
            }
            Statement::Explain(explain) => Ok(Rows::new(planner.explain(explain).await?)),
            Statement::Show(what) => show::show(planner, what).await,
            Statement::CreateTable(create) => tables::create(planner, create).await,
            Statement::DropTables(drop) => tables::drop(planner, drop).await,
            Statement::Truncate(names) => tables::truncate(planner, &names).await,
            Statement::CreateView(create) => views::create(planner, create).await,
            Statement::DropViews(drop) => views::drop(planner, drop).await,
            Statement::Insert(insert) => Rows::counted(insert::insert(planner, insert).await?),
            Statement::CopyFrom(copy) => Rows::counted(load::copy_from(planner, copy).await?),
            Statement::CopyTo(copy) => Rows::counted(export::copy_to(planner, copy).await?),
            Statement::AddFiles { table, patterns } => Rows::number(
                "files",
                database.tables.add_files(planner.table(&table)?, &patterns).await?,
            ),
            Statement::DropFiles { table, patterns } => Rows::number(
                "files",
                database.tables.drop_files(planner.table(&table)?, &patterns).await?,
            ),
            Statement::Checkpoint => Rows::number("version", database.upkeep.checkpoint().await?.0),
            Statement::Optimize(table) => {
                database.upkeep.optimize(planner.table(&table)?.id).await?;
                Ok(Rows::done())
            }
            Statement::Set { name, value } => {
                let mut context = self.context.lock();
                *context = match value {
                    Some(value) => context.with(&name, &value)?,
                    None => context.with_reset(&name, &database.context)?,
                };
                Ok(Rows::done())
            }
        }
    }
}
