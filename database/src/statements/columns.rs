//! `ALTER TABLE … ADD | DROP | RENAME | ALTER COLUMN`.
//!
//! Files, memtables and caches know a column by its id, which is never used again. So mostly only
//! the definition changes, and a new column that takes an old name has none of the old values.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::Field;
use fulmar_catalog::{Change, ColumnDefinition, Definition, Table};
use fulmar_functions::{array_bytes, with_one_nan};
use fulmar_provider::checked_definition;

use super::change::wait;
use super::insert::no_such_column;
use super::retype::Retyping;
use super::tables::checked_default;
use super::values;
use crate::materialized::check_fit;
use crate::materialized::statements::removal;
use crate::planning::{Planner, column_type, plan_constant};
use crate::sources::columns::check_are_kept;
use crate::syntax::{Column, ColumnChange, parse_expression};
use crate::upkeep::Copying;
use crate::{Cause, Error, Result, Rows};

/// Every older row is given a copy of it when it is read.
const INITIAL_BYTES_MAX: usize = 1 << 10;
/// How often other sessions may alter the table first.
const ATTEMPTS_MAX: usize = 100;

pub(super) async fn alter(
    planner: &Planner<'_>,
    name: &str,
    changes: &[ColumnChange],
) -> Result<Rows> {
    let (table, mut copying) = (planner.table(name)?, None);
    let (mut base, mut attempts) = (table.definition.clone(), 1);
    let outcome = loop {
        let Err(error) = attempt(planner, table, &base, changes, &mut copying).await else {
            break Ok(());
        };
        let may_retry = error.cause() == Cause::Conflict
            && planner.standing.transaction().is_none()
            && attempts < ATTEMPTS_MAX;
        let latest = planner.database.tables.store.current();
        match latest.catalog.table(table.id).filter(|_| may_retry) {
            Some(latest) => (base, attempts) = (latest.definition.clone(), attempts + 1),
            None => break Err(error),
        }
    };
    match copying {
        Some(copying) => copying.end(outcome.map_err(with_remedy)).await?,
        None => outcome?,
    }
    Ok(Rows::done())
}

/// Makes the changes to `base`, unless the table has another definition by then.
async fn attempt<'a>(
    planner: &Planner<'a>,
    table: &Table,
    base: &Arc<Definition>,
    changes: &[ColumnChange],
    copying: &mut Option<Copying<'a>>,
) -> Result<()> {
    let mut retyping = Retyping::new(planner, &table.name, base);
    let mut definition = base.next_revision();
    for change in changes {
        definition = apply(planner, definition, change, &mut retyping)?;
    }
    let definition = Arc::new(retyping.settle(definition)?);
    let conversion = retyping.conversion(&definition)?;
    if definition.columns == base.columns && conversion.is_none() {
        return Ok(());
    }
    check_are_kept(planner.catalog(), table.id, base, &definition)?;
    super::options::check(planner, &definition).await?;
    let cascading = changes.iter().filter_map(|change| match change {
        ColumnChange::Drop { name, cascades: true, .. } => Some(base.column_named(name)?.id),
        _ => None,
    });
    let cascading: Vec<_> = cascading.filter(|_| conversion.is_none()).collect();
    let (dropped, kept): (Vec<_>, Vec<_>) = table
        .views
        .iter()
        .partition(|view| view.query.used_columns().any(|id| cascading.contains(&id)));
    check_fit(planner.database, kept, &definition)?;
    let Some(conversion) = conversion.map(Arc::new) else {
        let mut changes: Vec<_> = dropped.into_iter().map(|view| removal(view)).collect();
        changes.push(Change::AlterTable { table: table.id, definition });
        return planner.commit(changes).await;
    };
    if planner.standing.transaction().is_some() {
        return Err(Error::invalid(
            "this change has to read the table's rows, which it cannot do in a transaction; \
             run it by itself, with autocommit",
        ));
    }
    let copying = match copying {
        Some(begun) => begun,
        unbegun => {
            let begin = planner.database.upkeep.begin_copying(table.id, conversion.clone());
            unbegun.insert(wait(planner, begin).await??)
        }
    };
    let switch = wait(planner, Box::pin(copying.catch_up(conversion.clone()))).await??;
    // A source or a view may have been made meanwhile.
    let (latest, after) = (planner.database.tables.store.current(), &conversion.after);
    check_are_kept(&latest.catalog, table.id, base, after)?;
    let views = latest.catalog.table(table.id).into_iter().flat_map(|table| table.views.iter());
    check_fit(planner.database, views, after)?;
    copying.commit(&planner.tables(), switch).await
}

