//! DataFusion pushes a filter that uses no column below any aggregate. One without keys then gives
//! a row for its empty input, which the filter should have dropped.

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

/// Takes the place of DataFusion's rule, and leaves such filters where they are.
#[derive(Debug, Default)]
pub(crate) struct CarefulPushDown(PushDownFilter);

impl OptimizerRule for CarefulPushDown {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let (mut below, mut uses_no_column) = (&plan, false);
        while let LogicalPlan::Filter(filter) = below {
            let terms = split_conjunction(&filter.predicate);
            uses_no_column |= terms.iter().any(|term| !term.any_column_refs());
            below = &filter.input;
        }
        let has_total = matches!(below, LogicalPlan::Aggregate(aggregate)
            if matches!(aggregate.group_expr[..], [] | [Expr::GroupingSet(_)]));
        if uses_no_column && has_total {
            Ok(Transformed::no(plan))
        } else {
            self.0.rewrite(plan, config)
        }
    }
}
