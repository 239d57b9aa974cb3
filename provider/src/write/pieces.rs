//! Divides a large merge by keys that are sampled from its files.
//!
//! ```text
//!            piece 1    │   piece 2   │ piece 3
//! run a:  ▇▇▇▇▇ ▇▇▇▇▇ ▇▇│▇▇▇ ▇▇▇▇▇ ▇▇▇│▇▇ ▇▇▇▇▇
//! run b:    ▇▇▇▇▇▇▇▇▇▇▇▇│▇▇▇▇  ▇▇▇▇▇▇▇│▇▇▇▇▇▇
//! ```
//!
//! A piece is plain data, and shares no row with another, so any process could merge it.

use std::ops::Range;
use std::sync::Arc;

use datafusion::common::Result;
use fulmar_catalog::{DataFile, Definition};
use fulmar_exec::files::{FileReader, ReadRequest};
use futures::TryStreamExt;
use itertools::Itertools;

use super::WriteOptions;
use super::cutter::{Key, Keys};

/// A piece reads about a sixteenth of a file too much at each of its ends.
const SAMPLES: u64 = 17;
/// How many files a piece makes. Its last is seldom full.
const PIECE_FILES: f64 = 16.0;

/// Some rows of a file.
#[derive(Clone)]
pub(super) struct Source {
    pub file: Arc<DataFile>,
    /// Its place among the merge's inputs. An interim file has none, and holds its rows' addresses.
    pub number: Option<u32>,
    pub rows: Range<u64>,
}

/// Sources whose rows are in order when they are read one after another.
pub(super) type Run = Vec<Source>;

/// The rows of some runs whose keys are above `after` and not above `through`.
pub(super) struct Piece {
    pub runs: Vec<Run>,
    pub after: Option<Key>,
    pub through: Option<Key>,
}

/// A sorted file, and the keys of some of its live rows, the first and the last among them.
pub(super) struct Sampled {
    source: Source,
    samples: Vec<(u64, Key)>,
}

impl Source {
    pub fn whole(file: Arc<DataFile>, number: Option<u32>) -> Self {
        Self { rows: 0..file.rows, file, number }
    }
}

impl Sampled {
    /// The file must have a live row.
    pub async fn read(
        reader: &FileReader,
        definition: &Definition,
        source: Source,
    ) -> Result<Self> {
        let live = source.file.rows_but(source.file.deleted.as_deref());
        let ranks = (0..SAMPLES).map(|step| step * (live.len() - 1) / (SAMPLES - 1)).dedup();
        let rows = ranks.filter_map(|rank| live.select(rank as u32)).map(u64::from).collect_vec();
        let mut keyed = definition.clone();
        let sort_by = &definition.layout.sort_by;
        keyed.columns.retain(|column| sort_by.iter().any(|key| key.column == column.id));
        let keys = Keys::new(&keyed)?;
        let only = Some(rows.iter().map(|&row| row..row + 1).collect());
        let request = ReadRequest::all(&source.file, keyed.columns, SAMPLES as usize);
        let mut batches = reader.read(&source.file, ReadRequest { only, ..request }).await?;
        let mut found = Vec::new();
        while let Some(batch) = batches.try_next().await? {
            for row in 0..batch.num_rows() {
                found.push(keys.at(&batch, row)?);
            }
        }
        Ok(Self { source, samples: rows.into_iter().zip_eq(found).collect() })
    }

    fn first(&self) -> &Key {
        &self.samples[0].1
    }

    fn last(&self) -> &Key {
        &self.samples[self.samples.len() - 1].1
    }

    /// The rows that the samples do not show to be outside the bounds.
    fn within(&self, after: Option<&Key>, through: Option<&Key>) -> Option<Source> {
        let passed = |bound: &Key| self.samples.partition_point(|(_, key)| key <= bound);
        let (low, high) = (after.map_or(0, passed), through.map_or(self.samples.len(), passed));
        let start = self.samples[..low].last().map_or(0, |(row, _)| row + 1);
        let end = self.samples.get(high).map_or(self.source.file.rows, |(row, _)| *row);
        let source = Source { rows: start..end, ..self.source.clone() };
        (low < self.samples.len() && high > 0).then_some(source)
    }
}

/// Lines the files up in as few runs as their overlaps allow.
pub(super) fn line_up(mut files: Vec<Sampled>) -> Vec<Vec<Sampled>> {
    files.sort_by(|a, b| (a.first(), a.last()).cmp(&(b.first(), b.last())));
    let mut runs = Vec::<Vec<Sampled>>::new();
    for file in files {
        match runs.iter_mut().find(|run| run[run.len() - 1].last() <= file.first()) {
            Some(run) => run.push(file),
            None => runs.push(vec![file]),
        }
    }
    runs
}

/// In order of key.
pub(super) fn divide(runs: &[Vec<Sampled>], options: &WriteOptions) -> Vec<Piece> {
    let samples = runs.iter().flatten().flat_map(|Sampled { source, samples }| {
        let file = &source.file;
        let size = (file.rows as f64 / options.file_rows_max as f64)
            .max(file.decoded_bytes as f64 / options.buffer_bytes_max as f64);
        let weight = size * file.live_rows() as f64 / file.rows as f64 / samples.len() as f64;
        samples.iter().map(move |(_, key)| (key, weight))
    });
    let (mut bounds, mut files) = (vec![None], 0.0);
    for (key, weight) in samples.sorted_by_key(|(key, _)| *key) {
        files += weight;
        if files >= PIECE_FILES && bounds.last() != Some(&Some(key)) {
            bounds.push(Some(key));
            files = 0.0;
        }
    }
    bounds.push(None);
    let pieces = bounds.into_iter().tuple_windows().map(|(after, through)| {
        let part = |run: &Vec<Sampled>| -> Run {
            run.iter().filter_map(|file| file.within(after, through)).collect()
        };
        let runs = runs.iter().map(part).filter(|run| !run.is_empty()).collect();
        Piece { runs, after: after.cloned(), through: through.cloned() }
    });
    pieces.collect()
}
