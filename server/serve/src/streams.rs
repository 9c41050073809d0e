//! The streams of a call: what a client sends in DoPut or DoExchange, and what it is sent.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow_flight::decode::{DecodedFlightData, DecodedPayload, FlightDataDecoder};
use arrow_flight::{FlightData, FlightDescriptor};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use refmap_client::flight::codec::{Outgoing, decode};
use tonic::Streaming;

use crate::{Error, Result};

pub(crate) type Messages = BoxStream<'static, Result<Outgoing>>;
pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;

pub(crate) struct Incoming(FlightDataDecoder);

impl Incoming {
    pub async fn open(mut messages: Streaming<FlightData>) -> Result<(FlightDescriptor, Self)> {
        let first = messages.message().await?.unwrap_or_default();
        let descriptor =
            first.flight_descriptor.clone().ok_or_else(|| Error::invalid("the first message has no descriptor"))?;
        Ok((descriptor, Self(decode(stream::iter([Ok(first)]).chain(messages)))))
    }

    /// None if the client sends nothing at all.
    pub async fn schema(&mut self) -> Result<Option<SchemaRef>> {
        while self.0.schema().is_none() && self.0.try_next().await?.is_some() {}
        Ok(self.0.schema().cloned())
    }

    pub fn batches(self) -> Batches {
        let schema = self.0.schema().cloned();
        let batch = move |message: DecodedFlightData| {
            std::future::ready(match message.payload {
                // Columns are found by position, once, so they must not change on the way.
                DecodedPayload::RecordBatch(batch)
                    if schema.as_ref().is_some_and(|schema| schema != batch.schema_ref()) =>
                {
                    Err(Error::invalid("the schema changed within the stream"))
                }
                DecodedPayload::RecordBatch(batch) => Ok(Some(batch)),
                _ => Ok(None),
            })
        };
        self.0.map_err(Error::from).try_filter_map(batch).boxed()
    }
}
