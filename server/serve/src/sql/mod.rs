//! Flight SQL.

mod catalog;
mod prepared;
mod running;

use std::sync::Arc;

use arrow_flight::sql::{
    ActionCancelQueryRequest, ActionCancelQueryResult, Any, Command, ProstMessageExt, TicketStatementQuery,
};
use arrow_flight::{CancelFlightInfoRequest, CancelFlightInfoResult, CancelStatus, FlightEndpoint, FlightInfo, Ticket};
use futures::{StreamExt, stream};
use prost::Message;
use refmap_client::flight::codec::{batch_messages, schema_message};
use refmap_schemas::Params;
use refmap_schemas::wire::{ErrorKind, Statement};
use uuid::Uuid;

pub(crate) use self::prepared::{bind, prepare};
pub(crate) use self::running::Deadline;
use crate::server::Server;
use crate::streams::Messages;
use crate::{Error, Result};

const TYPE_PREFIX: &str = "type.googleapis.com/arrow.flight.protocol.sql.";
const MAX_STATEMENT_BYTES: usize = 1 << 20;

/// None if these bytes are not Flight SQL's.
pub(crate) fn command(bytes: &[u8]) -> Option<Command> {
    Any::decode(bytes).ok().filter(|any| any.type_url.starts_with(TYPE_PREFIX))?.try_into().ok()
}

fn unpack<M: ProstMessageExt>(body: &[u8]) -> Result<M> {
    Any::decode(body)?.unpack()?.ok_or_else(|| Error::invalid(format!("expected {}", M::type_url())))
}

fn check_length(bytes: usize) -> Result<()> {
    if bytes > MAX_STATEMENT_BYTES {
        return Err(Error::new(
            ErrorKind::Limit,
            "a query and its parameters may take up to 1 MiB\nhint: look many keys up with DoExchange",
        ));
    }
    Ok(())
}

fn parse_handle(handle: &[u8]) -> Result<Statement> {
    check_length(handle.len())?;
    Ok(serde_json::from_slice(handle)?)
}

pub(crate) fn info(server: &Server, command: Command) -> Result<FlightInfo> {
    let start = |statement| {
        let (id, schema) = running::start(server, statement)?;
        Ok::<_, Error>((schema, TicketStatementQuery { statement_handle: id.as_bytes().to_vec().into() }.as_any()))
    };
    let (schema, ticket) = match command {
        Command::CommandStatementQuery(query) => start(Statement { query: query.query, params: Params::default() })?,
        Command::CommandPreparedStatementQuery(prepared) => start(parse_handle(&prepared.prepared_statement_handle)?)?,
        other => (catalog::answer(server, other.clone())?.schema(), other.into_any()),
    };
    Ok(FlightInfo::new()
        .try_with_schema(&schema)?
        .with_endpoint(FlightEndpoint::new().with_ticket(Ticket::new(ticket.encode_to_vec()))))
}

pub(crate) async fn read(server: &Arc<Server>, command: Command) -> Result<Messages> {
    if let Some(id) = query_id(&command) {
        return running::read(server, id);
    }
    let batch = server.blocking(|server| catalog::answer(server, command)).await?;
    let schema = batch.schema();
    let messages = [vec![schema_message(&schema)], batch_messages(&[batch], &schema)?].concat();
    Ok(stream::iter(messages).map(Ok).boxed())
}

fn query_id(command: &Command) -> Option<Uuid> {
    let Command::TicketStatementQuery(ticket) = command else { return None };
    Uuid::from_slice(&ticket.statement_handle).ok()
}

fn cancel(server: &Server, info: FlightInfo) -> CancelStatus {
    let tickets = info.endpoint.into_iter().filter_map(|endpoint| endpoint.ticket);
    let pending = tickets.filter_map(|ticket| server.queries.get(query_id(&command(&ticket.ticket)?)?));
    if pending.inspect(|query| query.cancel()).count() > 0 {
        CancelStatus::Cancelled
    } else {
        CancelStatus::NotCancellable
    }
}

pub(crate) fn cancel_flight(server: &Server, body: &[u8]) -> Result<Vec<u8>> {
    Ok(CancelFlightInfoResult::new(cancel(server, CancelFlightInfoRequest::decode(body)?.info.unwrap_or_default()))
        .encode_to_vec())
}

pub(crate) fn cancel_query(server: &Server, body: &[u8]) -> Result<Vec<u8>> {
    // The two protocols number their outcomes alike.
    let result = cancel(server, FlightInfo::decode(unpack::<ActionCancelQueryRequest>(body)?.info)?).into();
    Ok(ActionCancelQueryResult { result }.as_any().encode_to_vec())
}
