//! DoAction.

use arrow_flight::sql::{
    ActionBeginTransactionResult, ActionCancelQueryRequest, ActionCancelQueryResult,
    ActionClosePreparedStatementRequest, ActionEndTransactionRequest, Any, EndTransaction,
    ProstMessageExt,
};
use arrow_flight::{Action, CancelFlightInfoRequest, CancelFlightInfoResult};
use fulmar_database::{Error, Result};
use prost::Message;

use super::call::Call;
use super::status::unsupported;

pub(super) const ACTIONS: [(&str, &str); 8] = [
    ("CreatePreparedStatement", "Prepares a statement, and describes its parameters and result"),
    ("ClosePreparedStatement", "Forgets a prepared statement"),
    ("BeginTransaction", "Begins the session's transaction"),
    ("EndTransaction", "Commits it or rolls it back"),
    ("CancelFlightInfo", "Cancels a query"),
    ("CancelQuery", "Cancels a query, for older clients"),
    ("CancelStatements", "Cancels all that the session is running, with or without a ticket"),
    ("CloseSession", "Ends the session, and rolls back its transaction"),
];

/// arrow-flight lacks this message of the protocol.
#[derive(Message)]
struct CloseSessionResult {
    #[prost(int32, tag = "1")]
    status: i32,
}

const SESSION_CLOSED: i32 = 1;

impl Call {
    /// Gives the action's encoded result, if it has one.
    pub(super) async fn act(&self, action: Action) -> Result<Option<Vec<u8>>> {
        let body = &action.body;
        Ok(match action.r#type.as_str() {
            "CreatePreparedStatement" => Some(pack(&self.prepare(unpack(body)?).await?)),
            "ClosePreparedStatement" => {
                let request: ActionClosePreparedStatementRequest = unpack(body)?;
                self.flight.statements.take(&request.prepared_statement_handle, self.owner());
                None
            }
            "BeginTransaction" => {
                let transaction_id = self.client.begin().await?;
                Some(pack(&ActionBeginTransactionResult { transaction_id }))
            }
            "EndTransaction" => {
                let request: ActionEndTransactionRequest = unpack(body)?;
                if request.action() == EndTransaction::Unspecified {
                    return Err(Error::invalid("say whether to commit or to roll back"));
                }
                let commits = request.action() == EndTransaction::Commit;
                self.client.end(&request.transaction_id, commits).await?;
                None
            }
            "CancelFlightInfo" => {
                let request: CancelFlightInfoRequest = decode(body)?;
                let status = self.cancel(&request.info.unwrap_or_default());
                Some(CancelFlightInfoResult::new(status).encode_to_vec())
            }
            "CancelQuery" => {
                let request: ActionCancelQueryRequest = unpack(body)?;
                // The two actions number their statuses alike.
                let result = self.cancel(&decode(&request.info)?).into();
                Some(pack(&ActionCancelQueryResult { result }))
            }
            "CancelStatements" => {
                self.session().canceller().cancel();
                None
            }
            "CloseSession" => {
                self.close_session().await?;
                Some(CloseSessionResult { status: SESSION_CLOSED }.encode_to_vec())
            }
            other => {
                return Err(unsupported(
                    &format!("the action `{other}`"),
                    "ListActions lists them",
                ));
            }
        })
    }
}

pub(super) fn decode<M: Message + Default>(bytes: &[u8]) -> Result<M> {
    M::decode(bytes).map_err(|cause| Error::invalid(format!("not a Flight SQL message: {cause}")))
}

fn unpack<M: ProstMessageExt>(bytes: &[u8]) -> Result<M> {
    let message = decode::<Any>(bytes)?.unpack()?;
    message.ok_or_else(|| Error::invalid(format!("the action takes a {}", M::type_url())))
}

fn pack(message: &impl ProstMessageExt) -> Vec<u8> {
    message.as_any().encode_to_vec()
}
