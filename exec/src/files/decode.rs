//! Decodes the selected rows of a file into batches of the requested columns.

use std::future::ready;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, TimeUnit};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parquet::arrow::arrow_reader::{
    ArrowReaderBuilder, ParquetRecordBatchReaderBuilder, RowSelectionPolicy,
};
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use parquet::basic::ConvertedType;

use super::assembly::{Assembly, in_column};
use super::convert::convert;
use super::failure::Failure;
use super::footer::Footer;
use super::object::Object;
use super::output::{Filter, Output};
use super::selection::Selection;
use super::types::map_leaves;

pub(super) type Decoded = BoxStream<'static, Result<RecordBatch, Failure>>;

#[derive(Clone)]
pub(super) struct Decoder {
    pub(super) object: Object,
    pub(super) footer: Arc<Footer>,
    pub(super) selection: Selection,
    pub(super) batch_rows: usize,
}

impl Decoder {
    pub(super) async fn decode(self, mut output: Output) -> Result<Decoded, Failure> {
        let (assembly, filter) = (&output.assembly, output.filter.clone());
        let tested = filter.as_ref().map_or(&[][..], |filter| filter.assembly.fields());
        let mut types = Vec::new();
        for (field, column) in [tested, assembly.fields()].concat() {
            if field >= self.footer.fields().len() {
                return Err(Failure::other("it has fewer columns than when it was added"));
            }
            self.check_int96(field, &column).await?;
            types.push((field, decoded_type(&self.footer, field, &column)));
        }
        let mask = self.mask(assembly);
        // A batch that spanned row groups would have its dictionaries spelled out and made anew.
        let is_keyed = types.iter().any(|(_, of)| matches!(of, DataType::Dictionary(..)));
        let selections =
            if is_keyed { self.selection.by_row_group() } else { vec![self.selection.clone()] };
        let batches = stream::iter(selections).map(move |selection| {
            let (object, footer) = (self.object.clone(), self.footer.clone());
            Self { object, footer, selection, ..self }.batches(
                mask.clone(),
                types.clone(),
                filter.clone(),
            )
        });
        let batches = batches.try_flatten().map(move |batch| {
            batch.and_then(|batch| output.next(batch.columns(), batch.num_rows()))
        });
        Ok(batches.try_filter(|batch| ready(batch.num_rows() > 0)).boxed())
    }

    /// The decoder lets 96-bit timestamps overflow nanoseconds. Seconds cannot overflow, so they
    /// are read first, to see that they fit.
    async fn check_int96(&self, field: usize, column: &Field) -> Result<(), Failure> {
        let footer = &self.footer;
        if !footer.has_int96(field)
            || !matches!(
                finest_timestamp(column),
                Some(DataType::Timestamp(TimeUnit::Nanosecond, _))
            )
        {
            return Ok(());
        }
        let seconds =
            footer.type_with_int96_as(field, &DataType::Timestamp(TimeUnit::Second, None));
        let mask = ProjectionMask::leaves(footer.arrow.parquet_schema(), footer.leaves(field));
        let mut batches = self.clone().batches(mask, vec![(field, seconds)], None)?;
        while let Some(batch) = batches.try_next().await? {
            convert(batch.column(0), footer.fields()[field].data_type()).map_err(|misfit| {
                in_column(
                    column,
                    format_args!("{misfit}; add the file to a table that has it as TIMESTAMP(6)"),
                )
            })?;
        }
        Ok(())
    }

    fn mask(&self, assembly: &Assembly) -> ProjectionMask {
        let leaves = assembly.fields().iter().flat_map(|(field, _)| self.footer.leaves(*field));
        ProjectionMask::leaves(self.footer.arrow.parquet_schema(), leaves)
    }

