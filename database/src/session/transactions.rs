//! A session's side of `BEGIN`, `COMMIT` and `ROLLBACK`.

use super::Session;
use crate::database::Call;
use crate::syntax::Control;
use crate::{Result, Rows, TransactionStatus};

impl Session {
    pub fn transaction_status(&self) -> TransactionStatus {
        self.0.transactions.open().map_or(TransactionStatus::Idle, |open| open.status())
    }

    /// Has the open transaction fail, for an error that arose outside its statements.
    pub fn fail_transaction(&self) {
        self.0.transactions.open().inspect(|open| open.fail());
    }

    /// Undoes the open transaction, and leaves in its place one that has failed and holds nothing.
    #[inline(never)]
    pub fn abandon_transaction(&self) -> Call<'_, ()> {
        Box::pin(async move {
            self.control(Control::Rollback).await?;
            self.control(Control::Begin(Default::default())).await?;
            self.fail_transaction();
            Ok(())
        })
    }

    /// Whether one of its statements is running, or has rows that are still to be read.
    pub fn is_running(&self) -> bool {
        self.shared().activity.running().iter().any(|ticket| ticket.caller.session == self.id())
    }

    pub(crate) async fn control(&self, control: Control) -> Result<Rows> {
        self.0.transactions.control(self.shared(), self.user(), control).await?;
        Ok(Rows::done())
    }
}
