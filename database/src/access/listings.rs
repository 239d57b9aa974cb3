//! `SHOW USERS`, `SHOW GRANTS` and `SHOW TOKENS`. Only a superuser sees other users.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, TimestampMicrosecondArray, UInt32Array};
use fulmar_catalog::{Account, Rights, Scope, Token};

use crate::Result;
use crate::planning::Planner;
use crate::syntax::UserListing;
use crate::system::{Listing, batch};

pub(crate) fn list(planner: &Planner, what: &UserListing) -> Result<RecordBatch> {
    let catalog = &planner.standing.newest_if_past().unwrap_or(planner.snapshot()).catalog;
    let access = catalog.access();
    let wanted = match what {
        UserListing::Users => None,
        UserListing::Grants(user) | UserListing::Tokens(user) => user.as_ref(),
    };
    let accounts = access.accounts().filter(|it| wanted.is_none_or(|name| *name == it.name));
    let is_shown = |account: &Account| {
        planner.is_superuser() || planner.user().is_some_and(|user| user.id() == account.id)
    };
    Ok(match what {
        UserListing::Users => {
            let users = Listing(accounts.filter(|account| is_shown(account)).collect());
            let limits = users.0.iter().map(|user| user.queries_per_second_max.map(u32::from));
            batch([
                ("user_name", users.text(|user| Some(&user.name))),
                ("superuser", users.flag(|user| user.is_superuser)),
                ("has_password", users.flag(|user| user.password.is_some())),
                ("rate_limit", Arc::new(limits.collect::<UInt32Array>())),
            ])?
        }
        UserListing::Grants(_) => {
            let mut grants = Listing(Vec::new());
            for account in accounts {
                for (scope, rights) in &account.grants {
                    let name = match scope {
                        Scope::All => None,
                        Scope::Table(id) => catalog.table(*id).map(|table| &table.name),
                        Scope::View(name) => Some(name),
                    };
                    let administers = || planner.standing.rights(scope).contains(Rights::ADMIN);
                    if is_shown(account) || name.is_some() && administers() {
                        grants.0.extend(rights.names().map(|right| (&account.name, name, right)));
                    }
                }
            }
            grants.0.sort_unstable();
            batch([
                ("user_name", grants.text(|(user, ..)| Some(user))),
                ("privilege", grants.text(|(.., right)| Some(right))),
                ("table_name", grants.text(|(_, name, _)| *name)),
            ])?
        }
        UserListing::Tokens(_) => {
            let mut tokens = Listing(Vec::new());
            for account in accounts.filter(|account| is_shown(account)) {
                let own = access.tokens().filter(|token| token.user == account.id);
                tokens.0.extend(own.map(|token| (&account.name, token)));
            }
            tokens.0.sort_unstable_by_key(|(user, token)| (*user, &token.name));
            let times = |of: fn(&Token) -> Option<i64>| -> ArrayRef {
                let times = tokens.0.iter().map(|(_, token)| of(token));
                Arc::new(times.collect::<TimestampMicrosecondArray>().with_timezone_utc())
            };
            batch([
                ("user_name", tokens.text(|(user, _)| Some(user))),
                ("token_name", tokens.text(|(_, token)| Some(&token.name))),
                ("created_at", times(|token| Some(token.created_at))),
                ("expires_at", times(|token| token.expires_at)),
            ])?
        }
    })
}
