//! Reading and writing arrays, as runs of bytes.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, UInt64Type};
use arrow_flight::{FlightEndpoint, FlightInfo, Ticket};
use futures::{StreamExt, TryStreamExt, stream};
use refmap_client::flight::codec::{MESSAGE_BYTES, batch_messages, run_batch, runs_schema};
use refmap_schemas::wire::{ArrayTarget, Target};
use refmap_store::SharedArray;

use super::messages;
use crate::server::Server;
use crate::streams::{Incoming, Messages};
use crate::{Error, Result};

async fn open(server: &Arc<Server>, target: ArrayTarget) -> Result<Arc<SharedArray>> {
    server.blocking(move |server| Ok(Arc::new(server.store.array_with_id(&target.array, target.id)?))).await
}

pub(super) fn info(server: &Server, target: ArrayTarget) -> Result<FlightInfo> {
    let status = server.store.array_with_id(&target.array, target.id)?.status()?;
    let ticket = Ticket::new(Target::Array(ArrayTarget { id: Some(status.id), ..target }).to_json());
    let info =
        FlightInfo::new().try_with_schema(&runs_schema())?.with_endpoint(FlightEndpoint::new().with_ticket(ticket));
    Ok(info.with_total_bytes(status.bytes as i64).with_app_metadata(serde_json::to_vec(&status)?))
}

pub(super) async fn read(server: &Arc<Server>, target: ArrayTarget) -> Result<Messages> {
    let (range, server) = (target.bytes, server.clone());
    let array = open(&server, target).await?;
    let [start, end] = range.unwrap_or([0, array.spec().bytes() as u64]);
    let encode = move |start: u64| {
        let array = array.clone();
        server.blocking(move |_| {
            let bytes = array.read(start, (end - start).min(MESSAGE_BYTES as u64) as usize)?;
            batch_messages(&[run_batch(start, &bytes)?], &runs_schema())
        })
    };
    Ok(messages(&runs_schema(), stream::iter((start..end).step_by(MESSAGE_BYTES)).map(encode), 2))
}

/// Each batch is written as it arrives, under the array's shared lock.
pub(super) async fn write(server: &Arc<Server>, target: ArrayTarget, incoming: Incoming) -> Result<Vec<u8>> {
    let (array, mut batches) = (open(server, target).await?, incoming.batches());
    while let Some(batch) = batches.try_next().await? {
        let array = array.clone();
        server.blocking(move |_| write_runs(&array, &batch)).await?;
    }
    Ok(serde_json::to_vec(&array.status()?)?)
}

fn write_runs(array: &SharedArray, batch: &RecordBatch) -> Result<()> {
    let malformed = || {
        Error::invalid("an array is written as an integer column `offset` and a binary column `data`, without nulls")
    };
    let column = |name, is_fit: fn(&DataType) -> bool, to| {
        let column = batch.column_by_name(name).filter(|column| is_fit(column.data_type()));
        column.and_then(|column| cast(column, to).ok()).filter(|column| column.null_count() == 0).ok_or_else(malformed)
    };
    let offsets = column("offset", DataType::is_integer, &DataType::UInt64)?;
    let data = column("data", DataType::is_binary, &DataType::LargeBinary)?;
    Ok(array.write(
        offsets.as_primitive::<UInt64Type>().values().iter().copied().zip(data.as_binary::<i64>().iter().flatten()),
    )?)
}
