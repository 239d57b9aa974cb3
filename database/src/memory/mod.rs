//! Keeps queries from taking all of the process's memory.

mod pool;
mod watch;

pub(crate) use pool::QueryMemory;
pub(crate) use watch::{check_room, watch};
