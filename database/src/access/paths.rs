//! The paths and URLs that users may reach.

use std::sync::Arc;

use fulmar_exec::files::{Address, ObjectStores};
use fulmar_provider::Fence;

use crate::sources::BROKER_SCHEME;
use crate::{Error, Options, Result};

/// The fence round the users of the database at `database`, who reach files through `stores`.
pub(crate) fn fence(
    database: &Address,
    options: &Options,
    stores: &ObjectStores,
) -> Result<Arc<Fence>> {
    let parse = |paths: &[String]| -> Result<Vec<_>> {
        let parse = |path: &String| match path.is_empty() {
            true => Err(Error::invalid("an allowed path is empty; name a folder or a URL")),
            false => Ok(Address::parse(path)?),
        };
        // Sources check their brokers by themselves.
        paths.iter().filter(|path| !path.starts_with(BROKER_SCHEME)).map(parse).collect()
    };
    let (allowed, mut protected) =
        (parse(&options.allowed_paths)?, parse(&options.protected_paths)?);
    protected.push(database.clone());
    if let Some(folder) = &options.disk_cache_folder {
        protected.push(Address::parse(&folder.to_string_lossy())?);
    }
    let fence = Arc::new(Fence::new(&allowed, &protected));
    if allowed.iter().any(|address| matches!(address, Address::Web(_))) {
        let fence = fence.clone();
        stores.limit_redirects(move |address| fence.admits(address))?;
    }
    Ok(fence)
}
