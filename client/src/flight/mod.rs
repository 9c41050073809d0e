//! A store on another machine, through `refmap serve`.
//!
//! Calls block, and no thread runs between them, so the process may fork. From async code, use `spawn_blocking`.
//!
//! ```no_run
//! use refmap_client::arrow::array::record_batch;
//! use refmap_client::flight::{Options, Remote};
//!
//! let remote = Remote::connect("grpc://127.0.0.1:8815", Options::default())?;
//! let customers = remote.table("customers")?;
//! let found = remote.lookup(customers.target(), &[record_batch!(("id", Utf8, ["C-17"]))?])?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod codec;
mod connection;
mod error;
mod line;
mod service;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow::datatypes::SchemaRef;
use arrow_flight::decode::DecodedPayload;
use arrow_flight::sql::{CommandPreparedStatementQuery, ProstMessageExt};
use arrow_flight::{Action, FlightData, FlightDescriptor, Ticket};
use futures::channel::mpsc::channel;
use futures::{SinkExt, TryStreamExt};
use prost::Message;
use refmap_schemas::Params;
use refmap_schemas::offer::FileTarget;
use refmap_schemas::status::Status;
use refmap_schemas::wire::{ABORT, Statement, TableInfo};
pub use refmap_schemas::wire::{ArrayTarget, ErrorKind, PipelineTarget, TableTarget, Target};
use refmap_store::plain_schema;
use tonic::Streaming;

use self::codec::{batch_messages, decode, opening_message};
use self::connection::Connection;
pub use self::connection::{Options, is_loopback};
pub use self::error::{Error, Result};

/// A connection, which is opened on first use and again if it breaks. Results have at least one batch.
#[derive(Clone)]
pub struct Remote(Arc<Connection>);

/// One version of a remote table. The server keeps it for ten minutes after each use.
#[derive(Clone, Debug)]
pub struct RemoteTable {
    pub info: TableInfo,
    pub schema: SchemaRef,
}

impl RemoteTable {
    /// All of this version. Set its `columns` or `rows` for less.
    pub fn target(&self) -> TableTarget {
        TableTarget { table: self.info.name.clone(), version: Some(self.info.version), ..TableTarget::default() }
    }
}

impl Remote {
    pub fn connect(url: &str, options: Options) -> Result<Self> {
        Ok(Self(Arc::new(Connection::new(url, options)?)))
    }

    /// Without any credentials.
    pub fn url(&self) -> &str {
        &self.0.url
    }

    pub fn status(&self) -> Result<Status> {
        Ok(serde_json::from_slice(&self.action("status", Vec::new())?)?)
    }

    /// Runs one of the server's actions, whose body and result are JSON.
    pub fn action(&self, name: &str, body: Vec<u8>) -> Result<Vec<u8>> {
        self.0.call(async |mut service| {
            let results: Vec<_> = service.do_action(Action::new(name, body)).await?.into_inner().try_collect().await?;
            Ok(results.into_iter().flat_map(|result| result.body).collect())
        })
    }

    /// The table's current version.
    pub fn table(&self, name: &str) -> Result<RemoteTable> {
        let info = self.0.call(async |mut service| {
            Ok(service.get_flight_info(FlightDescriptor::new_path(vec![name.into()])).await?.into_inner())
        })?;
        Ok(RemoteTable {
            info: serde_json::from_slice(&info.app_metadata)?,
            schema: Arc::new(info.try_decode_schema()?),
        })
    }

    /// Rows of a table, or runs of an array's bytes.
    pub fn read(&self, target: &Target) -> Result<Vec<RecordBatch>> {
        self.0
            .call(async |mut service| receive(service.do_get(Ticket::new(target.to_json())).await?.into_inner()).await)
    }

    /// Hands over the bytes of a file that the `offer` action named, as they arrive.
    pub fn fetch(&self, file: &FileTarget, consume: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.0.call(async |mut service| {
            let mut messages = service.do_get(Ticket::new(Target::File(file.clone()).to_json())).await?.into_inner();
            while let Some(message) = messages.message().await? {
                consume(&message.data_body)?;
            }
            Ok(())
        })
    }

    /// A row for each key, in order. `keys` are one or more batches with a column for each part of the key.
    pub fn lookup(&self, table: TableTarget, keys: &[RecordBatch]) -> Result<Vec<RecordBatch>> {
        self.exchange(&Target::Table(table), keys)
    }

