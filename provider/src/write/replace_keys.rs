//! Makes the keys that a `DELETE` or `UPDATE` has found in an aggregating table into one record.
//!
//! The statement finds merged rows, which are nowhere. So many of their keys at a time are looked up
//! again among the table's deltas, all of which the record deletes.

use std::future::ready;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::{SortOptions, concat_batches, filter_record_batch, sort_to_indices};
use arrow::datatypes::UInt64Type;
use arrow::row::{RowConverter, SortField};
use datafusion::common::{Column, HashMap, Result, ScalarValue};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use fulmar_catalog::{Change, RoaringBitmap, Table};
use fulmar_exec::{ROW_ADDRESS, TableSnapshots};
use fulmar_realtime::{Claim, Keys, Snapshot};
use futures::channel::mpsc;
use futures::future::try_join;
use futures::{SinkExt, StreamExt, TryStreamExt};
use itertools::Itertools;

use super::chunks::gather;
use super::{Batches, Matching, Replacement};
use crate::Tables;

/// How many keys one scan of the deltas looks for. Each takes about 50 bytes meanwhile.
const KEYS_AT_ONCE: usize = 4 << 20;
/// Up to so many keys are sought one by one, and more by their range.
const LISTED_KEYS_MAX: usize = 256;
/// A statement that finds more keys claims all, since the commit would take long to check each.
const CLAIMED_KEYS_MAX: u64 = 1 << 20;

/// The deltas that have been found so far.
struct Found {
    /// For each segment.
    positions: Vec<RoaringBitmap>,
    keys: u64,
    claimed: Vec<Keys>,
}

impl Found {
    /// Notes those of the `deltas` that have one of these keys. Returns which keys were not found
    /// before, as a join may do.
    async fn note(&mut self, keys: &[ArrayRef], mut deltas: Batches) -> Result<BooleanArray> {
        let fields = keys.iter().map(|key| SortField::new(key.data_type().clone()));
        let converter = RowConverter::new(fields.collect())?;
        let rows = converter.convert_columns(keys)?;
        let wanted: HashMap<&[u8], usize> = rows.iter().map(|row| row.data()).zip(0..).collect();
        let mut is_new = vec![false; rows.num_rows()];
        while let Some(batch) = deltas.try_next().await? {
            let addresses = batch.column(keys.len()).as_primitive::<UInt64Type>();
            let stored = converter.convert_columns(&batch.columns()[..keys.len()])?;
            for (key, &address) in stored.iter().zip(addresses.values()) {
                if let Some(&row) = wanted.get(key.data()) {
                    is_new[row] |= self.positions[(address >> 32) as usize].insert(address as u32);
                }
            }
        }
        let is_new = BooleanArray::from(is_new);
        self.keys += is_new.true_count() as u64;
        match self.keys <= CLAIMED_KEYS_MAX {
            true => self.claimed.push(Keys::Columns(keys.to_vec()).hashed()),
            false => self.claimed = vec![Keys::All],
        }
        Ok(is_new)
    }
}

impl Tables {
    /// The last columns of `matches` are keys, whose rows in `snapshot` are to be deleted. If the
    /// table's columns come before them, they are the rows' new values. `run` starts a query on
    /// `snapshot`.
    pub async fn prepare_key_replacement<F: Future<Output = Result<Batches>>>(
        &self,
        snapshot: &Snapshot,
        table: &Table,
        matches: Batches,
        run: impl Fn(LogicalPlan) -> F,
    ) -> Result<Replacement> {
        let segments = snapshot.segments(table.id).map_or(0, Iterator::count);
        let positions = vec![RoaringBitmap::new(); segments];
        let mut found = Found { positions, keys: 0, claimed: Vec::new() };
        let mut chunks = gather(matches, KEYS_AT_ONCE, self.write_options.buffer_bytes_max);
        let (mut sender, new_rows) = mpsc::channel::<RecordBatch>(0);
        let search = async move {
            while let Some(chunk) = chunks.try_next().await? {
                let batch = concat_batches(chunk[0].schema_ref(), &chunk)?;
                drop(chunk);
                let values = batch.num_columns() - table.definition.key.len();
                let keys = &batch.columns()[values..];
                let deltas = run(self.deltas_near(table, keys)?).await?;
                let is_new = found.note(keys, deltas).await?;
                if values > 0 {
                    let rows = batch.project(&Vec::from_iter(0..values))?;
                    let rows = filter_record_batch(&rows, &is_new)?;
                    // A write that no longer listens has a failure of its own to report.
                    sender.send(rows).await.ok();
                }
            }
            // The write ends once its sender has gone.
            drop(sender);
            Ok(found)
        };
        let new_rows = new_rows.filter(|rows| ready(rows.num_rows() > 0)).map(Ok).boxed();
        let write = self.prepare(table.into(), new_rows, Matching::ByPosition);
        let (found, (mut transaction, uploads, _)) = try_join(search, write).await?;
        let rows = snapshot.name_rows(table, found.positions);
        transaction.changes.insert(0, Change::Delete { table: table.id, rows });
        if !transaction.rows.is_empty() {
            transaction.changes.push(Change::expect_columns_of(table));
        }
        let claim = |deleted| Claim { table: table.id, since: snapshot.version, deleted };
        transaction.claims = found.claimed.into_iter().map(claim).collect();
        Ok(Replacement { transaction, uploads, rows: found.keys })
    }

    /// The query for the key and the address of each delta that has one of these keys, and of others.
    fn deltas_near(&self, table: &Table, keys: &[ArrayRef]) -> Result<LogicalPlan> {
        let definition = &table.definition;
        let named = |name: &str| Expr::Column(Column::new_unqualified(name));
        let columns = definition.key_positions();
        let columns = columns.map(|at| named(definition.columns[at].field.name())).collect_vec();
        let source = provider_as_source(self.address_provider(table));
        let mut plan = LogicalPlanBuilder::scan("deltas", source, None)?;
        for (column, values) in columns.iter().zip(keys) {
            plan = plan.filter(covering(column, values)?)?;
        }
        plan.project(columns.into_iter().chain([named(ROW_ADDRESS)]))?.build()
    }
}

/// A condition that holds at least where the column has one of these values.
fn covering(column: &Expr, values: &ArrayRef) -> Result<Expr> {
    let value = |row: usize| ScalarValue::try_from_array(values, row);
    let extreme = |descending: bool| -> Result<Expr> {
        let order = SortOptions { descending, nulls_first: false };
        Ok(lit(value(sort_to_indices(values, Some(order), Some(1))?.value(0) as usize)?))
    };
    let has_value = match values.len() {
        rows if rows == values.null_count() => return Ok(column.clone().is_null()),
        rows if rows <= LISTED_KEYS_MAX => {
            let listed = (0..rows).filter(|row| values.is_valid(*row)).map(value);
            let listed = listed.collect::<Result<Vec<_>>>()?;
            column.clone().in_list(listed.into_iter().unique().map(lit).collect(), false)
        }
        _ => column.clone().between(extreme(false)?, extreme(true)?),
    };
    Ok(if values.null_count() > 0 { has_value.or(column.clone().is_null()) } else { has_value })
}
