//! Runs a statement on another node, for the same user and with the same settings.
//!
//! The reply is a head, and then a message for each batch. The statement is listed, admitted and
//! checked there as that user's own, and is cancelled when the caller stops listening.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use fulmar_catalog::{Rights, Scope};
use fulmar_cluster::{Answers, Member, Node, PeerError, Refusal, Replies};
use fulmar_realtime::StoreError;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::wire::{decode, decode_rows, decode_values, encode, encode_rows, encode_values};
use crate::database::Shared;
use crate::rows::Body;
use crate::session::Terms;
use crate::{Database, Error, Outcome, Prepared, Result, Rows, ScalarValue, Session, Warrant};

const METHOD: &str = "run_statement";

#[derive(Serialize, Deserialize)]
struct Request {
    terms: Terms,
    text: Arc<str>,
    values: Bytes,
}

#[derive(Serialize, Deserialize)]
struct Head {
    outcome: Outcome,
    version: Option<u64>,
    warrant: (bool, Vec<(Scope, Rights)>),
    /// Whether `rows` has all the batches. Otherwise it has only their schema.
    is_complete: bool,
    rows: Bytes,
}

pub(super) fn serve(node: &Node, shared: &Arc<Shared>) {
    let shared = Arc::downgrade(shared);
    let handler = move |request: Bytes| -> Answers {
        stream::once(host(shared.clone(), request)).try_flatten().boxed()
    };
    node.serve(METHOD, Arc::new(handler));
}

async fn host(shared: Weak<Shared>, request: Bytes) -> Result<Answers, Refusal> {
    let database = Database(shared.upgrade().ok_or_else(|| Error::from(StoreError::Closed))?);
    let Request { terms, text, values } = decode(&request)?;
    let session = Session::for_guest(&database, terms).await?;
    let mut rows = session.run_as_guest(Prepared::new(&text)?, decode_values(&values)?).await?;
    let whole = match &mut rows.body {
        Body::Complete(batches) => Some(batches.collect::<Vec<_>>()),
        Body::Streaming(_) => None,
    };
    let Warrant { is_superusers, needs } = rows.take_warrant();
    let head = encode(&Head {
        outcome: rows.outcome(),
        version: rows.version(),
        warrant: (is_superusers, needs),
        is_complete: whole.is_some(),
        rows: encode_rows(&rows.schema(), &whole.unwrap_or_default())?,
    });
    let batches = rows.map(move |batch| {
        let (_listed, batch) = (&session, batch?);
        encode_rows(&batch.schema(), &[batch])
    });
    Ok(stream::iter([head]).chain(batches).map_err(Refusal::from).boxed())
}

impl Session {
    /// Runs a statement that is in no transaction on that node. The outer error is never a refusal:
    /// it says that no answer came. Dropping the future or the rows cancels the statement.
    pub(crate) async fn run_on(
        &self,
        to: &Member,
        prepared: &Prepared,
        values: &[ScalarValue],
    ) -> Result<Result<Rows>, PeerError> {
        let node = self.shared().node.as_ref();
        let node = node.ok_or_else(|| PeerError::NotSent("this is no cluster's node".into()))?;
        let answered = async {
            let (terms, text) = (self.terms(), prepared.shared_text().clone());
            let request = encode_values(values)
                .and_then(|values| encode(&Request { terms, text, values }))
                .map_err(Refusal::from)?;
            let mut replies = node.call(to, METHOD, request).await?;
            let silent = || PeerError::Lost(format!("node {} gave no answer", to.id));
            let head = replies.try_next().await?.ok_or_else(silent)?;
            rows_of(&head, replies).map_err(|error| PeerError::Lost(error.to_string()))
        };
        match answered.await {
            Ok(mut rows) => {
                rows.command = prepared.command();
                Ok(Ok(rows))
            }
            Err(PeerError::Refused(refusal)) => Ok(Err(refusal.into())),
            Err(unanswered) => Err(unanswered),
        }
    }
}

fn rows_of(head: &[u8], rest: Replies) -> Result<Rows> {
    let Head { outcome, version, warrant: (is_superusers, needs), is_complete, rows } =
        decode(head)?;
    let (schema, batches) = decode_rows(&rows)?;
    let body = match is_complete {
        true => Body::of(batches),
        false => {
            let batches = rest.map(|message| -> Result<_> {
                Ok(stream::iter(decode_rows(&message?)?.1).map(Ok))
            });
            Body::Streaming(batches.try_flatten().boxed())
        }
    };
    let mut rows = Rows::with(outcome, schema, body).resting_on(Warrant { is_superusers, needs });
    rows.version = version;
    Ok(rows)
}
