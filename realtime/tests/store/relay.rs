//! A way to PostgreSQL on which appends go wrong on demand.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

/// The message that ends a statement, and lets it commit.
const SYNC: &[u8] = b"S\0\0\0\x04";

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    LostRequest,
    /// The append commits, and then the connection breaks.
    LostReply,
    /// The append runs and keeps its locks, but its last bytes never come.
    Unfinished,
}

/// It lasts as long as the runtime.
pub struct Relay {
    pub url: String,
    /// What happens to the next appends.
    pub faults: Arc<Mutex<VecDeque<Fault>>>,
}

impl Relay {
    pub async fn to(url: &str) -> Self {
        let server = crate::postgres::address_in(url).to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = url.replace(&server, &listener.local_addr().unwrap().to_string());
        let relay = Self { url, faults: Arc::default() };
        let faults = relay.faults.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let server = TcpStream::connect(server.as_str()).await.unwrap();
                tokio::spawn(pass_on(client, server, faults.clone()));
            }
        });
        relay
    }
}

async fn pass_on(
    mut client: TcpStream,
    mut server: TcpStream,
    faults: Arc<Mutex<VecDeque<Fault>>>,
) -> io::Result<()> {
    let (mut requests, mut replies) = (vec![0_u8; 64 << 10], vec![0_u8; 64 << 10]);
    loop {
        let (is_request, bytes) = tokio::select! {
            bytes = client.read(&mut requests) => (true, bytes?),
            bytes = server.read(&mut replies) => (false, bytes?),
        };
        if bytes == 0 {
            return Ok(());
        }
        if !is_request {
            client.write_all(&replies[..bytes]).await?;
            continue;
        }
        let request = &requests[..bytes];
        let fault = memchr::memmem::find(request, b"FLOG").and_then(|_| faults.lock().pop_front());
        match fault {
            None => server.write_all(request).await?,
            Some(Fault::LostRequest) => return Ok(()),
            Some(Fault::LostReply) => {
                server.write_all(request).await?;
                return server.read(&mut replies).await.map(drop);
            }
            Some(Fault::Unfinished) => {
                server.write_all(request.strip_suffix(SYNC).unwrap()).await?;
            }
        }
    }
}
