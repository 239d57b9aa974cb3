//! A scan's output.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::{Result, internal_err};
use datafusion::physical_plan::metrics::{BaselineMetrics, RecordOutput};
use futures::TryStreamExt;

use super::{Cursor, Finding, Findings};

/// Gives a partition's rows in batches, up to a limit.
pub(super) struct Output {
    pub(super) findings: Findings,
    pub(super) current: Option<Box<Cursor>>,
    pub(super) schema: SchemaRef,
    pub(super) batch_rows: usize,
    pub(super) rows_left: usize,
    pub(super) metrics: BaselineMetrics,
}

impl Output {
    pub(super) async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        while self.rows_left > 0 {
            if let Some(cursor) = &mut self.current {
                let timer = self.metrics.elapsed_compute().timer();
                let batch = cursor.next_batch(&self.schema, self.batch_rows.min(self.rows_left))?;
                drop(timer);
                if let Some(batch) = batch {
                    self.rows_left -= batch.num_rows();
                    return Ok(Some((batch.record_output(&self.metrics), self)));
                }
            }
            match self.findings.try_next().await? {
                Some(Finding::Rows(cursor)) => self.current = Some(Box::new(cursor)),
                Some(Finding::States(_)) => return internal_err!("a scan of rows found states"),
                None => break,
            }
        }
        Ok(None)
    }
}
