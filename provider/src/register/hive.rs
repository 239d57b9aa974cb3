//! Hive-style folders: in `logs/day=5/a.parquet`, every row's `day` is 5.

use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::DataType;
use chrono::NaiveDate;
use fulmar_exec::files::{Address, folder_value};
use percent_encoding::percent_decode_str;

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Folder {
    pub(super) column: String,
    pub(super) value: Option<String>,
}

impl Folder {
    /// An array of its one value.
    pub(super) fn value_as(&self, data_type: &DataType) -> Result<ArrayRef, String> {
        // Some writers spell a null as nothing, and DuckDB as NULL.
        let is_value = |text: &&str| data_type.is_string() || !matches!(*text, "" | "NULL");
        let Some(text) = self.value.as_deref().filter(is_value) else {
            return Ok(new_null_array(data_type, 1));
        };
        folder_value(text, data_type).map_err(|misfit| {
            format!("in its folder for column `{}`, {misfit}; rename the folder", self.column)
        })
    }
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
