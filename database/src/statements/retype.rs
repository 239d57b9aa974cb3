//! `ALTER TABLE … ALTER COLUMN`: what each change takes.
//!
//! | The change | Takes |
//! |---|---|
//! | A default, `DROP NOT NULL`, or a wider type | Only a new definition |
//! | `SET NOT NULL`, or a finer unit of time | A look at every file, and a copy of those in doubt |
//! | Any other type, or `USING` | A copy of every file |

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::new_empty_array;
use arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::logical_expr::{Expr, cast};
use fulmar_catalog::{AlterationKind, ColumnDefinition, ColumnId, Definition, Merge, may_overflow};
use fulmar_exec::files::{convert, is_widening};
use fulmar_functions::respelt;
use fulmar_provider::{Conversion, checked_definition};

use super::insert::type_on_the_way;
use super::tables::checked_default;
use crate::planning::{OverRows, Planner, column_type, type_text};
use crate::syntax::{ColumnAction, keep_digits, parse_expression};
use crate::{Cause, Error, Result};

const REBUILD: &str = "copy its rows with CREATE OR REPLACE TABLE … WITH (key = …) AS SELECT";

/// The changes that one statement makes to the columns of `base`.
pub(super) struct Retyping<'a> {
    pub planner: &'a Planner<'a>,
    pub table: &'a str,
    pub base: &'a Arc<Definition>,
    pub usings: BTreeMap<ColumnId, &'a str>,
    /// The columns that need a value from each row, in the order of the table.
    pub converted: Vec<ColumnId>,
}

impl<'a> Retyping<'a> {
    pub fn new(planner: &'a Planner<'a>, table: &'a str, base: &'a Arc<Definition>) -> Self {
        Self { planner, table, base, usings: BTreeMap::new(), converted: Vec::new() }
    }

    pub fn apply(&mut self, column: &mut ColumnDefinition, action: &'a ColumnAction) -> Result<()> {
        let (field, name) = (column.field.clone(), column.field.name().clone());
        let is_about_rows =
            matches!(action, ColumnAction::Type { .. } | ColumnAction::Nullable(false));
        if is_about_rows && self.base.position(column.id).is_none() {
            return Err(Error::invalid(format!(
                "this statement also adds `{name}`; give its type and NOT NULL there"
            )));
        }
        match action {
            ColumnAction::Default(text) => column.default.clone_from(text),
            ColumnAction::Nullable(is_so) => {
                column.field = Arc::new(field.as_ref().clone().with_nullable(*is_so));
            }
            ColumnAction::Type { data_type, using } => {
                let data_type =
                    match (column_type(&self.planner.context, data_type)?, field.data_type()) {
                        // SQL does not name the zone, which only says how the instants are shown.
                        (
                            DataType::Timestamp(unit, Some(_)),
                            DataType::Timestamp(_, zone @ Some(_)),
                        ) => DataType::Timestamp(unit, zone.clone()),
                        (named, _) => named,
                    };
                if data_type != *field.data_type() {
                    column.field = Arc::new(Field::new(name, data_type, field.is_nullable()));
                }
                self.usings.remove(&column.id);
                self.usings.extend(using.as_deref().map(|text| (column.id, text)));
            }
        }
        Ok(())
    }

    /// The definition as it is to be stored, once all the changes have been applied to it.
    pub fn settle(&mut self, definition: Definition) -> Result<Definition> {
        let mut definition = checked_definition(definition)?;
        for at in 0..definition.columns.len() {
            let column = &mut definition.columns[at];
            let old = self.base.position(column.id).map(|at| &self.base.columns[at]);
            let is_unchanged = old.is_some_and(|old| {
                (old.field.data_type(), &old.default) == (column.field.data_type(), &column.default)
            });
            if let Some(text) = column.default.clone().filter(|_| !is_unchanged) {
                let checked = checked_default(self.planner, text, column);
                column.default = Some(checked.map_err(|cause| bad_default(column, old, cause))?);
            }
            let Some(old) = old else { continue };
            let (id, is_required) =
                (old.id, old.field.is_nullable() && !column.field.is_nullable());
            let kind = self.change_of_type(old, column);
            if let Some(kind) = &kind {
                check_deltas_allow(&definition, &definition.columns[at], kind)?;
            }
            let reads_rows = kind.as_ref().is_some_and(|kind| match kind {
                AlterationKind::Widened { from, to } => may_overflow(from, to),
                _ => true,
            });
            self.converted.extend((reads_rows || is_required).then_some(id));
            for kind in kind.into_iter().chain(is_required.then_some(AlterationKind::Required)) {
                definition.note(id, kind);
            }
        }
        Ok(definition)
    }

