//! A call for some units, and its replies: one Arrow IPC stream, in pieces.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::MetricValue;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use fulmar_exec::batch_of;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use prost::Message;

use super::fragment::divided_scan;
use crate::codec::ShardMessage;
use crate::{Plan, Terms};

/// Small batches travel together.
const REPLY_BYTES_MIN: usize = 256 << 10;

#[derive(Clone, Message)]
pub(crate) struct Call {
    #[prost(bytes = "bytes", tag = "1")]
    pub fragment_id: Bytes,
    /// Left out once the worker is known to have had it.
    #[prost(bytes = "bytes", optional, tag = "2")]
    pub fragment: Option<Bytes>,
    #[prost(message, required, tag = "3")]
    pub terms: Terms,
    #[prost(message, required, tag = "4")]
    pub shard: ShardMessage,
}

#[derive(Message)]
pub(crate) struct Reply {
    #[prost(bytes = "bytes", tag = "1")]
    pub rows: Bytes,
    /// The scan's counters, in the last reply.
    #[prost(btree_map = "string, uint64", tag = "2")]
    pub counts: BTreeMap<String, u64>,
    /// The worker has done nothing, and must be called again with the fragment.
    #[prost(bool, tag = "3")]
    pub needs_fragment: bool,
}

/// Runs a fragment, and gives its rows as encoded [`Reply`]s.
pub(crate) fn replies(
    plan: Plan,
    task: Arc<TaskContext>,
) -> Result<BoxStream<'static, Result<Bytes>>> {
    let writer = StreamWriter::try_new(Vec::new(), &plan.schema())?;
    let start = Some((execute_stream(plan.clone(), task)?, writer, plan));
    let replies = stream::try_unfold(start, |state| async move {
        let Some((mut batches, mut writer, plan)) = state else { return Ok(None) };
        while let Some(batch) = batches.try_next().await? {
            writer.write(&without_unused_bytes(&batch)?)?;
            if writer.get_ref().len() >= REPLY_BYTES_MIN {
                let rows = std::mem::take(writer.get_mut()).into();
                let reply = Reply { rows, ..Reply::default() };
                return Ok(Some((reply, Some((batches, writer, plan)))));
            }
        }
        let rows = writer.into_inner()?.into();
        Result::<_>::Ok(Some((Reply { rows, counts: counts(&plan), needs_fragment: false }, None)))
    });
    Ok(replies.map_ok(|reply| Bytes::from(reply.encode_to_vec())).boxed())
}

/// A few views may point into a whole column's strings, which would all be sent.
pub(crate) fn without_unused_bytes(batch: &RecordBatch) -> Result<RecordBatch> {
    let columns = batch.columns().iter().map(|column| -> ArrayRef {
        match column.data_type() {
            DataType::Utf8View => Arc::new(column.as_string_view().gc()),
            DataType::BinaryView => Arc::new(column.as_binary_view().gc()),
            _ => column.clone(),
        }
    });
    Ok(batch_of(batch.schema(), columns.collect(), batch.num_rows())?)
}

fn counts(plan: &Plan) -> BTreeMap<String, u64> {
    let metrics = divided_scan(plan).and_then(|scan| scan.metrics()).unwrap_or_default();
    let named = metrics.iter().filter_map(|metric| match metric.value() {
        MetricValue::Count { name, count } => Some((name.to_string(), count.value() as u64)),
        _ => None,
    });
    named.collect()
}
