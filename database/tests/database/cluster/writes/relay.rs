//! Stands between a node and those who call it, and loses its replies when told to.

use std::net::SocketAddr;

use fulmar_database::Options;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

pub struct Relay {
    is_losing: watch::Sender<bool>,
    _task: AbortOnDropHandle<()>,
}

impl Relay {
    /// Has the node that is opened with these options advertise the relay.
    pub async fn before(options: &mut Options) -> Self {
        let bind = async || TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (listener, cluster) = (bind().await, options.cluster.as_mut().unwrap());
        let node = bind().await.local_addr().unwrap();
        cluster.address = node;
        cluster.advertise = Some(listener.local_addr().unwrap().to_string());
        let (is_losing, told) = watch::channel(false);
        let task = tokio::spawn(async move {
            while let Ok((caller, _)) = listener.accept().await {
                tokio::spawn(carry(caller, node, told.clone()));
            }
        });
        Self { is_losing, _task: AbortOnDropHandle::new(task) }
    }

    pub fn lose_replies(&self) {
        self.is_losing.send_replace(true);
    }

    /// Breaks the connections that there are. New ones work.
    pub fn mend(&self) {
        self.is_losing.send_replace(false);
    }
}

async fn carry(
    mut caller: TcpStream,
    node: SocketAddr,
    mut is_losing: watch::Receiver<bool>,
) -> std::io::Result<()> {
    let mut node = TcpStream::connect(node).await?;
    caller.set_nodelay(true).and(node.set_nodelay(true))?;
    let ((mut requests, mut to_caller), (mut replies, mut to_node)) =
        (caller.split(), node.split());
    let (state, mut buffer) = (is_losing.clone(), vec![0; 1 << 16]);
    let backward = async {
        while let length @ 1.. = replies.read(&mut buffer).await? {
            let kept = if *state.borrow() { 0 } else { length };
            to_caller.write_all(&buffer[..kept]).await?;
        }
        std::io::Result::Ok(())
    };
    is_losing.mark_unchanged();
    let mended = async { while is_losing.changed().await.is_ok() && *is_losing.borrow() {} };
    tokio::select! {
        biased;
        () = mended => Ok(()),
        outcome = tokio::io::copy(&mut requests, &mut to_node) => outcome.map(drop),
        outcome = backward => outcome,
    }
}
