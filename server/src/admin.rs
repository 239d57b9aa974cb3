//! The password of `admin`.

use std::io::{self, Write};
use std::path::Path;

use fulmar_database::{Database, Error, Result, generate_password};
use tempfile::NamedTempFile;

use crate::ServerOptions;

pub(crate) async fn set_up(database: &Database, options: &ServerOptions) -> Result<()> {
    let users = database.users();
    if let Some(password) = &options.admin_password {
        return users.set_up_admin(password).await;
    }
    if users.has_admin().await? {
        return Ok(());
    }
    // The file comes first, so that no crash leaves a password that nobody knows.
    let password = generate_password();
    let file = &options.first_password_file;
    write_privately(file, &password).map_err(|cause| {
        Error::invalid(format!(
            "cannot write a password for `admin` to {}: {cause}; set FULMAR_ADMIN_PASSWORD",
            file.display()
        ))
    })?;
    users.set_up_admin(&password).await?;
    tracing::warn!(file = %file.display(), "made a password for the user `admin`");
    Ok(())
}

/// Replaces whatever is at `path` with a file that only its owner has ever been able to read.
fn write_privately(path: &Path, line: &str) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    writeln!(file, "{line}")?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    Ok(())
}
