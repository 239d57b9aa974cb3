//! Carries out the statements that change users, rights and tokens, once they are authorized.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::compute::kernels::cast_utils::{parse_interval_month_day_nano, string_to_datetime};
use arrow::datatypes::TimestampMicrosecondType;
use chrono::Utc;
use fulmar_catalog::{AccessChange, Account, CatalogError, Change, Rights, Scope, Token, UserId};

use super::secrets::{generate_token, sha256};
use super::users::{ADMIN, Users, creation};
use crate::limits::NAME_BYTES;
use crate::planning::{Planner, no_such_table};
use crate::syntax::{Drop, Expiry, Grant, Password, TokenName, UserOptions, UserStatement};
use crate::{Error, ErrorKind, Result, Rows, redact};

const TOKENS_MAX: usize = 1000;

pub(crate) async fn run(planner: &Planner<'_>, statement: UserStatement) -> Result<Rows> {
    let access = planner.catalog().access();
    let mut rows = Rows::done();
    let changes = match statement {
        UserStatement::Create { name, if_not_exists, options } => {
            match (access.account_named(&name), if_not_exists) {
                (Some(_), true) => Vec::new(),
                (Some(_), false) => return Err(CatalogError::UserExists(name).into()),
                (None, _) => {
                    NAME_BYTES.check(name.len())?;
                    let (user, created) = creation(&name);
                    [created, alter(planner, user, &name, options).await?].concat()
                }
            }
        }
        UserStatement::Alter { name, options } => {
            alter(planner, account(planner, &name)?.id, &name, options).await?
        }
        UserStatement::Drop(drop) => drop_users(planner, &drop)?,
        UserStatement::Grant(grant) => {
            let (rights, pairs) = (grant.rights, pairs(planner, &grant)?.into_iter());
            let pairs = pairs.filter(|_| !rights.is_empty());
            pairs.map(|(to, scope)| AccessChange::Grant { user: to.id, scope, rights }).collect()
        }
        UserStatement::Revoke(grant) => revoke(planner, &grant)?,
        UserStatement::CreateToken { token, expiry } => {
            let secret = generate_token();
            let created = new_token(planner, token, expiry, &secret)?;
            let column: ArrayRef = Arc::new(StringArray::from(vec![secret]));
            rows = Rows::from_batch(RecordBatch::try_from_iter([("token", column)])?);
            vec![AccessChange::CreateToken(created)]
        }
        UserStatement::DropToken { token, if_exists } => {
            match access.token_named(holder(planner, &token)?, &token.name) {
                Some(token) => vec![AccessChange::DropToken { digest: token.digest }],
                None if if_exists => Vec::new(),
                // The token itself is easily given in place of its name.
                None => {
                    let name = redact(&token.name);
                    let message =
                        format!("there is no token named `{name}`; SHOW TOKENS lists them");
                    return Err(Error::invalid(message));
                }
            }
        }
    };
    planner.commit(changes.into_iter().map(Change::Access).collect()).await?;
    Ok(rows)
}

fn account<'a>(planner: &'a Planner, name: &str) -> Result<&'a Account> {
    let account = planner.catalog().access().account_named(name).map(Arc::as_ref);
    account.ok_or_else(|| {
        Error::invalid(format!("there is no user named `{name}`; SHOW USERS lists those there are"))
    })
}

async fn alter(
    planner: &Planner<'_>,
    user: UserId,
    name: &str,
    options: UserOptions,
) -> Result<Vec<AccessChange>> {
    let mut changes = Vec::new();
    if let Some(is_superuser) = options.is_superuser {
        if name == ADMIN && !is_superuser {
            return Err(admin_must_stay());
        }
        changes.push(AccessChange::SetSuperuser { user, is_superuser });
    }
    if let Some(queries_per_second_max) = options.rate_limit {
        changes.push(AccessChange::SetRateLimit { user, queries_per_second_max });
    }
    let password = match options.password {
        None => return Ok(changes),
        Some(Password::Null) => None,
        Some(Password::Text(text)) => Some(text),
        Some(Password::Parameter(name)) => {
            let text = planner.parameter(&name).and_then(|value| value.try_as_str()?);
            Some(text.ok_or_else(|| Error::invalid("a password must be text"))?.to_owned())
        }
    };
    let password = match password {
        Some(text) => Some(Users(planner.database).hash(text).await?),
        None => None,
    };
    changes.push(AccessChange::SetPassword { user, password });
    Ok(changes)
}

