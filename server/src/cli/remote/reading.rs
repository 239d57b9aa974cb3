//! Reads a query's rows across broken connections.
//!
//! Rows are handed on only when they will not come again: up to a resume token, or at the end of a
//! short ordered result. Without either, a query can be run again only until its first rows.

use std::collections::VecDeque;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow_flight::sql::Any;
use fulmar_database::{Error, ErrorKind, Outcome, Result};
use futures::{StreamExt, TryStreamExt, stream};

use super::line::{Fault, Reply};
use super::{Outage, Remote};
use crate::flight::Answer;
use crate::resuming::START;

/// Ordering the ties of a top-N could cost much more than running it twice.
const SHORT_ROWS_MAX: u64 = 10_000;

enum Way {
    /// With the last token, or the word that asks for them.
    Resumable(String),
    Short,
    /// With the reason for it.
    Once(String),
}

pub(super) struct Reading {
    remote: Remote,
    command: Any,
    way: Way,
    reply: Option<Reply>,
    schema: SchemaRef,
    held: Vec<RecordBatch>,
    ready: VecDeque<RecordBatch>,
    /// Whether any rows have been handed on.
    has_begun: bool,
    is_over: bool,
}

impl Reading {
    pub async fn start(
        remote: Remote,
        command: Any,
        ordered_rows_max: Option<u64>,
    ) -> Result<Answer> {
        let way = match ordered_rows_max {
            _ if remote.is_in_transaction() => {
                Way::Once("a query in a transaction cannot be continued".to_owned())
            }
            Some(..=SHORT_ROWS_MAX) => Way::Short,
            Some(_) => Way::Resumable(START.to_owned()),
            None => Way::Once("only a query with ORDER BY can be continued".to_owned()),
        };
        let mut reading = Self {
            remote,
            command,
            way,
            reply: None,
            schema: Schema::empty().into(),
            held: Vec::new(),
            ready: VecDeque::new(),
            has_begun: false,
            is_over: false,
        };
        // Until there are rows it may be run again, and then have other columns.
        reading.fill().await?;
        let schema = reading.schema.clone();
        let batches = stream::try_unfold(reading, async |mut reading| {
            reading.fill().await.map_err(|error| {
                Error::new(error.kind(), format!("the output is incomplete: {error}"))
            })?;
            Ok(reading.ready.pop_front().map(|batch| (batch, reading)))
        });
        Ok(Answer::of(Outcome::Rows, schema, batches.boxed()))
    }

    /// Goes on until some rows are ready, or there are no more.
    async fn fill(&mut self) -> Result<()> {
        let mut outage: Option<Outage> = None;
        while self.ready.is_empty() && !self.is_over {
            let Err(fault) = self.step().await else { continue };
            (self.reply, self.held) = (None, Vec::new());
            let cause = match (fault, &self.way) {
                (Fault::Answered(error), Way::Resumable(_))
                    if error.kind() == ErrorKind::Unsupported && !self.has_begun =>
                {
                    self.way = Way::Once(error.to_string());
                    continue;
                }
                // A server that has just taken over another's clients may be busy.
                (Fault::Answered(error), _)
                    if error.kind() == ErrorKind::Unavailable && outage.is_some() =>
                {
                    error
                }
                (Fault::Answered(error), _) => return Err(error),
                (fault, Way::Once(reason)) if self.has_begun => {
                    let message = format!("lost the server, and {reason}. {}", fault.into_error());
                    return Err(Error::new(ErrorKind::Unavailable, message));
                }
                (fault, _) => fault.into_error(),
            };
            self.remote.recover(&mut outage, cause).await?;
        }
        Ok(())
    }

    async fn step(&mut self) -> Result<(), Fault> {
        let Some(reply) = &mut self.reply else {
            let resume = if let Way::Resumable(token) = &self.way { Some(&**token) } else { None };
            let reply = self.remote.line().ask(&self.command, resume).await?;
            self.remote.0.state.lock().is_in_transaction = reply.is_in_transaction;
            (self.schema, self.reply) = (reply.schema.clone(), Some(reply));
            return Ok(());
        };
        let (batch, token) = reply.batches.try_next().await?.unzip();
        self.is_over = batch.is_none();
        self.held.extend(batch.filter(|batch| batch.num_rows() > 0));
        match (&mut self.way, token.flatten()) {
            (Way::Resumable(last), Some(token)) => *last = token,
            (Way::Resumable(_) | Way::Short, _) if !self.is_over => return Ok(()),
            _ => {}
        }
        self.has_begun |= !self.held.is_empty();
        self.ready.extend(self.held.drain(..));
        Ok(())
    }
}
