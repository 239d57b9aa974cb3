//! What the names in a query stand for.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use chrono::{DateTime, Utc};
use datafusion::catalog::TableFunctionArgs;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ParamValues, Result, ScalarValue, TableReference, plan_err};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::planner::{ContextProvider, ExprPlanner, TypePlanner};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    AggregateUDF, Expr, HigherOrderUDF, ScalarUDF, TableSource, WindowUDF, lit,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;

use super::no_such_table;
use super::types::MoreTypes;
use crate::settings::Context;

pub(super) struct Names<'a> {
    pub context: &'a Arc<Context>,
    pub sources: HashMap<TableReference, crate::Result<Arc<dyn TableSource>>>,
    pub parameters: &'a [ScalarValue],
    pub now: DateTime<Utc>,
}

impl<'a> Names<'a> {
    pub fn without_tables(context: &'a Arc<Context>) -> Self {
        Self { context, sources: HashMap::new(), parameters: &[], now: Utc::now() }
    }

    /// A table function takes its arguments as literals.
    fn evaluate(&self, argument: Expr) -> Result<Expr> {
        let parameters = ParamValues::from(self.parameters.to_vec());
        let argument = argument.transform_up(|expr| match expr {
            Expr::Placeholder(placeholder) => {
                let value = parameters.get_placeholders_with_values(&placeholder.id)?;
                Ok(Transformed::yes(lit(value.into_inner().0)))
            }
            other => Ok(Transformed::no(other)),
        })?;
        let context = SimplifyContext::builder()
            .with_config_options(self.context.options().clone())
            .with_query_execution_start_time(Some(self.now));
        let simplifier = ExprSimplifier::new(context.build());
        let argument = simplifier.coerce(argument.data, &DFSchema::empty())?;
        simplifier.simplify(fulmar_planner_rules::correct(argument, &DFSchema::empty())?)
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
        let args: Vec<_> = args.into_iter().map(|arg| self.evaluate(arg)).collect::<Result<_>>()?;
        let args = TableFunctionArgs::new(&args, state);
        Ok(provider_as_source(function.create_table_provider_with_args(args)?))
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> Result<Arc<dyn TableSource>> {
        Ok(provider_as_source(Arc::new(CteWorkTable::new(name, schema))))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        self.context.state.expr_planners()
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(MoreTypes(self.context.clone())))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        self.context.state.scalar_functions().get(name).cloned()
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        self.context.state.higher_order_functions().get(name).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.context.state.aggregate_functions().get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.context.state.window_functions().get(name).cloned()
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
