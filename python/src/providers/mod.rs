//! Tables and catalogs for the `datafusion` package, through DataFusion's stable ABI.

mod exported;
mod view;

use std::sync::Arc;

use datafusion::DATAFUSION_VERSION;
use datafusion::catalog::{CatalogProvider, TableProvider};
use datafusion_ffi::catalog_provider::FFI_CatalogProvider;
use datafusion_ffi::proto::logical_extension_codec::FFI_LogicalExtensionCodec;
use datafusion_ffi::table_provider::FFI_TableProvider;
use fulmar::ErrorKind;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tokio::runtime::Handle;

pub(crate) use self::exported::Home;
use crate::error::raise;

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
        let table = FFI_TableProvider::new_with_ffi_codec(provider, true, runtime, codec(session)?);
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
        let catalog = FFI_CatalogProvider::new_with_ffi_codec(provider, runtime, codec(session)?);
        PyCapsule::new_with_value(session.py(), catalog, c"datafusion_catalog_provider")
    }
}

/// The host's codec, through which filters keep the host's own functions. `session` is either a
/// context or the codec's capsule.
fn codec(session: &Bound<'_, PyAny>) -> PyResult<FFI_LogicalExtensionCodec> {
    require_same_version(session.py())?;
    let capsule = match session.getattr_opt("__datafusion_logical_extension_codec__")? {
        Some(export) => export.call0()?,
        None => session.clone(),
    };
    let capsule = capsule.cast_into::<PyCapsule>()?;
    let codec = capsule.pointer_checked(Some(c"datafusion_logical_extension_codec"))?;
    // SAFETY: a capsule of this name holds this struct, whose layout is fixed within the major
    // version that was just checked. The capsule outlives the borrow.
    Ok(unsafe { codec.cast::<FFI_LogicalExtensionCodec>().as_ref() }.clone())
}

fn require_same_version(py: Python<'_>) -> PyResult<()> {
    let theirs: String = py.import("datafusion")?.getattr("__version__")?.extract()?;
    let ours = DATAFUSION_VERSION.split('.').next().unwrap_or_default();
    if theirs.split('.').next() == Some(ours) {
        return Ok(());
    }
    let message = format!(
        "this build of Fulmar works with datafusion {ours}, not {theirs}; run pip install \
         'datafusion=={ours}.*'"
    );
    Err(raise(fulmar::Error::new(ErrorKind::Unsupported, message)))
}
