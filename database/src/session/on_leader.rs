//! Statements that a cluster's leader runs as a whole, because they hold back other writes there.
//!
//! Each try is an errand, and the statement's one record notes how many rows it changed. So a try
//! that ends in doubt can be settled from the log.

use std::pin::pin;
use std::sync::Arc;

use fulmar_cluster::{Member, Node};

use super::Session;
use crate::activity::Ticket;
use crate::cluster::writes::{needs_another_leader, store_error, with_leader};
use crate::{Command, Error, ErrorKind, Prepared, Result, Rows, ScalarValue};

impl Session {
    /// A transaction stays on its own node. So does a session that cannot write, to be refused.
    pub(super) fn belongs_on_leader(&self, command: Command) -> bool {
        if !matches!(command, Command::Update | Command::Delete | Command::AlterTable) {
            return false;
        }
        let transactions = self.0.transactions.state();
        transactions.open.is_none()
            && transactions.modes().is_read_only != Some(true)
            && self.1.or(self.0.conduct.lock().version).is_none()
    }

    pub(super) async fn run_on_leader(
        &self,
        node: &Node,
        prepared: Prepared,
        values: Vec<ScalarValue>,
        ticket: &Arc<Ticket>,
    ) -> Result<Rows> {
        let store = &self.shared().tables.store;
        let mut patience = store.patience();
        self.forget_request();
        loop {
            let sent = store.begin_errand();
            let session = Self(self.0.clone(), None, Some(sent.errand()));
            let outcome = match store.is_leader() {
                true => session.admit_here(prepared.clone(), values.clone(), ticket).await,
                false => session.send_to_leader(node, &prepared, &values, ticket).await,
            };
            let error = match outcome {
                Err(error) if needs_another_leader(&error) => error,
                outcome => return outcome,
            };
            if error.kind() == ErrorKind::InDoubt
                && let Some(changed) = sent.settle().await?.into_keys().next()
            {
                return result_of(prepared.command(), changed);
            }
            ticket.check()?;
            patience.pause(&error).await?;
            store.latest().await?;
        }
    }

    async fn send_to_leader(
        &self,
        node: &Node,
        prepared: &Prepared,
        values: &[ScalarValue],
        ticket: &Arc<Ticket>,
    ) -> Result<Rows> {
        let run = |leader: Member| async move { self.run_on(&leader, prepared, values).await };
        let answer = pin!(async { Ok(with_leader(node, run).await) });
        let rows = match ticket.unless_stopped(answer).await {
            Ok(answer) => answer.map_err(store_error)??,
            // Hanging up cancels it, but it may have begun to commit.
            Err(reason) => return Err(Error::new(ErrorKind::InDoubt, reason.to_string())),
        };
        // It has committed, so this must not fail it. The next statement catches up in any case.
        self.shared().tables.store.latest().await.ok();
        Ok(rows)
    }
}

/// What the statement would have answered.
fn result_of(command: Command, changed: u64) -> Result<Rows> {
    let mut rows = match command {
        Command::AlterTable => Rows::done(),
        _ => Rows::counted(changed)?,
    };
    rows.command = command;
    Ok(rows)
}
