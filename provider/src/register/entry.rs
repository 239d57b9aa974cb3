//! Matches a file's footer to a table, and makes the file's entry in the catalog.

use arrow::datatypes::{Field, TimeUnit};
use datafusion::common::{Result, exec_datafusion_err};
use fulmar_catalog::{
    ColumnSource, DataFile, Definition, FileColumn, FileId, Layout, Location, Registration,
    Version, Zone,
};
use fulmar_exec::files::{Footer, Unpaired, pair_fields, position_of, stored_type, widens};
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
        deleted: None,
        readers: Default::default(),
        seal: None,
        bytes: stamp.bytes,
        decoded_bytes: footer.decoded_bytes(),
        columns,
        revision: definition.revision,
        layout: Layout::default(),
        partition: Vec::new(),
        versions: Version::default()..=Version::default(),
        merged_at: None,
        place: Default::default(),
        has_unique_keys: false,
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
    let fields = pair_fields(footer.fields(), own).map_err(|unpaired| match unpaired {
        Unpaired::Unknown(name) => {
            let names = own.iter().map(|field| field.name()).join(", ");
            format!(
                "it has a column `{name}`, but the table has only {names}; create the table with it"
            )
        }
        Unpaired::Repeated(name) => {
            format!("it has two columns named `{name}`; write it again with one")
        }
    })?;
    let mut sources = vec![None; own.len()];
    for ((source, field), column) in sources.iter_mut().zip(fields).zip(own) {
        let Some(field) = field else { continue };
        *source = Some((ColumnSource::Field(field as u32), field_zone(footer, field, column)?));
    }
    for folder in &file.folders {
        let position =
            position_of(own, &folder.column).filter(|&position| sources[position].is_none());
        let Some(position) = position else { continue };
        let value = folder.value_as(own[position].data_type())?;
        if let Some(text) = folder.value.as_ref().filter(|_| value.is_valid(0)) {
            sources[position] =
                Some((ColumnSource::Folder(text.clone()), Zone::of(&with_one_nan(value))));
        } else if definition.columns[position].initial.is_some() {
            return Err(format!(
                "its folder makes `{}` null, but it would be read as the default that the column \
                 was added with; load it with COPY … FROM",
                folder.column
            ));
        }
    }
    let mut columns = Vec::new();
    for (column, source) in definition.columns.iter().zip(sources) {
        let name = column.field.name();
        match source {
            Some((source, zone)) => columns.push(FileColumn { id: column.id, source, zone }),
            None if column.field.is_nullable() || column.initial.is_some() => {}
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
