//! Sources know columns by name, so those that they need must keep theirs, and their sort of type.

use arrow::datatypes::{DataType, Field};
use fulmar_catalog::{Catalog, Definition, TableId};
use fulmar_exec::files::position_of;

use super::dead_letters;
use crate::{Error, Result};

/// Refuses a change to a table that would take a column from under a source.
pub(crate) fn check_are_kept(
    catalog: &Catalog,
    table: TableId,
    before: &Definition,
    after: &Definition,
) -> Result<()> {
    let column = |definition: &Definition, name: &str| {
        position_of(definition.schema().fields(), name).map(|at| definition.columns[at].clone())
    };
    let is_lost_unless = |name: &str, is_alike: fn(&Field, &Field) -> bool| {
        column(before, name).is_some_and(|old| {
            column(after, name)
                .is_none_or(|new| new.id != old.id || !is_alike(&old.field, &new.field))
        })
    };
    let is_lost = |name: &str| is_lost_unless(name, |old, new| sort_of(old) == sort_of(new));
    for source in catalog.sources() {
        let mut details = source.options.0.iter().filter(|(option, _)| option.ends_with("_column"));
        if source.table == table
            && let Some((option, name)) = details.find(|(_, name)| is_lost(name.as_str()))
        {
            return Err(Error::invalid(format!(
                "the `{option}` of the source `{}` uses `{name}`; change that first, with \
                 ALTER SOURCE … SET",
                source.name
            )));
        }
        if source.dead_letters == table
            && let Some(field) = dead_letters::schema()
                .fields()
                .iter()
                .find(|field| is_lost_unless(field.name(), Field::eq))
        {
            return Err(Error::invalid(format!(
                "the source `{}` writes its dead letters to `{}`; drop the source first",
                source.name,
                field.name()
            )));
        }
    }
    Ok(())
}

/// All that a source asks of a column for a message's key, partition, offset or time.
fn sort_of(field: &Field) -> [bool; 3] {
    let of = field.data_type();
    [of.is_nested(), of.is_integer(), matches!(of, DataType::Timestamp(..))]
}
