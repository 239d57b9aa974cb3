//! Which rows have reached an age.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use datafusion::common::Result;
use fulmar_catalog::{ColumnDefinition, DataFile, Definition, RoaringBitmap, Value, Zone};
use fulmar_exec::MemorySegment;
use fulmar_exec::files::{FileReader, ReadRequest};
use futures::TryStreamExt;

pub(super) const BATCH_ROWS: usize = 8192;

/// How many of some rows are old, as far as their zone map tells.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Share {
    None,
    Unknown,
    All,
}

#[derive(Clone)]
pub(super) enum Cutoff {
    /// Every row counts as old.
    Everything,
    /// A row is old if its time is below `ticks`. A null never is.
    Before { column: ColumnDefinition, ticks: i128 },
}

impl Cutoff {
    /// For the rows that are older than `age` at `now`. `None` if the table has no time column.
    pub fn new(definition: &Definition, age: Duration, now: SystemTime) -> Option<Self> {
        let column = &definition.columns[definition.position(definition.options.time_column?)?];
        let tick_ns: i128 = match column.field.data_type() {
            DataType::Timestamp(TimeUnit::Nanosecond, _) => 1,
            DataType::Timestamp(TimeUnit::Microsecond, _) => 1_000,
            DataType::Timestamp(TimeUnit::Millisecond, _) => 1_000_000,
            DataType::Timestamp(TimeUnit::Second, _) => 1_000_000_000,
            DataType::Date32 => 86_400_000_000_000,
            _ => return None,
        };
        let now_ns = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as i128;
        let ticks = (now_ns - age.as_nanos() as i128 + tick_ns - 1).div_euclid(tick_ns);
        Some(Self::Before { column: column.clone(), ticks })
    }

    pub fn share_of(&self, file: &DataFile) -> Share {
        match self {
            Self::Everything => Share::All,
            Self::Before { column, ticks } => share(file.zone_of(column), *ticks),
        }
    }

    /// Whether a memtable's rows should be flushed so that they can be reached.
    pub fn is_passed_in(&self, segment: &MemorySegment) -> Result<bool> {
        let Self::Before { column, ticks } = self else { return Ok(false) };
        let times = Definition { columns: vec![column.clone()], ..Definition::new([]) };
        Ok(share(&Zone::of(segment.decode(&times)?.column(0)), *ticks) != Share::None)
    }

    /// The file's live rows that are old.
    pub async fn old_rows(
        &self,
        reader: &FileReader,
        file: &Arc<DataFile>,
    ) -> Result<RoaringBitmap> {
        let live = file.rows_but(file.deleted.as_deref());
        let (Self::Before { column, ticks }, Share::Unknown) = (self, self.share_of(file)) else {
            return Ok(if self.share_of(file) == Share::All { live } else { RoaringBitmap::new() });
        };
        let request = ReadRequest::all(file, vec![column.clone()], BATCH_ROWS);
        let mut batches = reader.read(file, request).await?;
        let (mut rows, mut old) = (live.into_iter(), RoaringBitmap::new());
        while let Some(batch) = batches.try_next().await? {
            let times = cast(batch.column(0), &DataType::Int64)?;
            let times = times.as_primitive::<Int64Type>().iter().zip(rows.by_ref());
            let is_old = |time: i64| i128::from(time) < *ticks;
            old.extend(times.filter(|(time, _)| time.is_some_and(is_old)).map(|(_, row)| row));
            // Reading a local file never waits, and other tasks need their turn.
            tokio::task::yield_now().await;
        }
        old.optimize();
        Ok(old)
    }
}

fn share(zone: &Zone, ticks: i128) -> Share {
    let limit = Value::Ordinal(ticks);
    if !zone.may_hold_values || zone.min.as_ref().is_some_and(|min| *min >= limit) {
        Share::None
    } else if !zone.may_hold_nulls && zone.max.as_ref().is_some_and(|max| *max < limit) {
        Share::All
    } else {
        Share::Unknown
    }
}

/// An entry through which just these rows of the file are read.
pub(super) fn only(file: &DataFile, rows: &RoaringBitmap) -> Arc<DataFile> {
    let mut view = DataFile { deleted: None, ..file.clone() };
    view.delete(&file.rows_but(Some(rows)));
    Arc::new(view)
}
