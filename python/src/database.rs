use std::path::PathBuf;
use std::sync::Arc;

use fulmar::{Destination, Options, Prepared, Thoroughness, TransactionStatus, Written};
use futures::{TryStreamExt, stream};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyMapping, PyTuple, PyType};

use crate::context::Bridge;
use crate::crowd::Crowd;
use crate::error::{catching_panics, raise};
use crate::providers::{Catalog, Home, Table, capsules};
use crate::result::QueryResult;
use crate::rows::Rows;
use crate::runtime::Runtime;
use crate::stream::ResultStream;
use crate::{html, import, params};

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
    let database = runtime.run(py, fulmar::Database::open_with(&path, options))?;
    Ok(Database::new(database, runtime, path.display().to_string(), true))
}

/// The name of a statement's kind, such as `INSERT` or `CREATE TABLE`.
#[pyfunction]
pub(crate) fn _tag_of(text: &str) -> PyResult<&'static str> {
    Ok(Prepared::new(text).map_err(raise)?.command().tag())
}

/// An open database. Any number of threads may use it at once.
#[pyclass(frozen, module = "fulmar")]
pub(crate) struct Database {
    home: Home,
    location: String,
    /// Unset in a further session of a database that something else has opened.
    is_owner: bool,
    crowd: Crowd,
    /// Kept, because a data frame cannot run once its context has been dropped.
    context: PyOnceLock<Py<PyAny>>,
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
        let params = params::or_none(params)?;
        let result =
            async { QueryResult::read(self.home.session.sql_with(text, params).await?).await };
        self.home.runtime.run(py, result)
    }

    /// As `sql`, but a query runs as its batches are read, so it need not fit in memory.
    #[pyo3(signature = (text, params=None))]
    fn stream(
        &self,
        py: Python<'_>,
        text: &str,
        params: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<ResultStream> {
        let Home { session, runtime, .. } = &self.home;
        let rows = runtime.run(py, session.sql_with(text, params::or_none(params)?))?;
        Ok(ResultStream::new(rows, runtime.clone()))
    }

    /// Adds rows, all or none, and returns their number once they are durable.
    ///
    /// `data` is anything that exports Arrow, a dict, or a list of dicts or of tuples. Tuples have
    /// all the columns in order; the others are matched by name. A retry with the same
    /// `idempotency_key` adds nothing.
    #[pyo3(signature = (table, data, *, idempotency_key=None))]
    fn insert<'py>(
        &self,
        py: Python<'py>,
        table: String,
        data: &Bound<'py, PyAny>,
        idempotency_key: Option<String>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let Home { session, runtime, .. } = &self.home;
        if idempotency_key.is_none() && self.crowd.insert((runtime, session), &table, data)? {
            return inserted(py, Written { rows: 1, is_repeat: false });
        }
        let to = Destination { table, key: idempotency_key, ..Destination::default() };
        let written = match catching_panics(|| Rows::of(data))? {
            Some(Rows { batches, is_by_position, .. }) => {
                let batches = stream::iter(batches.into_iter().map(Ok));
                runtime.run(py, session.write(Destination { is_by_position, ..to }, batches))
            }
            None => {
                let (producer, batches) =
                    catching_panics(|| import::stream(import::reader(data)?))?;
                let write = session.write(to, batches.err_into());
                runtime.run(py, async { futures::join!(producer, write).1 })
            }
        };
        inserted(py, written?)
    }

    /// A table, perhaps as it was at a version, for `register_table` on a
    /// `datafusion.SessionContext`.
    #[pyo3(signature = (name, *, version = None))]
    fn table(&self, py: Python<'_>, name: &str, version: Option<u64>) -> PyResult<Table> {
        let runtime = &self.home.runtime;
        let provider = runtime.run(py, self.home.table(name, version))?;
        Ok(Table { provider, runtime: runtime.handle.clone() })
    }

    /// Every table, for `register_catalog_provider` on a `datafusion.SessionContext`.
    fn catalog(&self) -> Catalog {
        Catalog { provider: self.home.catalog(), runtime: self.home.runtime.handle.clone() }
    }

    /// The connection's `datafusion.SessionContext`. Its default catalog is this database, and its
    /// queries and data frames are planned by Fulmar's rules.
    fn session_context(&self, py: Python<'_>) -> PyResult<&Py<PyAny>> {
        self.context.get_or_try_init(py, || {
            capsules::require_same_version(py)?;
            let bridge = Bridge::new(self.home.clone());
            Ok(py.import("fulmar._context")?.call_method1("Context", (bridge,))?.unbind())
        })
    }

    /// Whether `BEGIN` has started a transaction that has not ended.
    #[getter]
    fn in_transaction(&self) -> bool {
        self.home.session.transaction_status() != TransactionStatus::Idle
    }

    /// Another session of the same database, with its own settings and transaction.
    fn _session(&self) -> Self {
        let Home { database, runtime, .. } = self.home.clone();
        Self::new(database, runtime, self.location.clone(), false)
    }

    /// Looks for missing, damaged and orphaned files, and returns the report as a dict.
    ///
    /// With `quick`, data files are not read.
    #[pyo3(signature = (*, quick=false))]
    fn verify<'py>(&self, py: Python<'py>, quick: bool) -> PyResult<Bound<'py, PyAny>> {
        let thoroughness = if quick { Thoroughness::Quick } else { Thoroughness::Contents };
        let report = self.home.runtime.run(py, self.home.database.verify(thoroughness))?;
        py.import("json")?.call_method1("loads", (report.to_json(),))
    }

    /// Stops background work and gives up the right to write. Later calls fail.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.home.runtime.run(py, self.home.database.close())
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python<'_>, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        self.close(py)
    }

    fn __repr__(&self) -> String {
        format!("<fulmar.Database at {:?}>", self.location)
    }

    fn _repr_html_(&self, py: Python<'_>) -> PyResult<String> {
        // A session of its own, which leaves the caller's transaction as it is.
        let tables = async { Ok(self.home.database.session().tables().await) };
        Ok(match self.home.runtime.run(py, tables)? {
            Ok(tables) => html::tables(&self.location, &tables),
            Err(error) => html::faint(format_args!("{}: {error}", self.location)),
        })
    }
}

impl Database {
    fn new(database: fulmar::Database, runtime: Runtime, location: String, is_owner: bool) -> Self {
        let home = Home { session: Arc::new(database.session()), database, runtime };
        Self { home, location, is_owner, crowd: Crowd::default(), context: PyOnceLock::new() }
    }
}

/// How long dropping a connection may wait for storage.
const RESIGNING_TIME_MAX: std::time::Duration = std::time::Duration::from_secs(2);

fn inserted(py: Python<'_>, written: Written) -> PyResult<Bound<'_, PyAny>> {
    static INSERTED: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    static REPEATED: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let class = match written.is_repeat {
        false => INSERTED.import(py, "fulmar._inserted", "Inserted")?,
        true => REPEATED.import(py, "fulmar._inserted", "Repeated")?,
    };
    class.call1((written.rows,))
}

impl Drop for Database {
    fn drop(&mut self) {
        let Home { database, runtime, .. } = &self.home;
        // A forked child must not tidy up what its parent is still using.
        if runtime.is_inherited() {
            std::mem::forget(database.clone());
            return;
        } else if !self.is_owner {
            return;
        }
        // The interpreter may be about to exit, and a bucket's lease would outlast it.
        let (database, (done, finished)) = (database.clone(), std::sync::mpsc::channel());
        runtime.handle.spawn(async move { done.send(database.resign_as_writer().await) });
        finished.recv_timeout(RESIGNING_TIME_MAX).ok();
    }
}
