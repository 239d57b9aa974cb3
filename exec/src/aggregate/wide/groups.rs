//! Aggregates all of a scan's pieces into one slot for each combination of keys.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::EmitTo;
use fulmar_columns::{Numbering, Rows, SharedMarks};
use futures::TryStreamExt;

use super::total::{Subjects, Total};
use crate::aggregate::plan::Aggregation;
use crate::batch::batch_of;
use crate::parallel::in_parallel;
use crate::scan::{Cursor, Held, Run, WINDOW_ROWS};
use crate::{ScanExec, Settings};

/// A hash table takes about this many bytes for a group, and there may be one for each row.
const BYTES_PER_ROW_MAX: u64 = 32;

#[derive(Debug)]
pub(super) struct Groups {
    aggregation: Arc<Aggregation>,
    keys: Vec<Numbering>,
    used: SharedMarks,
    /// For each call.
    totals: Vec<Total>,
    _memory: MemoryReservation,
}

impl Groups {
    /// `None` if the groups are few or sparse, or their rows or totals do not fit in memory.
    pub(super) async fn gather(
        scan: &ScanExec,
        aggregation: &Arc<Aggregation>,
        keys: &[usize],
        context: &TaskContext,
    ) -> Result<Option<Arc<Self>>> {
        let (settings, threads) = {
            let config = context.session_config();
            (Settings::of(config.options()), config.target_partitions())
        };
        let run = scan.trial(settings).await?;
        let Some((cursors, rows)) = open_all(&run, aggregation, keys, threads).await? else {
            return Ok(None);
        };
        let Some(groups) = Self::new(aggregation, keys, &cursors, rows, context) else {
            return Ok(None);
        };
        let groups = Arc::new(groups);
        let work = cursors.into_iter().enumerate().map(|(at, one)| groups.clone().add(at, one));
        in_parallel(work.collect(), threads).try_collect::<()>().await?;
        scan.adopt(run, rows as usize);
        Ok(Some(groups))
    }

    fn new(
        aggregation: &Arc<Aggregation>,
        keys: &[usize],
        cursors: &[Cursor],
        rows: u64,
        context: &TaskContext,
    ) -> Option<Self> {
        let keys = keys.iter().map(|&position| super::total::number(cursors, position));
        let keys: Vec<_> = keys.collect::<Option<_>>()?;
        let cells =
            keys.iter().try_fold(1u32, |all, key| all.checked_mul(key.count().try_into().ok()?));
        let cells = cells? as usize;
        let subjects = aggregation.calls.iter().map(|call| Subjects::bind(call, cursors));
        let subjects: Vec<_> = subjects.collect::<Option<_>>()?;
        let bytes =
            cells / 8 + cells * subjects.iter().map(Subjects::bytes_per_cell).sum::<usize>();
        let memory = MemoryConsumer::new("WideAggregateExec").register(context.memory_pool());
        if bytes as u64 > rows * BYTES_PER_ROW_MAX || memory.try_grow(bytes).is_err() {
            return None;
        }
        Some(Self {
            aggregation: aggregation.clone(),
            keys,
            used: SharedMarks::new(cells),
            totals: subjects.into_iter().map(|one| Total::new(one, cells)).collect(),
            _memory: memory,
        })
    }

    fn locate(&self, piece: usize, rows: &Rows) -> Vec<u32> {
        let mut cells = vec![0; rows.len()];
        for key in &self.keys {
            let places = key.count() as u32;
            for (cell, number) in cells.iter_mut().zip(key.numbers(piece, rows)) {
                *cell = *cell * places + number as u32;
            }
        }
        cells
    }

