//! Carries tables, functions and our one physical node through the plans that the FFI serialises.
//!
//! Both ends are in this process, so a table or a node is put aside and only its number is written.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::{Result, TableReference, not_impl_err, plan_datafusion_err};
use datafusion::execution::{FunctionRegistry, TaskContext, TaskContextProvider};
use datafusion::logical_expr::{AggregateUDF, Extension, LogicalPlan, ScalarUDF, WindowUDF};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::logical_plan::LogicalExtensionCodec;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};

use super::Shared;

/// A plan that is written and never read leaves its parcels behind. The oldest are let go.
const PARCELS_MAX: usize = 4096;

#[derive(Debug, Default)]
pub(super) struct Parcels {
    tables: Shelf<dyn TableProvider>,
    nodes: Shelf<dyn ExecutionPlan>,
}

#[derive(Debug)]
struct Shelf<T: ?Sized>(Mutex<VecDeque<([u8; 8], Arc<T>)>>);

impl<T: ?Sized> Default for Shelf<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: ?Sized> Shelf<T> {
    fn put(&self, parcel: Arc<T>, written: &mut Vec<u8>) {
        // Random, so that the plan of another context finds nothing here.
        let number = RandomState::new().hash_one(()).to_le_bytes();
        written.extend(number);
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.push_back((number, parcel));
        let oldest = (all.len() > PARCELS_MAX).then(|| all.pop_front());
        // Dropping the user's table may wait for the GIL.
        drop(all);
        drop(oldest);
    }

    fn take(&self, written: &[u8]) -> Result<Arc<T>> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let found = all.iter().rposition(|(number, _)| number == written);
        found.and_then(|at| all.remove(at)).map(|(_, parcel)| parcel).ok_or_else(|| {
            plan_datafusion_err!("a plan of Fulmar's can be read only once, by its own context")
        })
    }
}

/// Weak, because each of the user's tables holds the codec.
#[derive(Debug)]
pub(super) struct Codec(pub Weak<Shared>);

impl Codec {
    fn shared(&self) -> Result<Arc<Shared>> {
        self.0.upgrade().ok_or_else(|| plan_datafusion_err!("Fulmar's context has been dropped"))
    }

    /// Has a function of the host's read back as ours of that name, if we have one. Python's
    /// functions never come here, and an empty claim leaves the rest to the host.
    fn claim<F>(
        &self,
        name: &str,
        ours: impl Fn(&TaskContext) -> &HashMap<String, F>,
        claim: &mut Vec<u8>,
    ) -> Result<()> {
        claim.extend(ours(&self.shared()?.task_ctx()).contains_key(name).then_some(1));
        Ok(())
    }
}

impl LogicalExtensionCodec for Codec {
    fn try_decode(&self, _: &[u8], _: &[LogicalPlan], _: &TaskContext) -> Result<Extension> {
        not_impl_err!("Fulmar has no logical nodes of its own")
    }

    fn try_encode(&self, node: &Extension, _: &mut Vec<u8>) -> Result<()> {
        not_impl_err!("Fulmar cannot plan `{}`", node.node.name())
    }

    fn try_decode_table_provider(
        &self,
        written: &[u8],
        _: &TableReference,
        _: SchemaRef,
        _: &TaskContext,
    ) -> Result<Arc<dyn TableProvider>> {
        self.shared()?.parcels.tables.take(written)
    }

    fn try_encode_table_provider(
        &self,
        _: &TableReference,
        table: Arc<dyn TableProvider>,
        written: &mut Vec<u8>,
    ) -> Result<()> {
        self.shared().map(|shared| shared.parcels.tables.put(table, written))
    }

    fn try_decode_udf(&self, name: &str, _: &[u8]) -> Result<Arc<ScalarUDF>> {
        self.shared()?.task_ctx().udf(name)
    }

    fn try_encode_udf(&self, function: &ScalarUDF, written: &mut Vec<u8>) -> Result<()> {
        self.claim(function.name(), TaskContext::scalar_functions, written)
    }

    fn try_decode_udaf(&self, name: &str, _: &[u8]) -> Result<Arc<AggregateUDF>> {
        self.shared()?.task_ctx().udaf(name)
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, written: &mut Vec<u8>) -> Result<()> {
        self.claim(function.name(), TaskContext::aggregate_functions, written)
    }

    fn try_decode_udwf(&self, name: &str, _: &[u8]) -> Result<Arc<WindowUDF>> {
        self.shared()?.task_ctx().udwf(name)
    }

    fn try_encode_udwf(&self, function: &WindowUDF, written: &mut Vec<u8>) -> Result<()> {
        self.claim(function.name(), TaskContext::window_functions, written)
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_decode(
        &self,
        written: &[u8],
        _: &[Arc<dyn ExecutionPlan>],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.shared()?.parcels.nodes.take(written)
    }

    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        written: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        self.shared().map(|shared| shared.parcels.nodes.put(node, written))
    }
}
