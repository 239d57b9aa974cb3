//! The `fulmar` command.

use std::ffi::OsString;
use std::io::{Write, stdout};

use pyo3::prelude::*;

use crate::error::without_panics;

/// What a Rust program that panics exits with.
const PANICKED_STATUS: u8 = 101;

/// Runs a command line, and returns its exit status. It is the last thing that a process should do.
#[pyfunction]
pub(crate) fn _run_command(py: Python<'_>, words: Vec<OsString>) -> u8 {
    py.detach(|| {
        let status = without_panics(|| fulmar_server::cli::exit_status_of(words));
        // Only a Rust program does this as it ends.
        stdout().flush().ok();
        status.unwrap_or(PANICKED_STATUS)
    })
}
