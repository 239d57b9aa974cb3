//! The last defence, against memory that nothing accounts for: long statements are cancelled before
//! the system would end the process.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytesize::ByteSize;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::activity::Activity;
use crate::{Cause, Error, ErrorKind, Result};

/// A core fills about a hundred megabytes in this time.
const INTERVAL: Duration = Duration::from_millis(50);

/// A value is copied as it is planned, put in a batch and sent.
const COPIES: u64 = 4;

/// Starts a thread that watches for as long as the database is open.
pub(crate) fn watch(activity: &Arc<Activity>, limit_bytes: u64) {
    let (activity, Ok(mut system)) = (Arc::downgrade(activity), System::new()) else { return };
    let watcher = std::thread::Builder::new().name("fulmar-memory".to_owned()).spawn(move || {
        while let Some(mut long) = activity.upgrade().map(|activity| activity.running()) {
            long.retain(|ticket| ticket.is_long.load(Relaxed) && !ticket.is_queued.load(Relaxed));
            if !long.is_empty() && resident_bytes(&mut system) > Some(limit_bytes) {
                // Nothing says which of them holds it.
                long.iter().for_each(|ticket| ticket.stop(out_of_memory(limit_bytes)));
            }
            std::thread::sleep(INTERVAL);
        }
    });
    if let Err(cause) = watcher {
        tracing::error!(%cause, "cannot watch the process's memory");
    }
}

/// Fails unless the process can make this many bytes more, and the copies of them that follow.
pub(crate) fn check_room(bytes: u64, limit_bytes: u64) -> Result<()> {
    let held = System::new().ok().and_then(|mut system| resident_bytes(&mut system));
    match held.unwrap_or(0).saturating_add(bytes.saturating_mul(COPIES)) <= limit_bytes {
        true => Ok(()),
        false => Err(out_of_memory(limit_bytes)),
    }
}

fn resident_bytes(system: &mut System) -> Option<u64> {
    let (id, memory) =
        (sysinfo::get_current_pid().ok()?, ProcessRefreshKind::nothing().with_memory());
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[id]),
        false,
        memory.without_tasks(),
    );
    Some(system.process(id)?.memory())
}

fn out_of_memory(limit_bytes: u64) -> Error {
    let message = format!(
        "out of memory: the process has reached `fulmar.process_memory_limit` ({}); ask for \
         less at once, or lower `fulmar.cache_size`",
        ByteSize(limit_bytes)
    );
    Error::new(ErrorKind::Exhausted, message).because(Cause::OutOfMemory)
}
