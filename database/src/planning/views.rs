//! Finds out what the optimizer makes of materialized views.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use fulmar_planner_rules::views::Journal;
use futures::{StreamExt, stream};

use super::Planner;
use crate::Result;

impl Planner<'_> {
    /// As [`Self::optimize`], with a record of which views were used and why others were not.
    pub fn optimize_noting(&self, plan: LogicalPlan, journal: &Journal) -> Result<LogicalPlan> {
        let (optimizer, plan) =
            (journal.watching(self.context.state.optimizer()), self.analyze(plan)?);
        Ok(self.compute(|| optimizer.optimize(plan, self, |_, _| {}))?)
    }

    /// The rows of an `EXPLAIN`, and one more if the query's tables have materialized views.
    pub(super) fn with_view_notes(
        &self,
        query: &LogicalPlan,
        rows: SendableRecordBatchStream,
    ) -> Result<SendableRecordBatchStream> {
        let journal = Journal::default();
        if self.catalog().materialized_views().next().is_some() {
            // The other rows tell of any error.
            drop(self.optimize_noting(query.clone(), &journal));
        }
        let Some(text) = journal.explanation(|view| self.may_see(view)) else { return Ok(rows) };
        let column = |text: &str| Arc::new(StringArray::from(vec![text])) as ArrayRef;
        let (schema, columns) = (rows.schema(), vec![column("materialized_views"), column(&text)]);
        let notes = RecordBatch::try_new(schema.clone(), columns).map_err(Into::into);
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, rows.chain(stream::iter([notes])))))
    }
}