    async fn add(self: Arc<Self>, piece: usize, mut cursor: Cursor) -> Result<()> {
        let shortcuts = self.aggregation.calls.iter().flat_map(|call| &call.shortcut);
        let mut conditions: Vec<_> = shortcuts.map(|one| one.bind_condition(&cursor)).collect();
        while let Some(rows) = cursor.next_rows(WINDOW_ROWS / 4)? {
            cursor.run.metrics.rows_aggregated_wide.add(rows.len());
            cursor.run.metrics.rows_aggregated.add(rows.len());
            let cells = self.locate(piece, &rows);
            self.used.mark(&cells);
            for (total, condition) in self.totals.iter().zip(&mut conditions) {
                match condition {
                    None => total.update(piece, &rows, &cells),
                    Some(condition) => {
                        let rows = condition.among(&rows, &cursor)?;
                        total.update(piece, &rows, &self.locate(piece, &rows));
                    }
                }
            }
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// One partition's share of the answer.
    pub(super) fn batches(
        self: Arc<Self>,
        partition: usize,
        partitions: usize,
        schema: SchemaRef,
        batch_rows: usize,
    ) -> impl Iterator<Item = Result<RecordBatch>> {
        let mut share = self.used.share(partition, partitions);
        std::iter::from_fn(move || {
            let cells = self.used.take(&mut share, batch_rows);
            (!cells.is_empty()).then(|| self.batch(&cells, schema.clone()))
        })
    }

    fn batch(&self, cells: &[u32], schema: SchemaRef) -> Result<RecordBatch> {
        let (mut arrays, mut rest) = (Vec::new(), cells.to_vec());
        for key in self.keys[1..].iter().rev() {
            let places = key.count() as u32;
            let numbers = rest.iter_mut().map(|cell| {
                let number = *cell % places;
                *cell /= places;
                u64::from(number)
            });
            arrays.push(key.values(numbers.collect()));
        }
        arrays.push(self.keys[0].values(rest.into_iter().map(u64::from).collect()));
        arrays.reverse();
        // The functions themselves turn states into results.
        let each: Vec<_> = (0..cells.len()).collect();
        for (total, call) in self.totals.iter().zip(&self.aggregation.calls) {
            let mut accumulator = call.function.create_groups_accumulator()?;
            accumulator.merge_batch(&total.state(call, cells)?, &each, cells.len())?;
            arrays.push(accumulator.evaluate(EmitTo::All)?);
        }
        Ok(batch_of(schema, arrays, cells.len())?)
    }
}

/// A cursor over each piece, and about how many rows they will give. The first piece decides
/// whether the others are opened.
async fn open_all(
    run: &Arc<Run>,
    aggregation: &Aggregation,
    keys: &[usize],
    threads: usize,
) -> Result<Option<(Vec<Cursor>, u64)>> {
    let open = |task: usize| {
        let run = run.clone();
        async move {
            let mut held = run.hold(task).await?;
            let rows =
                if let Held::Piece(cursor) = &mut held { cursor.estimate_rows()? } else { 0 };
            Result::<_>::Ok((held, rows as u64))
        }
    };
    let tasks = run.task_count();
    let (mut cursors, mut total_rows, mut opened) = (Vec::new(), 0, 0);
    while cursors.is_empty() && opened < tasks {
        opened += 1;
        match open(opened - 1).await? {
            (Held::Nothing, _) => {}
            (Held::Piece(cursor), rows)
                if is_promising(&cursor, aggregation, keys, rows, tasks) =>
            {
                cursors.push(*cursor);
                total_rows = rows;
            }
            _ => return Ok(None),
        }
    }
    let mut others = in_parallel((opened..tasks).map(open).collect(), threads);
    while let Some((held, rows)) = others.try_next().await? {
        match held {
            Held::Nothing => {}
            Held::Piece(cursor) => cursors.push(*cursor),
            Held::NotInMemory => return Ok(None),
        }
        total_rows += rows;
    }
    Ok((!cursors.is_empty()).then_some((cursors, total_rows)))
}

/// Whether it would pay if all the `tasks` were like this one, which gives `rows`.
fn is_promising(
    cursor: &Cursor,
    aggregation: &Aggregation,
    keys: &[usize],
    rows: u64,
    tasks: usize,
) -> bool {
    let cells = keys.iter().try_fold(1u64, |cells, &position| {
        let column = cursor.piece.coded(position).filter(|it| Numbering::suits(it, tasks))?;
        cells.checked_mul(column.code_count())
    });
    let bits_per_cell = 1 + u64::from(u64::BITS) * aggregation.calls.len() as u64;
    let cells_max = rows * tasks as u64 * BYTES_PER_ROW_MAX * 8 / bits_per_cell;
    cells.is_some_and(|cells| (cursor.run.settings.wide_groups_min..=cells_max).contains(&cells))
}
