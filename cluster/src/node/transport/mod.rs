//! gRPC between nodes, on threads of its own, so that a node that is busy with queries is not taken
//! for dead.
//!
//! ```text
//! caller ─► Link ═══ HTTP/2, with pings ═══► Door ─┬─► heartbeats, on these threads
//!                                                  └─► handlers, on the database's
//! ```

mod door;
mod frames;
mod link;
mod offload;

use std::io;

pub(super) use door::{Door, HEARTBEAT};
pub(super) use link::{Link, only_reply};
use tokio::runtime::{Builder, Handle, Runtime};

const TOKEN_HEADER: &str = "fulmar-node-token";
const PATH_PREFIX: &str = "/fulmar.Node/";

/// What may be in flight for one call.
const STREAM_WINDOW_BYTES: u32 = 2 << 20;
/// The most that HTTP/2 allows, so that replies which nobody is reading hold up no others.
const CONNECTION_WINDOW_BYTES: u32 = (1 << 31) - 1;
const FRAME_BYTES: u32 = 256 << 10;

/// Dropping it ends every connection.
pub(super) struct Network {
    runtime: Option<Runtime>,
    pub handle: Handle,
}

impl Network {
    pub fn start(cores: usize) -> io::Result<Self> {
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(cores.div_ceil(8)).thread_name("fulmar-network").enable_all();
        let runtime = builder.build()?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