    /// Also gives the column its `initial` value in the new type.
    fn change_of_type(
        &self,
        old: &ColumnDefinition,
        new: &mut ColumnDefinition,
    ) -> Option<AlterationKind> {
        let (from, to) = (old.field.data_type().clone(), new.field.data_type().clone());
        let has_using = self.usings.contains_key(&old.id);
        if from == to && !has_using {
            return None;
        }
        let widened = || new.initial.as_ref().map(|value| convert(value, &to)).transpose().ok();
        let initial = (!has_using && is_widening(&from, &to)).then(widened).flatten();
        let kind = match initial {
            Some(_) => AlterationKind::Widened { from, to },
            None => AlterationKind::Copied,
        };
        new.initial = initial.flatten();
        Some(kind)
    }

    /// What the rows need, if anything, to fit the definition that [`Self::settle`] gave.
    pub fn conversion(&self, after: &Arc<Definition>) -> Result<Option<Conversion>> {
        if self.converted.is_empty() {
            return Ok(None);
        }
        let over_rows = OverRows::new(self.planner, self.table, self.base)?;
        let columns = after.columns.iter().filter(|column| self.converted.contains(&column.id));
        let values = columns.map(|column| self.value(&over_rows, column)).collect::<Result<_>>()?;
        let (inputs, values) = over_rows.compile(values)?;
        Ok(Some(Conversion {
            table: self.table.to_owned(),
            before: self.base.clone(),
            after: after.clone(),
            inputs,
            outputs: self.converted.iter().copied().zip(values).collect(),
            recipe: self.recipe(after)?,
        }))
    }

    /// The column's new value, as `INSERT … SELECT` would hand it to the table.
    fn value(&self, over_rows: &OverRows, column: &ColumnDefinition) -> Result<Expr> {
        let (name, wanted) = (column.field.name(), column.field.data_type());
        let using = |text: &str| {
            let mut expression = parse_expression(text)?;
            keep_digits(&mut expression, wanted);
            over_rows.plan(expression)
        };
        let value = match self.usings.get(&column.id) {
            Some(text) => {
                using(text).map_err(|cause| cause.within(format_args!("USING for `{name}`")))?
            }
            None => over_rows.column(self.base.position(column.id).unwrap_or_default()),
        };
        let given = over_rows.type_of(&value)?;
        let value = match self.time_on_the_way(&given, wanted) {
            _ if is_widening(&given, wanted) => value,
            Some(between) => cast(value, between),
            None => respelt(value, &given, wanted)?,
        };
        if convert(&new_empty_array(&over_rows.type_of(&value)?), wanted).is_err() {
            return Err(Error::invalid(format!(
                "`{name}` cannot take values of {} as {}; say how to convert them, with USING",
                type_text(&given),
                type_text(wanted)
            ))
            .because(Cause::BadValue));
        }
        Ok(value)
    }

    /// It settles the zone, as for an `INSERT`, but cuts off no digits.
    fn time_on_the_way(&self, given: &DataType, wanted: &DataType) -> Option<DataType> {
        let DataType::Timestamp(_, zone) = wanted else { return None };
        let unit = match given {
            DataType::Timestamp(own, _) => *own,
            DataType::Date32 => TimeUnit::Second,
            _ => TimeUnit::Nanosecond,
        };
        // The column reads text itself where it can, since nanoseconds do not reach every year.
        let is_in_other_zone = |between: &DataType| matches!(between, DataType::Timestamp(_, its @ Some(_)) if its != zone);
        type_on_the_way(self.planner, given, &DataType::Timestamp(unit, zone.clone()))
            .filter(|between| !given.is_string() || is_in_other_zone(between))
    }
}

fn bad_default(column: &ColumnDefinition, old: Option<&ColumnDefinition>, cause: Error) -> Error {
    let name = column.field.name();
    match old.is_some_and(|old| old.default == column.default) {
        true => cause.within(format_args!(
            "the default of `{name}`, which SET DEFAULT or DROP DEFAULT can change in the same statement"
        )),
        false => cause.within(format_args!("the default of `{name}`")),
    }
}

/// An aggregating table stores deltas, and converting each is not converting what they merge to.
fn check_deltas_allow(
    definition: &Definition,
    column: &ColumnDefinition,
    kind: &AlterationKind,
) -> Result<()> {
    let name = column.field.name();
    let refused = match kind {
        _ if !definition.is_aggregating() => return Ok(()),
        AlterationKind::Widened { from, to } if definition.moves_buckets(column.id, from, to) => {
            format!("a type that moves `{name}` to other buckets of an aggregating table")
        }
        AlterationKind::Widened { from, to } => {
            let is_summed = column.merge == Merge::Sum && !definition.is_key(column.id);
            if !is_summed || from.is_floating() == to.is_floating() {
                return Ok(());
            }
            format!("a float in the place of the exact sum `{name}`")
        }
        _ => format!("a change of `{name}` other than widening, in an aggregating table,"),
    };
    Err(Error::unsupported(refused, REBUILD))
}
