//! What the names in a query stand for.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, SchemaRef};
use chrono::{DateTime, Utc};
use datafusion::catalog::TableFunctionArgs;
use datafusion::common::config::ConfigOptions;

use datafusion::common::{Result, ScalarValue, TableReference, plan_err};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::planner::{
    ContextProvider, ExprPlanner, RelationPlanner, TypePlanner,
};

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{
    AggregateUDF, Expr, HigherOrderUDF, ScalarUDF, TableSource, Volatility, WindowUDF, lit,
};
use datafusion::sql::planner::PlannerContext;
use parking_lot::Mutex;

use super::types::MoreTypes;
use super::{Source, no_such_table};
use crate::Outside;
use crate::catalog::{CATALOG, PUBLIC};
use crate::settings::Context;

pub(super) type Sources = HashMap<TableReference, crate::Result<Arc<dyn TableSource>>>;

/// The table that a name stands for outside SQL. It is that very name if there is such a table, or
/// else what the name would mean in a statement.
pub fn stored_name(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let schemas = [format!("{PUBLIC}."), format!("{CATALOG}.{PUBLIC}.")];
    let unqualified = schemas.iter().find_map(|schema| {
        let (start, rest) = name.split_at_checked(schema.len())?;
        start.eq_ignore_ascii_case(schema).then_some(rest)
    });
    let name = unqualified.filter(|_| !is_taken(name)).unwrap_or(name);
    let is_plain = name.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
    if is_plain && !is_taken(name) { name.to_ascii_lowercase() } else { name.to_owned() }
}

/// Whether a constant may have another value the next time, as `now()` may.
pub(super) fn may_change(constant: &Expr) -> bool {
    let changes = |part: &Expr| match part {
        Expr::ScalarFunction(call) => Ok(call.func.signature().volatility != Volatility::Immutable),
        _ => Ok(false),
    };
    constant.exists(changes).unwrap_or(true)
}

pub(super) struct Names<'a> {
    pub context: &'a Arc<Context>,
    pub sources: Sources,
    pub parameters: &'a [ScalarValue],
    pub now: DateTime<Utc>,
    /// Where to note what the plan depends on.
    pub reads: Option<&'a Mutex<Vec<Source>>>,
    pub outside: Option<&'a Outside>,
}

impl<'a> Names<'a> {
    pub fn without_tables(context: &'a Arc<Context>) -> Self {
        let (sources, now) = (HashMap::new(), Utc::now());
        Self { context, sources, parameters: &[], now, reads: None, outside: None }
    }

    /// Gives each parameter the type of its value. A bare NULL takes one from where it stands.
    pub fn scope(&self) -> PlannerContext {
        let field = |value: &ScalarValue| {
            (*value != ScalarValue::Null).then(|| Field::new("", value.data_type(), true).into())
        };
        PlannerContext::new()
            .with_prepare_param_data_types(self.parameters.iter().map(field).collect())
    }
}

impl ContextProvider for Names<'_> {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        let source = self.sources.get(&name).cloned();
        Ok(source.unwrap_or_else(|| Err(no_such_table(&name.to_string())))?)
    }

    fn get_table_function_source(
        &self,
        name: &str,
        args: Vec<Expr>,
    ) -> Result<Arc<dyn TableSource>> {
        let state = &self.context.state;
        let Some(function) = state.table_functions().get(&name.to_ascii_lowercase()) else {
            return plan_err!(
                "there is no table function `{name}`; to read files, write FROM 'path'"
            );
        };
        if let Some(reads) = self.reads.filter(|_| args.iter().any(may_change)) {
            reads.lock().push(Source::Other);
        }
        let args: Vec<_> =
            args.into_iter().map(|arg| self.evaluate(arg).map(lit)).collect::<Result<_>>()?;
        let args = TableFunctionArgs::new(&args, state);
        Ok(provider_as_source(function.create_table_provider_with_args(args)?))
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> Result<Arc<dyn TableSource>> {
        Ok(provider_as_source(Arc::new(CteWorkTable::new(name, schema))))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        self.context.state.expr_planners()
    }

    fn get_relation_planners(&self) -> &[Arc<dyn RelationPlanner>] {
        self.context.state.relation_planners()
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(MoreTypes(self.context.clone())))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        let own = self.context.state.scalar_functions().get(name);
        own.or_else(|| self.outside?.scalar_functions.get(name)).cloned()
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        self.context.state.higher_order_functions().get(name).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        let own = self.context.state.aggregate_functions().get(name);
        own.or_else(|| self.outside?.aggregate_functions.get(name)).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        let own = self.context.state.window_functions().get(name);
        own.or_else(|| self.outside?.window_functions.get(name)).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.context.options()
    }

    fn udf_names(&self) -> Vec<String> {
        self.context.state.scalar_functions().keys().cloned().collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        self.context.state.higher_order_functions().keys().cloned().collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        self.context.state.aggregate_functions().keys().cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        self.context.state.window_functions().keys().cloned().collect()
    }
}
