//! Single rows from many threads. One thread converts and writes all that wait for a table, since
//! that costs little more than its own row does. Then it hands the lead to the next.

use std::collections::HashMap;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Mutex, MutexGuard, PoisonError};

use fulmar::{Destination, ErrorKind, Session, TransactionStatus};
use futures::stream;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::error::{catching_panics, raise};
use crate::rows::Rows;
use crate::runtime::Runtime;

/// The rows that wait, for each table that a thread is writing to.
#[derive(Default)]
pub(crate) struct Crowd(Mutex<HashMap<String, Vec<Waiting>>>);

struct Waiting {
    row: Py<PyAny>,
    reply: SyncSender<Turn>,
}

#[derive(Clone)]
enum Turn {
    Lead,
    Written,
    /// Some row was refused, so each must find out for itself.
    Alone,
    Failed(fulmar::Error),
}

/// Passes the lead on when it is dropped.
struct Lead<'a>(&'a Crowd, &'a str);

impl Crowd {
    /// Writes the row, or says that the caller has to.
    pub fn insert(
        &self,
        (runtime, session): (&Runtime, &Session),
        table: &str,
        row: &Bound<'_, PyAny>,
    ) -> PyResult<bool> {
        let py = row.py();
        // Ctrl-C must not cancel others' rows, nor one bad row fail their transaction.
        if !row.is_instance_of::<PyDict>()
            || takes_signals(py)?
            || runtime.is_inherited()
            || session.transaction_status() != TransactionStatus::Idle
        {
            return Ok(false);
        }
        let (reply, turns) = sync_channel(1);
        let own = Waiting { row: row.clone().unbind(), reply };
        let mut tables = self.tables();
        let is_led = tables.contains_key(table);
        tables.entry(table.to_owned()).or_default().push(own);
        drop(tables);
        let mut turn = if is_led { py.detach(move || turns.recv().ok()) } else { Some(Turn::Lead) };
        if let Some(Turn::Lead) = turn {
            turn = Some(self.lead(py, runtime, session, table)?);
        }
        match turn {
            Some(Turn::Written) => Ok(true),
            Some(Turn::Alone) => Ok(false),
            Some(Turn::Failed(error)) => Err(raise(error)),
            Some(Turn::Lead) | None => {
                let message =
                    "the thread that was writing this row failed; look whether it was saved";
                Err(raise(fulmar::Error::new(ErrorKind::InDoubt, message)))
            }
        }
    }

    /// The leader's own row is the first that waits.
    fn lead(
        &self,
        py: Python<'_>,
        runtime: &Runtime,
        session: &Session,
        table: &str,
    ) -> PyResult<Turn> {
        let lead = Lead(self, table);
        let group = self.tables().get_mut(table).map(std::mem::take).unwrap_or_default();
        let rows = group.iter().map(|waiting| waiting.row.bind(py).clone());
        let rows = catching_panics(|| Rows::unrelated(py, rows)).ok();
        let others = &group[1..];
        runtime.run(py, async move {
            let to = Destination { table: table.to_owned(), ..Destination::default() };
            let turn = match rows {
                None => Turn::Alone,
                Some(batches) => {
                    match session.write(to, stream::iter(batches.into_iter().map(Ok))).await {
                        Ok(_) => Turn::Written,
                        Err(error) if error.kind() == ErrorKind::Invalid && !others.is_empty() => {
                            Turn::Alone
                        }
                        Err(error) => Turn::Failed(error),
                    }
                }
            };
            others.iter().for_each(|waiting| _ = waiting.reply.send(turn.clone()));
            drop(lead);
            Ok(turn)
        })
    }

    fn tables(&self) -> MutexGuard<'_, HashMap<String, Vec<Waiting>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Lead<'_> {
    fn drop(&mut self) {
        let mut tables = self.0.tables();
        match tables.get(self.1).and_then(|waiting| waiting.first()) {
            Some(next) => _ = next.reply.send(Turn::Lead),
            None => _ = tables.remove(self.1),
        }
    }
}

/// Whether this is Python's main thread.
fn takes_signals(py: Python<'_>) -> PyResult<bool> {
    thread_local!(static IS_MAIN: std::cell::Cell<Option<bool>> = const { std::cell::Cell::new(None) });
    if let Some(known) = IS_MAIN.get() {
        return Ok(known);
    }
    let threading = py.import("threading")?;
    let main = threading.call_method0("main_thread")?.getattr("ident")?;
    let is_main = main.eq(threading.call_method0("get_ident")?)?;
    IS_MAIN.set(Some(is_main));
    Ok(is_main)
}
