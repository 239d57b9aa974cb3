//! A table's options, to and from text, and `ALTER TABLE … SET` and `RESET`.

use std::sync::Arc;

use arrow::datatypes::DataType;
use fulmar_catalog::{Age, Change, Definition, JobChange};
use fulmar_provider::checked_definition;
use itertools::Itertools;

use super::{aggregating, layout};
use crate::planning::{Planner, Transform};
use crate::syntax::OptionChanges;
use crate::upkeep::rows_of;
use crate::{Error, Result, Rows};

const OPTIONS: &str = "a table's options are key, merge, sort_by, partition_by, time_column, \
                       ttl, compact_with, compact_after and new_columns";

pub(crate) async fn alter(
    planner: &Planner<'_>,
    table: &str,
    changes: OptionChanges,
) -> Result<Rows> {
    let table = planner.table(table)?;
    let mut definition = table.definition.next_revision();
    apply(&mut definition, changes.iter().map(|(name, text)| (&**name, text.as_deref())))?;
    aggregating::check_is_kept(&table.definition, &definition)?;
    let definition = checked_definition(definition)?;
    check(planner, &definition).await?;
    let (old, new) = (&table.definition.options, &definition.options);
    if old.compact_after.is_some() && new.compact_after.is_none() && new.compact_with.is_some() {
        return Err(Error::invalid(
            "without compact_after, compact_with would replace every row, however young; \
             reset both, or set compact_after = '0 seconds' if that is meant",
        ));
    }
    let is_same_transform =
        definition.options.compact_with == table.definition.options.compact_with;
    let mut changes =
        vec![Change::AlterTable { table: table.id, definition: Arc::new(definition) }];
    changes.extend(
        (!is_same_transform).then_some(Change::Job(JobChange::NoteFailure(table.id, None))),
    );
    planner.commit(changes).await?;
    Ok(Rows::done())
}

/// Sets each option, or without a value resets it.
pub(super) fn apply<'a>(
    definition: &mut Definition,
    options: impl Iterator<Item = (&'a str, Option<&'a str>)> + Clone,
) -> Result<()> {
    if let Some(name) = options.clone().map(|(name, _)| name).duplicates().next() {
        return Err(Error::invalid(format!("{name} is given twice")));
    }
    for (name, text) in options.sorted_by_key(|(name, _)| *name != "key") {
        let known = set(definition, name, text)
            .map_err(|cause| Error::new(cause.kind(), format!("in {name}: {cause}")))?;
        if !known {
            return Err(Error::unsupported(format!("the option `{name}`"), OPTIONS));
        }
    }
    aggregating::sort_by_key(definition);
    Ok(())
}

/// Returns whether there is such an option.
fn set(definition: &mut Definition, name: &str, text: Option<&str>) -> Result<bool> {
    match name {
        "key" => aggregating::set_key(definition, text)?,
        "merge" => aggregating::set_merges(definition, text)?,
        "sort_by" => {
            let keys = text.map(|text| layout::sort_by(definition, text));
            definition.layout.sort_by = keys.transpose()?.unwrap_or_default();
        }
        "partition_by" => {
            let parts = text.map(|text| layout::partition_by(definition, text));
            definition.layout.partition_by = parts.transpose()?.unwrap_or_default();
        }
        "time_column" => {
            let column = text.map(|text| layout::one_column(definition, text));
            definition.options.time_column = column.transpose()?;
        }
        "ttl" => definition.options.ttl = text.map(age).transpose()?,
        "compact_after" => definition.options.compact_after = text.map(age).transpose()?,
        "compact_with" => definition.options.compact_with = text.map(str::to_owned),
        "new_columns" => {
            let flag = text.unwrap_or("false").to_ascii_lowercase().parse();
            definition.options.new_columns =
                flag.map_err(|_| Error::invalid("write true or false"))?;
        }
        _ => return Ok(false),
    }
    Ok(true)
}

pub(super) fn age(text: &str) -> Result<Age> {
    let lowered = text.to_ascii_lowercase();
    if lowered.split(|letter: char| !letter.is_alphabetic()).any(|unit| unit == "m") {
        return Err(Error::invalid(format!("`{text}` is ambiguous; write 'minutes' or 'months'")));
    }
    let duration = humantime::parse_duration(&lowered).ok();
    let duration = duration.ok_or_else(|| {
        Error::invalid(format!("`{text}` is not an age; write one such as '90 days' or '12 hours'"))
    })?;
    Ok(Age { duration, text: text.to_owned() })
}

/// Refuses a definition whose options do not fit its columns or each other.
pub(crate) async fn check(planner: &Planner<'_>, definition: &Definition) -> Result<()> {
    let options = &definition.options;
    if let Some(at) = options.time_column.and_then(|id| definition.position(id)) {
        let field = &definition.columns[at].field;
        if !matches!(
            field.data_type(),
            DataType::Timestamp(..) | DataType::Date32 | DataType::Date64
        ) {
            let name = field.name();
            return Err(Error::invalid(format!(
                "in time_column: `{name}` is neither a date nor a timestamp"
            )));
        }
    }
    let (has_time, has_after) = (options.time_column.is_some(), options.compact_after.is_some());
    let problems = [
        (options.ttl.is_some() && !has_time, "ttl needs a time_column to tell a row's age by"),
        (has_after && !has_time, "compact_after needs a time_column to tell a row's age by"),
        (
            has_after && options.compact_with.is_none(),
            "compact_after needs a compact_with; set or reset both",
        ),
        (
            options.ttl.as_ref().is_some_and(|ttl| ttl.duration.is_zero()),
            "a ttl of zero would expire every row; to have none, leave it out or RESET it",
        ),
    ];
    if let Some((_, problem)) = problems.into_iter().find(|(is_so, _)| *is_so) {
        return Err(Error::invalid(problem));
    }
    if options.compact_with.is_some() {
        let definition = Arc::new(checked_definition(definition.clone())?);
        let rows = rows_of(&planner.database.tables.storage.files, &definition, Vec::new())?;
        let planned = Box::pin(Transform::plan(&planner.database.context, &definition, rows)).await;
        planned.map_err(|cause| cause.within("compact_with"))?;
    }
    Ok(())
}

/// Every option, with its value if it has one.
pub(crate) fn texts(definition: &Definition) -> [(&'static str, Option<String>); 9] {
    let options = &definition.options;
    let age = |age: &Option<Age>| age.as_ref().map(|age| age.text.clone());
    [
        ("key", aggregating::key_text(definition)),
        ("merge", aggregating::merge_text(definition)),
        ("sort_by", layout::sort_by_text(definition, &definition.layout)),
        ("partition_by", layout::partition_by_text(definition)),
        ("time_column", options.time_column.map(|id| layout::name(definition, id))),
        ("ttl", age(&options.ttl)),
        ("compact_with", options.compact_with.clone()),
        ("compact_after", age(&options.compact_after)),
        ("new_columns", options.new_columns.then(|| "true".to_owned())),
    ]
}
