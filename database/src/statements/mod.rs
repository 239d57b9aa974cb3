//! Carries out the statements that are not queries.

mod aggregating;
mod change;
mod columns;
pub(crate) mod dispatch;
pub(crate) mod export;
pub(crate) mod insert;
pub(crate) mod keys;
mod kill;
pub(crate) mod layout;
pub(crate) mod options;
pub(crate) mod recipe;
mod retention;
mod retype;
pub(crate) mod show;
pub(crate) mod tables;
mod transfer;
pub(crate) mod vacuum;
mod values;
pub(crate) mod views;

use fulmar_catalog::CatalogError;

use crate::planning::{Planner, is_taken};
use crate::syntax::IfTaken;
use crate::{ErrorKind, Result, Rows};

/// Runs `create` unless the name is taken by something that must stay.
async fn create_unless_taken(
    planner: &Planner<'_>,
    name: &str,
    if_taken: IfTaken,
    create: impl Future<Output = Result<Rows>>,
) -> Result<Rows> {
    match (if_taken, planner.is_taken(name)) {
        (IfTaken::Keep, true) => return Ok(Rows::done()),
        (IfTaken::Fail, true) => return Err(CatalogError::NameTaken(name.to_owned()).into()),
        _ => {}
    }
    let is_kept = || {
        if_taken == IfTaken::Keep
            && is_taken(&planner.database.tables.store.current().catalog, name)
    };
    match create.await {
        // Another session created it meanwhile.
        Err(error) if error.kind() == ErrorKind::Invalid && is_kept() => Ok(Rows::done()),
        outcome => outcome,
    }
}
