//! Exchanges that stay open between single keys. Opening one costs several times what a key does.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow_flight::FlightData;
use arrow_flight::decode::{DecodedPayload, FlightDataDecoder};
use futures::channel::mpsc::{UnboundedSender, unbounded};
use futures::{FutureExt, StreamExt, TryStreamExt};
use refmap_schemas::wire::{ErrorKind, LINGER, TableTarget};
use refmap_store::plain_schema;

use super::codec::{batch_messages, decode, opening_message};
use super::service::{Service, caught_up};
use super::{Error, Result, Target};

/// Those that no thread is using.
#[derive(Default)]
pub(super) struct Lines(Mutex<Vec<Line>>);

struct Line {
    request: Request,
    opened_at: Instant,
    keys: UnboundedSender<FlightData>,
    rows: FlightDataDecoder,
}

#[derive(PartialEq)]
struct Request {
    target: Vec<u8>,
    key: SchemaRef,
}

impl Lines {
    /// Looks up a batch of one key.
    pub async fn ask(&self, service: Service, table: TableTarget, key: RecordBatch) -> Result<RecordBatch> {
        let target = Target::Table(TableTarget { linger: true, ..table }).to_json();
        let request = Request { target, key: plain_schema(key.schema_ref()) };
        let message = batch_messages(&[key], &request.key)?.remove(0).joined();
        // The server may have ended it, and a new exchange will meet any other failure again.
        if let Some(line) = self.take(&request)
            && line.keys.unbounded_send(message.clone()).is_ok()
            && let Ok(row) = self.receive(line).await
        {
            return Ok(row);
        }
        self.receive(Line::open(service, request, message).await?).await
    }

    fn take(&self, request: &Request) -> Option<Line> {
        let mut lines = self.lock();
        // Later than the server ends it, which would otherwise count it as cancelled.
        lines.retain(|line| line.opened_at.elapsed() < LINGER * 3 / 2);
        let position = lines.iter().position(|line| line.request == *request)?;
        Some(lines.swap_remove(position))
    }

    async fn receive(&self, mut line: Line) -> Result<RecordBatch> {
        while let Some(message) = line.rows.try_next().await? {
            if let DecodedPayload::RecordBatch(row) = message.payload {
                let is_open = line.rows.next().now_or_never().is_none();
                self.lock().extend(is_open.then_some(line));
                return Ok(row);
            }
        }
        Err(Error::new(ErrorKind::Unavailable, "the answer ended before its row"))
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Line>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Line {
    async fn open(service: Service, request: Request, key: FlightData) -> Result<Self> {
        let first = opening_message(request.target.clone(), &request.key).joined();
        let (keys, later) = unbounded();
        let rows =
            caught_up(service).await.do_exchange(futures::stream::iter([first, key]).chain(later)).await?.into_inner();
        Ok(Self { request, opened_at: Instant::now(), keys, rows: decode(rows) })
    }
}
