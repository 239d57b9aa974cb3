//! The end of a call whose rows are for a later stage.

use std::mem::take;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::physical_plan::{PlanProperties, execute_stream};
use futures::{StreamExt, TryStreamExt, stream};

use super::exchange::draw;
use super::{Exchange, LeaseId};
use crate::fan_out::{Parcel, without_unused_bytes};
use crate::stages::step::unordered;
use crate::stages::{Batches, Route, Size, Step};
use crate::{NodeId, Plan};

/// Small batches are stored and sent together.
const PIECE_BYTES_MIN: usize = 64 << 10;

/// A call keeps its rows in one part in this many of the free memory, and the rest on disk.
const MEMORY_SHARE: usize = 8;

/// Leaves its input's rows on this node, and gives a [`Receipt`] for them.
#[derive(Clone, Debug)]
pub(crate) struct Keep {
    pub route: Route,
    pub lease: LeaseId,
    /// Set on the worker.
    pub exchange: Option<Arc<Exchange>>,
}

/// Says where the rows of one call are.
#[derive(Clone, Debug)]
pub(crate) struct Receipt {
    pub holder: NodeId,
    pub ticket: u64,
    pub size: Size,
}

impl Step for Keep {
    const NAME: &'static str = "KeepExec";

    fn describe(&self) -> String {
        self.route.to_string()
    }

    fn properties(&self, _: &[Plan]) -> Arc<PlanProperties> {
        unordered(Receipt::schema(), 1)
    }

    fn run(&self, inputs: &[Plan], _: usize, task: Arc<TaskContext>) -> Result<Batches> {
        let Self { route, lease, exchange } = self.clone();
        let exchange = exchange.ok_or_else(|| internal_datafusion_err!("no node to keep rows"))?;
        let schema = inputs[0].schema();
        let batches = execute_stream(inputs[0].clone(), task.clone())?.boxed();
        let receipt = async move {
            let (parcels, size) = divide(batches, schema, route, task).await?;
            let ticket = if parcels.is_empty() { 0 } else { exchange.keep(lease, parcels) };
            Receipt { holder: exchange.me.clone(), ticket, size }.into_batch()
        };
        Ok(stream::once(receipt).boxed())
    }
}

/// Gives a parcel for each part.
pub(super) async fn divide(
    mut batches: Batches,
    schema: SchemaRef,
    route: Route,
    task: Arc<TaskContext>,
) -> Result<(Vec<Parcel>, Size)> {
    // The next stage needs room too, so kept rows leave it half.
    let free_bytes = match task.memory_pool().memory_limit() {
        MemoryLimit::Finite(all) => (all / 2).saturating_sub(task.memory_pool().reserved()),
        _ => usize::MAX,
    };
    let (mut writers, mut parcels) = (Vec::new(), Vec::new());
    for _ in 0..route.parts {
        writers.push(StreamWriter::try_new(Vec::<u8>::new(), &schema)?);
        parcels.push(Parcel::new(task.clone(), free_bytes / MEMORY_SHARE / route.parts));
    }
    // Calls that give one batch each must not all give it to the first part.
    let (mut size, mut turn) = (Size::default(), usize::from(draw() as u16));
    while let Some(batch) = batches.try_next().await? {
        size.add(&batch);
        turn += 1;
        for (part, rows) in route.split(batch, turn)? {
            writers[part].write(&without_unused_bytes(&rows)?)?;
            if writers[part].get_ref().len() >= PIECE_BYTES_MIN {
                parcels[part].push(take(writers[part].get_mut()).into())?;
            }
        }
    }
    for (writer, parcel) in writers.into_iter().zip(&mut parcels) {
        parcel.push(writer.into_inner()?.into())?;
    }
    Ok((parcels, size))
}

impl Receipt {
    fn schema() -> SchemaRef {
        let number = |name: &str| Field::new(name, DataType::UInt64, false);
        let holder = Field::new("holder", DataType::Utf8, false);
        Arc::new(Schema::new(vec![holder, number("ticket"), number("rows"), number("bytes")]))
    }

    fn into_batch(self) -> Result<RecordBatch> {
        let number = |value: u64| Arc::new(UInt64Array::from(vec![value])) as ArrayRef;
        let holder: ArrayRef = Arc::new(StringArray::from(vec![self.holder.as_str()]));
        let columns =
            vec![holder, number(self.ticket), number(self.size.rows), number(self.size.bytes)];
        Ok(RecordBatch::try_new(Self::schema(), columns)?)
    }

    pub(super) fn all_in(batch: &RecordBatch) -> Vec<Self> {
        let receipt = |row: usize| {
            let number = |at: usize| batch.column(at).as_primitive::<UInt64Type>().value(row);
            Self {
                holder: NodeId::new(batch.column(0).as_string::<i32>().value(row)),
                ticket: number(1),
                size: Size { rows: number(2), bytes: number(3) },
            }
        };
        (0..batch.num_rows()).map(receipt).collect()
    }
}
