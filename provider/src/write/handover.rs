//! Passes files that one process has written to another, which commits or removes them.
//!
//! The files change owner with the last message. So the two never both remove them, and the writer
//! never removes what has been committed. If that message is lost, they are left for the sweep.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::{Result, internal_err};
use fulmar_catalog::{DataFile, FileId};
use fulmar_realtime::Store;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::task::spawn_blocking;

use super::NewFiles;
use super::new_files::Uploads;
use super::trace::Origins;
use crate::joined;

/// One message of a handover.
#[derive(Debug)]
pub enum Handed {
    /// Where the rows of one file came from.
    Origins(FileId, Bytes),
    /// The last. The paths are those of the files and of their indexes.
    Files { files: Vec<DataFile>, paths: Vec<String>, rows_given: u64 },
}

pub type Handover = BoxStream<'static, Result<Handed>>;

impl NewFiles {
    /// Dropping the stream before its last message removes the files.
    pub fn hand_over(self) -> Handover {
        stream::try_unfold(Some((self, 0)), next_message).boxed()
    }

    /// The files count as a write of this store's from before `handover` is first polled.
    pub async fn take_over(store: Arc<Store>, mut handover: Handover) -> Result<Self> {
        let (uploads, origins, mut taken) = (Uploads::new(&store), Origins::new(), None);
        while let Some(message) = handover.try_next().await? {
            match message {
                Handed::Origins(file, addresses) => {
                    let origins = origins.clone();
                    let adding = spawn_blocking(move || origins.add_bytes(file, &addresses));
                    adding.await.map_err(joined)??;
                }
                Handed::Files { files, paths, rows_given } => {
                    uploads.adopt(paths);
                    taken = Some((files, rows_given));
                }
            }
        }
        let Some((files, rows_given)) = taken else {
            return internal_err!("a handover ended without its files");
        };
        Ok(Self { store, uploads, files, origins, rows_given })
    }
}

/// The files, and how many of their origins have been sent.
type Unsent = Option<(NewFiles, usize)>;

async fn next_message(unsent: Unsent) -> Result<Option<(Handed, Unsent)>> {
    let Some((written, sent)) = unsent else { return Ok(None) };
    let origins = written.origins.clone();
    let next = spawn_blocking(move || origins.bytes_at(sent)).await.map_err(joined)??;
    if let Some((file, addresses)) = next {
        return Ok(Some((Handed::Origins(file, addresses), Some((written, sent + 1)))));
    }
    let NewFiles { uploads, files, rows_given, .. } = written;
    let paths = uploads.take_paths().into_iter().map(String::from).collect();
    Ok(Some((Handed::Files { files, paths, rows_given }, None)))
}
