//! Finds out who is calling.

use std::fmt;
use std::num::NonZeroU32;
use std::sync::Arc;

use chrono::Utc;
use fulmar_catalog::{Access, AccessChange, Account, Change, Digest, UserId, Verifier};
use fulmar_realtime::{Snapshot, Transaction};
use subtle::ConstantTimeEq;

use super::secrets::{self, ITERATIONS, PASSWORD_BYTES_MAX, SALT_BYTES, sha256, sign};
use crate::database::Shared;
use crate::{Cause, Database, Error, ErrorKind, Result};

/// The user who is always a superuser, and cannot be dropped.
pub const ADMIN: &str = "admin";

/// Someone who has proved who they are. What they may do is looked up at each statement.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct User {
    id: UserId,
    name: Arc<str>,
    /// The token that let them in, if one did.
    pub(super) token: Option<Digest>,
}

/// A database's users. See [`Database::users`].
#[derive(Clone, Copy, Debug)]
pub struct Users<'a>(pub(super) &'a Shared);

/// The server's side of SCRAM-SHA-256 for one name. It looks the same whether or not the user exists.
#[derive(Debug)]
pub struct Scram {
    user: Option<User>,
    verifier: Verifier,
}

impl Database {
    /// Checks passwords and tokens, for a server.
    pub fn users(&self) -> Users<'_> {
        Users(&self.0)
    }
}

impl User {
    fn new(account: &Account, token: Option<Digest>) -> Self {
        Self { id: account.id, name: account.name.as_str().into(), token }
    }

    /// For another node, which checks at each statement that the login still holds.
    pub(crate) fn to_parts(&self) -> (UserId, Arc<str>, Option<Digest>) {
        (self.id, self.name.clone(), self.token)
    }

    pub(crate) fn from_parts((id, name, token): (UserId, Arc<str>, Option<Digest>)) -> Self {
        Self { id, name, token }
    }

    /// A user who is dropped and made again has another.
    pub fn id(&self) -> UserId {
        self.id
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Fails once the user has been dropped, or their token has been dropped or has expired.
    pub(crate) fn account<'a>(&self, access: &'a Access) -> Result<&'a Arc<Account>> {
        let account = match &self.token {
            Some(token) => holder_of(token, access),
            None => access.account(self.id),
        };
        account.ok_or_else(|| {
            let message = format!("this login as `{}` is no longer valid; log in again", self.name);
            Error::new(ErrorKind::Unauthenticated, message)
        })
    }
}

