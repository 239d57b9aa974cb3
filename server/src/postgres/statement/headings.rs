//! The names that Postgres gives to columns without an alias.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use fulmar_database::{Heading, Prepared};

use crate::postgres::values::postgres_type;

/// The columns of the statement's result, named as in `count`, `int4` and `?column?`.
pub fn with_postgres_names(schema: &SchemaRef, statement: &Prepared) -> SchemaRef {
    let fields = schema.fields();
    // A name that the planner makes up is never a plain word.
    let is_word = |name: &str| name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
    if fields.iter().all(|field| is_word(field.name())) {
        return schema.clone();
    }
    let named = fields.iter().enumerate().map(|(at, field)| {
        let name = match statement.heading(at, fields.len()) {
            None => return field.clone(),
            Some(Heading::Word(word)) => word.clone(),
            // The type of an array is named `_int4`.
            Some(Heading::Type) => {
                postgres_type(field.data_type()).name().trim_start_matches('_').to_owned()
            }
            Some(Heading::Nameless) => "?column?".to_owned(),
        };
        Arc::new(field.as_ref().clone().with_name(name))
    });
    Arc::new(Schema::new(named.collect::<Vec<_>>()))
}
