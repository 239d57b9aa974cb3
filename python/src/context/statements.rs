//! A context's SQL, which may name the user's tables and functions beside ours.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError};

use datafusion::catalog::SchemaProvider;
use datafusion::common::TableReference;
use datafusion::logical_expr::LogicalPlan;
use datafusion_proto::bytes::logical_plan_from_bytes_with_extension_codec;
use datafusion_proto::logical_plan::LogicalExtensionCodec;
use fulmar::{Command, Outside, Prepared};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use super::Shared;
use super::catalog::CATALOG;
use super::own_table::with_own_tables;
use crate::error::{invalid, raise};
use crate::params;
use crate::providers::{PUBLIC, Table, capsules};
use crate::result::QueryResult;

impl Shared {
    pub(super) fn sql(
        &self,
        context: &Bound<'_, PyAny>,
        text: &str,
        params: Option<&Bound<'_, PyAny>>,
        only_queries: bool,
    ) -> PyResult<Py<PyAny>> {
        let (py, session, runtime) = (context.py(), &self.home.session, &self.home.runtime);
        let (statement, params) = (Prepared::new(text).map_err(raise)?, params::or_none(params)?);
        let command = statement.command();
        if only_queries && !matches!(command, Command::Select | Command::Explain | Command::Show) {
            let tag = command.tag();
            return Err(invalid(format!(
                "with SQLOptions only queries run; leave them out for {tag}"
            )));
        }
        let outside = self.outside_of(&statement, context)?;
        let statement = statement.using(outside);
        if command == Command::Select {
            let provider = runtime.run(py, session.defer_query(statement, params))?;
            return Table { provider, runtime: runtime.handle.clone() }.into_py_any(py);
        }
        let result = async { QueryResult::read(session.execute(&statement, params).await?).await };
        runtime.run(py, result)?.into_py_any(py)
    }

    /// No more than the statement may need, since one that needs nothing can use the plan cache.
    fn outside_of(&self, statement: &Prepared, context: &Bound<'_, PyAny>) -> PyResult<Outside> {
        let text = statement.text().to_lowercase();
        let functions = self.own_functions.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let mut outside = with_functions(&functions, |name| text.contains(&name.to_lowercase()));
        for name in statement.clone().using(outside.clone()).table_names().map_err(raise)? {
            if self.may_be_own(&name)
                && let Some(plan) = self.plan_of(&name, context)?
            {
                outside.tables.insert(name, plan);
            }
        }
        Ok(outside)
    }

    fn may_be_own(&self, name: &TableReference) -> bool {
        if name.catalog().is_some_and(|catalog| catalog != CATALOG) {
            return true;
        }
        name.schema().is_none_or(|schema| schema == PUBLIC)
            && self.own_tables.table_exist(name.table())
    }

    /// As a plan, because a view of the user's cannot be scanned across the boundary.
    fn plan_of(
        &self,
        name: &TableReference,
        context: &Bound<'_, PyAny>,
    ) -> PyResult<Option<LogicalPlan>> {
        let encoded = context.call_method1("_encoded_table", (name.to_quoted_string(),))?;
        let Some(encoded) = encoded.extract::<Option<Vec<u8>>>()? else { return Ok(None) };
        let functions = capsules::task_context(context)?;
        let codec: Arc<dyn LogicalExtensionCodec> = (&capsules::logical_codec(context)?).into();
        let plan = logical_plan_from_bytes_with_extension_codec(&encoded, &functions, &*codec);
        plan.and_then(with_own_tables).map(Some).map_err(raise)
    }
}

/// Those of the functions whose names pass the test.
pub(super) fn with_functions(all: &Outside, test: impl Fn(&str) -> bool) -> Outside {
    fn passing<F: Clone>(
        all: &HashMap<String, F>,
        test: impl Fn(&str) -> bool,
    ) -> HashMap<String, F> {
        all.iter()
            .filter(|(name, _)| test(name))
            .map(|(name, it)| (name.clone(), it.clone()))
            .collect()
    }
    Outside {
        scalar_functions: passing(&all.scalar_functions, &test),
        aggregate_functions: passing(&all.aggregate_functions, &test),
        window_functions: passing(&all.window_functions, &test),
        ..Outside::default()
    }
}
