//! Prepared statements. A handle holds the whole statement, and binding values gives a new handle.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::{DataType, Schema};
use arrow::util::display::array_value_to_string;
use arrow_flight::FlightInfo;
use arrow_flight::sql::{
    ActionCreatePreparedStatementRequest, ActionCreatePreparedStatementResult, Command, DoPutPreparedStatementResult,
    ProstMessageExt,
};
use bytes::Bytes;
use futures::TryStreamExt;
use prost::Message;
use refmap_engine::Query;
use refmap_schemas::wire::{ErrorKind, Statement};
use refmap_schemas::{Param, Params};
use refmap_store::{plain_schema, plain_type};

use super::{check_length, parse_handle, unpack};
use crate::server::Server;
use crate::streams::Incoming;
use crate::{Error, Result, engine_error};

fn encoded(schema: &Schema) -> Result<Bytes> {
    Ok(FlightInfo::new().try_with_schema(&plain_schema(schema))?.schema)
}

fn describe(server: &Server, query: &str) -> Result<(arrow::datatypes::SchemaRef, Schema)> {
    check_length(query.len())?;
    Query::describe(query, &server.live.current()?.snapshot).map_err(engine_error)
}

pub(crate) fn prepare(server: &Server, body: &[u8]) -> Result<Vec<u8>> {
    let query = unpack::<ActionCreatePreparedStatementRequest>(body)?.query;
    let (results, parameters) = describe(server, &query)?;
    let prepared = ActionCreatePreparedStatementResult {
        prepared_statement_handle: serde_json::to_vec(&Statement { query, params: Params::default() })?.into(),
        dataset_schema: encoded(&results)?,
        parameter_schema: encoded(&parameters)?,
    };
    Ok(prepared.as_any().encode_to_vec())
}

pub(crate) async fn bind(server: &Arc<Server>, command: Command, incoming: Incoming) -> Result<Vec<u8>> {
    let Command::CommandPreparedStatementQuery(prepared) = command else {
        return Err(Error::new(
            ErrorKind::Forbidden,
            "SQL is read-only here\nhint: load a table with Flight's own DoPut",
        ));
    };
    let (mut row, mut batches) = (None, incoming.batches());
    while let Some(batch) = batches.try_next().await? {
        if batch.num_rows() > usize::from(row.is_none()) {
            return Err(Error::invalid("a query takes one row of parameters\nhint: look many keys up with DoExchange"));
        }
        row = row.or((batch.num_rows() == 1).then_some(batch));
    }
    server
        .blocking(move |server| {
            let query = parse_handle(&prepared.prepared_statement_handle)?.query;
            let (wanted, values) = (describe(server, &query)?.1, row.as_ref().map_or(&[][..], |row| row.columns()));
            if values.len() != wanted.fields().len() {
                return Err(Error::invalid(format!(
                    "the query has {} parameters, and {} were given",
                    wanted.fields().len(),
                    values.len()
                )));
            }
            let mut params = Params::default();
            for (position, field) in wanted.fields().iter().enumerate() {
                // `$name` takes the column of its name, if there is one. `?` and `$1` go by position.
                let name = &field.name()[1..];
                let named = row
                    .as_ref()
                    .filter(|_| name.parse::<u32>().is_err())
                    .and_then(|row| row.column_by_name(name).or(row.column_by_name(field.name())));
                params.insert(name, to_param(named.unwrap_or(&values[position]))?);
            }
            let handle = serde_json::to_vec(&Statement { query, params })?;
            check_length(handle.len())?;
            Ok(DoPutPreparedStatementResult { prepared_statement_handle: Some(handle.into()) }.encode_to_vec())
        })
        .await
}

fn to_param(value: &ArrayRef) -> Result<Param> {
    if value.logical_null_count() > 0 {
        return Ok(Param::Null);
    }
    let (text, data_type) = (array_value_to_string(value, 0)?, plain_type(value.data_type()));
    Ok(match data_type {
        DataType::Utf8 => Param::Text(text),
        DataType::FixedSizeBinary(_) => Param::Typed { text, arrow_type: DataType::Binary.to_string() },
        _ if data_type.is_integer()
            && let Ok(number) = text.parse() =>
        {
            Param::Integer(number)
        }
        _ => Param::Typed { text, arrow_type: data_type.to_string() },
    })
}