fn drop_users(planner: &Planner, drop: &Drop) -> Result<Vec<AccessChange>> {
    let mut names: BTreeSet<_> = drop.names.iter().map(String::as_str).collect();
    names.retain(|name| !drop.if_exists || account(planner, name).is_ok());
    if names.contains(ADMIN) {
        return Err(admin_must_stay());
    }
    names
        .iter()
        .map(|name| Ok(AccessChange::DropUser { user: account(planner, name)?.id }))
        .collect()
}

fn admin_must_stay() -> Error {
    Error::invalid(format!("`{ADMIN}` is always a superuser; change its password instead"))
}

/// Each user of the statement with each of its tables, once.
fn pairs<'a>(planner: &'a Planner, grant: &Grant) -> Result<Vec<(&'a Account, Scope)>> {
    let scope = |name: &String| planner.scope_of(name).ok_or_else(|| no_such_table(name));
    let scopes: BTreeSet<_> = match &grant.names {
        Some(names) => names.iter().map(scope).collect::<Result<_>>()?,
        None => [Scope::All].into(),
    };
    let mut pairs = Vec::new();
    for name in BTreeSet::from_iter(&grant.users) {
        let account = account(planner, name)?;
        pairs.extend(scopes.iter().map(|scope| (account, scope.clone())));
    }
    Ok(pairs)
}

/// A revoke that would leave the right in force is refused.
fn revoke(planner: &Planner, grant: &Grant) -> Result<Vec<AccessChange>> {
    let touches = |held: Rights, rights: Rights| held.without(rights) != held;
    // ADMIN includes the other two, so it cannot stay without them.
    let rights = match touches(Rights::OVER_TABLES, grant.rights) {
        true => grant.rights.with(Rights::ADMIN),
        false => grant.rights,
    };
    let change = |(account, scope): (&Account, Scope)| {
        let remedy = if account.is_superuser {
            "as a superuser; use ALTER USER … NOSUPERUSER first"
        } else if scope != Scope::All && touches(account.rights(&Scope::All), rights) {
            "through a grant on all tables; revoke that, and grant tables one by one"
        } else {
            return Ok(AccessChange::Revoke { user: account.id, scope, rights });
        };
        Err(Error::invalid(format!("`{}` would keep this right {remedy}", account.name)))
    };
    pairs(planner, grant)?.into_iter().map(change).collect()
}

fn holder(planner: &Planner, token: &TokenName) -> Result<UserId> {
    match (&token.user, planner.user()) {
        (Some(name), _) => Ok(account(planner, name)?.id),
        (None, Some(user)) => Ok(user.id()),
        (None, None) => Err(Error::invalid("say whose token it is, with FOR and a user's name")),
    }
}

fn new_token(
    planner: &Planner,
    token: TokenName,
    expiry: Option<Expiry>,
    secret: &str,
) -> Result<Token> {
    let (user, created_at) = (holder(planner, &token)?, Utc::now().timestamp_micros());
    NAME_BYTES.check(token.name.len())?;
    if planner.catalog().access().tokens().filter(|it| it.user == user).count() >= TOKENS_MAX {
        let message = format!("a user may have {TOKENS_MAX} tokens; drop some");
        return Err(Error::new(ErrorKind::Exhausted, message));
    }
    let zone = planner.context.options().execution.time_zone.as_deref();
    let zone: Tz = zone.unwrap_or("UTC").parse()?;
    let expires_at = expiry.map(|expiry| {
        let end = match expiry {
            Expiry::At(time) => Some(string_to_datetime(&zone, &time)?.timestamp_micros()),
            Expiry::In(interval) => {
                let interval = parse_interval_month_day_nano(&interval)?;
                TimestampMicrosecondType::add_month_day_nano(created_at, interval, zone)
            }
        };
        let end = end.filter(|end| *end > created_at);
        end.ok_or_else(|| Error::invalid("a token must expire in the future"))
    });
    let (digest, expires_at) = (sha256(secret.as_bytes()), expires_at.transpose()?);
    Ok(Token { digest, user, name: token.name, created_at, expires_at })
}
