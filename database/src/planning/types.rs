//! SQL's names for Arrow's types.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::Result;
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::sql::planner::SqlToRel;
use datafusion::sql::sqlparser::ast::{self, ColumnDef, ExactNumberInfo, TimezoneInfo};

use super::names::Names;
use crate::Error;
use crate::limits::TYPE_DEPTH;
use crate::settings::Context;
use crate::syntax::quote;

/// The most binary digits that a 32-bit float holds.
const REAL_PRECISION: u64 = 24;

pub(crate) fn column_type(context: &Arc<Context>, sql_type: &ast::DataType) -> Result<DataType> {
    let column = ColumnDef { name: "column".into(), data_type: sql_type.clone(), options: vec![] };
    let schema = SqlToRel::new(&Names::without_tables(context)).build_schema(vec![column])?;
    let data_type = schema.field(0).data_type();
    fulmar_functions::check_type_width(data_type).map(|()| data_type.clone())
}

/// The types that DataFusion has no name for, or of whose names it would ignore a part.
#[derive(Debug)]
pub(super) struct MoreTypes(pub Arc<Context>);

impl TypePlanner for MoreTypes {
    fn plan_type_field(&self, sql_type: &ast::DataType) -> Result<Option<FieldRef>> {
        use ast::DataType as Sql;
        check_depth(sql_type, 1)?;
        let data_type = match sql_type {
            Sql::Varchar(Some(_)) | Sql::Char(Some(_)) | Sql::String(Some(_)) => {
                let remedy = "strings have any length, so write VARCHAR";
                return Err(Error::unsupported(sql_type, remedy).into());
            }
            Sql::CharacterVarying(None) | Sql::JSON | Sql::JSONB => {
                column_type(&self.0, &Sql::Text)?
            }
            Sql::Bytea | Sql::Blob(None) | Sql::Binary(None) | Sql::Varbinary(None) => {
                // The name tells `respell_cast` that the user wrote the cast.
                return Ok(Some(Field::new("bytea", DataType::Binary, true).into()));
            }
            Sql::Float(ExactNumberInfo::Precision(bits)) if *bits > REAL_PRECISION => {
                DataType::Float64
            }
            Sql::UTinyInt => DataType::UInt8,
            Sql::USmallInt => DataType::UInt16,
            Sql::UBigInt => DataType::UInt64,
            Sql::Custom(name, _) if name.to_string().eq_ignore_ascii_case("uinteger") => {
                DataType::UInt32
            }
            Sql::Datetime(digits) => {
                column_type(&self.0, &Sql::Timestamp(*digits, TimezoneInfo::None))?
            }
            Sql::Map(key, value) => {
                // A look-up by a string literal works only on this kind of string.
                let key = Some(column_type(&self.0, key)?).filter(|key| !key.is_string());
                let key = Field::new("key", key.unwrap_or(DataType::Utf8), false);
                let value = Field::new("value", column_type(&self.0, value)?, true);
                return Ok(Some(Field::new_map("", "entries", key, value, false, true).into()));
            }
            _ => return Ok(None),
        };
        Ok(Some(Field::new("", data_type, true).into()))
    }
}

fn check_depth(sql_type: &ast::DataType, depth: usize) -> crate::Result<()> {
    use ast::ArrayElemTypeDef::{AngleBracket, SquareBracket};
    TYPE_DEPTH.check(depth)?;
    let check = |part: &ast::DataType| check_depth(part, depth + 1);
    match sql_type {
        ast::DataType::Array(AngleBracket(item) | SquareBracket(item, _)) => check(item),
        ast::DataType::Struct(fields, _) => {
            fields.iter().try_for_each(|field| check(&field.field_type))
        }
        ast::DataType::Map(key, value) => check(key).and(check(value)),
        _ => Ok(()),
    }
}

/// The type as `CREATE TABLE` takes it, or else by Arrow's name.
pub(crate) fn type_text(data_type: &DataType) -> String {
    use DataType::*;
    let text = match data_type {
        Boolean => "BOOLEAN",
        Int8 => "TINYINT",
        Int16 => "SMALLINT",
        Int32 => "INT",
        Int64 => "BIGINT",
        UInt8 => "TINYINT UNSIGNED",
        UInt16 => "SMALLINT UNSIGNED",
        UInt32 => "INT UNSIGNED",
        UInt64 => "BIGINT UNSIGNED",
        Float32 => "REAL",
        Float64 => "DOUBLE",
        Utf8 | LargeUtf8 | Utf8View => "VARCHAR",
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => "BYTEA",
        Date32 | Date64 => "DATE",
        Time32(_) | Time64(_) => "TIME",
        Interval(_) => "INTERVAL",
        Decimal32(digits, scale)
        | Decimal64(digits, scale)
        | Decimal128(digits, scale)
        | Decimal256(digits, scale) => &format!("DECIMAL({digits}, {scale})"),
        Timestamp(unit, zone) => {
            let digits = match unit {
                TimeUnit::Second => "(0)",
                TimeUnit::Millisecond => "(3)",
                TimeUnit::Microsecond => "(6)",
                TimeUnit::Nanosecond => "",
            };
            &format!("{}{digits}", if zone.is_some() { "TIMESTAMPTZ" } else { "TIMESTAMP" })
        }
        List(item) | LargeList(item) => &format!("{}[]", type_text(item.data_type())),
        FixedSizeList(item, length) => &format!("{}[{length}]", type_text(item.data_type())),
        Struct(fields) => {
            let text = |field: &FieldRef| {
                format!("{} {}", quote(field.name()), type_text(field.data_type()))
            };
            &format!("STRUCT<{}>", fields.iter().map(text).collect::<Vec<_>>().join(", "))
        }
        Map(entries, _) => match entries.data_type() {
            Struct(pair) => &format!(
                "MAP({}, {})",
                type_text(pair[0].data_type()),
                type_text(pair[1].data_type())
            ),
            _ => &data_type.to_string(),
        },
        Dictionary(_, values) => &type_text(values),
        other => &other.to_string(),
    };
    text.to_owned()
}
