//! A query from its ticket to its last row, within its limits.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use arrow::datatypes::SchemaRef;
use futures::{StreamExt, stream};
use refmap_client::flight::codec::{Outgoing, batch_messages, schema_message};
use refmap_engine::{Output, Progress, Query, SqlOptions};
use refmap_schemas::wire::{ErrorKind, Statement};
use refmap_store::plain_schema;
use tokio::sync::mpsc::{Sender, channel};
use uuid::Uuid;

use crate::server::Server;
use crate::streams::Messages;
use crate::tickets::Pending;
use crate::{Error, Result, engine_error};

const POLL: Duration = Duration::from_millis(100);

/// Gives the query a ticket.
pub(super) fn start(server: &Server, statement: Statement) -> Result<(Uuid, SchemaRef)> {
    super::check_length(statement.query.len())?;
    let pending =
        Pending { statement, snapshot: server.live.current()?.snapshot.clone(), is_cancelled: Arc::default() };
    let (id, schema) = (Uuid::new_v4(), plain_schema(plan(server, &pending)?.schema()));
    server.queries.insert(id, Arc::new(pending));
    Ok((id, schema))
}

fn plan(server: &Server, Pending { statement, snapshot, .. }: &Pending) -> Result<Query> {
    let (memory_bytes, params) = (server.limits.query_memory_bytes, statement.params.clone());
    let options = SqlOptions { memory_bytes, params, spills: false, ..SqlOptions::within(server.limits.budget) };
    Query::new(&statement.query, snapshot, &options).map_err(engine_error)
}

/// Stops work that has run too long, or that nobody waits for any more.
pub(crate) struct Deadline {
    start: Instant,
    allowed: Duration,
    is_cancelled: Arc<AtomicBool>,
    listener: Option<Sender<Outgoing>>,
}

impl Deadline {
    pub fn new(server: &Server) -> Self {
        Self { start: Instant::now(), allowed: server.limits.query_time, is_cancelled: Arc::default(), listener: None }
    }

    pub fn explain(&self, error: refmap_engine::Error) -> Error {
        if error.kind() == ErrorKind::Interrupted && self.start.elapsed() > self.allowed {
            return Error::new(
                ErrorKind::Timeout,
                format!("the query ran past its limit of {:?}\nhint: raise --query-timeout", self.allowed),
            );
        }
        engine_error(error)
    }
}

impl Progress for Deadline {
    fn advance(&self, _: u64, _: u64) -> refmap_engine::Result<()> {
        let is_unwanted =
            self.is_cancelled.load(Ordering::Relaxed) || self.listener.as_ref().is_some_and(Sender::is_closed);
        if is_unwanted || self.start.elapsed() > self.allowed { Err(refmap_engine::Error::Interrupted) } else { Ok(()) }
    }
}

pub(super) fn read(server: &Arc<Server>, id: Uuid) -> Result<Messages> {
    let gone = || Error::new(ErrorKind::Gone, "this ticket has been used or has expired\nhint: run the query again");
    let pending = server.queries.get(id).ok_or_else(gone)?;
    let (sender, mut receiver) = channel(2);
    let running = server.blocking(move |server| {
        let outcome = produce(server, &pending, &sender);
        server.queries.remove(id);
        outcome
    });
    let failure = stream::once(running).filter_map(async |outcome| outcome.err().map(Err));
    Ok(stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok).chain(failure).boxed())
}

fn produce(server: &Server, pending: &Pending, sender: &Sender<Outgoing>) -> Result<()> {
    let deadline = Deadline {
        is_cancelled: pending.is_cancelled.clone(),
        listener: Some(sender.clone()),
        ..Deadline::new(server)
    };
    let runtime = tokio::runtime::Handle::current();
    // Waiting for a slow reader counts against the query's time.
    let send = |message| loop {
        deadline.advance(0, 0)?;
        if let Ok(Ok(place)) = runtime.block_on(async { tokio::time::timeout(POLL, sender.reserve()).await }) {
            place.send(message);
            return Ok(());
        }
    };
    let query = plan(server, pending)?;
    let schema = plain_schema(query.schema());
    let output = Output::Batches(Box::new(|batch| {
        let messages =
            batch_messages(&[batch], &schema).map_err(|error| refmap_engine::Error::Invalid(error.message))?;
        messages.into_iter().try_for_each(send)
    }));
    send(schema_message(&schema)).and_then(|()| query.write(output, &deadline)).map_err(|error| deadline.explain(error))
}
