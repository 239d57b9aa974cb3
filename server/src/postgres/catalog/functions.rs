//! The functions of the catalog. Most are short for an expression.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::array::{AsArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Signature, SimpleScalarUDF, Volatility};
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::ast;
use datafusion_pg_catalog::pg_catalog::quote_ident_udf::{
    create_parse_ident_udf, create_quote_ident_udf,
};
use fulmar_database::{Cause, Error};
use pgwire::api::Type;
use postgres_types::Kind;

use super::tables::Snapshot;

/// The types whose values are both a name and a number.
pub const OBJECT_TYPES: [&str; 3] = ["regclass", "regtype", "regnamespace"];

/// Names, and what a call of one stands for. A call of one of these makes a query the catalog's.
const MARKING: [(&[&str], &str); 19] = [
    (&["to_regclass"], "CAST(regclass_oid($1) AS INT)"),
    (&["to_regtype"], "CAST(regtype_oid($1) AS INT)"),
    (&["to_regnamespace"], "CAST(regnamespace_oid($1) AS INT)"),
    (&["format_type"], "regtype_name($1, $2)"),
    (&["pg_get_viewdef"], "view_definition(regclass_oid($1))"),
    // A default is kept as its SQL.
    (&["pg_get_expr"], "CAST($1 AS TEXT)"),
    (&["pg_get_userbyid"], "'admin'"),
    (&["pg_encoding_to_char"], "'UTF8'"),
    (&["pg_table_is_visible", "pg_type_is_visible", "pg_function_is_visible"], "true"),
    (&["pg_is_in_recovery", "pg_is_other_temp_schema", "pg_relation_is_publishable"], "false"),
    (&["pg_my_temp_schema"], "0"),
    // The catalog shows what a user may read. Whether they may do more is not known here.
    (
        &["has_table_privilege", "has_any_column_privilege", "has_column_privilege"],
        "CASE WHEN lower($last) LIKE '%select%' OR current_setting('is_superuser') = 'on' \
         THEN true END",
    ),
    (&["has_schema_privilege", "has_database_privilege"], "lower($last) ~ 'usage|connect'"),
    (
        &["current_schemas"],
        "CASE WHEN $1 THEN ARRAY['pg_catalog', 'public'] ELSE ARRAY['public'] END",
    ),
    (
        &["pg_relation_size", "pg_total_relation_size", "pg_table_size", "pg_database_size"],
        "CAST(NULL AS BIGINT)",
    ),
    (&["pg_indexes_size", "pg_stat_get_numscans"], "0"),
    (&["pg_size_pretty"], "CAST($1 AS TEXT) || ' bytes'"),
    // Fulmar has none of what these describe.
    (
        &[
            "obj_description",
            "col_description",
            "shobj_description",
            "pg_get_partkeydef",
            "pg_get_constraintdef",
            "pg_get_indexdef",
            "pg_get_serial_sequence",
            "pg_tablespace_location",
        ],
        "CAST(NULL AS TEXT)",
    ),
    (&[SET_CONFIG], "CAST($2 AS TEXT)"),
];
pub const SET_CONFIG: &str = "set_config";

/// Functions that Postgres's tools use, and DataFusion has not.
const OTHERS: [(&[&str], &str); 3] = [
    (&["array_upper"], "CAST(nullif(cardinality($1), 0) AS BIGINT)"),
    (&["array_lower"], "CASE WHEN cardinality($1) > 0 THEN 1 END"),
    (&["getdatabaseencoding"], "'UTF8'"),
];

pub fn is_function(word: &str) -> bool {
    MARKING.iter().flat_map(|(names, _)| *names).any(|name| name.eq_ignore_ascii_case(word))
        || word.eq_ignore_ascii_case("pg_get_keywords")
}

pub fn expansion(name: &str) -> Option<&'static str> {
    MARKING.iter().chain(&OTHERS).find(|(names, _)| names.contains(&name)).map(|(_, body)| *body)
}

/// In lower case, without its schema, quotes or length.
pub fn type_name(data_type: &ast::DataType) -> String {
    data_type.to_string().to_ascii_lowercase().replace("pg_catalog.", "").replace('"', "")
}

const SCHEMAS: [(&str, &str); 3] =
    [("11", "pg_catalog"), ("2200", "public"), ("13000", "information_schema")];
/// Those of PostgreSQL's tables that tools name in order to find comments.
const CLASSES: [(&str, &str); 5] = [
    ("1247", "pg_type"),
    ("1255", "pg_proc"),
    ("1259", "pg_class"),
    ("2606", "pg_constraint"),
    ("2615", "pg_namespace"),
];

/// Each type by both of its names.
static TYPES: LazyLock<HashMap<String, Type>> = LazyLock::new(|| {
    let types = (0..10_000).filter_map(Type::from_oid);
    types.flat_map(|of| [(of.name().to_owned(), of.clone()), (sql_name(&of, -1), of)]).collect()
});

pub fn type_named(name: &str) -> Option<Type> {
    TYPES.get(name).cloned()
}

/// The name by which SQL knows a type.
fn sql_name(of: &Type, modifier: i32) -> String {
    let name = match *of {
        Type::BOOL => "boolean",
        Type::INT2 => "smallint",
        Type::INT4 => "integer",
        Type::INT8 => "bigint",
        Type::FLOAT4 => "real",
        Type::FLOAT8 => "double precision",
        Type::VARCHAR => "character varying",
        Type::TIME => "time without time zone",
        Type::TIMESTAMP => "timestamp without time zone",
        Type::TIMESTAMPTZ => "timestamp with time zone",
        Type::NUMERIC if modifier >= 4 => {
            return format!("numeric({},{})", (modifier - 4) >> 16, (modifier - 4) & 0xffff);
        }
        _ => match of.kind() {
            Kind::Array(item) if of.name().starts_with('_') => {
                return format!("{}[]", sql_name(item, modifier));
            }
            _ => of.name(),
        },
    };
    name.to_owned()
}

