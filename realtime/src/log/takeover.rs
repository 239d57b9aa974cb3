//! Taking a folder's log from a cluster's leader, which may be frozen in the middle of a write.
//!
//! Nothing can take an open file from a process. So the successor ends the leader's term, copies the
//! log's last file, and renames the copy over it. The log has the same files as before, and whatever
//! the old leader still writes goes into one that has no name. It acknowledged only groups that were
//! whole before its term ended, so the copy has them all.

use std::fs::File;
use std::io::ErrorKind;
use std::sync::Arc;

use super::appender::Appender;
use super::files::LogFiles;
use super::segment::Segment;
use super::term::{CURRENT, ENDED, STAGED, Term};
use crate::{Result, StoreError};

const COPY_BYTES: usize = 1 << 20;

/// Leaves the log's files to the holder of `term` alone.
pub(super) fn take_over(files: &Arc<LogFiles>, term: &Term) -> Result<()> {
    let earlier = |suffix| {
        let mut epochs = files.terms(suffix)?;
        if epochs.last() > Some(&term.epoch) {
            return Err(term.loss());
        }
        epochs.retain(|epoch| *epoch < term.epoch);
        Ok(epochs)
    };
    for epoch in earlier(CURRENT)? {
        let path = files.term_path(epoch, CURRENT);
        match files.disk.rename(&path, &files.term_path(epoch, ENDED)) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return Err(StoreError::io("rename", &path, error));
            }
            _ => {}
        }
    }
    let mut living = Vec::new();
    for path in earlier(ENDED)?.into_iter().map(|epoch| files.term_path(epoch, ENDED)) {
        if files.is_held(&path)? { living.push(path) } else { files.remove(&path)? }
    }
    for epoch in files.terms(STAGED)?.into_iter().filter(|epoch| *epoch <= term.epoch) {
        files.remove(&files.term_path(epoch, STAGED))?;
    }
    // A reader locks the file for a moment, in which it too may have frozen.
    let is_free = |file: &File| file.try_lock().is_ok() && file.unlock().is_ok();
    let last = files.open_last()?.filter(|last| !living.is_empty() || !is_free(&last.file));
    let copy = last.map(|last| replace(last, term)).transpose()?;
    // Even without a copy: an earlier leader may have died just after renaming one.
    files.sync_names()?;
    drop(copy);
    living.iter().try_for_each(|path| files.remove(path))
}

/// For a leader that has the folder to itself.
pub(super) fn clear_terms(files: &LogFiles) -> Result<()> {
    if files.terms(CURRENT)?.is_empty() {
        return Ok(());
    }
    files.sync_names()?;
    for suffix in [STAGED, ENDED, CURRENT] {
        for epoch in files.terms(suffix)? {
            files.remove(&files.term_path(epoch, suffix))?;
        }
    }
    Ok(())
}

/// Whether a successor may have copied the last file, and not yet put the copy in its place.
pub(super) fn is_under_way(files: &LogFiles) -> Result<bool> {
    for epoch in files.terms(STAGED)? {
        if files.is_held(&files.term_path(epoch, STAGED))? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Returns the copy, locked, which tells readers not to take an unmarked group from either file.
fn replace(mut old: Segment, term: &Term) -> Result<File> {
    let (path, disk) = (old.path(), old.files.disk.clone());
    let failed = |error| StoreError::io("copy", &path, error);
    term.put(&path, |copy| {
        copy.try_lock().map_err(|error| failed(error.into()))?;
        // Damage is copied too, so that it is not taken for the end.
        let (mut buffer, mut offset) = (vec![0; COPY_BYTES], 0);
        loop {
            let read = old.read_at(&mut buffer, offset)?;
            disk.write_all_at(copy, &buffer[..read], offset).map_err(failed)?;
            offset += read as u64;
            if read < COPY_BYTES {
                break;
            }
        }
        disk.sync_data(copy).map_err(failed)?;
        // A power cut may yet undo the renaming.
        old.sync().map_err(failed)?;
        match old.seek_sure_end()? {
            true => Appender::warn_readers(old),
            false => Ok(()),
        }
    })
}
