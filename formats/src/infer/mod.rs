//! Finds the type of each column from every value in it, so that no later row can surprise.

mod survey;
mod tally;
mod verdict;

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};

use self::survey::{Origin, Surveys};
use crate::arrays::{match_names, unread_type};
use crate::chunks::Chunk;
use crate::error::{Result, TextError, quoted, too_many_columns};
use crate::parallel::InOrder;
use crate::source::Source;
use crate::{COLUMNS_MAX, TextFile, TextOptions};

/// The schema that holds every value of `files` exactly. Reads each file through once, and blocks.
///
/// Columns are matched by name and all are nullable. A column whose values disagree, such as
/// numbers with one `n/a`, is an error that names the odd value.
pub fn infer_schema(files: &[TextFile], options: &TextOptions) -> Result<SchemaRef> {
    let columns = survey(files, None, options)?;
    if columns.iter().next().is_none() {
        let file = files.first().map_or("the list of files", TextFile::name).to_owned();
        return Err(TextError::File { file, problem: "it is empty, so it has no columns".into() });
    }
    let is_column = |given: &str| columns.iter().any(|(name, _)| name.eq_ignore_ascii_case(given));
    if let Some((name, _)) = options.types.iter().find(|(name, _)| !is_column(name)) {
        let problem = format!("the option `types` names {}, which is no column", quoted(name));
        return Err(TextError::Option(problem));
    }
    let fields = columns.iter().map(|(name, survey)| {
        let data_type = match given_type(options, name) {
            Some(data_type) => data_type.clone(),
            None => survey.data_type(name, name, options)?,
        };
        Ok(Field::new(name, data_type, true))
    });
    Ok(Arc::new(Schema::new(fields.collect::<Result<Fields>>()?)))
}

/// The columns of `files` that fill none of `known`, as [`infer_schema`] would give them. One that
/// holds only nulls has the type `Null`, and one that also holds arrays and objects without a value
/// in them has the [`unread_type`].
pub fn infer_new_fields(
    files: &[TextFile],
    known: &Fields,
    options: &TextOptions,
) -> Result<Fields> {
    let columns = survey(files, Some(known), options)?;
    let fields = columns.iter().map(|(name, survey)| {
        let data_type = match given_type(options, name) {
            Some(data_type) => data_type.clone(),
            None if survey.is_empty() => DataType::Null,
            None if !survey.has_values() => unread_type(),
            None => survey.data_type(name, name, options)?,
        };
        Ok(Field::new(name, data_type, true))
    });
    fields.collect()
}

/// Of the columns that are not `known`.
fn survey(files: &[TextFile], known: Option<&Fields>, options: &TextOptions) -> Result<Surveys> {
    let mut columns = Surveys::default();
    for file in files {
        let opened = Source::open(file, options, known)?;
        let known = known.cloned().unwrap_or_default();
        let in_chunk = move |source: &Source, chunk| survey_chunk(source, chunk, &known);
        for surveys in InOrder::new(opened, usize::MAX, in_chunk) {
            columns.merge(surveys?);
            if columns.count_leaves() > COLUMNS_MAX {
                let (file, problem) = (file.name().to_owned(), too_many_columns());
                return Err(TextError::File { file, problem });
            }
        }
    }
    Ok(columns)
}

fn given_type<'a>(options: &'a TextOptions, name: &str) -> Option<&'a DataType> {
    let given = options.types.iter().rfind(|(column, _)| column.eq_ignore_ascii_case(name));
    given.map(|(_, data_type)| data_type)
}

fn survey_chunk(source: &Source, mut chunk: Chunk, known: &Fields) -> Result<Surveys> {
    let rows = source.rows(&mut chunk)?;
    let origin = Origin { source, rows: &rows };
    let mut surveys = Surveys::default();
    let filled = match_names(rows.names(), known);
    for (column, name) in rows.names().iter().enumerate().filter(|(at, _)| filled[*at].is_none()) {
        let survey = surveys.named(name);
        if given_type(&source.options, name).is_none() {
            survey.observe(&rows.cells(column), origin, 1).map_err(|bad| rows.error(name, bad))?;
        }
    }
    Ok(surveys)
}
