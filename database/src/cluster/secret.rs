//! The secret that nodes share when they are given none. The first to start makes it.

use std::io::{self, Write};
use std::path::Path;

use fulmar_cluster::Secret;
use fulmar_exec::files::Address;
use fulmar_realtime::{Store, StoreError};
use object_store::Error::{AlreadyExists, NotFound};
use object_store::{ObjectStoreExt, PutMode};
use tempfile::NamedTempFile;

use crate::{Error, ErrorKind, Result, generate_password};

/// At the root of the database, which clients' statements cannot reach.
const SECRET_FILE: &str = "cluster-secret";

/// When two puts race, S3 may refuse both.
const ATTEMPTS: usize = 4;

pub(super) async fn stored(store: &Store, address: &Address) -> Result<Secret> {
    let (objects, name) = (store.objects(), SECRET_FILE.into());
    let failed = |cause: &dyn std::fmt::Display| {
        let message = format!(
            "cannot use {SECRET_FILE} in {address}: {cause}; set FULMAR_CLUSTER_SECRET on every node"
        );
        Error::new(ErrorKind::Unavailable, message)
    };
    for _ in 0..ATTEMPTS {
        match async { objects.get(&name).await?.bytes().await }.await {
            Ok(bytes) => {
                let text = String::from_utf8_lossy(&bytes);
                return Secret::new(text.trim()).map_err(|cause| failed(&cause));
            }
            Err(NotFound { .. }) => {}
            Err(error) => return Err(failed(&error)),
        }
        let line = format!("{}{}\n", generate_password(), generate_password());
        if let Address::Local(folder) = address {
            create_privately(folder, &line).map_err(|cause| failed(&cause))?;
            continue;
        }
        match objects.put_opts(&name, line.into(), PutMode::Create.into()).await {
            Ok(_) | Err(AlreadyExists { .. }) => {}
            Err(error) => return Err(StoreError::from(error).into()),
        }
    }
    Err(failed(&"other nodes keep making it at the same time"))
}

/// Makes a file that only its owner can read, unless there is one.
fn create_privately(folder: &Path, line: &str) -> io::Result<()> {
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(line.as_bytes())?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(folder.join(SECRET_FILE)) {
        Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}
