//! Users, rights, allowed paths and transactions.

mod changes;
mod paths;
mod rights;
mod transactions;
mod users;

use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use fulmar_database::{Client, Error, ErrorKind, Session, User};

use crate::{Fixture, answer};

impl Fixture {
    /// Makes a user whose password is their name, and logs in.
    async fn enrol(&self, name: &str, options: &str) -> Session {
        self.run(&format!("CREATE USER {name} PASSWORD '{name}' {options}")).await;
        self.connect(self.database.users().check_password(name, name).await.unwrap())
    }

    fn connect(&self, user: User) -> Session {
        self.database.session_for(Client { user, protocol: "test", address: None })
    }
}

fn row(n: i64) -> RecordBatch {
    RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from(vec![n])) as _)]).unwrap()
}

/// Runs statements, and gives the last one's answer.
async fn run(session: &Session, script: &str) -> String {
    let mut last = String::new();
    for sql in script.split(';') {
        let outcome = answer(session.sql(sql).await).await;
        last = outcome.unwrap_or_else(|error| panic!("{sql}: {error}"));
    }
    last
}

async fn refusal(session: &Session, sql: &str) -> Error {
    answer(session.sql(sql).await).await.expect_err(sql)
}

async fn assert_forbidden(session: &Session, sql: &str) {
    let error = refusal(session, sql).await;
    assert_eq!(error.kind(), ErrorKind::Forbidden, "{sql}: {error}");
}

async fn plan_hits(session: &Session) -> u64 {
    run(session, "SELECT hits FROM system.caches WHERE name = 'plans'").await.parse().unwrap()
}
