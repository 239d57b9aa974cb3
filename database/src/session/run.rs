//! Takes a statement from its text to its rows: records it, admits it, and runs it.

use std::num::NonZero;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use fulmar_catalog::{Rights, Scope};
use fulmar_realtime::{Arrival, InLine};
use futures::{FutureExt, StreamExt};

use super::Session;
use super::conduct::Priority;
use crate::activity::{Running, Ticket};
use crate::command::Weight;
use crate::database::Call;
use crate::limits::STATEMENT_BYTES;
use crate::rows::Body;
use crate::stack::poll_with_room;
use crate::statements::dispatch;
use crate::syntax::{Insert, Statement, changed_table};
use crate::{
    Command, Error, Outcome, ParamValues, Prepared, Result, Resume, Rows, ScalarValue, resume,
};

/// Measured, of the tokens and the syntax tree of a long `INSERT … VALUES`.
const BYTES_FOR_EACH_TOKEN: usize = 512;
const UNCOUNTED_BYTES_MAX: usize = 1 << 20;

/// A driver may describe a statement a few times before it runs it once.
const DESCRIPTIONS_A_STATEMENT: NonZero<u32> = NonZero::new(4).unwrap();

/// What a rate limit counts.
#[derive(Clone, Copy)]
pub(super) enum Allowance {
    Statements,
    /// Apart, or they could use up what their own statements need.
    Descriptions,
}

impl Session {
    /// Runs one statement. A change has been made by the time this returns; a query runs as its
    /// rows are read. Dropping the future or the rows cancels it.
    pub async fn sql(&self, text: &str) -> Result<Rows> {
        self.sql_with(text, ParamValues::List(Vec::new())).await
    }

    /// Runs one statement with values for `$1`, `$2`, … (or `?`), or for `$name`.
    pub async fn sql_with(&self, text: &str, parameters: impl Into<ParamValues>) -> Result<Rows> {
        match Prepared::new(text) {
            Ok(prepared) => self.start(prepared, parameters.into()).await,
            Err(error) => Err(self.note_unread(text, error)),
        }
    }

    /// As [`Self::sql_with`], without reading the text again.
    pub async fn execute(
        &self,
        statement: &Prepared,
        parameters: impl Into<ParamValues>,
    ) -> Result<Rows> {
        self.start(statement.clone(), parameters.into()).await
    }

    /// As [`Self::execute`], for a query with `ORDER BY`. Each batch has a
    /// [`resume_token`](crate::resume_token), with which any session of the database can run the
    /// same statement, with the same parameters, for the rows after that batch.
    pub async fn execute_resumable(
        &self,
        statement: &Prepared,
        parameters: impl Into<ParamValues>,
        from: Resume,
    ) -> Result<Rows> {
        self.start(statement.resuming(from), parameters.into()).await
    }

    /// Records a statement that could not even be cut into tokens.
    fn note_unread(&self, text: &str, error: Error) -> Error {
        let text = if text.len() > STATEMENT_BYTES.most { "…" } else { text };
        self.end(self.begin(&text.into()), Err(error)).expect_err("it was given an error")
    }

