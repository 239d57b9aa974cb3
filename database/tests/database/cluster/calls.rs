//! Calls between nodes.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fulmar_cluster::{Answers, Handler, PeerError, Refusal, unary};
use fulmar_database::{Cause, Error, ErrorKind};
use futures::{StreamExt, TryStreamExt, stream};

use super::{Cluster, node, until};

fn giving(answers: impl Fn(Bytes) -> Answers + Send + Sync + 'static) -> Arc<dyn Handler> {
    Arc::new(answers)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_gives_all_of_its_answers_or_says_what_became_of_it() {
    let mut cluster = Cluster::start(2).await;
    let (caller, callee) = (node(&cluster.nodes[0]).clone(), node(&cluster.nodes[1]).clone());
    let (to, running) = (callee.me().clone(), Arc::new(()));
    let wait = Duration::from_secs(3);
    let refusal = Error::new(ErrorKind::Exhausted, "no").because(Cause::TooLarge).retry_in(wait);
    callee.serve("echo", unary(|request| ready(Ok(request))));
    callee.serve("panic", giving(|_| panic!("as the test asks")));
    callee.serve(
        "refuse",
        giving(move |request| stream::iter([Ok(request), Err(refusal.clone().into())]).boxed()),
    );
    let witness = Arc::downgrade(&running);
    callee.serve(
        "stall",
        giving(move |request| {
            let held = witness.upgrade();
            let answers = stream::once(ready(Ok::<_, Refusal>(request))).chain(stream::pending());
            answers.inspect(move |_| assert!(held.is_some())).boxed()
        }),
    );

    for from in [&caller, &callee] {
        for size in [0, 3, 9 << 20] {
            let request = Bytes::from(vec![7; size]);
            assert!(from.ask(&to, "echo", request.clone()).await.unwrap() == request);
        }
        let mut replies = from.call(&to, "refuse", "first".into()).await.unwrap();
        assert_eq!(replies.try_next().await.unwrap().unwrap(), "first");
        let error = Error::from(replies.try_next().await.unwrap_err());
        assert_eq!((error.kind(), error.cause()), (ErrorKind::Exhausted, Cause::TooLarge));
        assert_eq!((error.retry_after(), error.to_string()), (Some(wait), "no".to_owned()));
        assert!(matches!(from.ask(&to, "other", Bytes::new()).await, Err(PeerError::NotSent(_))));

        let mut replies = from.call(&to, "stall", Bytes::new()).await.unwrap();
        replies.try_next().await.unwrap();
        assert_eq!(Arc::strong_count(&running), 2);
        drop(replies);
        until(|| Arc::strong_count(&running) == 1).await;
    }
    assert!(matches!(caller.ask(&to, "panic", Bytes::new()).await, Err(PeerError::Lost(_))));

    let mut replies = caller.call(&to, "stall", Bytes::new()).await.unwrap();
    replies.try_next().await.unwrap();
    drop((callee, cluster.nodes.pop()));
    assert!(matches!(replies.try_next().await, Err(PeerError::Lost(_))));
    cluster.settle().await;
    assert!(matches!(caller.ask(&to, "echo", Bytes::new()).await, Err(PeerError::NotSent(_))));
}
