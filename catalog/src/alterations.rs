//! Changes to a column that bear on the files that were written before them.
//!
//! A file's entry is in the types of the revision that it was written by. The catalog brings every
//! entry up to date when a column is widened, and so does it for a file that was being written
//! meanwhile, or refuses that if it may not fit:
//!
//! ```text
//! a flush reads n INT ─ n becomes DECIMAL(12, 2) ─ the flush commits: 5..=7 becomes 500..=700
//! ```

use std::borrow::Cow;
use std::sync::Arc;

use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, TimeUnit};

use crate::{
    Catalog, CatalogError, Change, ColumnDefinition, ColumnId, ColumnSource, DataFile, Definition,
    Table, TableId, Transform, Value, Zone,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Alteration {
    /// The first that has it.
    pub revision: u32,
    pub column: ColumnId,
    pub kind: AlterationKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum AlterationKind {
    /// Older rows stay as they are stored, and are converted as they are read.
    Widened { from: DataType, to: DataType },
    /// Every row was written again with a new value, so no older file can join the table.
    Copied,
    /// It became `NOT NULL`.
    Required,
}

impl Definition {
    /// Notes a change that this revision makes.
    pub fn note(&mut self, column: ColumnId, kind: AlterationKind) {
        if kind == AlterationKind::Copied {
            // So that `Change::ExpectColumns` fails, even if the type is the same as before.
            self.next_column_id = ColumnId(self.next_column_id.0 + 1);
        }
        self.alterations.push(Alteration { revision: self.revision, column, kind });
    }

    /// Those that came after this revision, of the columns that the table still has.
    pub fn alterations_after(
        &self,
        revision: u32,
    ) -> impl Iterator<Item = (&ColumnDefinition, &Alteration)> {
        let first = self.alterations.partition_point(|one| one.revision <= revision);
        let later = self.alterations[first..].iter();
        later.filter_map(|one| Some((&self.columns[self.position(one.column)?], one)))
    }

    /// Whether the entry shows that all the file's rows, deleted ones too, fit this definition.
    pub fn is_sure_to_hold(&self, file: &DataFile) -> bool {
        self.update(&mut file.clone())
    }

    /// Whether what was planned for `planned` gives right answers from this revision's rows.
    pub fn serves(&self, planned: &Self) -> bool {
        let is_served = |old: &ColumnDefinition| {
            self.position(old.id).map(|at| &self.columns[at].field).is_none_or(|new| {
                new.data_type() == old.field.data_type()
                    && (old.field.is_nullable() || !new.is_nullable())
            })
        };
        self.revision == planned.revision || planned.columns.iter().all(is_served)
    }

    /// Whether widening the column would put its values in other buckets.
    pub fn moves_buckets(&self, column: ColumnId, from: &DataType, to: &DataType) -> bool {
        let mut parts = self.layout.partition_by.iter().filter(|part| part.column == column);
        parts.any(|part| matches!(part.transform, Transform::Bucket(_))) && !hashes_alike(from, to)
    }

    fn is_newer_than(&self, file: &DataFile) -> bool {
        self.alterations.last().is_some_and(|last| last.revision > file.revision)
    }

    /// Brings an entry up to date, and says whether its rows are sure to fit.
    fn update(&self, file: &mut DataFile) -> bool {
        let mut is_sure = true;
        for (column, alteration) in self.alterations_after(file.revision) {
            let held = file.columns.iter_mut().find(|held| held.id == column.id);
            is_sure &= match (&alteration.kind, held) {
                (AlterationKind::Copied, held) => {
                    held.into_iter().for_each(|held| held.zone = Zone::UNKNOWN);
                    false
                }
                (AlterationKind::Required, None) => column.initial.is_some(),
                (AlterationKind::Required, Some(held)) => !held.zone.may_hold_nulls,
                (AlterationKind::Widened { .. }, None) => true,
                (AlterationKind::Widened { from, to }, Some(held)) => {
                    let (zone, widen) = (&mut held.zone, |bound| widened(bound, from, to));
                    zone.min = zone.min.take().and_then(widen);
                    zone.max = zone.max.take().and_then(widen);
                    let is_bounded =
                        !zone.may_hold_values || zone.min.is_some() && zone.max.is_some();
                    // Read as a DOUBLE, 0.1 is not what it was as a REAL.
                    if let (ColumnSource::Folder(text), DataType::Float32) =
                        (&mut held.source, from)
                        && let Ok(value) = text.parse::<f32>()
                        && text.parse() != Ok(f64::from(value))
                    {
                        *text = f64::from(value).to_string();
                    }
                    widen_partition(file, column.id, from, to);
                    is_bounded || !may_overflow(from, to)
                }
            };
        }
        file.revision = self.revision;
        is_sure
    }
}

/// Whether some values of `from` lie beyond `to`, which is the finer: the year 3000 has no nanoseconds.
pub fn may_overflow(from: &DataType, to: &DataType) -> bool {
    from != to && matches!(to, DataType::Timestamp(..) | DataType::Duration(_))
}

fn widened(value: Value, from: &DataType, to: &DataType) -> Option<Value> {
    if let Value::Bytes(_) = value {
        return Some(value);
    }
    let (mut array, strict) =
        (value.to_array(from)?, CastOptions { safe: false, ..<_>::default() });
    if *from == DataType::Date32 {
        // Arrow checks for overflow between timestamps, but not from a date.
        let seconds = DataType::Timestamp(TimeUnit::Second, None);
        array = cast_with_options(&array, &seconds, &strict).ok()?;
    }
    Value::at(&cast_with_options(&array, to, &strict).ok()?, 0)
}

/// A bucket is taken from a value's bytes or its ordinal.
fn hashes_alike(from: &DataType, to: &DataType) -> bool {
    let one = Value::Ordinal(1);
    one.to_array(from).is_none() || widened(one.clone(), from, to) == Some(one)
}

/// A part of the key that no longer holds leaves the file's layout, so compaction rearranges it.
fn widen_partition(file: &mut DataFile, column: ColumnId, from: &DataType, to: &DataType) {
    for at in (0..file.layout.partition_by.len()).rev() {
        let part = file.layout.partition_by[at];
        match part.transform {
            _ if part.column != column => {}
            Transform::Identity => {
                let value = &mut file.partition[at];
                *value = value.take().and_then(|value| widened(value, from, to));
            }
            Transform::Bucket(_) if !hashes_alike(from, to) => {
                file.layout.partition_by.remove(at);
                file.partition.remove(at);
                file.merged_at = None;
            }
            _ => {}
        }
    }
}

impl Table {
    /// Gives it another definition. Whoever made that has seen to it that the live rows fit.
    pub(crate) fn redefine(&mut self, definition: &Arc<Definition>) {
        if definition.alterations.len() != self.definition.alterations.len() {
            for (id, file) in self.files.clone().iter() {
                let mut file = DataFile::clone(file);
                definition.update(&mut file);
                self.files.insert_mut(*id, Arc::new(file));
            }
        }
        self.definition = definition.clone();
    }
}

impl Catalog {
    /// The change, with its new files' entries in the types that their table has by now.
    pub(crate) fn with_updated_files<'a>(
        &self,
        change: &'a Change,
    ) -> Result<Cow<'a, Change>, CatalogError> {
        let (Change::AddFiles { table, .. }
        | Change::Flush { table, .. }
        | Change::Compact { table, .. }) = change
        else {
            return Ok(Cow::Borrowed(change));
        };
        let Some(Table { definition, name, .. }) = self.table(*table) else {
            return Ok(Cow::Borrowed(change));
        };
        if !change.new_files().iter().any(|file| definition.is_newer_than(file)) {
            return Ok(Cow::Borrowed(change));
        }
        let mut change = change.clone();
        if let Change::AddFiles { files, .. }
        | Change::Flush { files, .. }
        | Change::Compact { outputs: files, .. } = &mut change
            && !files.iter_mut().all(|file| definition.update(file))
        {
            return Err(CatalogError::Altered(name.clone()));
        }
        Ok(Cow::Owned(change))
    }

    pub(crate) fn rename_table(&mut self, id: TableId, name: &str) -> Result<(), CatalogError> {
        self.check_name_is_free(name)?;
        let table = self.tables.get_mut(&id).ok_or(CatalogError::TableDropped)?;
        self.table_ids.remove_mut(&std::mem::replace(&mut table.name, name.to_owned()));
        self.table_ids.insert_mut(name.to_owned(), id);
        Ok(())
    }
}
