//! What drivers ask about the database before they query it.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use arrow_flight::sql::metadata::{SqlInfoData, SqlInfoDataBuilder, XdbcTypeInfoDataBuilder};
use arrow_flight::sql::{Command, CommandGetPrimaryKeys, SqlInfo, SqlSupportedTransaction};
use refmap_engine::{CATALOG, SCHEMA};
use refmap_schemas::wire::ErrorKind;
use refmap_store::{Snapshot, plain_schema};

use crate::server::Server;
use crate::{Error, Result};

const TABLE_TYPE: &str = "TABLE";

pub(super) fn answer(server: &Server, command: Command) -> Result<RecordBatch> {
    let snapshot = &server.live.current()?.snapshot;
    Ok(match command {
        Command::CommandGetCatalogs(request) => {
            let mut catalogs = request.into_builder();
            catalogs.append(CATALOG);
            catalogs.build()?
        }
        Command::CommandGetDbSchemas(request) => {
            let mut schemas = request.into_builder();
            schemas.append(CATALOG, SCHEMA);
            schemas.build()?
        }
        Command::CommandGetTableTypes(request) => {
            let mut types = request.into_builder();
            types.append(TABLE_TYPE);
            types.build()?
        }
        Command::CommandGetTables(request) => {
            let mut tables = request.into_builder();
            for name in snapshot.manifest().tables.keys().map(|name| name.as_str()) {
                tables.append(CATALOG, SCHEMA, name, TABLE_TYPE, &plain_schema(snapshot.table(name)?.schema()))?;
            }
            tables.build()?
        }
        Command::CommandGetPrimaryKeys(request) => primary_keys(snapshot, &request)?,
        Command::CommandGetImportedKeys(_)
        | Command::CommandGetExportedKeys(_)
        | Command::CommandGetCrossReference(_) => no_foreign_keys(),
        Command::CommandGetSqlInfo(request) => request.into_builder(&sql_info()?).build()?,
        Command::CommandGetXdbcTypeInfo(request) => {
            request.into_builder(&XdbcTypeInfoDataBuilder::new().build()?).build()?
        }
        other => return Err(Error::new(ErrorKind::Unsupported, format!("{} is not supported", other.type_url()))),
    })
}

fn primary_keys(snapshot: &Snapshot, request: &CommandGetPrimaryKeys) -> Result<RecordBatch> {
    let is_ours = request.catalog.as_deref().is_none_or(|name| name == CATALOG)
        && request.db_schema.as_deref().is_none_or(|name| name == SCHEMA);
    let table = snapshot.manifest().tables.iter().find(|(name, _)| is_ours && name.as_str() == request.table);
    let unique =
        table.and_then(|(_, entry)| entry.index()).filter(|index| index.duplicates != refmap_schemas::Duplicates::All);
    let key: Vec<&String> = unique.iter().flat_map(|index| index.columns()).collect();
    let repeated = |text: &str| Arc::new(StringArray::from(vec![text; key.len()])) as ArrayRef;
    Ok(RecordBatch::try_from_iter_with_nullable([
        ("catalog_name", repeated(CATALOG), true),
        ("db_schema_name", repeated(SCHEMA), true),
        ("table_name", repeated(&request.table), false),
        ("column_name", Arc::new(StringArray::from_iter_values(&key)), false),
        ("key_name", repeated(&format!("{}_key", request.table)), true),
        ("key_sequence", Arc::new(Int32Array::from_iter_values(1..=key.len() as i32)), false),
    ])?)
}

fn no_foreign_keys() -> RecordBatch {
    let names = [("catalog_name", true), ("db_schema_name", true), ("table_name", false), ("column_name", false)];
    let side = |side: &'static str| {
        names.map(|(name, is_nullable)| Field::new(format!("{side}_{name}"), DataType::Utf8, is_nullable))
    };
    let rest = [
        Field::new("key_sequence", DataType::Int32, false),
        Field::new("fk_key_name", DataType::Utf8, true),
        Field::new("pk_key_name", DataType::Utf8, true),
        Field::new("update_rule", DataType::UInt8, false),
        Field::new("delete_rule", DataType::UInt8, false),
    ];
    RecordBatch::new_empty(Arc::new(Schema::new([&side("pk")[..], &side("fk"), &rest].concat())))
}

fn sql_info() -> Result<SqlInfoData> {
    let mut info = SqlInfoDataBuilder::new();
    info.append(SqlInfo::FlightSqlServerName, "refmap");
    info.append(SqlInfo::FlightSqlServerVersion, env!("CARGO_PKG_VERSION"));
    info.append(SqlInfo::FlightSqlServerArrowVersion, arrow::ARROW_VERSION);
    info.append(SqlInfo::FlightSqlServerTransaction, SqlSupportedTransaction::None as i32);
    info.append(SqlInfo::SqlIdentifierQuoteChar, "\"");
    info.append(SqlInfo::SqlSearchStringEscape, "\\");
    for supported in [
        SqlInfo::FlightSqlServerReadOnly,
        SqlInfo::FlightSqlServerSql,
        SqlInfo::FlightSqlServerCancel,
        SqlInfo::SqlAllTablesAreSelectable,
    ] {
        info.append(supported, true);
    }
    for unsupported in [
        SqlInfo::FlightSqlServerSubstrait,
        SqlInfo::SqlDdlCatalog,
        SqlInfo::SqlDdlSchema,
        SqlInfo::SqlDdlTable,
        SqlInfo::SqlTransactionsSupported,
    ] {
        info.append(unsupported, false);
    }
    Ok(info.build()?)
}
