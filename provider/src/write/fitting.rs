//! Gathers the rows of one record a few at a time, so that those that do not fit can be left out.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;
use datafusion::common::Result;
use fulmar_catalog::{Change, Definition, Table};
use fulmar_realtime::Transaction;

use super::conform::Conformer;
use super::{Matching, Refusal};
use crate::Tables;

/// Rows that have been given a table's types and defaults, and any new columns that it takes.
pub struct Fitting<'a> {
    tables: &'a Tables,
    table: &'a Table,
    definition: Arc<Definition>,
    held: Vec<RecordBatch>,
    /// Each row's number, and its batch and place there.
    places: Vec<(u32, (usize, usize))>,
}

impl<'a> Fitting<'a> {
    pub fn new(tables: &'a Tables, table: &'a Table) -> Self {
        let definition = table.definition.clone();
        Self { tables, table, definition, held: Vec::new(), places: Vec::new() }
    }

    /// The table's, with the columns that the rows so far have added.
    pub fn definition(&self) -> &Definition {
        &self.definition
    }

    /// Takes all of these rows or none. Each comes with a number.
    pub fn add(&mut self, numbers: &[u32], batch: &RecordBatch) -> Result<(), Refusal> {
        let (mut conformer, at) = (self.conformer(), self.held.len());
        conformer.grow(batch.schema_ref(), true)?;
        self.held.push(conformer.conform_or_blame(batch)?);
        self.places.extend(numbers.iter().enumerate().map(|(row, number)| (*number, (at, row))));
        self.definition = conformer.definition().clone();
        Ok(())
    }

    /// The record that adds the rows, in the order of their numbers.
    pub fn finish(mut self) -> Result<Transaction> {
        let (conformer, table) = (self.conformer(), self.table.id);
        let held = self.held.iter().map(|batch| conformer.widen(batch));
        let held = held.collect::<Result<Vec<_>>>()?;
        let rows = match &held[..] {
            [] => return Ok(Transaction::default()),
            [only] if self.places.is_sorted() => only.clone(),
            _ => {
                self.places.sort_unstable();
                let places: Vec<_> = self.places.iter().map(|(_, place)| *place).collect();
                interleave_record_batch(&Vec::from_iter(&held), &places)?
            }
        };
        let mut transaction = Transaction::insert(table, rows);
        if self.definition.next_column_id != self.table.definition.next_column_id {
            let definition = Arc::new(self.definition.next_revision());
            transaction.changes.push(Change::AlterTable { table, definition });
        }
        Ok(transaction)
    }

    fn conformer(&self) -> Conformer {
        let planner = self.tables.planner.clone();
        Conformer::new(&self.table.name, &self.definition, Matching::ByName, planner)
    }
}
