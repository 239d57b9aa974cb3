//! Tells a database that has lost its log and checkpoints from a new one.

use fulmar_catalog::Version;
use fulmar_exec::files::Address;
use fulmar_provider::DATA_FOLDER;
use fulmar_realtime::{Store, StoreError};
use futures::TryStreamExt;

use crate::file_names::id_in_name;

/// Fails if there are data files but no record. It would open empty, and take them for leftovers.
pub(crate) async fn check(store: &Store, address: &Address) -> Result<(), StoreError> {
    if store.current().version > Version(0) {
        return Ok(());
    }
    let mut listing = store.objects().list(Some(&DATA_FOLDER.into()));
    let file = loop {
        match listing.try_next().await? {
            Some(file) if id_in_name(file.location.as_ref()).is_some() => break file,
            Some(_) => {}
            None => return Ok(()),
        }
    };
    // Another process may have just begun to write. Its first record comes before its first file.
    if store.latest().await?.version > Version(0) {
        return Ok(());
    }
    Err(StoreError::Unreadable {
        file: address.to_string(),
        problem: format!(
            "it has data files (such as {}), but its log and checkpoints are gone; restore it \
             from a backup, or move {DATA_FOLDER}/ elsewhere and load its Parquet files into new \
             tables",
            file.location
        ),
    })
}
