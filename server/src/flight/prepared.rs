//! Prepared statements. One runs once for each row of its parameters.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::datatypes::{Field, Schema};
use arrow_flight::sql::{
    ActionCreatePreparedStatementRequest, ActionCreatePreparedStatementResult,
};
use bytes::Bytes;
use fulmar_database::{
    Error, Outcome, ParamValues, Prepared, Result, Resume, Rows, ScalarValue, Written,
};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::call::{Call, commit};
use super::leases::random_name;
use super::portable;
use super::tickets::Answer;
use super::upload::{self, Messages};

/// What the tokens of a statement take for each byte of its text, at worst.
const BYTES_FOR_A_CHARACTER: usize = 90;
/// It makes a user's budget some 16,000 statements at most.
const STATEMENT_BYTES_MIN: usize = 16 << 10;

#[derive(Clone)]
pub(super) struct Statement {
    pub prepared: Prepared,
    /// `None` until the client binds some, which may then be no rows at all.
    parameters: Option<Vec<RecordBatch>>,
}

impl Statement {
    fn bytes(&self) -> usize {
        let parameters = self.parameters.iter().flatten().map(batch_bytes).sum::<usize>();
        (self.prepared.text().len() * BYTES_FOR_A_CHARACTER + parameters).max(STATEMENT_BYTES_MIN)
    }

    /// The values for each run.
    fn runs(&self) -> impl Iterator<Item = Result<ParamValues>> + Send + use<> {
        let unbound = self.parameters.is_none().then(|| Ok(ParamValues::List(Vec::new())));
        let bound = self.parameters.clone().into_iter().flatten().flat_map(|batch| {
            (0..batch.num_rows()).map(move |row| {
                let values = batch.columns().iter().map(|it| ScalarValue::try_from_array(it, row));
                Ok(values.collect::<Result<Vec<_>, _>>()?.into())
            })
        });
        unbound.into_iter().chain(bound)
    }
}

/// Its columns are slices of one message, which would otherwise be counted for each.
fn batch_bytes(batch: &RecordBatch) -> usize {
    let sizes = batch.columns().iter().map(|column| column.to_data().get_slice_memory_size());
    size_of::<RecordBatch>() + sizes.flatten().sum::<usize>()
}

impl Call {
    pub(super) async fn prepare(
        &self,
        request: ActionCreatePreparedStatementRequest,
    ) -> Result<ActionCreatePreparedStatementResult> {
        self.client.check_transaction(request.transaction_id.as_ref())?;
        let prepared = Prepared::new(&request.query)?;
        let description = self.session().describe(&prepared, &[]).await?;
        let parameters = description.parameters.iter().zip(1..);
        let parameters =
            parameters.map(|(it, number)| Field::new(format!("${number}"), it.clone(), true));
        let handle = random_name();
        let result = ActionCreatePreparedStatementResult {
            prepared_statement_handle: handle.clone(),
            dataset_schema: portable::schema_bytes(&description.schema)?,
            parameter_schema: portable::schema_bytes(&Schema::new(parameters.collect::<Vec<_>>()))?,
        };
        self.keep(handle, Statement { prepared, parameters: None });
        Ok(result)
    }

    fn keep(&self, handle: Bytes, statement: Statement) {
        self.flight.statements.put(handle, self.owner(), statement.bytes(), statement);
    }

    pub(super) fn statement(&self, handle: &[u8]) -> Result<Arc<Statement>> {
        self.flight.statements.get(handle, Some(self.owner())).ok_or_else(|| {
            Error::invalid("the prepared statement is unknown, closed or expired; prepare it again")
        })
    }

    /// The statement with the uploaded parameters in place of any earlier ones.
    async fn with_parameters(&self, handle: &[u8], messages: Messages) -> Result<Statement> {
        let prepared = self.statement(handle)?.prepared.clone();
        let bytes_max = self.flight.shared.options.body_bytes_max;
        let upload = upload::decode(messages, bytes_max).await?;
        let Some((_, mut batches)) = upload.filter(|(schema, _)| !schema.fields().is_empty())
        else {
            return Ok(Statement { prepared, parameters: None });
        };
        let (mut parameters, mut bytes) = (Vec::new(), 0);
        while let Some(batch) = batches.try_next().await? {
            bytes += batch_bytes(&batch) as u64;
            upload::check_size(bytes, bytes_max)?;
            parameters.push(batch);
        }
        Ok(Statement { prepared, parameters: Some(parameters) })
    }

