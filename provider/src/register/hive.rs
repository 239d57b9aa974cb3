//! Hive-style folders: in `logs/day=5/a.parquet`, every row's `day` is 5.

use arrow::datatypes::DataType;
use chrono::NaiveDate;
use fulmar_exec::files::Address;
use percent_encoding::percent_decode_str;

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Folder {
    pub(super) column: String,
    pub(super) value: Option<String>,
}

/// The `name=value` folders above a file, outermost first. Of two with one name, the inner counts.
pub(super) fn folders(file: &Address) -> Vec<Folder> {
    let unescaped = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let path = match file {
        Address::Web(url) => unescaped(url.path()),
        other => other.to_string(),
    };
    let mut names = Vec::new();
    for name in path.split('/') {
        match name {
            ".." => names.truncate(names.len().saturating_sub(1)),
            _ => names.push(name),
        }
    }
    names.pop();
    let mut folders = Vec::<Folder>::new();
    for (column, value) in names.iter().filter_map(|name| name.split_once('=')) {
        let column = unescaped(column);
        folders.retain(|outer| outer.column != column);
        if !column.is_empty() {
            folders.push(Folder { column, value: (value != NULL).then(|| unescaped(value)) });
        }
    }
    folders
}

/// An integer or a date only if every value is spelt as one would be printed, so `007` stays text.
pub(super) fn inferred_type(values: &[&str]) -> DataType {
    fn all_are<T: std::str::FromStr + ToString>(values: &[&str]) -> bool {
        let prints_as =
            |text: &&str| text.parse::<T>().is_ok_and(|value| value.to_string() == *text);
        !values.is_empty() && values.iter().all(prints_as)
    }
    if all_are::<i64>(values) {
        DataType::Int64
    } else if all_are::<NaiveDate>(values) {
        DataType::Date32
    } else {
        DataType::Utf8
    }
}
