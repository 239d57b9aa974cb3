//! Runs a query whose order matters to an `INSERT`.

use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::LogicalPlan;

use super::Planner;
use crate::Result;

impl Planner<'_> {
    /// As [`Self::execute`], and keeps the order of an `ORDER BY` that has projections above it.
    /// DataFusion would deal the sorted batches out to several threads to compute those.
    pub async fn execute_in_order(&self, plan: LogicalPlan) -> Result<SendableRecordBatchStream> {
        if !is_ordered(&plan) {
            return self.execute(plan).await;
        }
        let mut state = Box::new(self.context.state.clone());
        state.config_mut().options_mut().optimizer.enable_round_robin_repartition = false;
        self.execute_with(&state, plan).await
    }
}

fn is_ordered(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Sort(_) => true,
        LogicalPlan::Projection(_) | LogicalPlan::Limit(_) => is_ordered(plan.inputs()[0]),
        _ => false,
    }
}
