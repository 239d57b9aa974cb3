//! The native module of the Python package `fulmar`.

mod arrays;
mod c_data;
mod command;
mod context;
mod crowd;
mod database;
mod error;
mod html;
mod import;
mod params;
mod providers;
mod result;
mod rows;
mod runtime;
mod stream;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::command::_run_command;
    #[pymodule_export]
    use crate::context::Bridge;
    #[pymodule_export]
    use crate::database::{_tag_of, Database, connect};
    #[pymodule_export]
    use crate::error::Error;
    #[pymodule_export]
    use crate::providers::{Catalog, Table};
    #[pymodule_export]
    use crate::result::{_result_of, QueryResult};
    #[pymodule_export]
    use crate::stream::ResultStream;

    #[pymodule_export]
    #[allow(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