    pub(super) async fn bind(&self, handle: &[u8], messages: Messages) -> Result<()> {
        let statement = self.with_parameters(handle, messages).await?;
        self.keep(Bytes::copy_from_slice(handle), statement);
        Ok(())
    }

    /// The rows of a query's runs follow one another.
    pub(super) async fn query(&self, handle: &[u8]) -> Result<Answer> {
        let statement = self.statement(handle)?;
        let (prepared, mut runs) = (statement.prepared.clone(), statement.runs().peekable());
        let first = runs.next().transpose()?;
        if !prepared.command().returns_rows() && (first.is_none() || runs.peek().is_some()) {
            let count = self.run_all(&statement).await?.rows;
            let column: ArrayRef = Arc::new(UInt64Array::from(vec![count]));
            let answer = RecordBatch::try_from_iter([("count", column)])?.into();
            return Ok(Answer { outcome: Outcome::Count(count), ..answer });
        }
        let Some(first) = first else {
            let schema = self.session().describe(&prepared, &[]).await?.schema.clone();
            return Ok(RecordBatch::new_empty(schema).into());
        };
        let answer = Answer::from(self.session().execute(&prepared, first).await?);
        let client = self.client.clone();
        let rest = stream::iter(runs).and_then(move |values| {
            let (client, prepared) = (client.clone(), prepared.clone());
            async move { client.session.execute(&prepared, values).await }
        });
        Ok(Answer { batches: answer.batches.chain(rest.try_flatten()).boxed(), ..answer })
    }

    pub(super) async fn resumable_query(&self, handle: &[u8], from: Resume) -> Result<Answer> {
        let statement = self.statement(handle)?;
        let values = statement.runs().exactly_one().map_err(|_| {
            Error::invalid("a query with resume tokens takes one row of parameters")
        })??;
        let rows = self.session().execute_resumable(&statement.prepared, values, from).await?;
        Ok(Answer::resumable(rows))
    }

    pub(super) async fn update(&self, handle: &[u8], messages: Messages) -> Result<Written> {
        let statement = self.with_parameters(handle, messages).await?;
        match statement.parameters {
            Some(_) => self.run_all(&statement).await,
            // Some clients bind with one call, and run with another.
            None => self.run_all(&*self.statement(handle)?).await,
        }
    }

    /// All the runs take effect or none, and they wait for the disk once.
    async fn run_all(&self, statement: &Statement) -> Result<Written> {
        // A session of their own, so that the transaction ends if this call is dropped.
        let mut own = None;
        if !self.client.is_in_transaction() && statement.runs().nth(1).is_some() {
            let session = own.insert(self.new_session());
            session.set("timezone", &self.session().time_zone())?;
            session.sql("BEGIN").await?;
        }
        let session = own.as_ref().unwrap_or(self.session());
        let (mut rows, mut is_repeat) = (0, None);
        for values in statement.runs() {
            let written = finish(session.execute(&statement.prepared, values?).await?).await?;
            rows += written.rows;
            *is_repeat.get_or_insert(true) &= written.is_repeat;
            tokio::task::coop::consume_budget().await;
        }
        if let Some(session) = &own {
            commit(session).await?;
        }
        Ok(Written { rows, is_repeat: is_repeat == Some(true) })
    }
}

/// Runs a statement to its end, and gives the number of rows that it wrote.
pub(super) async fn finish(mut rows: Rows) -> Result<Written> {
    while rows.try_next().await?.is_some() {}
    let count = if let Outcome::Count(count) = rows.outcome() { count } else { 0 };
    Ok(Written { rows: count, is_repeat: rows.is_repeat() })
}
