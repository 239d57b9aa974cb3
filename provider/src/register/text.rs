//! Opens found files for the CSV and JSON readers.

use std::io;

use datafusion::common::Result;
use fulmar_exec::files::Address;
use fulmar_formats::TextFile;
use futures::TryStreamExt;
use object_store::ObjectStoreExt;
use tokio::runtime::Handle;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::FoundFile;
use crate::Tables;

impl Tables {
    /// A local or remote file for the text reader, which must run on a blocking thread.
    pub fn text_file(&self, file: &FoundFile) -> Result<TextFile> {
        if let Address::Local(path) = &file.address {
            return Ok(TextFile::from_path(path));
        }
        let (store, path) = self.storage.files.stores().resolve(&file.address)?;
        let runtime = Handle::current();
        let mut name = file.address.clone();
        if let Address::Web(url) = &mut name {
            // The name's ending gives the format, and a query may hold a signature.
            url.set_query(None);
        }
        Ok(TextFile::new(name.to_string(), move || {
            let contents =
                runtime.block_on(store.get(&path))?.into_stream().map_err(io::Error::from);
            Ok(Box::new(SyncIoBridge::new_with_handle(
                StreamReader::new(contents),
                runtime.clone(),
            )))
        }))
    }
}
