//! What pruning leaves of a scan, as the process that plans it sees it. No file is read.

use std::sync::Arc;

use datafusion::common::{Result, internal_datafusion_err};
use fulmar_catalog::DataFile;
use fulmar_columns::{BLOCK_ROWS, Value};

use super::keyed::{Reading, Split};
use super::shard::{Unit, deleted_rows};
use super::tasks::{PART_ROWS, cut};
use super::{Run, ScanExec, SharedSnapshot, portion};
use crate::filter::{Leaf, Tree};
use crate::{Segment, Settings, pruning};

/// As in a row group of the database's own files.
const UNIT_ROWS: u64 = 1 << 17;

/// The share of rows that an inverted index is taken to leave.
const INDEXED_SHARE: f64 = 1.0 / 16.0;

#[derive(Debug)]
pub struct Survey {
    run: Run,
    files: Vec<Arc<DataFile>>,
    /// `None` if [`Unit::Memtable`] would have nothing to do.
    memtable_rows: Option<u64>,
    merges: bool,
}

/// A unit, with what decides where it goes.
#[derive(Clone, Debug)]
pub struct Lot {
    pub unit: Unit,
    pub rows: u64,
    /// The same for the units whose columns are cached together, in every query.
    pub key: u64,
    pub file: Option<Arc<DataFile>>,
}

impl ScanExec {
    /// Takes the scan's snapshot, and prunes it. A join's keys and dynamic filters count as they are
    /// now.
    pub fn survey(&self, settings: &Settings) -> Result<Survey> {
        let (spec, held) = (&self.spec, self.held_snapshot());
        let snapshot = held.earlier(self.pin());
        let snapshot = snapshot.ok_or_else(|| internal_datafusion_err!("a version is not held"))?;
        let run = Run::for_snapshot(self, settings.clone(), snapshot.as_ref())?;
        let merges = Reading::of(spec) == Reading::Merged;
        let split = merges.then(|| Split::of(&run.filter, &spec.definition));
        let filter = split.as_ref().map_or(&run.filter, |split| &split.on_keys);
        let (segments, trusts_zones) = run.select(snapshot.as_ref(), filter)?;
        if trusts_zones {
            run.check_registered(snapshot.as_ref())?;
        }
        let vouches = !portion::answered_by_parts(snapshot.as_ref(), spec).is_empty();
        let memtable_rows = vouches.then_some(0);
        let mut survey = Survey { run, files: Vec::new(), memtable_rows, merges };
        for (_, segment) in segments {
            match segment {
                Segment::File(file) if survey.may_need(&file) => survey.files.push(file),
                Segment::File(_) => {}
                Segment::Memory(_) => *survey.memtable_rows.get_or_insert(0) += segment.rows(),
            }
        }
        Ok(survey)
    }

    /// Has a copy of this scan, which names its version, read the very same snapshot.
    pub fn held_snapshot(&self) -> SharedSnapshot {
        let own = match self.spec.version {
            Some(version) => self.snapshot.earlier(version),
            None => Some(self.snapshot().clone()),
        };
        SharedSnapshot::default().with_earlier(own.into_iter().collect())
    }
}

impl Survey {
    pub fn files(&self) -> &[Arc<DataFile>] {
        &self.files
    }

    /// The [`Lot::key`] of a row. The low bits of an id are random.
    pub fn key_of(file: &DataFile, row: u64) -> u64 {
        (file.id.0 as u64).wrapping_add(row / PART_ROWS)
    }

    /// Whether a file could still matter, now that the dynamic filters may have tightened.
    pub fn may_need(&self, file: &DataFile) -> bool {
        let dynamic = self.run.dynamic.as_ref().filter(|_| self.run.zone_maps && !self.merges);
        let dynamic = dynamic.and_then(|dynamic| dynamic.current().ok());
        dynamic.is_none_or(|(_, it)| pruning::may_match(&it, &self.run.spec.definition, file))
    }

    /// A guess at how many of the files' rows are left to go through, after seeks and indexes too.
    pub fn likely_rows(&self) -> u64 {
        let Run { spec, filter, .. } = &self.run;
        let keeps_all = filter.constant() == Some(true) && !self.merges;
        if keeps_all && spec.projection.is_empty() {
            return 0;
        }
        let is_indexed = |conjunct: &Tree<Leaf>| match conjunct {
            Tree::Leaf(leaf) => self.run.use_indexes && leaf.membership().is_some(),
            _ => false,
        };
        let share = if filter.conjuncts().iter().any(is_indexed) { INDEXED_SHARE } else { 1.0 };
        let sought = |file: &Arc<DataFile>| file.rows as f64 * self.sought(file).unwrap_or(1.0);
        let rows = (self.files.iter().map(sought).sum::<f64>() * share) as u64;
        rows.min(spec.limit.filter(|_| keeps_all).map_or(u64::MAX, |limit| limit as u64))
    }

    /// The share of a file that a seek in its first sort column leaves, if its values lie evenly.
    fn sought(&self, file: &DataFile) -> Option<f64> {
        let definition = &self.run.spec.definition;
        let position = definition.position(file.layout.sort_by.first()?.column)?;
        let (column, set) = (&definition.columns[position], self.run.filter.values_of(position)?);
        let zone = file.zone_of(column);
        let (min, max) = zone.min.as_ref().zip(zone.max.as_ref()).filter(|(min, max)| min < max)?;
        let beyond = max.next();
        let shares = set.values.bounds_near(min, max).map(|(start, end)| {
            let start = start.map_or(min, |start| start.max(min));
            match (start, end.map_or(&beyond, |end| end.min(&beyond)), min, max) {
                (
                    Value::Ordinal(start),
                    Value::Ordinal(end),
                    Value::Ordinal(min),
                    Value::Ordinal(max),
                ) if !column.field.data_type().is_floating() => {
                    end.abs_diff(*start) as f64 / (max.abs_diff(*min) as f64 + 1.0)
                }
                (start, end, ..) if start.next() == *end => BLOCK_ROWS as f64 / file.rows as f64,
                _ => 1.0,
            }
        });
        self.run.settings.seeks.then(|| shares.sum::<f64>().min(1.0))
    }

    /// Units that together hold each row once. Deltas that must be merged are cut into so many
    /// ranges of keys.
    pub fn units(&self, key_ranges: usize) -> Vec<Lot> {
        let table = self.run.spec.table.0;
        if self.merges {
            let filed: u64 = self.files.iter().map(|file| file.rows).sum();
            let count = if self.files.is_empty() { 1 } else { key_ranges.max(1) };
            let rows = (filed + self.memtable_rows.unwrap_or(0)).div_ceil(count as u64);
            let lots = (0..count).filter(|_| rows > 0).map(|index| {
                let key = table.wrapping_add(index as u64);
                Lot { unit: Unit::Keys { index, count }, rows, key, file: None }
            });
            return lots.collect();
        }
        let filed = self.files.iter().flat_map(|file| {
            let deleted = deleted_rows(file);
            cut(file.rows, UNIT_ROWS).map(move |rows| Lot {
                key: Self::key_of(file, rows.start),
                rows: rows.end - rows.start,
                unit: Unit::Rows { file: file.id, rows, deleted },
                file: Some(file.clone()),
            })
        });
        let fresh = |rows| Lot { unit: Unit::Memtable, rows, key: table, file: None };
        filed.chain(self.memtable_rows.map(fresh)).collect()
    }
}
