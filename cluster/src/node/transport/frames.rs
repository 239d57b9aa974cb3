//! The messages of a reply. The last says how it ended, so that no broken connection can pass a part
//! off as the whole.

use std::error::Error;
use std::future::{Ready, ready};
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use tonic::server::ServerStreamingService;
use tonic::{Request, Response, Status, Streaming};

use crate::{Answers, Handler, NodeId, PeerError, Refusal, Replies};

#[derive(Clone, prost::Message)]
pub(super) struct Frame {
    /// An answer, or the detail of a refusal.
    #[prost(bytes = "bytes", tag = "1")]
    bytes: Bytes,
    #[prost(bool, tag = "2")]
    is_end: bool,
    #[prost(string, optional, tag = "3")]
    refusal: Option<String>,
}

/// A handler, as tonic calls it.
pub(super) struct Method(pub Arc<dyn Handler>);

impl ServerStreamingService<Bytes> for Method {
    type Response = Frame;
    type ResponseStream = BoxStream<'static, Result<Frame, Status>>;
    type Future = Ready<Result<Response<Self::ResponseStream>, Status>>;

    fn call(&mut self, request: Request<Bytes>) -> Self::Future {
        ready(Ok(Response::new(of_answers(self.0.handle(request.into_inner())))))
    }
}

fn of_answers(answers: Answers) -> BoxStream<'static, Result<Frame, Status>> {
    let next = |answers: Option<Answers>| async move {
        let mut answers = answers?;
        let frame = match answers.next().await {
            Some(Ok(bytes)) => Frame { bytes, is_end: false, refusal: None },
            Some(Err(Refusal { message, detail })) => {
                Frame { bytes: detail, is_end: true, refusal: Some(message) }
            }
            None => Frame { bytes: Bytes::new(), is_end: true, refusal: None },
        };
        let rest = (!frame.is_end).then_some(answers);
        Some((Ok::<_, Status>(frame), rest))
    };
    stream::unfold(Some(answers), next).boxed()
}

pub(super) fn to_replies(from: NodeId, frames: Streaming<Frame>) -> Replies {
    stream::try_unfold((from, frames), next_reply).fuse().boxed()
}

type Reading = (NodeId, Streaming<Frame>);

async fn next_reply((from, mut frames): Reading) -> Result<Option<(Bytes, Reading)>, PeerError> {
    let frame = frames.message().await.map_err(|status| lost(&from, &cause_of(&status)))?;
    let frame = frame.ok_or_else(|| lost(&from, "its reply was cut short"))?;
    if !frame.is_end {
        return Ok(Some((frame.bytes, (from, frames))));
    }
    // A stream that is dropped before its trailers is reset, and peers limit resets.
    drop(frames.message().await);
    match frame.refusal {
        Some(message) => Err(Refusal { message, detail: frame.bytes }.into()),
        None => Ok(None),
    }
}

pub(super) fn lost(node: &NodeId, cause: &str) -> PeerError {
    PeerError::Lost(format!("lost touch with node {node}: {cause}"))
}

pub(super) fn sources(status: &Status) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(status.source(), |&error| error.source())
}

/// The innermost cause, since the outer ones say only "transport error".
pub(super) fn cause_of(status: &Status) -> String {
    sources(status).last().map_or_else(|| status.message().to_owned(), ToString::to_string)
}
