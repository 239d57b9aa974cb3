//! What the `datafusion` package hands over in capsules.

use std::ffi::CStr;
use std::sync::Arc;

use datafusion::DATAFUSION_VERSION;
use datafusion::execution::TaskContext;
use datafusion_ffi::execution::FFI_TaskContextProvider;
use datafusion_ffi::proto::logical_extension_codec::FFI_LogicalExtensionCodec;
use datafusion_ffi::proto::physical_extension_codec::FFI_PhysicalExtensionCodec;
use fulmar::ErrorKind;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::error::raise;

pub(crate) const LOGICAL_CODEC: &CStr = c"datafusion_logical_extension_codec";
pub(crate) const PHYSICAL_CODEC: &CStr = c"datafusion_physical_extension_codec";

/// The host's codec, through which plans and filters keep the host's own tables and functions.
pub(crate) fn logical_codec(host: &Bound<'_, PyAny>) -> PyResult<FFI_LogicalExtensionCodec> {
    // SAFETY: a capsule of this name holds this struct.
    unsafe { contents(host, LOGICAL_CODEC) }
}

pub(crate) fn physical_codec(host: &Bound<'_, PyAny>) -> PyResult<FFI_PhysicalExtensionCodec> {
    // SAFETY: a capsule of this name holds this struct.
    unsafe { contents(host, PHYSICAL_CODEC) }
}

pub(crate) fn task_context(host: &Bound<'_, PyAny>) -> PyResult<Arc<TaskContext>> {
    // SAFETY: a capsule of this name holds this struct.
    let provider: FFI_TaskContextProvider =
        unsafe { contents(host, c"datafusion_task_context_provider") }?;
    (&provider).try_into().map_err(raise)
}

/// `host` is either a context, whose method `__name__` gives the capsule, or the capsule itself.
///
/// # Safety
///
/// Capsules of this name must hold a `T`.
unsafe fn contents<T: Clone>(host: &Bound<'_, PyAny>, name: &CStr) -> PyResult<T> {
    require_same_version(host.py())?;
    let capsule = match host.getattr_opt(format!("__{}__", name.to_string_lossy()))? {
        Some(export) => export.call0()?,
        None => host.clone(),
    };
    let capsule = capsule.cast_into::<PyCapsule>()?;
    let contents = capsule.pointer_checked(Some(name))?;
    // SAFETY: the layout of `T` is fixed within the major version that was just checked, and the
    // capsule outlives the borrow.
    Ok(unsafe { contents.cast::<T>().as_ref() }.clone())
}

pub(crate) fn require_same_version(py: Python<'_>) -> PyResult<()> {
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
