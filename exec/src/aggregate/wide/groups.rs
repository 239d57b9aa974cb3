//! Aggregates all of a scan's pieces into one slot for each combination of keys.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::logical_expr::EmitTo;
use fulmar_columns::{Numbering, Rows, SharedMarks};
use futures::TryStreamExt;

use super::buffer::{self, Bands, Chunk};
use super::total::{self, Subjects, Total};
use crate::aggregate::call::Inputs;
use crate::aggregate::plan::{Aggregation, Call};
use crate::batch::batch_of;
use crate::parallel::in_parallel;
use crate::scan::{Cursor, Held, Run, WINDOW_ROWS};
use crate::{ScanExec, Settings};

/// A hash table takes about this many bytes for a group, and there may be one for each row.
const BYTES_PER_ROW_MAX: u64 = 32;

/// Holding rows pays only for so many times the usual number of groups, which no piece's grid takes.
const HOLDING_FACTOR: u64 = 8;

/// How many groups make it worth while.
pub(super) fn fewest(aggregation: &Aggregation, settings: &Settings) -> u64 {
    let factor = if held_calls(aggregation).next().is_some() { HOLDING_FACTOR } else { 1 };
    settings.wide_groups_min.saturating_mul(factor)
}

fn held_calls(aggregation: &Aggregation) -> impl Iterator<Item = &Call> {
    aggregation.calls.iter().filter(|call| !total::suits(call))
}

#[derive(Debug)]
pub(super) struct Groups {
    aggregation: Arc<Aggregation>,
    keys: Vec<Numbering>,
    /// Unless rows are held, which show that themselves.
    used: SharedMarks,
    /// For each call, unless its arguments are held in the chunks.
    totals: Vec<Option<Total>>,
    bands: Bands,
    chunks: Vec<Chunk>,
    memory: MemoryReservation,
    /// The ordinary plan can spill, so holding rows leaves room for other work.
    held_bytes_max: usize,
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
        let (mut pieces, mut chunks) = (in_parallel(work.collect(), threads), Vec::new());
        while let Some(held) = pieces.try_next().await? {
            let Some(held) = held else { return Ok(None) };
            chunks.extend(held);
        }
        let groups = Arc::into_inner(groups);
        let groups = groups.ok_or_else(|| internal_datafusion_err!("a piece is still at work"))?;
        scan.adopt(run, rows as usize);
        Ok(Some(Arc::new(Self { chunks, ..groups })))
    }

    fn new(
        aggregation: &Arc<Aggregation>,
        keys: &[usize],
        cursors: &[Cursor],
        rows: u64,
        context: &TaskContext,
    ) -> Option<Self> {
        let keys = keys.iter().map(|&position| total::number(cursors, position));
        let keys: Vec<_> = keys.collect::<Option<_>>()?;
        let cells =
            keys.iter().try_fold(1u32, |all, key| all.checked_mul(key.count().try_into().ok()?));
        let cells = cells? as usize;
        let subjects = aggregation.calls.iter().map(|call| match total::suits(call) {
            true => Subjects::bind(call, cursors).map(Some),
            false => Some(None),
        });
        let subjects: Vec<_> = subjects.collect::<Option<_>>()?;
        let bytes_per_cell: usize = subjects.iter().flatten().map(Subjects::bytes_per_cell).sum();
        let bytes = cells / 8 + cells * bytes_per_cell;
        let memory = MemoryConsumer::new("WideAggregateExec").register(context.memory_pool());
        if bytes as u64 > rows * BYTES_PER_ROW_MAX || memory.try_grow(bytes).is_err() {
            return None;
        }
        Some(Self {
            aggregation: aggregation.clone(),
            keys,
            used: SharedMarks::new(cells),
            totals: subjects.into_iter().map(|one| Some(Total::new(one?, cells))).collect(),
            bands: Bands::of(cells),
            chunks: Vec::new(),
            memory,
            held_bytes_max: match context.memory_pool().memory_limit() {
                MemoryLimit::Finite(all) => all / 2,
                _ => usize::MAX,
            },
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

    /// Gives the rows that are to be held. `None` if there is no room for them.
    async fn add(self: Arc<Self>, piece: usize, mut cursor: Cursor) -> Result<Option<Vec<Chunk>>> {
        let totals = self.totals.iter().zip(&self.aggregation.calls).filter_map(|(total, call)| {
            Some((total.as_ref()?, call.shortcut.as_ref()?.bind_condition(&cursor)))
        });
        let mut totals = Vec::from_iter(totals);
        let held = held_calls(&self.aggregation).map(|it| (it, Inputs::new(it, &cursor.piece)));
        let (mut held, mut chunks) = (Vec::from_iter(held), Vec::new());
        let wanted = if held.is_empty() { WINDOW_ROWS / 4 } else { WINDOW_ROWS };
        while let Some(rows) = cursor.next_rows(wanted)? {
            cursor.run.metrics.rows_aggregated_wide.add(rows.len());
            cursor.run.metrics.rows_aggregated.add(rows.len());
            let cells = self.locate(piece, &rows);
            for (total, condition) in &mut totals {
                match condition {
                    None => total.update(piece, &rows, &cells),
                    Some(condition) => {
                        let rows = condition.among(&rows, &cursor)?;
                        total.update(piece, &rows, &self.locate(piece, &rows));
                    }
                }
            }
            if held.is_empty() {
                self.used.mark(&cells);
            } else {
                let chunk = Chunk::new(&mut held, &cursor, &rows, &cells, self.bands)?;
                let is_over = self.memory.size() > self.held_bytes_max;
                if is_over || self.memory.try_grow(chunk.bytes()).is_err() {
                    return Ok(None);
                }
                chunks.push(chunk);
            }
            tokio::task::yield_now().await;
        }
        Ok(Some(chunks))
    }

    /// One partition's share of the answer.
    pub(super) fn batches(
        self: Arc<Self>,
        partition: usize,
        partitions: usize,
        schema: SchemaRef,
        batch_rows: usize,
    ) -> impl Iterator<Item = Result<RecordBatch>> {
        let bands = (partition..self.bands.count()).step_by(partitions);
        bands.flat_map(move |band| {
            let ((cells, held), failure) = match self.finish(band) {
                Ok(finished) => (finished, None),
                Err(error) => (Default::default(), Some(Err(error))),
            };
            let (groups, schema) = (self.clone(), schema.clone());
            let starts = (0..cells.len()).step_by(batch_rows);
            failure.into_iter().chain(starts.map(move |start| {
                let rows = batch_rows.min(cells.len() - start);
                let held = held.iter().map(|results| results.slice(start, rows));
                groups.batch(&cells[start..start + rows], held, schema.clone())
            }))
        })
    }

    /// The band's cells that have rows, and the results of the calls whose arguments were held.
    fn finish(&self, band: usize) -> Result<(Vec<u32>, Vec<ArrayRef>)> {
        match &Vec::from_iter(held_calls(&self.aggregation))[..] {
            [] => Ok((self.used.among(self.bands.cells(band)), Vec::new())),
            calls => buffer::aggregate(calls, &self.chunks, self.bands, band),
        }
    }

    fn batch(
        &self,
        cells: &[u32],
        mut held: impl Iterator<Item = ArrayRef>,
        schema: SchemaRef,
    ) -> Result<RecordBatch> {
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
            let Some(total) = total else {
                arrays.extend(held.next());
                continue;
            };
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
    cells.is_some_and(|cells| {
        (fewest(aggregation, &cursor.run.settings)..=cells_max).contains(&cells)
    })
}
