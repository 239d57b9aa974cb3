//! Lets a statement be stopped while a join builds its hash table. That is one step, which never
//! waits, but it computes the keys of one batch after another.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_plan::joins::HashJoinExec;
use fulmar_functions::{Identity, supervision};

use super::Plan;

/// The same plan. If it is a hash join in a long statement, its first key asks whether to go on.
pub fn interruptible(plan: Plan, context: &TaskContext) -> Result<Plan> {
    let Some(join) = plan.downcast_ref::<HashJoinExec>().filter(|_| supervision::is_long()) else {
        return Ok(plan);
    };
    let mut keys = join.on().to_vec();
    if let Some((key, _)) = keys.first_mut() {
        let (schema, options) = (join.left().schema(), context.session_config().options().clone());
        let function = Identity::Counted.function();
        *key =
            Arc::new(ScalarFunctionExpr::try_new(function, vec![key.clone()], &schema, options)?);
    }
    join.builder().with_on(keys).build_exec()
}
