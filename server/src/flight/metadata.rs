//! What drivers ask about the server and its tables.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema};
use arrow_flight::error::FlightError;
use arrow_flight::sql::metadata::{
    SqlInfoData, SqlInfoDataBuilder, XdbcTypeInfo, XdbcTypeInfoData, XdbcTypeInfoDataBuilder,
};
use arrow_flight::sql::{
    Command, Nullable, Searchable, SqlInfo, SqlNullOrdering, SqlSupportedCaseSensitivity,
    SqlSupportedTransaction, XdbcDataType,
};
use fulmar_database::{Error, Result, Session};

use super::portable;
use super::status::{error_of, unsupported};

pub(super) const CATALOG: &str = "fulmar";
pub(super) const SCHEMA: &str = "public";
const TABLE: &str = "TABLE";
const VIEW: &str = "VIEW";

pub(super) async fn answer(session: &Session, command: Command) -> Result<RecordBatch> {
    let batch = match command {
        Command::CommandGetCatalogs(command) => {
            let mut builder = command.into_builder();
            builder.append(CATALOG);
            builder.build()
        }
        Command::CommandGetDbSchemas(command) => {
            let mut builder = command.into_builder();
            builder.append(CATALOG, SCHEMA);
            builder.build()
        }
        Command::CommandGetTableTypes(command) => {
            let mut builder = command.into_builder();
            builder.append(TABLE);
            builder.append(VIEW);
            builder.build()
        }
        Command::CommandGetTables(command) => {
            let mut builder = command.into_builder();
            for table in session.tables().await? {
                let kind = if table.view.is_some() { VIEW } else { TABLE };
                let schema = portable::schema(&table.schema);
                builder.append(CATALOG, SCHEMA, &table.name, kind, &schema).map_err(error_of)?;
            }
            builder.build()
        }
        Command::CommandGetSqlInfo(command) => {
            sql_info().and_then(|info| command.into_builder(&info).build())
        }
        Command::CommandGetXdbcTypeInfo(command) => {
            types().and_then(|types| command.into_builder(&types).build())
        }
        // No table has keys of either kind.
        Command::CommandGetPrimaryKeys(_) => Ok(no_rows(primary_key_fields())),
        Command::CommandGetExportedKeys(_)
        | Command::CommandGetImportedKeys(_)
        | Command::CommandGetCrossReference(_) => Ok(no_rows(foreign_key_fields())),
        other => return Err(unknown(&other)),
    };
    batch.map_err(error_of)
}

pub(super) fn unknown(command: &Command) -> Error {
    unsupported(
        &format!("the command `{}`", command.type_url()),
        "send SQL with a Flight SQL client",
    )
}

fn sql_info() -> Result<SqlInfoData, FlightError> {
    let mut info = SqlInfoDataBuilder::new();
    for (name, text) in [
        (SqlInfo::FlightSqlServerName, "Fulmar"),
        (SqlInfo::FlightSqlServerVersion, env!("CARGO_PKG_VERSION")),
        (SqlInfo::FlightSqlServerArrowVersion, arrow::ARROW_VERSION),
        (SqlInfo::SqlIdentifierQuoteChar, "\""),
        (SqlInfo::SqlSearchStringEscape, "\\"),
        (SqlInfo::SqlExtraNameCharacters, ""),
        (SqlInfo::SqlCatalogTerm, "catalog"),
        (SqlInfo::SqlSchemaTerm, "schema"),
        (SqlInfo::SqlProcedureTerm, "procedure"),
    ] {
        info.append(name, text);
    }
    for (name, is_so) in [
        (SqlInfo::FlightSqlServerReadOnly, false),
        (SqlInfo::FlightSqlServerSql, true),
        (SqlInfo::FlightSqlServerSubstrait, false),
        (SqlInfo::FlightSqlServerCancel, true),
        (SqlInfo::FlightSqlServerBulkIngestion, true),
        (SqlInfo::FlightSqlServerIngestTransactionsSupported, true),
        (SqlInfo::SqlDdlCatalog, false),
        (SqlInfo::SqlDdlSchema, false),
        (SqlInfo::SqlDdlTable, true),
        (SqlInfo::SqlAllTablesAreSelectable, false),
        (SqlInfo::SqlCatalogAtStart, true),
        (SqlInfo::SqlSupportsColumnAliasing, true),
        (SqlInfo::SqlNullPlusNullIsNull, true),
        (SqlInfo::SqlSupportsTableCorrelationNames, true),
        (SqlInfo::SqlSupportsExpressionsInOrderBy, true),
        (SqlInfo::SqlSupportsOrderByUnrelated, true),
        (SqlInfo::SqlSupportsNonNullableColumns, true),
        (SqlInfo::SqlCorrelatedSubqueriesSupported, true),
        (SqlInfo::SqlSelectForUpdateSupported, false),
        (SqlInfo::SqlStoredProceduresSupported, false),
        (SqlInfo::SqlTransactionsSupported, true),
        (SqlInfo::SqlBatchUpdatesSupported, true),
        (SqlInfo::SqlSavepointsSupported, false),
    ] {
        info.append(name, is_so);
    }
    for (name, choice) in [
        (SqlInfo::FlightSqlServerTransaction, SqlSupportedTransaction::Transaction as i32),
        (SqlInfo::SqlNullOrdering, SqlNullOrdering::SqlNullsSortedHigh as i32),
        (
            SqlInfo::SqlIdentifierCase,
            SqlSupportedCaseSensitivity::SqlCaseSensitivityLowercase as i32,
        ),
    ] {
        info.append(name, choice);
    }
    info.build()
}

