//! The password of `admin`.

use std::io::{self, Write};
use std::path::Path;

use fulmar_database::{Database, Error, ErrorKind, Result, generate_password};
use tempfile::NamedTempFile;

use crate::ServerOptions;

pub(crate) async fn set_up(database: &Database, options: &ServerOptions) -> Result<()> {
    let users = database.users();
    if database.node().is_some_and(|node| node.known_leader().is_none()) {
        tracing::info!(
            "no node leads yet; setting a password waits for one with the role `ingest`"
        );
    }
    if let Some(password) = &options.admin_password {
        return users.set_up_admin(password).await;
    }
    if users.has_admin().await? {
        return Ok(());
    }
    // The password is on disk first, so that no crash leaves one that nobody knows.
    let (password, file) = (generate_password(), &options.first_password_file);
    let failed = |cause: io::Error| {
        Error::invalid(format!(
            "cannot write a password for `admin` to {}: {cause}; set FULMAR_ADMIN_PASSWORD",
            file.display()
        ))
    };
    let mut draft = write_beside(file, &password).map_err(failed)?;
    if database.node().is_none() {
        draft.persist(file).map_err(|failure| failed(failure.error))?;
        users.set_up_admin(&password).await?;
    } else {
        // Other nodes may be doing the same. Only the one whose password counts names its file.
        match users.create_admin(&password).await {
            Ok(true) => draft.disable_cleanup(true),
            Err(error) if error.kind() == ErrorKind::InDoubt => {
                draft.disable_cleanup(true);
                return Err(error
                    .within(format!("giving `admin` the password in {}", draft.path().display())));
            }
            other => return other.map(drop),
        }
        draft.persist(file).map_err(|failure| failed(failure.error))?;
    }
    tracing::warn!(file = %file.display(), "made a password for the user `admin`");
    Ok(())
}

/// A file whose name begins as that of `path`, and which only its owner has ever been able to read.
fn write_beside(path: &Path, line: &str) -> io::Result<NamedTempFile> {
    let path = std::path::absolute(path)?;
    let name = path.file_name().unwrap_or_default();
    let mut file = NamedTempFile::with_prefix_in(name, path.parent().unwrap_or(&path))?;
    writeln!(file, "{line}")?;
    file.as_file().sync_all()?;
    Ok(file)
}
