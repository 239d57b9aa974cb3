//! Tables, functions and plans that come from another DataFusion session.
//!
//! That session knows our tables and queries only as [`Deferred`] leaves. They are planned when a
//! statement that holds them runs, so all of them read its one snapshot.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use arrow::datatypes::{Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{TableReference, plan_err};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{
    AggregateUDF, Expr, LogicalPlan, ScalarUDF, TableSource, TableType, WindowUDF,
};
use datafusion::physical_plan::ExecutionPlan;

use crate::database::Shared;
use crate::{Error, ParamValues, Prepared, Result};

/// What one statement may use beside the database's own. The stored views that it reads may not.
#[derive(Clone, Debug, Default)]
pub struct Outside {
    /// By their names as the statement has them.
    pub tables: HashMap<TableReference, LogicalPlan>,
    pub scalar_functions: HashMap<String, Arc<ScalarUDF>>,
    pub aggregate_functions: HashMap<String, Arc<AggregateUDF>>,
    pub window_functions: HashMap<String, Arc<WindowUDF>>,
    /// It takes the place of the statement's query.
    pub query: Option<LogicalPlan>,
}

impl Outside {
    pub(crate) fn is_empty(&self) -> bool {
        self.tables.is_empty()
            && self.scalar_functions.is_empty()
            && self.aggregate_functions.is_empty()
            && self.window_functions.is_empty()
            && self.query.is_none()
    }
}

/// Stands for a table or a query in another session's plan.
#[derive(Clone, Debug)]
pub(crate) struct Deferred {
    pub database: Weak<Shared>,
    pub subject: Subject,
    /// As the subject had them.
    pub columns: SchemaRef,
    /// The same, but that no two have one name.
    pub schema: SchemaRef,
}

#[derive(Clone, Debug)]
pub(crate) enum Subject {
    Table(TableReference),
    Query(Prepared, ParamValues),
}

impl Deferred {
    /// What a scan reads, if that is deferred.
    pub fn behind(source: &Arc<dyn TableSource>, database: &Shared) -> Result<Option<Self>> {
        let provider = source_as_provider(source)?;
        let deferred = provider.downcast_ref::<Self>();
        if deferred.is_some_and(|it| !std::ptr::eq(it.database.as_ptr(), database)) {
            return Err(Error::invalid(ELSEWHERE));
        }
        Ok(deferred.cloned())
    }

    pub fn check_columns(&self, now: &Schema) -> Result<()> {
        let is_same = |(then, now): (&Arc<Field>, &Arc<Field>)| {
            then.name() == now.name() && then.data_type().equals_datatype(now.data_type())
        };
        let (then, now) = (self.columns.fields(), now.fields());
        if then.len() == now.len() && then.iter().zip(now).all(is_same) {
            return Ok(());
        }
        Err(Error::invalid("the columns that this data frame reads have changed; make it again"))
    }
}

const ELSEWHERE: &str = "a data frame of Fulmar's runs only in the context that made it; copy its \
                         rows to another with from_arrow";

#[async_trait]
impl TableProvider for Deferred {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> {
        plan_err!("{ELSEWHERE}")
    }
}
