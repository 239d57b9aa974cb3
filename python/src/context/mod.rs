//! The native half of `Database.session_context`.
//!
//! The host builds data frames, and does nothing else with them:
//!
//! ```text
//! SQL ─our parser─► deferred leaf ─┐
//! a table's name ─► deferred leaf ─┼─► data frame ─FFI planner─► Session::run_plan ─► one opaque node
//! the user's own table ────────────┘
//! ```
//!
//! The host's parser and optimizer would both bring wrong answers that our rules cannot then undo,
//! and a plan with `EXISTS` or `IN (SELECT …)` cannot cross before it has been optimized.

mod catalog;
mod codec;
mod own_table;
mod planner;
mod stand_ins;
mod statements;

use std::sync::{Arc, Mutex, PoisonError};

use datafusion::catalog::MemorySchemaProvider;
use datafusion::execution::{TaskContext, TaskContextProvider};
use datafusion::optimizer::Optimizer;
use datafusion_ffi::execution::FFI_TaskContextProvider;
use datafusion_ffi::proto::logical_extension_codec::FFI_LogicalExtensionCodec;
use datafusion_ffi::proto::physical_extension_codec::FFI_PhysicalExtensionCodec;
use datafusion_ffi::query_planner::FFI_QueryPlanner;
use fulmar::Outside;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use self::catalog::ContextCatalog;
use self::codec::{Codec, Parcels};
use self::planner::Planner;
use crate::error::catching_panics;
use crate::providers::{Catalog, Home, capsules};

/// What the parts that are installed on one context share.
#[derive(Debug)]
struct Shared {
    home: Home,
    /// What the user has registered under `fulmar.public`.
    own_tables: MemorySchemaProvider,
    /// It has no tables.
    own_functions: Mutex<Outside>,
    parcels: Parcels,
}

impl TaskContextProvider for Shared {
    fn task_ctx(&self) -> Arc<TaskContext> {
        self.home.session.task_context()
    }
}

/// Makes the parts of `fulmar._context.Context`.
#[pyclass(frozen, module = "fulmar._native", name = "_Bridge")]
pub(crate) struct Bridge(Arc<Shared>);

impl Bridge {
    pub fn new(home: Home) -> Self {
        let (own_tables, own_functions, parcels) = Default::default();
        Self(Arc::new(Shared { home, own_tables, own_functions, parcels }))
    }

    fn codec(&self) -> (Arc<Codec>, FFI_TaskContextProvider) {
        let tasks: Arc<dyn TaskContextProvider> = self.0.clone();
        (Arc::new(Codec(Arc::downgrade(&self.0))), (&tasks).into())
    }
}

#[pymethods]
impl Bridge {
    fn __datafusion_logical_extension_codec__<'py>(
        &self,
        session: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let ((codec, tasks), runtime) = (self.codec(), self.0.home.runtime.handle.clone());
        let codec = FFI_LogicalExtensionCodec::new(codec, Some(runtime), tasks);
        PyCapsule::new_with_value(session.py(), codec, capsules::LOGICAL_CODEC)
    }

    fn __datafusion_physical_extension_codec__<'py>(
        &self,
        session: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let ((codec, tasks), runtime) = (self.codec(), self.0.home.runtime.handle.clone());
        let codec = FFI_PhysicalExtensionCodec::new(codec, Some(runtime), tasks);
        PyCapsule::new_with_value(session.py(), codec, capsules::PHYSICAL_CODEC)
    }

    fn __datafusion_query_planner__<'py>(
        &self,
        session: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let planner = FFI_QueryPlanner::new_with_ffi_codecs(
            Arc::new(Planner(self.0.clone())),
            capsules::logical_codec(session)?,
            capsules::physical_codec(session)?,
        );
        PyCapsule::new_with_value(session.py(), planner, c"datafusion_query_planner")
    }

    fn catalog(&self) -> Catalog {
        let runtime = self.0.home.runtime.handle.clone();
        Catalog { provider: Arc::new(ContextCatalog::new(self.0.clone())), runtime }
    }

    /// The names of DataFusion's logical rules.
    fn stock_rules(&self) -> Vec<String> {
        Optimizer::new().rules.iter().map(|rule| rule.name().to_owned()).collect()
    }

    fn time_zone(&self) -> String {
        self.0.home.session.time_zone().to_string()
    }

    /// The kind, name and capsule of each of the session's functions.
    fn functions<'py>(&self, py: Python<'py>) -> PyResult<Vec<stand_ins::Exported<'py>>> {
        stand_ins::export(py, &self.0.task_ctx())
    }

    fn has_function(&self, name: &str) -> bool {
        let ours = self.0.task_ctx();
        ours.scalar_functions().contains_key(name)
            || ours.aggregate_functions().contains_key(name)
            || ours.window_functions().contains_key(name)
    }

    /// Lets SQL call the functions that `context` now has and we do not.
    fn take_functions(&self, context: &Bound<'_, PyAny>) -> PyResult<()> {
        let theirs = capsules::task_context(context)?;
        let all = Outside {
            scalar_functions: theirs.scalar_functions().clone(),
            aggregate_functions: theirs.aggregate_functions().clone(),
            window_functions: theirs.window_functions().clone(),
            ..Outside::default()
        };
        let own = statements::with_functions(&all, |name| !self.has_function(name));
        *self.0.own_functions.lock().unwrap_or_else(PoisonError::into_inner) = own;
        Ok(())
    }

    /// A `Table` for a query. Any other statement is run, and gives its `Result`.
    fn sql(
        &self,
        context: &Bound<'_, PyAny>,
        text: &str,
        params: Option<&Bound<'_, PyAny>>,
        only_queries: bool,
    ) -> PyResult<Py<PyAny>> {
        catching_panics(|| self.0.sql(context, text, params, only_queries))
    }
}
