//! Bringing a database's log back from PostgreSQL.

use std::path::Path;

use fulmar_exec::files::Address;
use fulmar_realtime::Store;

use crate::database::{Call, address_of, existing_objects};
use crate::{Database, Options};

impl Database {
    /// Moves the log of a closed database from [`crate::StoreOptions::log_url`] back beside its
    /// data, and returns whether it was not there yet. If it is cut off, call it again.
    #[inline(never)]
    pub fn reclaim_log<'a>(location: &'a Path, options: &'a Options) -> Call<'a, bool> {
        Box::pin(async move {
            let address = address_of(location)?;
            let objects = existing_objects(&address, options).await?;
            let options = options.store.clone();
            Ok(match &address {
                Address::Local(folder) => Store::reclaim_log_of_folder(folder, options).await?,
                _ => Store::reclaim_log_of_bucket(&address.to_string(), objects, options).await?,
            })
        })
    }
}
