//! Tables and catalogs for the `datafusion` package, through DataFusion's stable ABI.

pub(crate) mod capsules;
mod exported;
mod filters;
mod leaf;
mod view;

use std::sync::Arc;

use datafusion::catalog::{CatalogProvider, TableProvider};
use datafusion_ffi::catalog_provider::FFI_CatalogProvider;
use datafusion_ffi::table_provider::FFI_TableProvider;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tokio::runtime::Handle;

pub(crate) use self::exported::{Home, PUBLIC};
pub(crate) use self::leaf::leaf;

/// A table that a `datafusion.SessionContext` can register. Each query sees its newest rows.
#[pyclass(frozen, module = "fulmar")]
pub(crate) struct Table {
    pub provider: Arc<dyn TableProvider>,
    pub runtime: Handle,
}

#[pymethods]
impl Table {
    fn __datafusion_table_provider__<'py>(
        &self,
        session: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let (provider, runtime) = (Arc::clone(&self.provider), Some(self.runtime.clone()));
        let codec = capsules::logical_codec(session)?;
        let table = FFI_TableProvider::new_with_ffi_codec(provider, true, runtime, codec);
        PyCapsule::new_with_value(session.py(), table, c"datafusion_table_provider")
    }
}

/// A database's tables, under the schema `public`, for a `datafusion.SessionContext`.
#[pyclass(frozen, module = "fulmar")]
pub(crate) struct Catalog {
    pub provider: Arc<dyn CatalogProvider>,
    pub runtime: Handle,
}

#[pymethods]
impl Catalog {
    fn __datafusion_catalog_provider__<'py>(
        &self,
        session: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let (provider, runtime) = (Arc::clone(&self.provider), Some(self.runtime.clone()));
        let codec = capsules::logical_codec(session)?;
        let catalog = FFI_CatalogProvider::new_with_ffi_codec(provider, runtime, codec);
        PyCapsule::new_with_value(session.py(), catalog, c"datafusion_catalog_provider")
    }
}