fn types() -> Result<XdbcTypeInfoData, FlightError> {
    use XdbcDataType as Code;
    let mut types = XdbcTypeInfoDataBuilder::new();
    // Each type's name, its code, its most digits, and what comes before a literal's quote.
    for (name, code, column_size, prefix) in [
        ("BOOLEAN", Code::XdbcBit, Some(1), None),
        ("TINYINT", Code::XdbcTinyint, Some(3), None),
        ("SMALLINT", Code::XdbcSmallint, Some(5), None),
        ("INTEGER", Code::XdbcInteger, Some(10), None),
        ("BIGINT", Code::XdbcBigint, Some(19), None),
        ("REAL", Code::XdbcReal, Some(7), None),
        ("DOUBLE", Code::XdbcDouble, Some(15), None),
        ("DECIMAL", Code::XdbcDecimal, Some(38), None),
        ("VARCHAR", Code::XdbcVarchar, None, Some("")),
        ("BYTEA", Code::XdbcVarbinary, None, Some("X")),
        ("DATE", Code::XdbcDate, None, Some("DATE ")),
        ("TIME", Code::XdbcTime, None, Some("TIME ")),
        ("TIMESTAMP", Code::XdbcTimestamp, None, Some("TIMESTAMP ")),
        ("INTERVAL", Code::XdbcInterval, None, Some("INTERVAL ")),
    ] {
        let is_decimal = code == Code::XdbcDecimal;
        types.append(XdbcTypeInfo {
            type_name: name.to_owned(),
            data_type: code,
            sql_data_type: code,
            column_size,
            literal_prefix: prefix.map(|prefix| format!("{prefix}'")),
            literal_suffix: prefix.map(|_| "'".to_owned()),
            create_params: is_decimal.then(|| vec!["precision".into(), "scale".into()]),
            nullable: Nullable::NullabilityNullable,
            case_sensitive: code == Code::XdbcVarchar,
            searchable: Searchable::Full,
            fixed_prec_scale: is_decimal,
            ..XdbcTypeInfo::default()
        });
    }
    types.build()
}

fn no_rows(fields: Vec<Field>) -> RecordBatch {
    RecordBatch::new_empty(Arc::new(Schema::new(fields)))
}

/// The fields that name a column.
fn column_fields(prefix: &str) -> Vec<Field> {
    let parts = [("catalog", true), ("db_schema", true), ("table", false), ("column", false)];
    let field = |(part, is_nullable)| {
        Field::new(format!("{prefix}{part}_name"), DataType::Utf8, is_nullable)
    };
    parts.map(field).into()
}

fn primary_key_fields() -> Vec<Field> {
    let key = vec![
        Field::new("key_name", DataType::Utf8, true),
        Field::new("key_sequence", DataType::Int32, false),
    ];
    [column_fields(""), key].concat()
}

fn foreign_key_fields() -> Vec<Field> {
    let key = vec![
        Field::new("key_sequence", DataType::Int32, false),
        Field::new("fk_key_name", DataType::Utf8, true),
        Field::new("pk_key_name", DataType::Utf8, true),
        Field::new("update_rule", DataType::UInt8, false),
        Field::new("delete_rule", DataType::UInt8, false),
    ];
    [column_fields("pk_"), column_fields("fk_"), key].concat()
}
