//! The rights on which a result rests, for one that is read long after its statement ran.

use fulmar_catalog::{Rights, Scope};
use fulmar_realtime::Snapshot;

use crate::{Error, ErrorKind, Result, User};

/// See [`Session::check_warrant`](crate::Session::check_warrant). By default it needs no right.
#[derive(Clone, Debug, Default)]
pub struct Warrant {
    /// Then the rights are not listed, which saves small queries the time.
    pub(crate) is_superusers: bool,
    pub(crate) needs: Vec<(Scope, Rights)>,
}

impl Warrant {
    pub(crate) fn check(&self, user: &User, latest: &Snapshot) -> Result<()> {
        let all = self.is_superusers.then_some((Scope::All, Rights::SUPERUSER));
        if user.has_lost(self.needs.iter().chain(&all), latest)? {
            let message = "permission denied: a right that the query used has been revoked";
            return Err(Error::new(ErrorKind::Forbidden, message));
        }
        Ok(())
    }
}

impl User {
    /// Fails if the login is no longer valid. A table that has been dropped does not count.
    pub(crate) fn has_lost<'a>(
        &self,
        mut needs: impl Iterator<Item = &'a (Scope, Rights)>,
        latest: &Snapshot,
    ) -> Result<bool> {
        let account = self.account(latest.catalog.access())?;
        Ok(needs.any(|(scope, rights)| {
            !account.rights(scope).contains(*rights) && latest.catalog.check_exists(scope).is_ok()
        }))
    }
}
