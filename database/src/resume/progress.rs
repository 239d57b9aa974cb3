//! Follows the rows of a sort: drops those that the client has or does not want, and gives each batch
//! of the rest its token.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{Schema, SchemaRef, UInt64Type};
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use fulmar_exec::batch_of;
use futures::{TryStreamExt, stream};

use super::TOKEN_KEY;
use super::bound::Bound;
use super::plan::Layout;
use super::token::{Tally, Token};
use crate::{Error, Result};

pub(super) struct Progress {
    layout: Layout,
    schema: SchemaRef,
    /// For the rows so far.
    token: Token,
    /// What the client has, until that many rows have passed.
    owed: Option<Tally>,
    /// The keys of the last row so far.
    previous: Option<Vec<ArrayRef>>,
}

impl Progress {
    /// `sorted` begins at the token's bound.
    pub fn follow(
        layout: Layout,
        mut token: Token,
        sorted: SendableRecordBatchStream,
    ) -> SendableRecordBatchStream {
        let all = sorted.schema();
        let fields = all.fields().iter().zip(&layout.names);
        let fields = fields.map(|(field, name)| field.as_ref().clone().with_name(name));
        let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
        let owed = std::mem::replace(&mut token.position.passed, token.position.before);
        let owed = Some(owed).filter(|owed| owed.rows > 0);
        let progress = Self { layout, schema: schema.clone(), token, owed, previous: None };
        let batches = stream::try_unfold((progress, sorted), async |(mut progress, mut sorted)| {
            while let Some(batch) = sorted.try_next().await? {
                if let Some(batch) = progress.take(&batch)? {
                    return Ok::<_, DataFusionError>(Some((batch, (progress, sorted))));
                }
            }
            progress.owed.map_or(Ok(None), |_| Err(changed().into()))
        });
        Box::pin(RecordBatchStreamAdapter::new(schema, batches))
    }

    fn take(&mut self, batch: &RecordBatch) -> Result<Option<RecordBatch>> {
        let Some(last) = batch.num_rows().checked_sub(1) else { return Ok(None) };
        let hashes = batch.column(batch.num_columns() - 1).as_primitive::<UInt64Type>().values();
        let earlier = self.token.position.passed;
        let within = |row: u64| row.saturating_sub(earlier.rows).min(last as u64 + 1) as usize;
        let unwanted = within(self.layout.offset.max(self.owed.map_or(0, |owed| owed.rows)));
        let passed = earlier.with(hashes);
        if let Some(owed) = self.owed.take_if(|owed| owed.rows <= passed.rows)
            && earlier.with(&hashes[..within(owed.rows)]) != owed
        {
            return Err(changed());
        }
        self.token.position.passed = passed;

        let keys = self.layout.keys.iter();
        let keys = keys.map(|key| cast(batch.column(key.column), &key.data_type));
        let keys = keys.collect::<Result<Vec<_>, _>>()?;
        let bound = Bound::near(&self.layout.keys, &keys, last)?;
        let before = bound.rows_before(&self.layout.keys, &keys)?;
        // Unless a row is seen to come before it, the old bound stays: any earlier one will do.
        let is_counted = match &self.previous {
            _ if before > 0 => before <= last,
            Some(previous) => bound.rows_before(&self.layout.keys, previous)? > 0,
            None => false,
        };
        if is_counted {
            self.token.position.bound = bound;
            self.token.position.before = earlier.with(&hashes[..before]);
        }
        self.previous = Some(keys.iter().map(|key| key.slice(last, 1)).collect());

        if unwanted > last {
            return Ok(None);
        }
        let wanted = batch.slice(unwanted, batch.num_rows() - unwanted);
        let metadata = [(TOKEN_KEY.to_owned(), self.token.encode())].into();
        let schema = Schema::new_with_metadata(self.schema.fields().clone(), metadata);
        let columns = wanted.columns()[..schema.fields().len()].to_vec();
        Ok(Some(batch_of(schema.into(), columns, wanted.num_rows())?))
    }
}

fn changed() -> Error {
    Error::invalid(
        "the result cannot be continued, as the rows before the resume token have come out \
         differently this time. That can happen with files, system tables, an inner LIMIT, or \
         windows and aggregates that depend on the order of rows; run the query from its start, or \
         store its result with CREATE TABLE … AS and read that",
    )
}
