//! Calls between nodes: bytes in, and a stream of bytes out.

use std::fmt::Display;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::error::DataFusionError;
use futures::stream::{self, BoxStream, StreamExt};

/// What a handler gives. A refusal ends it.
pub type Answers = BoxStream<'static, Result<Bytes, Refusal>>;
/// The same, as its caller gets it. An error ends it, and it ends without one only if it is whole.
pub type Replies = BoxStream<'static, Result<Bytes, PeerError>>;

/// Serves one method. Its stream runs on the database's runtime, and is dropped when the caller
/// drops its own or falls silent.
pub trait Handler: Send + Sync + 'static {
    fn handle(&self, request: Bytes) -> Answers;
}

impl<F: Fn(Bytes) -> Answers + Send + Sync + 'static> Handler for F {
    fn handle(&self, request: Bytes) -> Answers {
        self(request)
    }
}

/// A handler with one answer, for [`super::Node::ask`].
pub fn unary<F>(answer: impl Fn(Bytes) -> F + Send + Sync + 'static) -> Arc<dyn Handler>
where
    F: Future<Output = Result<Bytes, Refusal>> + Send + 'static,
{
    Arc::new(move |request: Bytes| -> Answers { stream::once(answer(request)).boxed() })
}

/// A handler's own error.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub message: String,
    /// Whatever else the caller needs to rebuild it.
    pub detail: Bytes,
}

impl Refusal {
    pub fn new(message: impl Display) -> Self {
        Self { message: message.to_string(), detail: Bytes::new() }
    }
}

/// Why a call failed, by what the other node may have done.
#[derive(Clone, Debug, thiserror::Error)]
pub enum PeerError {
    /// The handler never saw it, so it can be sent again.
    #[error("{0}")]
    NotSent(String),
    /// It may have been done, in whole or in part.
    #[error("{0}")]
    Lost(String),
    #[error(transparent)]
    Refused(#[from] Refusal),
}

impl From<PeerError> for DataFusionError {
    fn from(error: PeerError) -> Self {
        Self::External(Box::new(error))
    }
}
