//! A session's side of `BEGIN`, `COMMIT` and `ROLLBACK`.

use super::Session;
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

    pub(crate) async fn control(&self, control: Control) -> Result<Rows> {
        self.0.transactions.control(self.shared(), self.user(), control).await?;
        Ok(Rows::done())
    }
}
