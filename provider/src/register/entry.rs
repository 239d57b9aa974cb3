//! Matches a file's footer to a table, and makes the file's entry in the catalog.

use arrow::datatypes::{Field, TimeUnit};
use datafusion::common::{Result, exec_datafusion_err};
use fulmar_catalog::{
    ColumnSource, DataFile, Definition, FileColumn, FileId, Layout, Location, Registration,
    Version, Zone,
};
use fulmar_exec::files::{Footer, folder_value, position_of, stored_type, widens};
use fulmar_functions::with_one_nan;
use itertools::Itertools;

use super::FoundFile;

/// Fails, naming the file and the column, unless the table can hold all that the file has.
/// The entry's id is left for [`numbered`].
pub(super) fn entry(
    table: &str,
    definition: &Definition,
    file: &FoundFile,
    footer: &Footer,
) -> Result<DataFile> {
    let columns = file_columns(definition, file, footer).map_err(|problem| {
        exec_datafusion_err!("{} does not fit {table}: {problem}", file.address)
    })?;
    let (url, stamp) = (file.address.to_string(), file.stamp.clone());
    Ok(DataFile {
        id: FileId::default(),
        location: Location::Registered(Registration {
            url,
            etag: stamp.etag,
            modified_ns: stamp.modified_ns,
        }),
        rows: footer.rows(),
        bytes: stamp.bytes,
        decoded_bytes: footer.decoded_bytes(),
        columns,
        layout: Layout::default(),
        partition: Vec::new(),
        versions: Version::default()..=Version::default(),
        merged_at: None,
        generation: 0,
    })
}

/// Gives the entries ids that ascend, so that scans read them in this order.
pub(super) fn numbered(mut files: Vec<DataFile>) -> Vec<DataFile> {
    files.iter_mut().for_each(|file| file.id = FileId(uuid::Uuid::now_v7().as_u128()));
    files
}

fn file_columns(
    definition: &Definition,
    file: &FoundFile,
    footer: &Footer,
) -> Result<Vec<FileColumn>, String> {
    let schema = definition.schema();
    let own = schema.fields();
    let mut sources = vec![None; own.len()];
    for (field, given) in footer.fields().iter().enumerate() {
        let name = given.name();
        let in_place = own.get(field).filter(|own| own.name() == name).map(|_| field);
        let position = in_place.or_else(|| position_of(own, name)).ok_or_else(|| {
            let names = own.iter().map(|field| field.name()).join(", ");
            format!(
                "it has a column `{name}`, but the table has only {names}; create the table with it"
            )
        })?;
        let zone = field_zone(footer, field, &own[position])?;
        if sources[position].replace((ColumnSource::Field(field as u32), zone)).is_some() {
            return Err(format!("it has two columns named `{name}`; write it again with one"));
        }
    }
    for folder in &file.folders {
        let position =
            position_of(own, &folder.column).filter(|&position| sources[position].is_none());
        let Some((position, text)) = position.zip(folder.value.as_ref()) else { continue };
        let data_type = own[position].data_type();
        // Some writers spell a null as nothing, and DuckDB as NULL.
        if matches!(text.as_str(), "" | "NULL") && !data_type.is_string() {
            continue;
        }
        let value = folder_value(text, data_type).map_err(|misfit| {
            format!("in its folder for column `{}`, {misfit}; rename the folder", folder.column)
        })?;
        sources[position] =
            Some((ColumnSource::Folder(text.clone()), Zone::of(&with_one_nan(value))));
    }
    let mut columns = Vec::new();
    for (column, source) in definition.columns.iter().zip(sources) {
        let name = column.field.name();
        match source {
            Some((source, zone)) => columns.push(FileColumn { id: column.id, source, zone }),
            None if column.field.is_nullable() => {}
            None => return Err(format!("it has no values for column `{name}`, which is NOT NULL")),
        }
    }
    columns.sort_by_key(|column| column.id);
    Ok(columns)
}

fn field_zone(footer: &Footer, field: usize, column: &Field) -> Result<Zone, String> {
    let (name, wanted) = (column.name(), column.data_type());
    // A 96-bit timestamp has no unit, and so fits a column of any.
    let given = footer.value_type(field, TimeUnit::Second);
    if !widens(&given, wanted) && !widens(&given, &stored_type(wanted)) {
        return Err(format!(
            "its column `{name}` is {}, but the table's is {wanted}; give the table that type, \
             or convert the rows with INSERT … SELECT",
            footer.natural_type(field)
        ));
    }
    if !column.is_nullable() && (given.is_null() || footer.counts_nulls(field)) {
        return Err(format!("its column `{name}` holds nulls, but the table's is NOT NULL"));
    }
    Ok(footer.zone(field, wanted))
}
