//! Turns what the decoder gives into a request's batches, without the deleted rows.
//!
//! Deleted rows are decoded with the others and then dropped, since a selection that skipped each
//! would slow the decoder down.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::error::ArrowError;
use fulmar_catalog::DataFile;
use fulmar_columns::truths;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowPredicateFn, RowFilter};
use roaring::RoaringBitmap;

use super::assembly::Assembly;
use super::decode::Decoded;
use super::failure::Failure;
use super::places::Places;
use super::{ReadRequest, RowTest};

pub(super) struct Output {
    pub(super) assembly: Assembly,
    pub(super) filter: Option<Arc<Filter>>,
    deleted: Option<Arc<RoaringBitmap>>,
    /// The rows still to come, unless the filter has them.
    places: Places,
}

impl Output {
    /// `None` if the request's filter fails every row, judging by folders and absent columns.
    pub(super) fn new(file: &DataFile, request: &ReadRequest) -> Result<Option<Self>, Failure> {
        let assembly = Assembly::new(file, &request.columns, request.first_address)?;
        let deleted = request.deleted.clone();
        let filter = request.filter.as_ref().map(|test| Filter::new(file, test, deleted.clone()));
        let mut filter = filter.transpose()?.map(Arc::new);
        let constant = filter.take_if(|filter| filter.assembly.fields().is_empty());
        let keeps_any = constant.map_or(Ok(true), |filter| filter.keeps_all())?;
        Ok(keeps_any.then(|| Self { assembly, filter, deleted, places: Places::default() }))
    }

    pub(super) fn needs_decoding(&self) -> bool {
        !self.assembly.fields().is_empty() || self.filter.is_some()
    }

    /// Says which rows the decoder is going to go through.
    pub(super) fn expect(&mut self, places: Places) {
        match &self.filter {
            Some(filter) => filter.progress.lock().untested = places,
            None => self.places = places,
        }
    }

    /// The batch for the decoder's next `rows`. It may be empty.
    pub(super) fn next(
        &mut self,
        decoded: &[ArrayRef],
        rows: usize,
    ) -> Result<RecordBatch, Failure> {
        if let Some(filter) = &self.filter {
            let places = filter.progress.lock().kept.take(rows);
            return self.assembly.assemble(decoded, &places);
        }
        let places = self.places.take(rows);
        let batch = self.assembly.assemble(decoded, &places)?;
        match self.deleted.as_ref().and_then(|deleted| places.live(deleted)) {
            Some(live) => filter_record_batch(&batch, &live.into()).map_err(Failure::other),
            None => Ok(batch),
        }
    }

    /// All the rows, made without opening the file.
    pub(super) fn without_decoding(mut self, batch_rows: usize) -> Decoded {
        let batches = (0..self.places.rows().div_ceil(batch_rows as u64))
            .map(move |_| self.next(&[], batch_rows))
            .filter(|batch| !batch.as_ref().is_ok_and(|batch| batch.num_rows() == 0));
        stream::iter(batches).boxed()
    }
}

/// A row test, applied to one file.
pub(super) struct Filter {
    test: Arc<dyn RowTest>,
    pub(super) assembly: Assembly,
    deleted: Option<Arc<RoaringBitmap>>,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    untested: Places,
    /// Those that have passed, and that the decoder has yet to give.
    kept: Places,
    /// The decoder turns a test's error into text, so the error itself waits here.
    failure: Option<Failure>,
}

impl Filter {
    fn new(
        file: &DataFile,
        test: &Arc<dyn RowTest>,
        deleted: Option<Arc<RoaringBitmap>>,
    ) -> Result<Self, Failure> {
        let assembly = Assembly::new(file, test.columns(), 0)?;
        Ok(Self { test: test.clone(), assembly, deleted, progress: Mutex::default() })
    }

    /// The verdict of a filter whose columns are alike in every row.
    fn keeps_all(&self) -> Result<bool, Failure> {
        let batch = self.assembly.assemble(&[], &std::iter::once(0..1).collect())?;
        let verdict = self.test.keep(&batch, &BooleanBuffer::new_set(1));
        Ok(verdict.map_err(Failure::Filter)?.true_count() == 1)
    }

    fn keep(&self, decoded: &[ArrayRef], rows: usize) -> Result<BooleanArray, Failure> {
        let mut progress = self.progress.lock();
        let places = progress.untested.take(rows);
        let batch = self.assembly.assemble(decoded, &places)?;
        let live = self.deleted.as_ref().and_then(|deleted| places.live(deleted));
        let live = live.unwrap_or_else(|| BooleanBuffer::new_set(rows));
        let kept = &truths(&self.test.keep(&batch, &live).map_err(Failure::Filter)?) & &live;
        progress.kept.extend_with(places, &kept);
        Ok(kept.into())
    }

    pub(super) fn take_failure(&self) -> Option<Failure> {
        self.progress.lock().failure.take()
    }

    pub(super) fn row_filter(self: Arc<Self>, mask: ProjectionMask) -> RowFilter {
        let keep = move |batch: RecordBatch| {
            self.keep(batch.columns(), batch.num_rows()).map_err(|failure| {
                self.progress.lock().failure = Some(failure);
                ArrowError::ComputeError("the filter failed".into())
            })
        };
        RowFilter::new(vec![Box::new(ArrowPredicateFn::new(mask, keep))])
    }
}
