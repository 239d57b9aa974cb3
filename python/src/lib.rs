//! The native module of the Python package `fulmar`.

mod arrays;
mod c_data;
mod crowd;
mod database;
mod error;
mod import;
mod params;
mod providers;
mod result;
mod rows;
mod runtime;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::database::{Database, connect};
    #[pymodule_export]
    use crate::error::Error;
    #[pymodule_export]
    use crate::providers::{Catalog, Table};
    #[pymodule_export]
    use crate::result::QueryResult;

    #[pymodule_export]
    #[allow(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