impl Users<'_> {
    pub async fn has_admin(self) -> Result<bool> {
        Ok(self.0.tables.store.latest().await?.catalog.access().account_named(ADMIN).is_some())
    }

    /// Makes the user [`ADMIN`] with this password, or gives it to the one who exists.
    pub async fn set_up_admin(self, password: &str) -> Result<()> {
        if self.check_password(ADMIN, password).await.is_ok() {
            return Ok(());
        }
        if !self.has_admin().await? && self.create_admin(password).await? {
            return Ok(());
        }
        let latest = self.0.tables.store.latest().await?;
        let admin = latest.catalog.access().account_named(ADMIN).ok_or_else(wrong_password)?;
        self.commit_password((admin.id, Vec::new()), password).await
    }

    /// Makes the user [`ADMIN`] with this password. Returns false if another has done so first.
    pub async fn create_admin(self, password: &str) -> Result<bool> {
        match self.commit_password(creation(ADMIN), password).await {
            Err(error) if error.cause() == Cause::AlreadyExists => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    async fn commit_password(
        self,
        (user, mut changes): (UserId, Vec<AccessChange>),
        password: &str,
    ) -> Result<()> {
        let password = Some(self.hash(password.to_owned()).await?);
        changes.push(AccessChange::SetPassword { user, password });
        let changes = changes.into_iter().map(Change::Access).collect();
        self.0.tables.store.commit(Transaction { changes, ..Transaction::default() }).await?;
        Ok(())
    }

    /// The version that logins are checked against: as new as the database's own settings ask.
    async fn recent(self) -> Result<Arc<Snapshot>> {
        self.0.latest_for_stranger(self.0.conduct.horizon()).await
    }

    /// Only the first check of a right password is slow, so call this for every request.
    pub async fn check_password(self, name: &str, password: &str) -> Result<User> {
        let Scram { user, verifier } = self.scram(name).await?;
        let fits = password.len() <= PASSWORD_BYTES_MAX
            && self.0.passwords.fits(&verifier, password).await?;
        user.filter(|_| fits).ok_or_else(wrong_password)
    }

    pub async fn check_token(self, token: &str) -> Result<User> {
        let (snapshot, digest) = (self.recent().await?, sha256(token.as_bytes()));
        let account = holder_of(&digest, snapshot.catalog.access()).ok_or_else(|| {
            let message = "the token is unknown or has expired; CREATE TOKEN makes a new one";
            Error::new(ErrorKind::Unauthenticated, message)
        })?;
        Ok(User::new(account, Some(digest)))
    }

    /// Whether an earlier login still holds. Every statement checks this by itself.
    pub async fn check(self, user: &User) -> Result<()> {
        user.account(self.recent().await?.catalog.access()).map(drop)
    }

    pub async fn scram(self, name: &str) -> Result<Scram> {
        let snapshot = self.recent().await?;
        let access = snapshot.catalog.access();
        // The made-up salt is worked out for every name, so that all take as long. Its key is a
        // secret that outlasts restarts, as a real salt does.
        let key = access.account_named(ADMIN).map(|admin| admin.id.0.to_le_bytes());
        let key = key.as_ref().map_or(&self.0.passwords.key[..], |key| key);
        let salt = sign(key, name.as_bytes())[..SALT_BYTES].to_vec();
        let account = access.account_named(name).filter(|account| account.password.is_some());
        let made_up =
            Verifier { iterations: ITERATIONS, salt, stored_key: [0; 32], server_key: [0; 32] };
        Ok(Scram {
            user: account.map(|account| User::new(account, None)),
            verifier: account.and_then(|account| account.password.clone()).unwrap_or(made_up),
        })
    }

    pub fn exists(self, name: &str) -> bool {
        self.0.tables.store.current().catalog.access().account_named(name).is_some()
    }

    pub fn is_superuser(self, user: &User) -> bool {
        self.inspect(user, |account| account.is_superuser) == Some(true)
    }

    /// The user's own limit, in statements a second.
    pub fn rate_limit(self, user: &User) -> Option<NonZeroU32> {
        self.inspect(user, |account| account.queries_per_second_max)?
    }

    fn inspect<T>(self, user: &User, look: impl FnOnce(&Account) -> T) -> Option<T> {
        self.0.tables.store.current().catalog.access().account(user.id).map(|it| look(it))
    }

    pub(super) async fn hash(self, password: String) -> Result<Verifier> {
        self.0.passwords.slowly(move || secrets::new_verifier(&password)).await?
    }
}

impl Scram {
    pub fn salt(&self) -> &[u8] {
        &self.verifier.salt
    }

    pub fn iterations(&self) -> u32 {
        self.verifier.iterations.get()
    }

    /// Checks the client's proof of RFC 5802's `AuthMessage`, and gives the server's signature of it.
    pub fn verify(&self, auth_message: &[u8], client_proof: &[u8]) -> Result<(User, Vec<u8>)> {
        let Verifier { stored_key, server_key, .. } = &self.verifier;
        let signature = sign(stored_key, auth_message);
        let client_key: Vec<_> = client_proof.iter().zip(signature).map(|(a, b)| a ^ b).collect();
        let fits =
            client_proof.len() == signature.len() && sha256(&client_key).ct_eq(stored_key).into();
        let user = self.user.clone().filter(|_| fits).ok_or_else(wrong_password)?;
        Ok((user, sign(server_key, auth_message).to_vec()))
    }
}

impl fmt::Debug for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("User").field(&self.name).finish()
    }
}

/// A new user's id, and the changes that make them.
pub(super) fn creation(name: &str) -> (UserId, Vec<AccessChange>) {
    let user = UserId(u128::from_le_bytes(secrets::random()));
    let mut changes = vec![AccessChange::CreateUser { user, name: name.to_owned() }];
    if name == ADMIN {
        changes.push(AccessChange::SetSuperuser { user, is_superuser: true });
    }
    (user, changes)
}

fn holder_of<'a>(token: &Digest, access: &'a Access) -> Option<&'a Arc<Account>> {
    let token = access.token(token)?;
    let is_live = token.expires_at.is_none_or(|end| Utc::now().timestamp_micros() < end);
    access.account(token.user).filter(|_| is_live)
}

fn wrong_password() -> Error {
    Error::new(ErrorKind::Unauthenticated, "the user name or the password is wrong")
}
