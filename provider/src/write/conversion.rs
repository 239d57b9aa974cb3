//! Takes rows from one definition to the next, where a column cannot just be read in its new type.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Schema, SchemaRef, TimeUnit};
use bytes::Bytes;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::physical_expr::PhysicalExprRef;
use fulmar_catalog::{AlterationKind, ColumnDefinition, ColumnId, DataFile, Definition};
use fulmar_exec::files::{FileReader, Misfit, ReadRequest, convert};
use fulmar_exec::{address_column, batch_of};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::conform::fit;
use super::merge::within_partition_limit;
use super::trace::with_address_column;
use super::{FileWriter, NewFiles};

const BATCH_ROWS: usize = 8192;

/// What one `ALTER TABLE` makes of each row.
#[derive(Debug)]
pub struct Conversion {
    pub table: String,
    pub before: Arc<Definition>,
    pub after: Arc<Definition>,
    /// The columns of `before` that the expressions read, all of them nullable.
    pub inputs: Vec<ColumnDefinition>,
    /// Columns of `after`, each with its value. The others keep theirs.
    pub outputs: Vec<(ColumnId, PhysicalExprRef)>,
    /// From which its maker can make it again, on another node.
    pub recipe: Bytes,
}

impl Conversion {
    /// Whether it has to write every row, and not only see that they fit.
    pub fn copies(&self) -> bool {
        let mut alterations = self.after.alterations_after(self.before.revision);
        alterations.any(|(_, one)| one.kind == AlterationKind::Copied)
    }

    /// Whether the files that `earlier` wrote or let stay are right for this one too.
    pub fn continues(&self, earlier: &Self) -> bool {
        let typed = |column: &ColumnDefinition| (column.id, column.field.data_type().clone());
        let was_left_out = |column: &ColumnDefinition| {
            earlier.before.position(column.id).is_some()
                && earlier.after.position(column.id).is_none()
        };
        // Another session may since have taken the id of a column that the statement adds.
        earlier.after.columns.iter().all(|column| earlier.before.position(column.id).is_some())
            // Or have renamed one that it drops, which the copies lack.
            && !self.after.columns.iter().any(was_left_out)
            && self.before.alterations == earlier.before.alterations
            && self.inputs.iter().map(typed).eq(earlier.inputs.iter().map(typed))
            && self.outputs == earlier.outputs
    }

    /// Whether the file can stay as it is. Deleted rows count, since they are decoded with the rest.
    pub async fn spares(&self, reader: &FileReader, file: &Arc<DataFile>) -> bool {
        let read = async {
            let changed = self.after.columns.iter().filter(|column| self.gives(column.id));
            let request = ReadRequest::all(file, changed.cloned().collect(), BATCH_ROWS);
            let mut batches = reader.read(file, ReadRequest { deleted: None, ..request }).await?;
            while batches.try_next().await?.is_some() {
                tokio::task::yield_now().await;
            }
            Result::<_>::Ok(())
        };
        // Only a registered file can lack statistics.
        self.after.is_sure_to_hold(file) || !self.copies() && !file.is_owned() && read.await.is_ok()
    }

    /// Writes the files' live rows as they are to be. The [`NewFiles::trace`] counts files from zero.
    pub async fn rewrite(
        self: Arc<Self>,
        reader: Arc<FileReader>,
        writer: FileWriter,
        files: Vec<Arc<DataFile>>,
    ) -> Result<NewFiles> {
        let kept = self.after.columns.iter().filter(|column| !self.gives(column.id));
        let columns =
            self.inputs.iter().chain(kept).cloned().chain([address_column()]).collect_vec();
        let reads = stream::iter((0_u64..).zip(files)).then(move |(position, file)| {
            let request = ReadRequest::all(&file, columns.clone(), BATCH_ROWS);
            let (reader, first_address) = (reader.clone(), position << u32::BITS);
            async move { reader.read(&file, ReadRequest { first_address, ..request }).await }
        });
        let (after, schema) = (self.after.clone(), with_address_column(&self.after).schema());
        let batches = reads.try_flatten().map(move |batch| self.assemble(&batch?, &schema));
        writer.write(within_partition_limit(batches.boxed(), after)).await
    }

    /// The new values, for rows that have the columns of `before` or of a revision that it widens.
    pub(super) fn values_for(
        &self,
        written: &Definition,
        batch: &RecordBatch,
    ) -> Result<Vec<(ColumnId, ArrayRef)>> {
        let inputs = self.inputs.iter().map(|input| match written.position(input.id) {
            Some(at) => convert(batch.column(at), input.field.data_type())
                .map_err(|misfit| refusal(&self.table, input, &misfit)),
            None => Ok(input.absent(batch.num_rows())?),
        });
        self.values(inputs.collect::<Result<_>>()?, batch.num_rows())
    }

    fn gives(&self, column: ColumnId) -> bool {
        self.outputs.iter().any(|(id, _)| *id == column)
    }

    /// `read` has the inputs, the columns that stay as they are, and the addresses.
    fn assemble(&self, read: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
        let (inputs, rest) = read.columns().split_at(self.inputs.len());
        let mut columns = rest.to_vec();
        for (id, values) in self.values(inputs.to_vec(), read.num_rows())? {
            columns.insert(self.after.position(id).unwrap_or_default(), values);
        }
        Ok(RecordBatch::try_new(schema.clone(), columns)?)
    }

    /// In the order of the table's columns.
    fn values(&self, inputs: Vec<ArrayRef>, rows: usize) -> Result<Vec<(ColumnId, ArrayRef)>> {
        let schema = Schema::new(self.inputs.iter().map(|input| input.field.clone()).collect_vec());
        let inputs = batch_of(Arc::new(schema), inputs, rows)?;
        let mut values = Vec::new();
        for column in &self.after.columns {
            if let Some((id, value)) = self.outputs.iter().find(|(id, _)| *id == column.id) {
                let given = value.evaluate(&inputs)?.into_array(rows)?;
                values.push((*id, fitted(&self.table, &given, column)?));
                check_no_digit_is_cut(&given, column.field.data_type())
                    .map_err(|misfit| refusal(&self.table, column, &misfit))?;
            }
        }
        Ok(values)
    }
}

/// The values as `INSERT` would store them in the column.
pub(super) fn fitted(table: &str, given: &ArrayRef, column: &ColumnDefinition) -> Result<ArrayRef> {
    fit(given, column).map_err(|misfit| refusal(table, column, &misfit))
}

/// Reading a time from text drops the digits past its microseconds, which an `INSERT` may do.
fn check_no_digit_is_cut(given: &ArrayRef, to: &DataType) -> Result<(), Misfit> {
    let digits_read = match to {
        _ if !given.data_type().is_string() => return Ok(()),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => 9,
        DataType::Timestamp(..) | DataType::Date32 => 6,
        _ => return Ok(()),
    };
    let is_cut = |text: &&str| {
        let fraction = text.split_once('.').map_or("", |(_, fraction)| fraction);
        fraction.bytes().take_while(u8::is_ascii_digit).skip(digits_read).any(|digit| digit != b'0')
    };
    match convert(given, &DataType::Utf8View)?.as_string_view().iter().flatten().find(is_cut) {
        Some(text) => {
            Err(Misfit { row: None, problem: format!("the value `{text:.80}` does not fit {to}") })
        }
        None => Ok(()),
    }
}

fn refusal(
    table: &str,
    column: &ColumnDefinition,
    misfit: &Misfit,
) -> datafusion::common::DataFusionError {
    exec_datafusion_err!(
        "column `{}` of `{table}`: {misfit}; correct or cast it",
        column.field.name()
    )
}
