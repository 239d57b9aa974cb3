//! A table's `sort_by` and `partition_by`, to and from text.

use arrow::datatypes::DataType;
use datafusion::sql::planner::IdentNormalizer;
use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, OrderByExpr,
};
use fulmar_catalog::{
    ColumnDefinition, ColumnId, Definition, Layout, Partitioner, SortKey, Transform,
};

use crate::syntax::{parse_list, quote};
use crate::{Error, Result};

const PARTITIONERS: &str = "write a column, hour(t), day(t), month(t) or bucket(16, column)";

pub(crate) fn sort_by(definition: &Definition, text: &str) -> Result<Vec<SortKey>> {
    read(text, |item| sort_key(definition, item))
}

pub(super) fn partition_by(definition: &Definition, text: &str) -> Result<Vec<Partitioner>> {
    read(text, |item| partitioner(definition, item))
}

pub(super) fn one_column(definition: &Definition, text: &str) -> Result<ColumnId> {
    const REMEDY: &str = "write the name of one column";
    match &parse_list(text)?[..] {
        [item] if item.options == Default::default() => {
            Ok(column(definition, &item.expr, REMEDY)?.id)
        }
        _ => Err(Error::invalid(REMEDY)),
    }
}

pub(super) fn columns(definition: &Definition, text: &str) -> Result<Vec<ColumnId>> {
    const REMEDY: &str = "write the names of columns, between commas";
    read(text, |item| match item.options == Default::default() && item.with_fill.is_none() {
        true => Ok(column(definition, &item.expr, REMEDY)?.id),
        false => Err(Error::invalid(REMEDY)),
    })
}

fn read<T>(text: &str, item: impl Fn(&OrderByExpr) -> Result<T>) -> Result<Vec<T>> {
    parse_list(text)?.iter().map(item).collect()
}

fn sort_key(definition: &Definition, item: &OrderByExpr) -> Result<SortKey> {
    if item.options.nulls_first == Some(false) || item.with_fill.is_some() {
        return Err(Error::unsupported("that order", "in files, nulls come first"));
    }
    let column = column(definition, &item.expr, "write columns, each perhaps with DESC")?.id;
    Ok(SortKey { column, descending: item.options.asc == Some(false) })
}

fn partitioner(definition: &Definition, item: &OrderByExpr) -> Result<Partitioner> {
    let unknown = || Error::invalid(PARTITIONERS);
    if item.options != Default::default() {
        return Err(unknown());
    }
    let (transform, argument) = match as_call(&item.expr) {
        None => (Transform::Identity, &item.expr),
        Some((name, arguments)) => match (name.as_str(), &arguments[..]) {
            ("hour", [time]) => (Transform::Hour, *time),
            ("day", [time]) => (Transform::Day, *time),
            ("month", [time]) => (Transform::Month, *time),
            ("bucket", [Expr::Value(count), key]) => {
                let count = count.to_string().parse().ok().filter(|count| *count > 0);
                (Transform::Bucket(count.ok_or_else(unknown)?), *key)
            }
            _ => return Err(unknown()),
        },
    };
    let ColumnDefinition { id, field, .. } = column(definition, argument, PARTITIONERS)?;
    let is_time =
        matches!(field.data_type(), DataType::Timestamp(..) | DataType::Date32 | DataType::Date64);
    if matches!(transform, Transform::Hour | Transform::Day | Transform::Month) && !is_time {
        let name = field.name();
        return Err(Error::invalid(format!("`{name}` is neither a date nor a timestamp")));
    }
    Ok(Partitioner { column: *id, transform })
}

/// The name and arguments of a function call that has nothing else to it.
fn as_call(expression: &Expr) -> Option<(String, Vec<&Expr>)> {
    let Expr::Function(call) = expression else { return None };
    let FunctionArguments::List(list) = &call.args else { return None };
    let arguments = list.args.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)) => Some(argument),
        _ => None,
    });
    let is_plain =
        list.duplicate_treatment.is_none() && call.filter.is_none() && call.over.is_none();
    is_plain
        .then_some((call.name.to_string().to_ascii_lowercase(), arguments.collect::<Option<_>>()?))
}

fn column<'a>(
    definition: &'a Definition,
    expression: &Expr,
    remedy: &str,
) -> Result<&'a ColumnDefinition> {
    let Expr::Identifier(written) = expression else { return Err(Error::invalid(remedy)) };
    let column = named(definition, written)?;
    if column.field.data_type().is_nested() {
        let name = column.field.name();
        return Err(Error::invalid(format!(
            "`{name}` is a list, struct or map; use a plain column"
        )));
    }
    Ok(column)
}

pub(super) fn named<'a>(
    definition: &'a Definition,
    written: &Ident,
) -> Result<&'a ColumnDefinition> {
    // Within a string, quotes are easily forgotten, so a name in mixed case is also taken as it is.
    let name = IdentNormalizer::default().normalize(written.clone());
    let column = definition.column_named(&name).or(definition.column_named(&written.value));
    column.ok_or_else(|| super::insert::no_such_column(definition, &name))
}

/// The sort order of `layout`, which is the table's or that of one of its files.
pub(crate) fn sort_by_text(definition: &Definition, layout: &Layout) -> Option<String> {
    join(layout.sort_by.iter().map(|key| {
        format!("{}{}", name(definition, key.column), if key.descending { " DESC" } else { "" })
    }))
}

pub(crate) fn partition_by_text(definition: &Definition) -> Option<String> {
    join(definition.layout.partition_by.iter().map(|partitioner| {
        let column = name(definition, partitioner.column);
        match partitioner.transform {
            Transform::Identity => column,
            Transform::Hour => format!("hour({column})"),
            Transform::Day => format!("day({column})"),
            Transform::Month => format!("month({column})"),
            Transform::Bucket(count) => format!("bucket({count}, {column})"),
        }
    }))
}

pub(super) fn join(items: impl Iterator<Item = String>) -> Option<String> {
    items.reduce(|list, item| format!("{list}, {item}"))
}

/// The column's name, in quotes only if it would not be read back without.
pub(crate) fn name(definition: &Definition, id: ColumnId) -> String {
    let name = definition.position(id).map_or("", |at| definition.columns[at].field.name());
    let is_plain = name == name.to_lowercase()
        && parse_list(name).is_ok_and(
            |items| matches!(&items[0].expr, Expr::Identifier(read) if read.value == name),
        );
    if is_plain { name.to_owned() } else { quote(name) }
}
