use std::path::PathBuf;

use fulmar::{Options, Session};
use pyo3::prelude::*;
use pyo3::types::{PyMapping, PyTuple};

use crate::error::{catching_panics, raise};
use crate::providers::{Catalog, Home, Table};
use crate::result::QueryResult;
use crate::runtime::Runtime;
use crate::{import, params};

/// Opens the database in a folder or at an s3://, gs:// or az:// URL, or makes it.
///
/// `settings` maps names such as "fulmar.cache_size" to their values.
#[pyfunction]
#[pyo3(signature = (path, settings=None))]
pub(crate) fn connect(
    py: Python<'_>,
    path: PathBuf,
    settings: Option<&Bound<'_, PyMapping>>,
) -> PyResult<Database> {
    let mut options = Options::default();
    for setting in settings.map(|settings| settings.items()).transpose()?.into_iter().flatten() {
        let (name, value): (String, Bound<'_, PyAny>) = setting.extract()?;
        let value = match value.extract::<bool>() {
            Ok(flag) => flag.to_string(),
            Err(_) => value.str()?.extract()?,
        };
        options.set(&name, &value).map_err(raise)?;
    }
    let runtime = Runtime::shared()?;
    let (database, session) = runtime.run(py, async {
        let database = fulmar::Database::open_with(&path, options).await?;
        let session = database.session();
        Ok((database, session))
    })?;
    Ok(Database { database, session, runtime })
}

/// An open database. Any number of threads may use it at once.
#[pyclass(frozen, module = "fulmar")]
pub(crate) struct Database {
    database: fulmar::Database,
    session: Session,
    runtime: Runtime,
}

#[pymethods]
impl Database {
    /// Runs one statement to its end.
    ///
    /// `params` is a sequence of values for `?` or `$1`, `$2`, …, or a mapping for `$name`.
    #[pyo3(signature = (text, params=None))]
    fn sql(
        &self,
        py: Python<'_>,
        text: &str,
        params: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<QueryResult> {
        let params = catching_panics(|| params.map(params::values).transpose())?;
        self.runtime.run(py, async {
            let rows = match params {
                None => self.session.sql(text).await?,
                Some(params) => self.session.sql_with(text, params).await?,
            };
            Ok(QueryResult::new(rows.schema(), rows.into_batches().await?))
        })
    }

    /// Adds the rows of anything that exports Arrow, all or none, matching columns by name.
    ///
    /// Returns their number once they are durable.
    fn insert(&self, py: Python<'_>, table: &str, data: &Bound<'_, PyAny>) -> PyResult<u64> {
        let (producer, batches) = catching_panics(|| import::stream(import::reader(data)?))?;
        let insert = self.session.insert_stream(table, futures::TryStreamExt::err_into(batches));
        self.runtime.run(py, async { futures::join!(producer, insert).1 })
    }

    /// A table, for `register_table` on a `datafusion.SessionContext`.
    fn table(&self, py: Python<'_>, name: &str) -> PyResult<Table> {
        let provider = self.runtime.run(py, self.database.table(name))?;
        Ok(Table {
            provider: self.home().table(name, provider),
            runtime: self.runtime.handle.clone(),
        })
    }

    /// Every table, for `register_catalog_provider` on a `datafusion.SessionContext`.
    fn catalog(&self) -> Catalog {
        Catalog { provider: self.home().catalog(), runtime: self.runtime.handle.clone() }
    }

    /// Stops background work and gives up the right to write. Later calls fail.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.runtime.run(py, self.database.close())
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python<'_>, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        self.close(py)
    }
}

impl Database {
    fn home(&self) -> Home {
        Home { database: self.database.clone(), runtime: self.runtime.handle.clone() }
    }
}

/// How long dropping a connection may wait for storage.
const RESIGNING_TIME_MAX: std::time::Duration = std::time::Duration::from_secs(2);

impl Drop for Database {
    fn drop(&mut self) {
        // A forked child must not tidy up what its parent is still using.
        if self.runtime.is_inherited() {
            std::mem::forget(self.database.clone());
            return;
        }
        // The interpreter may be about to exit, and a bucket's lease would outlast it.
        let (database, (done, finished)) = (self.database.clone(), std::sync::mpsc::channel());
        self.runtime.handle.spawn(async move { done.send(database.resign_as_writer().await) });
        finished.recv_timeout(RESIGNING_TIME_MAX).ok();
    }
}