    #[inline(never)]
    fn start(&self, prepared: Prepared, parameters: ParamValues) -> Call<'_, Rows> {
        Box::pin(async move {
            let running = self.begin(prepared.shared_text());
            let outcome = without_panics(self.admit(prepared, parameters, &running)).await;
            self.end(running, outcome)
        })
    }

    /// Every statement starts here.
    pub(super) fn begin(&self, text: &Arc<str>) -> Running {
        let (database, caller) = (self.shared(), &self.0.caller);
        let ceiling = caller.client.as_ref().and(database.admission.options.statement_timeout_max);
        let timeout = self.0.conduct.lock().timeout.into_iter().chain(ceiling).min();
        let mut running = database.activity.begin(caller, text, timeout);
        running.attempt.0 = self.0.transactions.open();
        running
    }

    /// Every statement ends here, but for the rows that a query has yet to compute.
    pub(super) fn end(&self, mut running: Running, outcome: Result<Rows>) -> Result<Rows> {
        let mut rows = outcome.inspect_err(|error| running.finish(Some(error)))?;
        rows.transaction = running.attempt.0.take();
        let Body::Complete(batches) = &rows.body else {
            rows.running = Some(running);
            return Ok(rows);
        };
        running.count(match rows.outcome() {
            Outcome::Count(count) => {
                // What the leader has written for another node is counted there.
                let written = if rows.is_repeat() || self.2.is_some() { 0 } else { count };
                self.shared().activity.rows_written.fetch_add(written, Relaxed);
                count
            }
            _ => batches.as_slice().iter().map(|batch| batch.num_rows() as u64).sum(),
        });
        running.finish(None);
        Ok(rows)
    }

    /// Counts a statement against a client's rate limit.
    pub(super) fn spend(&self) -> Result<()> {
        self.spend_of(Allowance::Statements)
    }

    pub(super) fn spend_of(&self, allowance: Allowance) -> Result<()> {
        let (database, Some(client)) = (self.shared(), &self.0.caller.client) else {
            return Ok(());
        };
        database.activity.check_open()?;
        database.check_takes_clients()?;
        let own = self.0.database.users().rate_limit(&client.user);
        let (admission, name) = (&database.admission, client.user.name());
        let Some(rate) = own.or(admission.options.rate_limit) else { return Ok(()) };
        match allowance {
            Allowance::Statements => admission.rates.spend(name, rate),
            Allowance::Descriptions => {
                let rate = rate.saturating_mul(DESCRIPTIONS_A_STATEMENT);
                admission.description_rates.spend(name, rate)
            }
        }
    }

    pub(super) fn priority(&self) -> Priority {
        self.0.conduct.lock().priority
    }

    async fn admit(
        &self,
        prepared: Prepared,
        parameters: ParamValues,
        ticket: &Arc<Ticket>,
    ) -> Result<Rows> {
        let (values, weight) = (prepared.bind(&parameters)?, prepared.weight());
        if weight != Weight::Control {
            self.spend()?;
        }
        if let Some(node) = &self.shared().node
            && self.belongs_on_leader(prepared.command())
        {
            return Box::pin(self.run_on_leader(node, prepared, values, ticket)).await;
        }
        if let Some(coordinator) = &self.shared().coordinator
            && prepared.outside().is_none()
            && let Some(rows) =
                Box::pin(self.run_where_cached(coordinator, &prepared, &values, ticket)).await?
        {
            return Ok(rows);
        }
        self.admit_here(prepared, values, ticket).await
    }

    /// For a statement that is to run on this node.
    pub(super) async fn admit_here(
        &self,
        prepared: Prepared,
        values: Vec<ScalarValue>,
        ticket: &Arc<Ticket>,
    ) -> Result<Rows> {
        let weight = prepared.weight();
        let is_direct =
            self.0.caller.client.is_none() || matches!(weight, Weight::Control | Weight::Light);
        let _syntax = if is_direct { None } else { self.reserve_for(&prepared)? };
        let place = match self.line_up(&prepared) {
            Some(arrival) => Some(ticket.queue_for(arrival.start()).await?),
            None => None,
        };
        if is_direct {
            return self.perform(prepared, values, ticket, place).await;
        }
        let (admission, priority) = (&self.shared().admission, self.priority());
        if weight == Weight::Query && priority != Priority::Low {
            let start = self.movable(prepared.clone(), values.clone(), ticket, None);
            let trial = pin!(admission.try_as_small(prepared.shape(), start));
            if let Some(rows) = ticket.unless_stopped(trial).await? {
                return Ok(rows);
            }
        }
        let lane = match (priority, weight) {
            (Priority::High, _) | (Priority::Auto, Weight::Bulk) => &admission.high,
            _ => &admission.low,
        };
        let shape = prepared.shape();
        if weight == Weight::Query && admission.rides(shape) {
            let start = self.movable(prepared.clone(), values.clone(), ticket, None);
            let mut seated = Box::pin(admission.try_in_seat(lane, shape, ticket, start));
            if let Some(rows) = ticket.unless_stopped(seated.as_mut()).await? {
                return Ok(rows);
            }
        }
        let statement = self.movable(prepared, values, ticket, place);
        let mut run = Box::pin(admission.run_in_lane(lane, shape, ticket, statement));
        // The threads of low priority may be slow to notice.
        if weight == Weight::Query { ticket.unless_stopped(run.as_mut()).await } else { run.await }
    }

    /// Gives a `DELETE` or an `UPDATE` its place among its table's, before anything can overtake it.
    /// One whose user may not change the table gets none, so that it holds nobody up.
    fn line_up(&self, prepared: &Prepared) -> Option<Arrival> {
        let is_change = matches!(prepared.command(), Command::Update | Command::Delete);
        if !is_change || self.0.transactions.open().is_some() {
            return None;
        }
        let (store, name) =
            (&self.shared().tables.store, changed_table(prepared.text(), prepared.tokens())?);
        if let Some(user) = self.user() {
            let snapshot = store.current();
            let table = Scope::Table(snapshot.catalog.table_named(&name)?.id);
            if user.has_lost([(table, Rights::WRITE)].iter(), &snapshot).unwrap_or(true) {
                return None;
            }
        }
        Some(store.line_up(name))
    }

    /// Counts a long statement's own memory, while it waits and while it is planned.
    fn reserve_for(&self, prepared: &Prepared) -> Result<Option<MemoryReservation>> {
        let bytes = prepared.tokens().list.len() * BYTES_FOR_EACH_TOKEN;
        if bytes < UNCOUNTED_BYTES_MAX {
            return Ok(None);
        }
        let pool = self.shared().context.task.memory_pool();
        let reservation = MemoryConsumer::new("Reading the statement").register(pool);
        reservation.try_grow(bytes)?;
        Ok(Some(reservation))
    }

    /// [`Self::perform`], for any thread to run.
    fn movable(
        &self,
        prepared: Prepared,
        values: Vec<ScalarValue>,
        ticket: &Arc<Ticket>,
        place: Option<InLine>,
    ) -> Call<'static, Rows> {
        let (session, ticket) = (self.share(), ticket.clone());
        Box::pin(async move { session.perform(prepared, values, &ticket, place).await })
    }

    /// Runs a statement on this thread.
    async fn perform(
        &self,
        prepared: Prepared,
        values: Vec<ScalarValue>,
        ticket: &Arc<Ticket>,
        place: Option<InLine>,
    ) -> Result<Rows> {
        let (command, outside) = (prepared.command(), prepared.outside().cloned());
        // A write is stopped through its input, so that it is never dropped while it commits.
        let may_be_dropped = prepared.weight() == Weight::Query
            || matches!(
                command,
                Command::Optimize | Command::Refresh | Command::Checkpoint | Command::Vacuum
            );
        let run = pin!(async {
            if let Some(from) = prepared.resume() {
                return resume::run(self, &prepared, values, from).await;
            }
            if command.controls_transaction()
                && let Statement::Transaction(control) = prepared.clone().parse()?
            {
                return self.control(control).await;
            }
            let mut planner = self.planner_for(command).await?.for_statement(values);
            planner.ticket = Some(ticket).filter(|_| !may_be_dropped);
            planner.statement = Some(ticket);
            planner.outside = outside.as_deref();
            let (plans, text) = (&planner.database.plans, prepared.text());
            if outside.is_none()
                && let Some(rows) = plans.run(&planner, text, prepared.tokens()).await
            {
                return Ok(Rows::new(rows).read_by(&planner));
            }
            let statement = prepared.parse()?;
            let is_deep = match &statement {
                Statement::Query(query) | Statement::Insert(Insert { query, .. }) => {
                    outside.is_some() || planner.is_deep(query)
                }
                _ => true,
            };
            let run = Box::pin(dispatch::run(self, planner, statement, place));
            if is_deep { poll_with_room(run).await } else { run.await }
        });
        let mut rows = if may_be_dropped { ticket.unless_stopped(run).await? } else { run.await? };
        rows.command = command;
        if let Some(batches) = rows.take_stream() {
            rows.body = Body::Streaming(ticket.watch(batches).boxed());
        }
        Ok(rows)
    }
}

/// A statement shares nothing that a panic could leave half changed.
pub(super) fn without_panics<T>(
    work: impl Future<Output = Result<T>>,
) -> impl Future<Output = Result<T>> {
    let caught = AssertUnwindSafe(work).catch_unwind();
    caught.map(|outcome| outcome.unwrap_or_else(|panic| Err(Error::panicked(panic.as_ref()))))
}
