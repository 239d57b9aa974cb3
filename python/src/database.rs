use std::path::PathBuf;

use fulmar::{Destination, Options, Session, Thoroughness, Written};
use futures::{TryStreamExt, stream};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyMapping, PyTuple, PyType};

use crate::crowd::Crowd;
use crate::error::{catching_panics, raise};
use crate::providers::{Catalog, Home, Table};
use crate::result::QueryResult;
use crate::rows::Rows;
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
    Ok(Database { database, session, runtime, crowd: Crowd::default() })
}

/// An open database. Any number of threads may use it at once.
#[pyclass(frozen, module = "fulmar")]
pub(crate) struct Database {
    database: fulmar::Database,
    session: Session,
    runtime: Runtime,
    crowd: Crowd,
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
            let (schema, is_repeat) = (rows.schema(), rows.is_repeat());
            Ok(QueryResult::new(schema, rows.into_batches().await?, is_repeat))
        })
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
        if idempotency_key.is_none()
            && self.crowd.insert((&self.runtime, &self.session), &table, data)?
        {
            return inserted(py, Written { rows: 1, is_repeat: false });
        }
        let to = Destination { table, key: idempotency_key, ..Destination::default() };
        let written = match catching_panics(|| Rows::of(data))? {
            Some(Rows { batches, is_by_position, .. }) => {
                let batches = stream::iter(batches.into_iter().map(Ok));
                self.runtime
                    .run(py, self.session.write(Destination { is_by_position, ..to }, batches))
            }
            None => {
                let (producer, batches) =
                    catching_panics(|| import::stream(import::reader(data)?))?;
                let write = self.session.write(to, batches.err_into());
                self.runtime.run(py, async { futures::join!(producer, write).1 })
            }
        };
        inserted(py, written?)
    }

    /// A table, perhaps as it was at a version, for `register_table` on a
    /// `datafusion.SessionContext`.
    #[pyo3(signature = (name, *, version = None))]
    fn table(&self, py: Python<'_>, name: &str, version: Option<u64>) -> PyResult<Table> {
        let home = self.home();
        let provider = self.runtime.run(py, home.look_up(name, version))?;
        Ok(Table {
            provider: home.table(name, version, provider),
            runtime: self.runtime.handle.clone(),
        })
    }

    /// Every table, for `register_catalog_provider` on a `datafusion.SessionContext`.
    fn catalog(&self) -> Catalog {
        Catalog { provider: self.home().catalog(), runtime: self.runtime.handle.clone() }
    }

    /// Looks for missing, damaged and orphaned files, and returns the report as a dict.
    ///
    /// With `quick`, data files are not read.
    #[pyo3(signature = (*, quick=false))]
    fn verify<'py>(&self, py: Python<'py>, quick: bool) -> PyResult<Bound<'py, PyAny>> {
        let thoroughness = if quick { Thoroughness::Quick } else { Thoroughness::Contents };
        let report = self.runtime.run(py, self.database.verify(thoroughness))?;
        py.import("json")?.call_method1("loads", (report.to_json(),))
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
