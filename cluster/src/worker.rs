//! A node that runs parts of other nodes' queries.

use std::future::ready;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion_distributed::{DistributedExt, Worker, WorkerQueryContext};
use fulmar_exec::{Settings, Storage};

use crate::TIME_ZONE_HEADER;
use crate::codec::ScanCodec;

/// A worker that scans `storage`. Serve its `into_worker_server()` with tonic.
///
/// It runs any plan that it is sent, and does not ask who is calling.
pub fn worker(storage: Arc<Storage>) -> Worker {
    Worker::from_session_builder(move |query| ready(session(storage.clone(), query)))
}

fn session(storage: Arc<Storage>, query: WorkerQueryContext) -> Result<SessionState> {
    let WorkerQueryContext { mut builder, headers } = query;
    let zone = headers.get(TIME_ZONE_HEADER).and_then(|zone| zone.to_str().ok());
    builder.config().get_or_insert_default().options_mut().execution.time_zone =
        zone.map(Into::into);
    // Plans name their functions, and must find Fulmar's.
    Ok(fulmar_planner_rules::install(builder)
        .with_distributed_option_extension_from_headers::<Settings>(&headers)?
        .with_distributed_user_codec(ScanCodec { storage })
        .build())
}