/// Says what to do about a row that does not fit.
fn with_remedy(error: Error) -> Error {
    let remedy = match error.cause() {
        Cause::NotNull => "UPDATE or DELETE the rows that are null",
        Cause::BadValue | Cause::OutOfRange | Cause::DivisionByZero => {
            "UPDATE or DELETE such rows, or say with USING what they become; try_cast gives NULL"
        }
        _ => return error,
    };
    let problem = error.to_string();
    let problem = problem.trim_end_matches("; correct or cast it");
    let message = format!("{problem}; {remedy} (the table is as it was)");
    Error::new(error.kind(), message).because(error.cause())
}

fn apply<'a>(
    planner: &Planner,
    mut definition: Definition,
    change: &'a ColumnChange,
    retyping: &mut Retyping<'a>,
) -> Result<Definition> {
    let position = |name: &str| {
        let found = definition.columns.iter().position(|column| column.field.name() == name);
        found.ok_or_else(|| no_such_column(&definition, name))
    };
    let taken = |name: &str| {
        Error::invalid(format!("there is a column `{name}` already; choose another name"))
            .because(Cause::AlreadyExists)
    };
    match change {
        ColumnChange::Add { column, if_missing } => match position(&column.name) {
            Ok(_) if *if_missing => {}
            Ok(_) => return Err(taken(&column.name)),
            Err(_) => add(planner, &mut definition, column)?,
        },
        ColumnChange::Drop { name, if_exists, .. } => match position(name) {
            Ok(position) => {
                check_is_unused(&definition, &definition.columns[position])?;
                definition.columns.remove(position);
            }
            Err(_) if *if_exists => {}
            Err(missing) => return Err(missing),
        },
        ColumnChange::Alter { name, action } => {
            let altered = position(name)?;
            retyping.apply(&mut definition.columns[altered], action)?;
        }
        ColumnChange::Rename { from, to } => {
            let (renamed, is_taken) = (position(from)?, position(to).is_ok());
            if is_taken {
                return Err(taken(to));
            }
            let field = &mut definition.columns[renamed].field;
            *field = Arc::new(field.as_ref().clone().with_name(to));
        }
    }
    Ok(definition)
}

fn add(planner: &Planner, definition: &mut Definition, column: &Column) -> Result<()> {
    let data_type = column_type(&planner.context, &column.data_type)?;
    let field = Arc::new(Field::new(&column.name, data_type, column.is_nullable));
    let stored = checked_definition(Definition::new([field]))?.columns.remove(0).field;
    let added = definition.add_column(stored);
    if let Some(text) = &column.default {
        let within = |cause: Error| cause.within(format_args!("the default of `{}`", column.name));
        let text = checked_default(planner, text.clone(), added).map_err(within)?;
        added.initial = initial_value(planner, &text, added).map_err(within)?;
        added.default = Some(text);
    }
    if !column.is_nullable && added.initial.is_none() {
        return Err(Error::invalid(format!(
            "the rows that are there would have no value for `{}`; give it a DEFAULT that is not \
             null, or leave out NOT NULL",
            column.name
        )));
    }
    if let Some(merge) = column.merge {
        let (id, position) = (added.id, definition.columns.len() - 1);
        super::aggregating::set_merge(definition, id, merge)?;
        super::aggregating::check_initial(&definition.columns[position])?;
    }
    Ok(())
}

/// What the rows that are there already are to hold.
fn initial_value(
    planner: &Planner,
    default: &str,
    column: &ColumnDefinition,
) -> Result<Option<ArrayRef>> {
    if plan_constant(&planner.context, default)?.is_volatile() {
        let remedy = "add the column without it, and fill it with UPDATE";
        return Err(Error::unsupported("a value that differs from row to row", remedy));
    }
    let row = vec![vec![parse_expression(default)?]];
    let value = values::to_batch(planner, row, std::slice::from_ref(column))?.column(0).clone();
    if array_bytes(&value) > INITIAL_BYTES_MAX {
        let problem = format!("it takes more than {INITIAL_BYTES_MAX} bytes; use a shorter one");
        return Err(Error::invalid(problem).because(Cause::TooLarge));
    }
    Ok((value.logical_null_count() == 0).then(|| with_one_nan(value)))
}

fn check_is_unused(definition: &Definition, column: &ColumnDefinition) -> Result<()> {
    super::aggregating::check_may_drop(definition, column)?;
    let (layout, name) = (&definition.layout, column.field.name());
    let uses = [
        ("sort_by", layout.sort_by.iter().any(|key| key.column == column.id)),
        ("partition_by", layout.partition_by.iter().any(|part| part.column == column.id)),
        ("time_column", definition.options.time_column == Some(column.id)),
    ];
    match uses.into_iter().find(|(_, is_used)| *is_used) {
        Some((option, _)) => Err(Error::invalid(format!(
            "the table's `{option}` uses `{name}`; change that first, with ALTER TABLE … SET or RESET"
        ))),
        None => Ok(()),
    }
}
