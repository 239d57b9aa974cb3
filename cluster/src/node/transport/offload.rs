//! Moves the work of a call from the network's threads to the database's.

use futures::future::BoxFuture;
use futures::stream;
use http_body_util::{BodyExt, StreamBody};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::Response;

/// How far the work may run ahead of the connection.
const FRAMES_AHEAD: usize = 2;

/// Runs `work` and its body on `runtime`, until they end or the result is dropped.
pub(super) async fn offload(
    runtime: &Handle,
    work: BoxFuture<'static, Response<Body>>,
) -> Response<Body> {
    let (head_sender, head) = oneshot::channel();
    let (sender, frames) = mpsc::channel(FRAMES_AHEAD);
    let task = AbortOnDropHandle::new(runtime.spawn(async move {
        let (head, mut body) = work.await.into_parts();
        head_sender.send(head).ok();
        loop {
            let frame = body.frame().await;
            let is_end = frame.is_none();
            if sender.send(frame).await.is_err() || is_end {
                return;
            }
        }
    }));
    let Ok(head) = head.await else { return cut_off().into_http() };
    let frames = stream::unfold((frames, task), |(mut frames, task)| async move {
        let frame = frames.recv().await.unwrap_or_else(|| Some(Err(cut_off())))?;
        Some((frame, (frames, task)))
    });
    Response::from_parts(head, Body::new(StreamBody::new(stream::StreamExt::fuse(frames))))
}

/// The work panicked, or its runtime has stopped.
fn cut_off() -> Status {
    Status::internal("the call was cut off")
}