/// The last part of a name such as `public."Views"`.
fn unqualified(name: &str) -> String {
    let schemas = ["public.", "\"public\".", "pg_catalog."];
    let name = schemas.iter().find_map(|schema| name.strip_prefix(schema)).unwrap_or(name);
    match name.strip_prefix('"').and_then(|name| name.strip_suffix('"')) {
        Some(quoted) => quoted.replace("\"\"", "\""),
        None => name.to_lowercase(),
    }
}

fn quoted(name: &str) -> String {
    let is_plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    match is_plain && !name.starts_with(|letter: char| letter.is_ascii_digit()) {
        true => name.to_owned(),
        false => format!("\"{}\"", name.replace('"', "\"\"")),
    }
}

/// Postgres's `format`, with `%s`, `%I`, `%L` and `%%`.
fn format(template: &str, values: &[Option<&str>]) -> Option<String> {
    let (mut letters, mut values, mut text) = (template.chars(), values.iter(), String::new());
    while let Some(letter) = letters.next() {
        match (letter == '%').then(|| letters.next()) {
            None | Some(Some('%')) => text.push(letter),
            Some(Some('s')) => text += values.next()?.unwrap_or_default(),
            Some(Some('I')) => text += &quoted((*values.next()?)?),
            Some(Some('L')) => text += &format!("'{}'", (*values.next()?)?.replace('\'', "''")),
            _ => return None,
        }
    }
    Some(text)
}

pub fn install(context: &SessionContext, Snapshot { tables, settings, .. }: Snapshot) {
    let add =
        |name: &str, function: Box<TextFunction>| context.register_udf(of_text(name, function));
    // A function that finds the oid for a name or an oid, and one that finds the name.
    let add_objects = |kind: &str, objects: Vec<(String, String)>| {
        let oids: HashMap<_, _> = objects.iter().cloned().map(|(oid, name)| (name, oid)).collect();
        let names: HashMap<_, _> = objects.into_iter().collect();
        let oid = move |key: &str| match key.parse::<i32>() {
            Ok(_) => Some(key.to_owned()),
            Err(_) => oids.get(&unqualified(key)).cloned(),
        };
        let name = move |oid: &str| names.get(oid).map_or(oid.to_owned(), |name| quoted(name));
        add(&format!("{kind}_oid"), Box::new(move |key, _| Ok(oid(key))));
        add(&format!("{kind}_name"), Box::new(move |oid, _| Ok(Some(name(oid)))));
    };
    let owned = |(oid, name): (&str, &str)| (oid.to_owned(), name.to_owned());
    let classes = tables.iter().map(|(oid, table)| (oid.to_string(), table.name.clone()));
    add_objects("regclass", classes.chain(CLASSES.map(owned)).collect());
    add_objects("regnamespace", SCHEMAS.map(owned).into());

    let views = tables.into_iter().filter_map(|(oid, table)| Some((oid.to_string(), table.view?)));
    let views: HashMap<_, _> = views.collect();
    add("view_definition", Box::new(move |oid, _| Ok(views.get(oid).cloned())));

    let find_type = |key: &str| match key.parse() {
        Ok(oid) => Type::from_oid(oid),
        Err(_) => type_named(&unqualified(key)),
    };
    add("regtype_oid", Box::new(move |key, _| Ok(find_type(key).map(|of| of.oid().to_string()))));
    let name_type = move |key: &str, rest: &[Option<&str>]| {
        let modifier = rest.first().and_then(|modifier| (*modifier)?.parse().ok());
        Ok(Some(find_type(key).map_or("-".to_owned(), |of| sql_name(&of, modifier.unwrap_or(-1)))))
    };
    add("regtype_name", Box::new(name_type));

    let setting = move |name: &str, rest: &[Option<&str>]| match settings
        .iter()
        .find(|(known, _)| known.eq_ignore_ascii_case(name))
    {
        None if rest != [Some("true")] => {
            let missing = Error::invalid(format!("there is no setting `{name}`"));
            Err(missing.because(Cause::NoSuchSetting).into())
        }
        found => Ok(found.map(|(_, value)| value.clone())),
    };
    add("current_setting", Box::new(setting));
    add("format", Box::new(|template, values| Ok(format(template, values))));
    context.register_udf(create_quote_ident_udf());
    context.register_udf(create_parse_ident_udf());
}

/// Takes the first argument, which is not null, and the others.
type TextFunction = dyn Fn(&str, &[Option<&str>]) -> Result<Option<String>> + Send + Sync;

/// A function that takes arguments of any type as text.
fn of_text(name: &str, function: Box<TextFunction>) -> ScalarUDF {
    let apply = move |arguments: &[ColumnarValue]| {
        let arrays = ColumnarValue::values_to_arrays(arguments)?;
        let texts = arrays.iter().map(|array| cast(array, &DataType::Utf8));
        let texts: Vec<_> = texts.collect::<Result<_, _>>()?;
        let mut columns: Vec<_> = texts.iter().map(|text| text.as_string::<i32>().iter()).collect();
        let results = (0..texts[0].len()).map(|_| {
            let row: Vec<_> = columns.iter_mut().map(|column| column.next().flatten()).collect();
            row[0].map_or(Ok(None), |first| function(first, &row[1..]))
        });
        Ok(ColumnarValue::Array(Arc::new(results.collect::<Result<StringArray>>()?)))
    };
    let signature = Signature::variadic_any(Volatility::Immutable);
    SimpleScalarUDF::new_with_signature(name, signature, DataType::Utf8, Arc::new(apply)).into()
}