    /// Batches of the fields in `mask`, with `types` in place of those fields' own.
    fn batches(
        self,
        mask: ProjectionMask,
        types: Vec<(usize, DataType)>,
        filter: Option<Arc<Filter>>,
    ) -> Result<Decoded, Failure> {
        let mut schema = self.footer.fields().to_vec();
        for (field, data_type) in types {
            if *schema[field].data_type() != data_type {
                schema[field] = Arc::new(schema[field].as_ref().clone().with_data_type(data_type));
            }
        }
        let metadata = self.footer.decoding_to(schema)?;
        let batches = match self.object.clone() {
            Object::Local(file) => {
                let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata);
                let builder = self.narrow(builder, mask, &filter);
                // Building runs the filter, so it too must happen where a panic is caught.
                let built = stream::once(async { builder.build() }).err_into::<Failure>();
                built
                    .map_ok(|batches| stream::iter(batches).map_err(Failure::other))
                    .try_flatten()
                    .boxed()
            }
            Object::Remote(file) => {
                let builder = ParquetRecordBatchStreamBuilder::new_with_metadata(file, metadata);
                self.narrow(builder, mask, &filter).build()?.err_into().boxed()
            }
        };
        Ok(checked(batches, self.object, self.selection.rows(), filter))
    }

    fn narrow<T>(
        &self,
        builder: ArrowReaderBuilder<T>,
        mask: ProjectionMask,
        filter: &Option<Arc<Filter>>,
    ) -> ArrowReaderBuilder<T> {
        let builder = builder.with_projection(mask).with_row_groups(self.selection.row_groups());
        let mut builder = builder.with_batch_size(self.batch_rows);
        if self.selection.is_partial() {
            builder = builder.with_row_selection(self.selection.within_row_groups());
        }
        match filter {
            Some(filter) => {
                builder.with_row_filter(filter.clone().row_filter(self.mask(&filter.assembly)))
            }
            None => builder.with_row_selection_policy(RowSelectionPolicy::Selectors),
        }
    }
}

/// Ends the batches with an error if the file changes, is damaged, or has other than `rows` rows.
fn checked(batches: Decoded, object: Object, rows: u64, filter: Option<Arc<Filter>>) -> Decoded {
    let state = (AssertUnwindSafe(batches).catch_unwind(), object, rows, filter);
    let checked = stream::try_unfold(state, |(mut batches, object, left, filter)| async move {
        let batch = batches.next().await;
        // A change to the file explains any failure, so it is reported first.
        if let Object::Local(file) = &object {
            file.check_unchanged()?;
            file.check_undamaged()?;
        }
        if let Some(failure) = filter.as_ref().and_then(|filter| filter.take_failure()) {
            return Err(failure);
        }
        match batch.transpose().map_err(Failure::panicked)?.transpose()? {
            Some(batch) if batch.num_rows() as u64 <= left => {
                let left = left - batch.num_rows() as u64;
                Ok(Some((batch, (batches, object, left, filter))))
            }
            None if left == 0 || filter.is_some() => Ok(None),
            _ => Err(Failure::damaged("its footer miscounts its rows")),
        }
    });
    checked.boxed()
}

fn finest_timestamp(column: &Field) -> Option<DataType> {
    let mut finest = None;
    map_leaves(column.data_type(), &mut |leaf| {
        if matches!(leaf, DataType::Timestamp(..)) {
            finest = finest.take().max(Some(leaf.clone()));
        }
        leaf.clone()
    });
    finest
}

/// The type to ask of the decoder: the column's own where it can give that directly.
fn decoded_type(footer: &Footer, field: usize, column: &Field) -> DataType {
    use DataType::*;
    if footer.has_int96(field)
        && let Some(Timestamp(unit, zone)) = finest_timestamp(column)
    {
        return footer.type_with_int96_as(field, &Timestamp(unit.max(TimeUnit::Microsecond), zone));
    }
    let (own, wanted) = (footer.fields()[field].data_type(), column.data_type());
    let values = |data_type: &DataType| match data_type {
        Dictionary(_, values) => values.as_ref().clone(),
        plain => plain.clone(),
    };
    let leaf = footer.arrow.parquet_schema().column(footer.leaves(field).start);
    // The decoder checks that bytes are UTF-8 only where the file calls them so.
    let is_text = leaf.converted_type() == ConvertedType::UTF8;
    match (values(own), wanted) {
        (own, Utf8 | LargeUtf8 | Utf8View) if own.is_string() && is_text => wanted.clone(),
        (own, Dictionary(_, text)) if own.is_string() && is_text && **text == Utf8 => {
            wanted.clone()
        }
        (own, _) if own.is_string() && !is_text => Binary,
        (Binary | LargeBinary | BinaryView, Binary | LargeBinary | BinaryView) => wanted.clone(),
        // The keys that the writer chose may be too narrow for a batch that spans row groups.
        (own, _) => own,
    }
}
