//! A host's scan of a view, which runs wholly in Fulmar.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::{Result, project_schema};
use datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder};
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::SessionConfig;
use fulmar::QuerySnapshot;

use super::{Home, leaf};

#[derive(Clone, Debug)]
pub(super) struct ViewScan {
    pub home: Home,
    pub view: Arc<dyn TableProvider>,
    pub snapshot: QuerySnapshot,
    pub config: SessionConfig,
    pub projection: Option<Vec<usize>>,
    pub filters: Vec<Expr>,
    pub limit: Option<usize>,
}

impl ViewScan {
    pub fn into_plan(self) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = project_schema(&self.view.schema(), self.projection.as_ref())?;
        leaf(schema, self.home.runtime.handle.clone(), move || self.clone().start())
    }

    async fn start(self) -> Result<SendableRecordBatchStream> {
        let own = SessionStateBuilder::new_with_default_features().with_config(self.config);
        let own = self.home.database.install(own).build();
        let plan =
            self.view.scan(&own, self.projection.as_ref(), &self.filters, self.limit).await?;
        execute_stream(self.snapshot.pin(plan)?, own.task_ctx())
    }
}