    /// The row with this key, which has an array of one value for each part.
    pub fn get(&self, table: TableTarget, key: &[ArrayRef]) -> Result<Option<RecordBatch>> {
        let parts = key.iter().enumerate().map(|(part, values)| (format!("part {part}"), values.clone()));
        let (table, key) = (TableTarget { columns: None, ..table }, RecordBatch::try_from_iter(parts)?);
        let row = self.0.call_with_lines(async |service, lines| lines.ask(service, table, key).await)?;
        // A row that matched has a value at least in its key.
        Ok(Some(row).filter(|row| row.columns().iter().any(|column| column.logical_null_count() < column.len())))
    }

    /// Runs one of the server's pipelines on one or more batches.
    pub fn enrich(&self, pipeline: PipelineTarget, events: &[RecordBatch]) -> Result<Vec<RecordBatch>> {
        self.exchange(&Target::Pipeline(pipeline), events)
    }

    /// [`Self::lookup`] or [`Self::enrich`], by the kind of target.
    pub fn exchange(&self, target: &Target, batches: &[RecordBatch]) -> Result<Vec<RecordBatch>> {
        let schema = batches.first().ok_or_else(|| Error::invalid("there is no batch to send"))?.schema();
        let rows = RecordBatchIterator::new(batches.iter().cloned().map(Ok), schema);
        self.0.call(async |mut service| {
            let (sender, messages) = channel(2);
            let received = async { receive(service.do_exchange(messages).await?.into_inner()).await };
            let (sent, received) = futures::join!(send(target, rows, sender), received);
            sent.and(received)
        })
    }

    /// Loads a table, or writes runs of an array's bytes. Returns the server's JSON about it.
    pub fn write(&self, target: &Target, rows: impl RecordBatchReader) -> Result<Vec<u8>> {
        self.0.call(async |mut service| {
            let (sender, messages) = channel(2);
            let received = async {
                Ok(service
                    .do_put(messages)
                    .await?
                    .into_inner()
                    .message()
                    .await?
                    .unwrap_or_default()
                    .app_metadata
                    .into())
            };
            let (sent, received) = futures::join!(send(target, rows, sender), received);
            sent.and(received)
        })
    }

    pub fn sql(&self, query: &str, params: Params) -> Result<Vec<RecordBatch>> {
        let handle = serde_json::to_vec(&Statement { query: query.into(), params })?;
        let command =
            CommandPreparedStatementQuery { prepared_statement_handle: handle.into() }.as_any().encode_to_vec();
        self.0.call(async |mut service| {
            let info = service.get_flight_info(FlightDescriptor::new_cmd(command)).await?.into_inner();
            let ticket = info.endpoint.into_iter().find_map(|endpoint| endpoint.ticket).unwrap_or_default();
            receive(service.do_get(ticket).await?.into_inner()).await
        })
    }
}

/// Stops without an error if the server stops listening, since the server's own answer says why.
async fn send(
    target: &Target,
    rows: impl RecordBatchReader,
    mut sender: futures::channel::mpsc::Sender<FlightData>,
) -> Result<()> {
    let schema = plain_schema(&rows.schema());
    let first = opening_message(target.to_json(), &schema);
    let encoded = std::iter::once(Ok(vec![first])).chain(rows.map(|batch| batch_messages(&[batch?], &schema)));
    let mut sender = AbortOnDrop(Some(&mut sender));
    for messages in encoded {
        for message in messages? {
            if sender.0.as_mut().expect("it is taken only at the end").send(message.joined()).await.is_err() {
                return Ok(());
            }
        }
    }
    sender.0 = None;
    Ok(())
}

/// Calls an upload off if it ends early, whether by an error or by being dropped.
struct AbortOnDrop<'a>(Option<&'a mut futures::channel::mpsc::Sender<FlightData>>);

impl Drop for AbortOnDrop<'_> {
    fn drop(&mut self) {
        // Each new sender has room for one message, however full the channel is.
        self.0.iter().for_each(|sender| _ = (**sender).clone().try_send(FlightData::new().with_app_metadata(ABORT)));
    }
}

async fn receive(messages: Streaming<FlightData>) -> Result<Vec<RecordBatch>> {
    let (mut decoder, mut batches) = (decode(messages), Vec::new());
    while let Some(message) = decoder.try_next().await? {
        if let DecodedPayload::RecordBatch(batch) = message.payload {
            batches.push(batch);
        }
    }
    let schema =
        decoder.schema().ok_or_else(|| Error::new(ErrorKind::Unavailable, "the answer ended before its schema"))?;
    batches.extend(batches.is_empty().then(|| RecordBatch::new_empty(schema.clone())));
    Ok(batches)
}
