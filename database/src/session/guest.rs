//! The session of one statement that another node has sent.

use std::net::SocketAddr;
use std::sync::Arc;

use fulmar_catalog::{Digest, UserId, Version};
use fulmar_realtime::Errand;
use serde::{Deserialize, Serialize};

use super::run::without_panics;
use super::{Client, Conduct, Session};
use crate::database::Call;
use crate::settings::Choices;
use crate::{Database, Prepared, Result, Rows, ScalarValue, User};

/// In `system.queries` of the node that runs it.
const PROTOCOL: &str = "cluster";

/// All of a session that bears on a statement which is in no transaction.
#[derive(Serialize, Deserialize)]
pub(crate) struct Terms {
    /// `None` for the program that opened the database.
    user: Option<(UserId, Arc<str>, Option<Digest>)>,
    address: Option<SocketAddr>,
    choices: Choices,
    conduct: Conduct,
    /// The statement must see no less than its own node has.
    seen: Version,
    errand: Option<Errand>,
}

impl Session {
    pub(crate) fn terms(&self) -> Terms {
        let conduct = *self.0.conduct.lock();
        Terms {
            user: self.user().map(User::to_parts),
            address: self.0.caller.client.as_ref().and_then(|client| client.address),
            choices: self.0.context.lock().choices().clone(),
            conduct: Conduct { version: self.1.or(conduct.version), ..conduct },
            seen: self.shared().tables.store.current().version,
            errand: self.2,
        }
    }

    pub(crate) async fn for_guest(database: &Database, terms: Terms) -> Result<Self> {
        let Terms { user, address, choices, conduct, seen, errand } = terms;
        let store = &database.0.tables.store;
        match errand {
            Some(errand) => store.check_errand(errand)?,
            None => store.reach(seen).await?,
        }
        let mut session = match user.map(User::from_parts) {
            Some(user) => database.session_for(Client { user, protocol: PROTOCOL, address }),
            None => database.session(),
        };
        *session.0.context.lock() = database.0.contexts.with_choices(&choices)?;
        *session.0.conduct.lock() = conduct;
        session.2 = errand;
        Ok(session)
    }

    /// Its own node has counted it against the user's rate limit, and has chosen where it runs.
    #[inline(never)]
    pub(crate) fn run_as_guest(
        &self,
        prepared: Prepared,
        values: Vec<ScalarValue>,
    ) -> Call<'_, Rows> {
        Box::pin(async move {
            let running = self.begin(prepared.shared_text());
            let outcome = without_panics(self.admit_here(prepared, values, &running)).await;
            self.end(running, outcome)
        })
    }
}
